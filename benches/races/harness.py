"""The parts that the race scripts share: compiling the Rust programs, generating traces, and timing runs."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

RACES_DIR = Path(__file__).resolve().parent
CACHE_DIR = Path(tempfile.gettempdir()) / "wireql-bench"
# The home network of edgegen's traces.
HOME_PREFIXES = "127.64.0.0/16\n2001:db8:64::/48\n"

Command = Sequence[str | Path]


def compiled(source_name: str) -> Path:
    """Returns the executable of a Rust file such as `traces/tracegen.rs`, and compiles it if it is out of date."""
    source = RACES_DIR / source_name
    executable = CACHE_DIR / "bin" / source.stem
    # The program's modules are in the same directory.
    last_edit = max(path.stat().st_mtime for path in source.parent.glob("*.rs"))
    if not executable.exists() or executable.stat().st_mtime < last_edit:
        executable.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-O", "-C", "target-cpu=native", "--edition", "2024"]
        subprocess.run(["rustc", *flags, source, "-o", executable], check=True)
    return executable


def heavy_flow_trace(kind: str, packets: int, seed: int) -> Path:
    """Returns the path of a `backbone`, `flood` or `skew` trace, and generates the trace if it is not cached."""
    trace = CACHE_DIR / f"{kind}-{packets}-{seed}.pcap"
    if not trace.exists():
        # The temporary name keeps an interrupted run from leaving a truncated trace in the cache.
        partial = f"{trace}.part"
        subprocess.run([compiled("traces/tracegen.rs"), kind, str(packets), partial, str(seed)], check=True)
        os.rename(partial, trace)
    return trace


def detector_trace(kind: str, seed: int) -> Path:
    """Returns the path of an `edge` or `siege` trace, and generates the trace if it is not cached."""
    trace = CACHE_DIR / f"{kind}-{seed}.pcap"
    if not trace.exists():
        partial = f"{trace}.part"
        command: Command = [compiled("traces/edgegen.rs"), kind, partial, str(seed)]
        attack_list(trace).write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        os.rename(partial, trace)
    home_table()
    return trace


def attack_list(trace: Path) -> Path:
    """Returns the path of the file that lists a detector trace's attacks, each as `alert,address,first second`."""
    return trace.with_suffix(".planted")


def home_table() -> Path:
    """Writes the home network of the detector traces to a file, and returns the path."""
    path = CACHE_DIR / "home.txt"
    path.write_text(HOME_PREFIXES)
    return path


@dataclass(frozen=True)
class Run:
    """The measurements and the standard output of one run of a program."""

    wall_seconds: float
    peak_mib: float
    output: str


@dataclass(frozen=True)
class Pair:
    """A run of wireql, and the run of the baseline that followed it."""

    wireql: Run
    baseline: Run


def timed_run(command: Command, core_count: int) -> Run:
    """Runs a command on the first `core_count` available cores."""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    start = time.perf_counter()
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    assert child.stdout
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output)


def timed_pair(wireql: Command, core_count: int, baseline: Command) -> Pair:
    """Runs wireql on `core_count` cores, and then the baseline on one core."""
    return Pair(timed_run(wireql, core_count), timed_run(baseline, 1))


def median_ratio(pairs: Sequence[Pair]) -> float:
    """Returns the median of wireql's wall time divided by the baseline's. Pairing cancels the machine's drift."""
    return statistics.median(pair.wireql.wall_seconds / pair.baseline.wall_seconds for pair in pairs)


def wireql_peak_mib(pairs: Sequence[Pair]) -> float:
    return max(pair.wireql.peak_mib for pair in pairs)


def print_timings(pairs: Sequence[Pair], packets: int) -> None:
    """Prints the median wall time, the packet rate and the peak memory of each program."""
    programs = {"wireql": [pair.wireql for pair in pairs], "baseline": [pair.baseline for pair in pairs]}
    for name, runs in programs.items():
        seconds = statistics.median(run.wall_seconds for run in runs)
        peak_mib = max(run.peak_mib for run in runs)
        print(f"{name:10} {seconds:7.3f} s {packets / seconds / 1e6:7.1f} Mpps {peak_mib:7.0f} MiB")


def argument_parser(description: str, trace_kinds: Sequence[str], default_runs: int) -> argparse.ArgumentParser:
    """Returns a parser with the arguments that both races on files take. The first trace kind is the default."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("binary", nargs="?", help="the wireql binary")
    add("kind", nargs="?", default=trace_kinds[0], help=f"the trace: {', '.join(trace_kinds)} (default: %(default)s)")
    add("--trace", metavar="KIND", help="only generate this trace, and print its path")
    add("--cores", type=int, default=2, metavar="N", help="wireql's cores and workers (default: %(default)s)")
    add("--seed", type=int, default=1, metavar="N", help="the seed of the trace (default: %(default)s)")
    add("--runs", type=int, default=default_runs, metavar="N", help="pairs of runs to time (default: %(default)s)")
    add("--at-most", type=float, metavar="RATIO", help="fail if the ratio of the wall times exceeds this")
    add("--max-mib", type=float, metavar="N", help="fail if wireql's peak memory exceeds this many MiB")
    return parser


def parse_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    if not (options.binary or options.trace):
        parser.error("specify a wireql binary or --trace")
    return options
