"""The command line of `benches/peers`."""

import argparse
import shlex
from pathlib import Path

from . import BenchmarkError, entry_point, peers_file, peers_live
from .traffic import IMIX, MAX_FRAME_SIZE, MAX_SOURCES, MIN_FRAME_SIZE


def _positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a positive integer")
    return int(text)


def _source_count(text: str) -> int:
    count = _positive_int(text)
    if count > MAX_SOURCES:
        raise argparse.ArgumentTypeError(f"the maximum is {MAX_SOURCES}")
    return count


def _frame_sizes(text: str) -> tuple[int, ...]:
    sizes = IMIX if text == "imix" else tuple(_positive_int(size) for size in text.split(","))
    if not all(MIN_FRAME_SIZE <= size <= MAX_FRAME_SIZE for size in sizes):
        raise argparse.ArgumentTypeError(f"a frame size must be from {MIN_FRAME_SIZE} to {MAX_FRAME_SIZE} bytes")
    return sizes


def _add_count(parser: argparse.ArgumentParser, flag: str, default: int, description: str) -> None:
    parser.add_argument(
        flag, type=_positive_int, default=default, metavar="N", help=f"{description} (default: {default})"
    )


def _build_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    entry_point.add_binary_argument(common)
    _add_count(common, "--rounds", 5, "the number of rounds; each tool runs once per round")
    common.add_argument(
        "--sources",
        type=_source_count,
        default=50_000,
        metavar="N",
        help="the number of source addresses in generated traffic (default: %(default)s)",
    )

    parser = argparse.ArgumentParser(description="Compares `wireql run heavy_flows` with similar tools.")
    modes = parser.add_subparsers(dest="mode", required=True)

    file = modes.add_parser("file", parents=[common], help="compare with pmacctd, nfpcapd and tshark on a capture file")
    file.add_argument("capture", type=Path, nargs="?", metavar="CAPTURE", help="the capture file (default: generated)")
    _add_count(file, "--packets", 4_000_000, "the number of packets to generate")
    _add_count(file, "--tshark-packets", 500_000, "the number of packets that tshark reads")

    live = modes.add_parser(
        "live", parents=[common], help="compare with tcpdump and pmacctd on a private veth pair; needs root"
    )
    _add_count(live, "--packets", 2_000_000, "the maximum number of packets to send in one run")
    _add_count(live, "--seconds", 20, "the maximum time to send for in one run")
    live.add_argument(
        "--rate", type=_positive_int, metavar="N", help="packets per second (default: as many as one core can send)"
    )
    live.add_argument(
        "--sizes",
        type=_frame_sizes,
        default="imix",
        metavar="LIST",
        help="frame sizes, such as 60,60,1514 (default: %(default)s)",
    )
    live.add_argument(
        "--variant",
        type=shlex.split,
        action="append",
        default=[],
        metavar="FLAGS",
        help="add a row for wireql with these flags, as in --variant='--capture libpcap'; may be repeated",
    )
    return parser


def _run(binary: Path, options: argparse.Namespace) -> None:
    if options.mode == "live":
        load = peers_live.Load(options.packets, options.seconds, options.rate)
        peers_live.compare(
            binary, options.variant, load, sizes=options.sizes, sources=options.sources, rounds=options.rounds
        )
        return
    if options.capture and not options.capture.is_file():
        raise BenchmarkError(f"there is no file at {options.capture}")
    peers_file.compare(
        binary,
        options.capture.resolve() if options.capture else None,
        packets=options.packets,
        sources=options.sources,
        tshark_packets=options.tshark_packets,
        rounds=options.rounds,
    )


def main() -> None:
    entry_point.run(_build_parser(), _run)
