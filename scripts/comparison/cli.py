"""The command line of `scripts/peers`."""

import argparse
import shlex
from pathlib import Path

from . import Failure, live, on_file, options
from .traffic import IMIX, LARGEST_FRAME, MOST_SOURCES, SMALLEST_FRAME


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def _sources(text: str) -> int:
    if _count(text) > MOST_SOURCES:
        raise argparse.ArgumentTypeError(f"the most is {MOST_SOURCES}")
    return int(text)


def _sizes(text: str) -> tuple[int, ...]:
    sizes = IMIX if text == "imix" else tuple(map(_count, text.split(",")))
    if not all(SMALLEST_FRAME <= size <= LARGEST_FRAME for size in sizes):
        raise argparse.ArgumentTypeError(f"a frame has from {SMALLEST_FRAME} to {LARGEST_FRAME} bytes")
    return sizes


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    options.add_binary(common)
    add = common.add_argument
    add("--rounds", type=_count, default=5, metavar="N", help="how often each tool runs, in turn (%(default)s)")
    add("--sources", type=_sources, default=50_000, metavar="N", help="source addresses to draw from (%(default)s)")

    parser = argparse.ArgumentParser(description="Compares `wireql run heavy_flows` with its peers.")
    modes = parser.add_subparsers(dest="mode", required=True)

    add = modes.add_parser("file", parents=[common], help="with pmacctd, nfpcapd and tshark on a capture").add_argument
    add("capture", type=Path, nargs="?", metavar="CAPTURE", help="default: a generated one")
    add("--packets", type=_count, default=4_000_000, metavar="N", help="packets to generate (%(default)s)")
    add("--tshark-packets", type=_count, default=500_000, metavar="N", help="how many tshark reads (%(default)s)")

    add = modes.add_parser(
        "live", parents=[common], help="with tcpdump and pmacctd on a private veth pair; needs root"
    ).add_argument
    add("--packets", type=_count, default=2_000_000, metavar="N", help="the most that one run sends (%(default)s)")
    add("--seconds", type=_count, default=20, metavar="N", help="the longest that one run sends (%(default)s)")
    add("--rate", type=_count, metavar="N", help="packets a second (as many as one core can send)")
    add("--sizes", type=_sizes, default="imix", metavar="LIST", help="frame sizes, as in 60,60,1514 (%(default)s)")
    add(
        "--variant",
        type=shlex.split,
        action="append",
        default=[],
        metavar="FLAGS",
        help="add a row for wireql with these flags, as in --variant='--capture libpcap'; may be repeated",
    )
    return parser


def _run(binary: Path, given: argparse.Namespace) -> None:
    shared = {"sources": given.sources, "rounds": given.rounds}
    if given.mode == "live":
        load = live.Load(given.packets, given.seconds, given.rate)
        live.compare(binary, given.variant, load, sizes=given.sizes, **shared)
    elif given.capture and not given.capture.is_file():
        raise Failure(f"there is no file at {given.capture}")
    else:
        capture = given.capture and given.capture.resolve()
        on_file.compare(binary, capture, packets=given.packets, prefix=given.tshark_packets, **shared)


def main() -> None:
    options.run(_parser(), _run)
