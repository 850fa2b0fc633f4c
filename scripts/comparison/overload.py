"""Overloads one worker, with shedding and without, and holds its rows against what was sent."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import report
from .calibration import calibrate
from .link import Phase
from .rig import Outcome, Rig, Row, quality
from .traffic import IMIX, Population

SOURCES, DISTINCT_FRAMES = 50_000, 1 << 18
CALM = 0.5  # Of capacity.
BEFORE_SECONDS, OVERLOAD_SECONDS, AFTER_SECONDS = 3, 15, 8
SETTLING_SECONDS = 2
RUNS = {"default": [], "--shed false": ["--shed", "false"]}
NOTES = f"""\
Capacity is one core over the CPU time for a packet in a short burst. The settled seconds are those of the overload but
its first {SETTLING_SECONDS}. wireql counts drops only in total, so a figure with ~ is what the rows that are lower
bounds fall short by. A batch of the sender's can straddle two seconds, which adds a little to the error."""


@dataclass(frozen=True)
class Run:
    start: int
    sent: Counter[int]
    outcome: Outcome

    @property
    def fall(self) -> int:
        return self.start + BEFORE_SECONDS + OVERLOAD_SECONDS

    @property
    def overloaded(self) -> range:
        return range(self.fall - OVERLOAD_SECONDS, self.fall)

    @property
    def settled(self) -> range:
        return self.overloaded[SETTLING_SECONDS:]

    def sent_in(self, seconds: Iterable[int]) -> int:
        return sum(self.sent[second] for second in seconds)


def _settled_drops(run: Run, totals: dict[int, Row]) -> tuple[str, int]:
    """Gives their share, and the seconds that had any. A second with no row at all lost everything."""
    dropped = run.outcome.stats["packets"]["dropped"]
    marked = [second for second in run.settled if second not in totals or quality(totals[second]) == "lower_bound"]
    if not (marked and dropped):
        return f"{0:.3%}", len(marked)
    shortfall = run.sent_in(marked) - sum(totals[second]["packets"] for second in marked if second in totals)
    return f"~{min(max(shortfall, 0), dropped) / run.sent_in(run.settled):.3%}", len(marked)


def _recovery(run: Run, rows: Iterable[Row]) -> str:
    last_inexact = max((row["tb"] for row in rows if quality(row) != "exact"), default=run.start)
    seconds = max(last_inexact + 1 - run.fall, 0)
    return f"{seconds} s" if seconds < AFTER_SECONDS else "never"


def _figures(run: Run, capacity: float) -> dict[str, str]:
    totals = run.outcome.by_second("totals")
    settled = [totals[second] for second in run.settled if second in totals]
    truth = run.sent_in(run.settled)
    offered = run.sent_in(run.overloaded) / OVERLOAD_SECONDS
    dropped = run.outcome.stats["packets"]["dropped"]
    settled_drops, marked = _settled_drops(run, totals)
    # Seconds are sampled independently, so their margins add as squares. None can cover a drop.
    margin = "-" if marked else f"{math.hypot(*(row['margin'] for row in settled)) / truth:.3%}"
    rates = [row["rate"] for row in settled if row.get("rate") is not None]
    return {
        "Offered, packets a second": f"{offered:,.0f}",
        "Offered over capacity": f"{offered / capacity:.2f}",
        "Kernel drops, overall": f"{dropped / run.sent.total():.3%}",
        "Kernel drops, settled": settled_drops,
        "Settled seconds with drops": f"{marked} of {len(run.settled)}",
        "Error of the settled total": f"{sum(row['packets'] for row in settled) / truth - 1:+.3%}",
        "Its 95% margin": margin,
        "Sample rate, settled": f"{min(rates):.3f} to {max(rates):.3f}" if rates else "-",
        "From the fall to exact totals": _recovery(run, totals.values()),
        "From the fall to all rows exact": _recovery(run, run.outcome.rows),
    }


def measure(binary: Path, factor: float) -> bool:
    """Gives whether every packet was accounted for."""
    rig = Rig(binary, Population(SOURCES, IMIX).frames(DISTINCT_FRAMES))
    workload = calibrate(rig, factor)
    calm, high = CALM * workload.capacity, factor * workload.capacity
    phases = [Phase(BEFORE_SECONDS, calm), Phase(OVERLOAD_SECONDS, high), Phase(AFTER_SECONDS, calm)]
    runs: dict[str, Run] = {}
    for name, flags in RUNS.items():
        report.progress(f"running: {name}")
        (start, sent), outcome = rig.run(workload.queries, flags, lambda _: rig.link.play(phases))
        runs[name] = Run(start, sent, outcome)

    print(f"{workload.costly} costly queries and `totals` take {workload.packet_ns:,.0f} ns a packet.")
    print(f"Capacity is {workload.capacity:,.0f} packets a second, and the sender can do {workload.sender_rate:,.0f}.")
    print(f"The load is {CALM:g} of capacity for {BEFORE_SECONDS} s, {factor:g} for {OVERLOAD_SECONDS} s,", end=" ")
    print(f"and {CALM:g} for {AFTER_SECONDS} s.")
    columns = [_figures(run, workload.capacity) for run in runs.values()]
    report.table(["", *runs], [[label, *(column[label] for column in columns)] for label in columns[0]])
    print(NOTES)
    sound = True
    for name, run in runs.items():
        print(f"\n{name}:")
        sound &= run.outcome.print_checks(run.sent.total())
    return sound
