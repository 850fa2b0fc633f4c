"""What the scripts' command lines share."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from . import Failure


def add_binary(parser: argparse.ArgumentParser) -> None:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parents[2] / "target")
    parser.add_argument(
        "--wireql", type=Path, default=target / "release/wireql", metavar="PATH", help="default: the release build"
    )


def run(parser: argparse.ArgumentParser, work: Callable[[Path, argparse.Namespace], None]) -> None:
    """Calls `work` with the binary and the options."""
    options = parser.parse_args()
    # Leaving by an exception ends the tool that is running and removes the temporary files.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        binary = options.wireql.resolve()
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            raise Failure(f"there is no program at {binary}. Run `cargo build --release`, or name one with --wireql")
        work(binary, options)
    except Failure as failure:
        sys.exit(f"{parser.prog}: {failure}")
