"""The command-line handling that `benches/peers` and `benches/overload` share."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from . import BenchmarkError

REPOSITORY = Path(__file__).resolve().parents[2]


def add_binary_argument(parser: argparse.ArgumentParser) -> None:
    target_dir = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target")
    parser.add_argument(
        "--wireql",
        type=Path,
        default=target_dir / "release/wireql",
        metavar="PATH",
        help="the wireql binary (default: the release build)",
    )


def _exit_on_signal(signal_number: int, _frame: FrameType | None) -> None:
    # Exiting through an exception unwinds the `with` blocks, which stop the running tool and remove temporary files.
    sys.exit(128 + signal_number)


def run(parser: argparse.ArgumentParser, benchmark: Callable[[Path, argparse.Namespace], None]) -> None:
    """Parses the command line, and calls `benchmark` with the path of the wireql binary and the parsed options."""
    options = parser.parse_args()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, _exit_on_signal)
    try:
        binary = options.wireql.resolve()
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            raise BenchmarkError(f"there is no executable at {binary}. Run `cargo build --release`, or pass --wireql")
        benchmark(binary, options)
    except BenchmarkError as error:
        sys.exit(f"{parser.prog}: {error}")
