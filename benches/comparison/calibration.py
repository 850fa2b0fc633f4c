"""Finds a set of queries that is expensive enough for the sender to overload one worker."""

import math
from dataclasses import dataclass
from functools import partial
from statistics import median

from . import BenchmarkError, report, tools
from .harness import Harness, wait_until_drained
from .process import Process

BURST_PACKETS = 40_000  # With IMIX frames, a burst fills about half of the default ring.
BURSTS = 3
MAX_ATTEMPTS = 5
INITIAL_QUERIES = 4
MAX_QUERIES = 256
# The benchmark uses only this fraction of the sender's top rate, so that the sender can keep up on a noisy machine.
SENDER_UTILISATION = 0.7
# Part of the cost per packet does not grow with the number of queries, so each new attempt aims this much higher.
OVERSHOOT = 1.2


@dataclass(frozen=True)
class Workload:
    """A set of queries, with its measured cost."""

    queries: str
    expensive_queries: int
    packet_ns: float
    sender_pps: float

    @property
    def capacity_pps(self) -> float:
        return 1e9 / self.packet_ns


def _build_queries(expensive_queries: int, has_sample_rate: bool) -> str:
    """Returns a cheap query named `totals`, followed by the given number of regex scans."""
    rate = ", sample_rate() AS rate" if has_sample_rate else ""
    totals = f"SELECT tb, count(*) AS packets, margin(count(*)) AS margin{rate} FROM PKT GROUP BY time AS tb"
    # The patterns differ so that the queries share no work, and contain no literal that would let a search skip ahead.
    # The queries have few groups, because shedding does not reduce the cost of writing rows.
    scans = (
        f"QUERY scan_{index}: SELECT tb, net, count(*) AS packets, sum(len) AS octets FROM IP\n"
        f"WHERE NOT regexp_matches(payload, '[a-z]{{{4 + index % 16}}}[^a-z][g-z]{{{4 + index // 16}}}')\n"
        "GROUP BY time AS tb, destIP & 255.255.255.0 AS net;\n"
        for index in range(expensive_queries)
    )
    return f"QUERY totals: {totals};\n" + "".join(scans)


def _measure_bursts(harness: Harness, wireql: Process) -> tuple[float, float]:
    """Returns wireql's CPU nanoseconds per packet, and the sender's top rate in packets per second."""
    costs_ns = []
    rates_pps = []
    for _ in range(BURSTS):
        cpu_before = wireql.cpu_ns()
        seconds = harness.link.send_burst(BURST_PACKETS)
        wait_until_drained(wireql)
        costs_ns.append((wireql.cpu_ns() - cpu_before) / BURST_PACKETS)
        rates_pps.append(BURST_PACKETS / seconds)
    return median(costs_ns), median(rates_pps)


def calibrate(harness: Harness, factor: float) -> Workload:
    """Adds queries until the sender can offer `factor` times as many packets as the worker can process."""
    has_sample_rate = "sample_rate" in tools.command_output(str(harness.binary), "fields")
    query_count = INITIAL_QUERIES
    for _ in range(MAX_ATTEMPTS):
        queries = _build_queries(query_count, has_sample_rate)
        (packet_ns, sender_pps), output = harness.run(queries, ["--shed", "false"], partial(_measure_bursts, harness))
        processed = output.stats["packets"]["processed"]
        sent = BURST_PACKETS * BURSTS
        if processed != sent:
            raise BenchmarkError(f"cannot calibrate: wireql processed {processed:,} of {sent:,} packets")
        report.print_progress(f"{query_count} expensive queries take {packet_ns:,.0f} ns per packet")

        required_ns = 1e9 * factor / (SENDER_UTILISATION * sender_pps)
        if packet_ns >= required_ns:
            return Workload(queries, query_count, packet_ns, sender_pps)
        if query_count == MAX_QUERIES:
            break
        query_count = min(math.ceil(OVERSHOOT * query_count * required_ns / packet_ns), MAX_QUERIES)
    raise BenchmarkError(f"found no set of queries that the sender can overload {factor:g} times; try a lower --factor")
