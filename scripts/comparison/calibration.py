"""Finds a set of queries so costly that the sender can overload one worker with it."""

import math
from dataclasses import dataclass
from functools import partial
from statistics import median

from . import Failure, report, tools
from .process import Process
from .rig import Rig, drain

BURST = 40_000  # About half of the default ring, in IMIX frames.
BURSTS, ATTEMPTS = 3, 5
FIRST_QUERIES, MOST_QUERIES = 4, 256
# The share of its top speed that the sender is asked for, so that it can keep the rate on a noisy machine.
SENDER_SHARE = 0.7


@dataclass(frozen=True)
class Workload:
    queries: str
    costly: int
    packet_ns: float
    sender_rate: float

    @property
    def capacity(self) -> float:
        return 1e9 / self.packet_ns


def _queries(costly: int, has_rate: bool) -> str:
    rate = ", sample_rate() AS rate" if has_rate else ""
    totals = f"SELECT tb, count(*) AS packets, margin(count(*)) AS margin{rate} FROM PKT GROUP BY time AS tb"
    # The patterns differ so that no work is shared, and have no literal that would let a search skip ahead. The groups
    # are few, since the cost of writing rows does not fall with shedding.
    scans = (
        f"QUERY scan_{number}: SELECT tb, net, count(*) AS packets, sum(len) AS octets FROM IP\n"
        f"WHERE NOT regexp_matches(payload, '[a-z]{{{4 + number % 16}}}[^a-z][g-z]{{{4 + number // 16}}}')\n"
        "GROUP BY time AS tb, destIP & 255.255.255.0 AS net;\n"
        for number in range(costly)
    )
    return f"QUERY totals: {totals};\n" + "".join(scans)


def _measure(rig: Rig, process: Process) -> tuple[float, float]:
    """Gives wireql's CPU time for a packet, and the sender's top rate."""
    costs, rates = [], []
    for _ in range(BURSTS):
        before = process.cpu_ns()
        seconds = rig.link.burst(BURST)
        drain(process)
        costs.append((process.cpu_ns() - before) / BURST)
        rates.append(BURST / seconds)
    return median(costs), median(rates)


def calibrate(rig: Rig, factor: float) -> Workload:
    has_rate = "sample_rate" in tools.output(str(rig.binary), "fields")
    costly = FIRST_QUERIES
    for _ in range(ATTEMPTS):
        queries = _queries(costly, has_rate)
        (packet_ns, sender_rate), outcome = rig.run(queries, ["--shed", "false"], partial(_measure, rig))
        if (processed := outcome.stats["packets"]["processed"]) != BURST * BURSTS:
            raise Failure(f"cannot calibrate: wireql processed {processed:,} of {BURST * BURSTS:,} packets")
        report.progress(f"{costly} costly queries take {packet_ns:,.0f} ns a packet")
        needed_ns = 1e9 * factor / (SENDER_SHARE * sender_rate)
        if packet_ns >= needed_ns:
            return Workload(queries, costly, packet_ns, sender_rate)
        if costly == MOST_QUERIES:
            break
        # A little over, since part of the cost does not grow with the queries.
        costly = min(math.ceil(1.2 * costly * needed_ns / packet_ns), MOST_QUERIES)
    raise Failure(f"found no set of queries that the sender can overload {factor:g} times; try a lower --factor")
