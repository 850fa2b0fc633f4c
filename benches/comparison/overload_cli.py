"""The command line of `benches/overload`."""

import argparse
from contextlib import suppress
from pathlib import Path

from . import BenchmarkError, entry_point, overload_boundaries, overload_shedding

MIN_FACTOR = 1
MAX_FACTOR = 100


def _overload_factor(text: str) -> float:
    with suppress(ValueError):
        if MIN_FACTOR <= float(text) <= MAX_FACTOR:
            return float(text)
    raise argparse.ArgumentTypeError(f"`{text}` is not a number from {MIN_FACTOR} to {MAX_FACTOR}")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Measures wireql under load on a private veth pair. Needs root.")
    parser.add_argument(
        "mode",
        nargs="?",
        choices=["shedding", "boundaries"],
        default="shedding",
        help="`shedding` (the default) overloads one worker, with and without load shedding;"
        " `boundaries` checks whether closing large windows causes packet drops",
    )
    parser.add_argument(
        "--factor",
        type=_overload_factor,
        default=3.0,
        metavar="X",
        help="for `shedding`, the offered load as a multiple of the worker's capacity (default: %(default)g)",
    )
    entry_point.add_binary_argument(parser)
    return parser


def _run(binary: Path, options: argparse.Namespace) -> None:
    if options.mode == "boundaries":
        counters_add_up = overload_boundaries.measure(binary)
    else:
        counters_add_up = overload_shedding.measure(binary, options.factor)
    if not counters_add_up:
        raise BenchmarkError("the packet counters do not add up")


def main() -> None:
    entry_point.run(_build_parser(), _run)
