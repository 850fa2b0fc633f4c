"""The comparison on a capture file."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from . import Failure, report, tools
from .process import Process
from .tools import Job, Tally
from .traffic import IMIX, Census, Population

PATIENCE = 1800
NOTES = """\
Wall and CPU are net of start-up, which is the same command on 100 packets; pmacctd sleeps through most of its own.
The ratios are of time per packet, to the first row's in the same round. Memory is from one more run, not timed.
pmacctd and nfpcapd are given a filter for TCP, and count only that. tshark reads only the first {prefix:,} packets.
wireql also finds each source's heaviest flow and joins the minutes, but prints only alerts; the rest write it all."""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


@dataclass
class Entrant:
    name: str
    job: Callable[[Path, Path], Job]
    traffic: Census
    cores: list[int]
    peak_mib: float = 0
    start_ups: list[Cost] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)

    def weigh(self, capture: Path) -> None:
        """Finds the peak memory, and warms the page cache for the timed runs."""
        with TemporaryDirectory() as name:
            folder = Path(name)
            with Process(self.job(capture, folder).command, folder, self.cores) as process:
                self.peak_mib = process.watch_memory(PATIENCE)
                process.finish(0)

    def race(self, capture: Path, stub: Path) -> None:
        with TemporaryDirectory() as name:
            self.start_ups.append(self._time(self.job(stub, Path(name)), Path(name)))
        with TemporaryDirectory() as name:
            job = self.job(capture, Path(name))
            whole, start_up = self._time(job, Path(name)), self.start_ups[-1]
            self.costs.append(Cost(whole.wall - start_up.wall, whole.cpu - start_up.cpu))
            self.tallies.append(job.tally(self.traffic))

    def _time(self, job: Job, folder: Path) -> Cost:
        start = time.perf_counter()
        with Process(job.command, folder, self.cores) as process:
            cpu = process.finish(PATIENCE)
            return Cost(time.perf_counter() - start, cpu)

    def row(self, first: "Entrant") -> list[str]:
        def against_first(part: Callable[[Cost], float]) -> str:
            scale = first.traffic.packets / self.traffic.packets
            pairs = zip(self.costs, first.costs, strict=True)
            return report.ratio([(part(mine) * scale, part(its)) for mine, its in pairs])

        return [
            self.name,
            f"{median(cost.wall for cost in self.start_ups):.2f}",
            f"{median(cost.wall for cost in self.costs):.3f}",
            f"{median(cost.cpu for cost in self.costs):.3f}",
            f"{self.peak_mib:.0f}",
            report.ratio([(self.traffic.packets / 1e6, cost.wall) for cost in self.costs]),
            against_first(lambda cost: cost.wall),
            against_first(lambda cost: cost.cpu),
            f"{min(tally.counted for tally in self.tallies):,}",
            report.verdict(self.tallies),
        ]


def _census(binary: Path, capture: Path, *flags: str) -> Census:
    """Counts a capture that was not generated. A peer that reads it differently then shows as lost or over."""

    def count(stream: str) -> int:
        query = f"SELECT count(*) FROM {stream}"
        lines = tools.output(str(binary), "query", "-r", str(capture), *flags, "--format", "csv", query).split()
        return int(lines[1]) if len(lines) > 1 else 0

    return Census(count("PKT"), count("IPV4"), count("TCP"))


def compare(binary: Path, capture: Path | None, *, packets: int, sources: int, prefix: int, rounds: int) -> None:
    tools.require("pmacctd", "nfpcapd", "nfdump", "tshark")
    cores = sorted(os.sched_getaffinity(0))

    def wireql(workers: int, file: Path, folder: Path) -> Job:
        return tools.wireql(binary, ["-r", str(file), "--threads", str(workers)], folder)

    with TemporaryDirectory() as name:
        stub = Path(name, "stub.pcap")
        Population(10, IMIX).write_capture(stub, 100)
        if capture:
            origin = f"{capture.name}, as wireql counts it"
            whole, head = _census(binary, capture), _census(binary, capture, "--count", str(prefix))
        else:
            origin, capture = f"Generated, with up to {sources:,} sources", Path(name, "generated.pcap")
            whole = Population(sources, IMIX).write_capture(capture, packets)
            head = Census(min(prefix, packets), min(prefix, packets), tcp=0)  # tshark is not asked about TCP.
            os.sync()  # Writing it back would otherwise compete with the first runs.
        if not whole.tcp:
            raise Failure(f"{capture} has no TCP packets")

        entrants = [
            Entrant("wireql, 1 core", partial(wireql, 1), whole, cores[-1:]),
            Entrant("pmacctd", tools.pmacctd_on_file, whole, cores),
            Entrant("nfpcapd", tools.nfpcapd, whole, cores),
            Entrant("tshark", partial(tools.tshark, prefix), head, cores),
        ]
        if len(cores) > 1:
            entrants.insert(0, Entrant(f"wireql, {len(cores)} cores", partial(wireql, len(cores)), whole, cores))
        report.progress("measuring memory")
        for entrant in entrants:
            entrant.weigh(capture)
        for number in range(rounds):
            report.progress(f"round {number + 1} of {rounds}")
            for entrant in entrants:
                entrant.race(capture, stub)

    print(f"{origin}: {whole.packets:,} packets, of which {whole.tcp:,} are TCP.")
    print(f"Medians of {rounds} rounds on {len(cores)} cores; {tools.versions('pmacctd', 'nfpcapd', 'tshark')}.")
    headings = "Tool|Start-up s|Wall s|CPU s|Peak MiB|M packets/s|Wall ratio|CPU ratio|Counted|Check".split("|")
    report.table(headings, [entrant.row(entrants[0]) for entrant in entrants])
    print(NOTES.format(prefix=head.packets))
