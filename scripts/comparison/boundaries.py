"""Shows whether closing large windows makes the kernel drop packets, at a rate that the worker can otherwise take."""

from collections import Counter
from pathlib import Path

from . import report
from .link import Phase
from .process import Process
from .rig import Rig, quality
from .traffic import flood

SECONDS = 10
SOURCES = 1 << 20  # More than are sent in a second, so that every packet makes a group.
FLAGS = ["--shed", "false", "--buffer", "8MiB"]
QUERIES = """\
QUERY flows: SELECT tb, srcIP, destIP, srcPort, count(*) AS n FROM IP GROUP BY time AS tb, srcIP, destIP, srcPort;
QUERY digest: SELECT tb, count(*) AS flow_count, sum(n) AS packets FROM flows GROUP BY tb;
"""


def measure(binary: Path) -> bool:
    """Gives whether every packet was accounted for."""
    rig = Rig(binary, flood(SOURCES))

    def drive(process: Process) -> tuple[int, Counter[int], float]:
        before = process.cpu_ns()
        start, sent = rig.link.play([Phase(SECONDS, None)])
        return start, sent, (process.cpu_ns() - before) / 1e9 / SECONDS

    (start, sent, busy), outcome = rig.run(QUERIES, FLAGS, drive)
    windows, total = outcome.by_second("digest"), sent.total()
    dropped, closing = outcome.stats["packets"]["dropped"], outcome.stats["latency_ns"]["window_close"]

    print(f"{total / SECONDS:,.0f} packets a second for {SECONDS} s from {SOURCES:,} sources, with {' '.join(FLAGS)}.")
    rows = [
        [str(second - start), f"{sent[second]:,}", f"{row['packets']:,}", f"{row['flow_count']:,}", quality(row)]
        for second, row in sorted(windows.items())
    ]
    report.table(["Second", "Sent", "Counted", "Groups", "Quality"], rows)
    print("A batch of the sender's can straddle two seconds, so Sent and Counted may differ a little with no loss.")
    print(f"Windows closed: {len(windows)}, with {sum(row['flow_count'] for row in windows.values()):,} groups.")
    print(f"The slowest close took {closing['max'] / 1e6:,.0f} ms, and wireql used {busy:.0%} of its core.")
    print(f"Kernel drops: {dropped:,} ({dropped / total:.3%}).")
    print(f"Partial rows discarded: {outcome.stats['rows']['discarded']:,}.")
    return outcome.print_checks(total)
