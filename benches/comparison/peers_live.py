"""Compares the CPU time per packet of wireql, tcpdump and pmacctd on a live link."""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean, median, median_low
from tempfile import TemporaryDirectory

from . import BenchmarkError, report, tools
from .link import CAPTURE_INTERFACE, Link, Transmission
from .process import Process, process_cpu_ns, sender_and_tool_cores
from .tools import CountCheck, Job
from .traffic import FlowPopulation

DISTINCT_FRAMES = 1 << 18
TIMEOUT_SECONDS = 30
# Programs that use libpcap receive the last, partly filled ring block only after a timeout of one second.
DRAIN_SECONDS = 1.2
SENDER_HEADINGS = ["Sent", "M packets/s", "Sender", "Kernel"]
TOOL_HEADINGS = ["Process", "Process ratio", "Total", "Total ratio", "Counted", "Loss", "Check"]
NOTES = """\
Times are CPU nanoseconds per packet. Ratios are relative to tcpdump in the same round.
Process is the tool's CPU time from the first packet until it is idle, divided by the packets that it did not lose.
On veth, the kernel filters and copies packets for a capture in the sender's thread. Kernel is therefore Sender minus
the sender's time for interleaved batches to a pair with no capture. The first row shows the error of that estimate.
Total is Process plus Kernel. pmacctd has a filter for TCP, and counts only TCP packets.
pmacctd's ring is libpcap's default of 2 MiB, because it has no setting for the size. The other rings are 32 MiB."""


@dataclass(frozen=True)
class Load:
    """The traffic to send in each run."""

    max_packets: int
    max_seconds: float
    # Packets per second, or None to send as fast as possible.
    rate: float | None


@dataclass(frozen=True)
class Run:
    """The measurements of one tool in one round."""

    transmission: Transmission
    # The CPU time of the tool's processes per packet.
    process_ns: float
    check: CountCheck

    @property
    def total_ns(self) -> float:
        return self.process_ns + self.transmission.kernel_ns


def _ksoftirqd_pids(core: int) -> list[int]:
    """Finds the kernel thread that takes over a core's packet reception under load. A container may hide it."""
    pids = []
    for comm_file in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if comm_file.read_bytes() == b"ksoftirqd/%d\n" % core:
                pids.append(int(comm_file.parent.name))
    return pids


class Testbed:
    """The private link, with the sender pinned to one core and each tool in turn pinned to another."""

    def __init__(self, link: Link, load: Load, sender_core: int, tool_core: int) -> None:
        self._link = link
        self._load = load
        self._tool_core = tool_core
        self._ksoftirqd_pids = _ksoftirqd_pids(sender_core)
        os.sched_setaffinity(0, [sender_core])

    def _ksoftirqd_cpu_ns(self) -> int:
        return sum(process_cpu_ns(pid) for pid in self._ksoftirqd_pids)

    def transmit(self) -> Transmission:
        """Sends the load. Work that the kernel deferred to ksoftirqd is added to the sender's time."""
        cpu_before = self._ksoftirqd_cpu_ns()
        sent = self._link.send_with_control(self._load.max_packets, self._load.max_seconds, self._load.rate)
        deferred_ns = self._ksoftirqd_cpu_ns() - cpu_before
        return replace(sent, sender_ns=sent.sender_ns + deferred_ns / sent.traffic.total)

    def measure(self, make_job: Callable[[Path], Job]) -> Run:
        """Starts a tool, sends the load to it, and stops it."""
        with TemporaryDirectory() as directory:
            job = make_job(Path(directory))
            with Process(job.command, Path(directory), [self._tool_core]) as process:
                process.wait_for_log(job.ready_message, TIMEOUT_SECONDS)
                process.wait_until_idle(TIMEOUT_SECONDS)
                cpu_before = process.cpu_ns()
                transmission = self.transmit()
                time.sleep(DRAIN_SECONDS)
                process.wait_until_idle(TIMEOUT_SECONDS)
                cpu_ns = process.cpu_ns() - cpu_before
                process.interrupt()
                process.wait_for_success(TIMEOUT_SECONDS)
            check = job.check_count(transmission.traffic)
        if check.loss == 1:
            raise BenchmarkError(f"`{shlex.join(job.command)}` counted none of {check.expected:,} packets")
        # A lost packet costs the tool almost nothing, so including it would make the tool look cheaper.
        received_packets = transmission.traffic.total * (1 - check.loss)
        return Run(transmission, cpu_ns / received_packets, check)


