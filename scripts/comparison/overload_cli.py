"""The command line of `scripts/overload`."""

import argparse
from contextlib import suppress
from pathlib import Path

from . import Failure, boundaries, options, overload

LEAST_FACTOR, GREATEST_FACTOR = 1, 100


def _factor(text: str) -> float:
    with suppress(ValueError):
        if LEAST_FACTOR <= float(text) <= GREATEST_FACTOR:
            return float(text)
    raise argparse.ArgumentTypeError(f"`{text}` is not a number from {LEAST_FACTOR} to {GREATEST_FACTOR}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Measures wireql under load on a private veth pair; needs root.")
    add = parser.add_argument
    add(
        "mode",
        nargs="?",
        choices=["shedding", "boundaries"],
        default="shedding",
        help="overload a worker with shedding and without (the default), or see whether closing windows causes drops",
    )
    add("--factor", type=_factor, default=3.0, metavar="X", help="for shedding, the load over capacity (%(default)g)")
    options.add_binary(parser)
    return parser


def _run(binary: Path, given: argparse.Namespace) -> None:
    sound = boundaries.measure(binary) if given.mode == "boundaries" else overload.measure(binary, given.factor)
    if not sound:
        raise Failure("the packets do not add up")


def main() -> None:
    options.run(_parser(), _run)
