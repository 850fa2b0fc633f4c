"""Overloads one worker, with and without load shedding, and compares its rows with the traffic that was sent."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import report
from .calibration import calibrate
from .harness import Harness, Output, Row, row_quality
from .link import Phase, Playback
from .traffic import IMIX, FlowPopulation

SOURCES = 50_000
DISTINCT_FRAMES = 1 << 18
# The load before and after the overload, as a fraction of the worker's capacity.
NORMAL_LOAD = 0.5
WARM_UP_SECONDS = 3
OVERLOAD_SECONDS = 15
RECOVERY_SECONDS = 8
SETTLING_SECONDS = 2
FLAGS_BY_VARIANT = {"default": [], "--shed false": ["--shed", "false"]}
NOTES = f"""\
Capacity is the packet rate of one core, derived from the CPU time per packet in a short burst.
The steady state is the overload without its first {SETTLING_SECONDS} seconds.
wireql counts drops only in total, so a figure with ~ is estimated from the shortfall of the rows that are lower bounds.
A batch from the sender can straddle two seconds, which adds slightly to the error."""


@dataclass(frozen=True)
class Run:
    """The traffic and the output of one variant. All times are Unix seconds."""

    playback: Playback
    output: Output

    @property
    def overload_end(self) -> int:
        return self.playback.start_second + WARM_UP_SECONDS + OVERLOAD_SECONDS

    @property
    def overload_seconds(self) -> range:
        return range(self.overload_end - OVERLOAD_SECONDS, self.overload_end)

    @property
    def steady_seconds(self) -> range:
        return self.overload_seconds[SETTLING_SECONDS:]

    def packets_sent(self, seconds: Iterable[int]) -> int:
        return sum(self.playback.packets_by_second[second] for second in seconds)


def _steady_seconds_with_drops(run: Run, totals: dict[int, Row]) -> list[int]:
    """Returns the seconds whose total is a lower bound, or that have no row because all their packets were lost."""
    return [
        second for second in run.steady_seconds if second not in totals or row_quality(totals[second]) == "lower_bound"
    ]


def _steady_drop_rate(run: Run, totals: dict[int, Row], seconds_with_drops: list[int]) -> str:
    """Estimates the fraction of the steady state's packets that the kernel dropped."""
    total_drops = run.output.stats["packets"]["dropped"]
    if not (seconds_with_drops and total_drops):
        return f"{0:.3%}"
    counted = sum(totals[second]["packets"] for second in seconds_with_drops if second in totals)
    shortfall = run.packets_sent(seconds_with_drops) - counted
    drops = min(max(shortfall, 0), total_drops)
    return f"~{drops / run.packets_sent(run.steady_seconds):.3%}"


def _recovery_time(run: Run, rows: Iterable[Row]) -> str:
    """Returns the time from the end of the overload until these rows are exact again."""
    last_inexact = max((row["tb"] for row in rows if row_quality(row) != "exact"), default=run.playback.start_second)
    seconds = max(last_inexact + 1 - run.overload_end, 0)
    return f"{seconds} s" if seconds < RECOVERY_SECONDS else "never"


def _report_column(run: Run, capacity_pps: float) -> dict[str, str]:
    """Returns the figures of one variant, keyed by the label of their row in the report."""
    totals = run.output.rows_by_second("totals")
    steady_rows = [totals[second] for second in run.steady_seconds if second in totals]
    steady_sent = run.packets_sent(run.steady_seconds)
    offered_pps = run.packets_sent(run.overload_seconds) / OVERLOAD_SECONDS
    seconds_with_drops = _steady_seconds_with_drops(run, totals)
    if seconds_with_drops:
        margin = "-"  # A sampling margin does not cover dropped packets.
    else:
        # Each second is sampled independently, so the margins add in quadrature.
        margin = f"{math.hypot(*(row['margin'] for row in steady_rows)) / steady_sent:.3%}"
    rates = [row["rate"] for row in steady_rows if row.get("rate") is not None]
    return {
        "Offered packets per second": f"{offered_pps:,.0f}",
        "Offered load / capacity": f"{offered_pps / capacity_pps:.2f}",
        "Kernel drops, overall": f"{run.output.stats['packets']['dropped'] / run.playback.total_packets:.3%}",
        "Kernel drops, steady state": _steady_drop_rate(run, totals, seconds_with_drops),
        "Seconds with drops, steady state": f"{len(seconds_with_drops)} of {len(run.steady_seconds)}",
        "Error of the total, steady state": f"{sum(row['packets'] for row in steady_rows) / steady_sent - 1:+.3%}",
        "95% margin of that total": margin,
        "Sample rate, steady state": f"{min(rates):.3f} to {max(rates):.3f}" if rates else "-",
        "Recovery until totals are exact": _recovery_time(run, totals.values()),
        "Recovery until all rows are exact": _recovery_time(run, run.output.rows),
    }


def measure(binary: Path, factor: float) -> bool:
    """Runs the benchmark and prints its report. Returns true if wireql's counters account for every packet."""
    harness = Harness(binary, FlowPopulation(SOURCES, IMIX).sample_frames(DISTINCT_FRAMES))
    workload = calibrate(harness, factor)
    capacity_pps = workload.capacity_pps
    phases = [
        Phase(WARM_UP_SECONDS, NORMAL_LOAD * capacity_pps),
        Phase(OVERLOAD_SECONDS, factor * capacity_pps),
        Phase(RECOVERY_SECONDS, NORMAL_LOAD * capacity_pps),
    ]
    runs: dict[str, Run] = {}
    for variant, flags in FLAGS_BY_VARIANT.items():
        report.print_progress(f"running: {variant}")
        playback, output = harness.run(workload.queries, flags, lambda _: harness.link.play(phases))
        runs[variant] = Run(playback, output)

    print(f"{workload.expensive_queries} expensive queries and `totals` take {workload.packet_ns:,.0f} ns per packet.")
    print(f"Capacity is {capacity_pps:,.0f} packets per second, and the sender can reach {workload.sender_pps:,.0f}.")
    print(
        f"The load is {NORMAL_LOAD:g} times capacity for {WARM_UP_SECONDS} s, {factor:g} times for"
        f" {OVERLOAD_SECONDS} s, and {NORMAL_LOAD:g} times for {RECOVERY_SECONDS} s."
    )
    columns = [_report_column(run, capacity_pps) for run in runs.values()]
    report.print_table(["", *runs], [[label, *(column[label] for column in columns)] for label in columns[0]])
    print(NOTES)

    counters_add_up = True
    for variant, run in runs.items():
        print(f"\n{variant}:")
        counters_add_up &= run.output.check_counters(run.playback.total_packets)
    return counters_add_up