def _sender_cells(transmissions: Sequence[Transmission]) -> list[str]:
    return [
        f"{median_low(sent.traffic.total for sent in transmissions):,}",
        f"{median(sent.traffic.total / sent.seconds for sent in transmissions) / 1e6:.2f}",
        f"{median(sent.sender_ns for sent in transmissions):.0f}",
        f"{median(sent.kernel_ns for sent in transmissions):.0f}",
    ]


def _report_row(name: str, runs: Sequence[Run], tcpdump_runs: Sequence[Run]) -> list[str]:
    def median_and_ratio(metric: Callable[[Run], float]) -> list[str]:
        values = [metric(run) for run in runs]
        return [f"{median(values):.0f}", report.format_median_ratio(values, [metric(run) for run in tcpdump_runs])]

    return [
        name,
        *_sender_cells([run.transmission for run in runs]),
        *median_and_ratio(lambda run: run.process_ns),
        *median_and_ratio(lambda run: run.total_ns),
        f"{median_low(run.check.counted for run in runs):,}",
        f"{median(run.check.loss for run in runs):.2%}",
        report.format_count_checks([run.check for run in runs]),
    ]


def compare(
    binary: Path, variants: Sequence[list[str]], load: Load, *, sizes: Sequence[int], sources: int, rounds: int
) -> None:
    """Runs the comparison and prints its report. Each variant is a list of extra flags for another wireql row."""
    tools.require("ip", "tcpdump", "pmacctd")
    sender_core, tool_core = sender_and_tool_cores()
    job_makers: dict[str, Callable[[Path], Job]] = {
        "tcpdump": partial(tools.tcpdump_job, CAPTURE_INTERFACE, []),
        # A monitor that reads only headers need not copy complete frames, so this is the stricter comparison.
        "tcpdump -s 128": partial(tools.tcpdump_job, CAPTURE_INTERFACE, ["-s", "128"]),
        "pmacctd": partial(tools.pmacctd_live_job, CAPTURE_INTERFACE),
    }
    for extra_flags in ([], *variants):
        flags = ["-i", CAPTURE_INTERFACE, "--threads", "1", *extra_flags]
        job_makers[shlex.join(["wireql", *extra_flags])] = partial(tools.wireql_job, binary, flags)

    frames = FlowPopulation(sources, sizes).sample_frames(DISTINCT_FRAMES)
    testbed = Testbed(Link(frames), load, sender_core, tool_core)
    without_capture: list[Transmission] = []
    runs: dict[str, list[Run]] = {name: [] for name in job_makers}
    for round_number in range(1, rounds + 1):
        report.print_progress(f"round {round_number} of {rounds}")
        without_capture.append(testbed.transmit())
        for name, make_job in job_makers.items():
            runs[name].append(testbed.measure(make_job))

    print(f"Generated frames of {mean(sizes):.0f} bytes on average, from up to {sources:,} sources, over a veth pair.")
    print(f"Medians of {rounds} rounds; {tools.format_versions('tcpdump', 'pmacctd')}.")
    rows = [["no capture", *_sender_cells(without_capture), *[""] * len(TOOL_HEADINGS)]]
    rows += [_report_row(name, tool_runs, runs["tcpdump"]) for name, tool_runs in runs.items()]
    report.print_table(["Tool", *SENDER_HEADINGS, *TOOL_HEADINGS], rows)
    print(NOTES)
