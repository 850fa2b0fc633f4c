"""Checks whether closing large windows makes the kernel drop packets, at a rate that the worker otherwise sustains."""

from pathlib import Path

from . import report
from .harness import Harness, row_quality
from .link import Phase, Playback
from .process import Process
from .traffic import flood_frames

SECONDS = 10
# There are more sources than packets in a second, so every packet creates a group.
SOURCES = 1 << 20
FLAGS = ["--shed", "false", "--buffer", "8MiB"]
QUERIES = """\
QUERY flows: SELECT tb, srcIP, destIP, srcPort, count(*) AS n FROM IP GROUP BY time AS tb, srcIP, destIP, srcPort;
QUERY digest: SELECT tb, count(*) AS flow_count, sum(n) AS packets FROM flows GROUP BY tb;
"""


def measure(binary: Path) -> bool:
    """Runs the benchmark and prints its report. Returns true if wireql's counters account for every packet."""
    harness = Harness(binary, flood_frames(SOURCES))

    def send_flood(wireql: Process) -> tuple[Playback, float]:
        """Returns the traffic that was sent, and the fraction of a core that wireql used meanwhile."""
        cpu_before = wireql.cpu_ns()
        playback = harness.link.play([Phase(SECONDS, rate=None)])
        return playback, (wireql.cpu_ns() - cpu_before) / 1e9 / SECONDS

    (playback, utilisation), output = harness.run(QUERIES, FLAGS, send_flood)
    windows = output.rows_by_second("digest")
    sent = playback.total_packets
    dropped = output.stats["packets"]["dropped"]
    slowest_close_ms = output.stats["latency_ns"]["window_close"]["max"] / 1e6

    print(f"{sent / SECONDS:,.0f} packets per second for {SECONDS} s from {SOURCES:,} sources, with {' '.join(FLAGS)}.")
    rows = [
        [
            str(second - playback.start_second),
            f"{playback.packets_by_second[second]:,}",
            f"{row['packets']:,}",
            f"{row['flow_count']:,}",
            row_quality(row),
        ]
        for second, row in sorted(windows.items())
    ]
    report.print_table(["Second", "Sent", "Counted", "Groups", "Quality"], rows)
    print("A batch from the sender can straddle two seconds, so Sent and Counted can differ slightly without any loss.")
    print(f"Windows closed: {len(windows)}, with {sum(row['flow_count'] for row in windows.values()):,} groups.")
    print(f"The slowest close took {slowest_close_ms:,.0f} ms, and wireql used {utilisation:.0%} of its core.")
    print(f"Kernel drops: {dropped:,} ({dropped / sent:.3%}).")
    print(f"Partial rows discarded: {output.stats['rows']['discarded']:,}.")
    return output.check_counters(sent)
