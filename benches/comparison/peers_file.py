"""Compares the speed and memory of wireql, pmacctd, nfpcapd and tshark on a capture file."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from . import BenchmarkError, report, tools
from .process import Process
from .tools import CountCheck, Job
from .traffic import IMIX, FlowPopulation, PacketCounts

TIMEOUT_SECONDS = 1800
STARTUP_PACKETS = 100
HEADINGS = "Tool|Start-up s|Wall s|CPU s|Peak MiB|M packets/s|Wall ratio|CPU ratio|Counted|Check".split("|")
NOTES = """\
Wall and CPU exclude start-up, which is the time of the same command on {startup_packets} packets.
pmacctd sleeps for most of its start-up. Peak memory comes from a separate run, which is not timed.
The ratios compare the time per packet with that of the first row in the same round.
pmacctd and nfpcapd have a filter for TCP, and count only TCP. tshark reads only the first {tshark_packets:,} packets.
wireql also finds each source's heaviest flow and joins consecutive minutes, but prints only alerts.
The other tools write every group."""


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float


@dataclass
class Candidate:
    """A tool in the comparison, and its measurements so far."""

    name: str
    # Takes the capture file and a directory for the run's files.
    make_job: Callable[[Path, Path], Job]
    # The part of the capture that the tool reads.
    traffic: PacketCounts
    cores: list[int]
    peak_mib: float = 0
    # These lists have one element per round. The costs exclude start-up.
    startup_costs: list[Cost] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    checks: list[CountCheck] = field(default_factory=list)

    def measure_memory(self, capture: Path) -> None:
        """Measures the peak memory. This run also warms the page cache for the timed runs."""
        with TemporaryDirectory() as directory:
            job = self.make_job(capture, Path(directory))
            with Process(job.command, Path(directory), self.cores) as process:
                self.peak_mib = process.sample_peak_mib(TIMEOUT_SECONDS)
                process.wait_for_success(0)

    def run_round(self, capture: Path, startup_capture: Path) -> None:
        with TemporaryDirectory() as directory:
            startup = self._time_job(self.make_job(startup_capture, Path(directory)), Path(directory))
        with TemporaryDirectory() as directory:
            job = self.make_job(capture, Path(directory))
            total = self._time_job(job, Path(directory))
            self.checks.append(job.check_count(self.traffic))
        self.startup_costs.append(startup)
        self.costs.append(Cost(total.wall_seconds - startup.wall_seconds, total.cpu_seconds - startup.cpu_seconds))

    def _time_job(self, job: Job, directory: Path) -> Cost:
        start = time.perf_counter()
        with Process(job.command, directory, self.cores) as process:
            cpu_seconds = process.wait_for_success(TIMEOUT_SECONDS)
            return Cost(time.perf_counter() - start, cpu_seconds)

    def _per_packet(self, metric: Callable[[Cost], float]) -> list[float]:
        return [metric(cost) / self.traffic.total for cost in self.costs]

    def report_row(self, reference: "Candidate") -> list[str]:
        def ratio_to_reference(metric: Callable[[Cost], float]) -> str:
            return report.format_median_ratio(self._per_packet(metric), reference._per_packet(metric))

        wall_seconds = [cost.wall_seconds for cost in self.costs]
        million_packets = [self.traffic.total / 1e6] * len(self.costs)
        return [
            self.name,
            f"{median(cost.wall_seconds for cost in self.startup_costs):.2f}",
            f"{median(wall_seconds):.3f}",
            f"{median(cost.cpu_seconds for cost in self.costs):.3f}",
            f"{self.peak_mib:.0f}",
            report.format_median_ratio(million_packets, wall_seconds),
            ratio_to_reference(lambda cost: cost.wall_seconds),
            ratio_to_reference(lambda cost: cost.cpu_seconds),
            f"{min(check.counted for check in self.checks):,}",
            report.format_count_checks(self.checks),
        ]


def _count_with_wireql(binary: Path, capture: Path, *flags: str) -> PacketCounts:
    """Counts the packets of a user's capture. A tool that decodes it differently is reported as losing or exceeding."""

    def count(stream: str) -> int:
        query = f"SELECT count(*) FROM {stream}"
        lines = tools.command_output(str(binary), "query", "-r", str(capture), *flags, "--format", "csv", query).split()
        return int(lines[1]) if len(lines) > 1 else 0

    return PacketCounts(total=count("PKT"), ipv4=count("IPV4"), tcp=count("TCP"))


def _candidates(
    binary: Path, cores: list[int], traffic: PacketCounts, tshark_traffic: PacketCounts, tshark_packets: int
) -> list[Candidate]:
    """Returns the tools to compare. The first tool is the reference for the ratios."""

    def wireql_job(workers: int, capture: Path, directory: Path) -> Job:
        return tools.wireql_job(binary, ["-r", str(capture), "--threads", str(workers)], directory)

    candidates = [
        Candidate("wireql, 1 core", partial(wireql_job, 1), traffic, cores[-1:]),
        Candidate("pmacctd", tools.pmacctd_file_job, traffic, cores),
        Candidate("nfpcapd", tools.nfpcapd_job, traffic, cores),
        Candidate("tshark", partial(tools.tshark_job, tshark_packets), tshark_traffic, cores),
    ]
    if len(cores) > 1:
        candidates.insert(0, Candidate(f"wireql, {len(cores)} cores", partial(wireql_job, len(cores)), traffic, cores))
    return candidates


def compare(
    binary: Path, capture: Path | None, *, packets: int, sources: int, tshark_packets: int, rounds: int
) -> None:
    """Runs the comparison and prints its report. If `capture` is None, a capture is generated."""
    tools.require("pmacctd", "nfpcapd", "nfdump", "tshark")
    cores = sorted(os.sched_getaffinity(0))

    with TemporaryDirectory() as directory:
        startup_capture = Path(directory, "startup.pcap")
        FlowPopulation(10, IMIX).write_capture(startup_capture, STARTUP_PACKETS)
        if capture:
            description = f"{capture.name}, as wireql counts it"
            traffic = _count_with_wireql(binary, capture)
            tshark_traffic = _count_with_wireql(binary, capture, "--count", str(tshark_packets))
        else:
            description = f"Generated, with up to {sources:,} sources"
            capture = Path(directory, "generated.pcap")
            traffic = FlowPopulation(sources, IMIX).write_capture(capture, packets)
            tshark_total = min(tshark_packets, packets)
            # tshark's check does not use the TCP count.
            tshark_traffic = PacketCounts(total=tshark_total, ipv4=tshark_total, tcp=0)
            os.sync()  # Otherwise, writing the file back to disk would compete with the first runs.
        if not traffic.tcp:
            raise BenchmarkError(f"{capture} has no TCP packets")

        candidates = _candidates(binary, cores, traffic, tshark_traffic, tshark_packets)
        report.print_progress("measuring memory")
        for candidate in candidates:
            candidate.measure_memory(capture)
        for round_number in range(1, rounds + 1):
            report.print_progress(f"round {round_number} of {rounds}")
            for candidate in candidates:
                candidate.run_round(capture, startup_capture)

    print(f"{description}: {traffic.total:,} packets, of which {traffic.tcp:,} are TCP.")
    versions = tools.format_versions("pmacctd", "nfpcapd", "tshark")
    print(f"Medians of {rounds} rounds on {len(cores)} cores; {versions}.")
    report.print_table(HEADINGS, [candidate.report_row(candidates[0]) for candidate in candidates])
    print(NOTES.format(startup_packets=STARTUP_PACKETS, tshark_packets=tshark_traffic.total))
