"""The comparison on a live link."""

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

from . import Failure, report, tools
from .link import TAP, Burst, Link
from .process import Process, cpu_ns, two_cores
from .tools import Job, Tally
from .traffic import Population

DISTINCT_FRAMES = 1 << 18
PATIENCE = 30
# libpcap's users get the last, partly filled block of a ring only after a timeout of a second.
DRAIN_SECONDS = 1.2
NOTES = """\
Times are CPU ns a packet. Own is the tool's, from the first packet until it is idle again, over the packets that it did
not lose. On veth a capture's filter and copy run in the sender, so Kernel is the Sender's time less its time for the
batches that it sends in between to a pair with no capture; the first row shows the error of that. Total is Own plus
Kernel, and the ratios are to tcpdump's in the same round. pmacctd is given a filter for TCP, and counts only that.
Its ring is libpcap's default of 2 MiB, which it has no setting for; the others have 32 MiB."""


@dataclass(frozen=True)
class Load:
    packets: int
    seconds: float
    rate: float | None


def _kernel_ns(burst: Burst) -> float:
    return burst.sender_ns - burst.control_ns


@dataclass(frozen=True)
class Run:
    burst: Burst
    own_ns: float
    tally: Tally

    @property
    def total_ns(self) -> float:
        return self.own_ns + _kernel_ns(self.burst)


def _softirq_threads(core: int) -> list[int]:
    """The kernel thread that takes over the receiving side under load, unless a container hides it."""
    found = []
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if name.read_bytes() == b"ksoftirqd/%d\n" % core:
                found.append(int(name.parent.name))
    return found


class Bench:
    """The link, with the sender on one core and each tool in turn on another."""

    def __init__(self, link: Link, load: Load, sender_core: int, tool_core: int) -> None:
        self._link, self._load, self._tool_core = link, load, tool_core
        self._softirq = _softirq_threads(sender_core)
        os.sched_setaffinity(0, [sender_core])

    def burst(self) -> Burst:
        before = sum(map(cpu_ns, self._softirq))
        burst = self._link.send(self._load.packets, self._load.seconds, self._load.rate)
        deferred = sum(map(cpu_ns, self._softirq)) - before
        return replace(burst, sender_ns=burst.sender_ns + deferred / burst.traffic.packets)

    def run(self, make_job: Callable[[Path], Job]) -> Run:
        with TemporaryDirectory() as name:
            job = make_job(Path(name))
            with Process(job.command, Path(name), [self._tool_core]) as process:
                process.await_log(job.ready, PATIENCE)
                process.await_idleness(PATIENCE)
                before = process.cpu_ns()
                burst = self.burst()
                time.sleep(DRAIN_SECONDS)
                process.await_idleness(PATIENCE)
                own = process.cpu_ns() - before
                process.interrupt()
                process.finish(PATIENCE)
            tally = job.tally(burst.traffic)
        if tally.loss == 1:
            raise Failure(f"`{shlex.join(job.command)}` counted none of {tally.expected:,} packets")
        # A lost packet costs the tool next to nothing, and must not make it look cheaper.
        return Run(burst, own / (burst.traffic.packets * (1 - tally.loss)), tally)


def _sending(bursts: Sequence[Burst]) -> list[str]:
    return [
        f"{median_low(burst.traffic.packets for burst in bursts):,}",
        f"{median(burst.traffic.packets / burst.seconds for burst in bursts) / 1e6:.2f}",
        f"{median(burst.sender_ns for burst in bursts):.0f}",
        f"{median(map(_kernel_ns, bursts)):.0f}",
    ]


def _row(name: str, runs: Sequence[Run], tcpdump: Sequence[Run]) -> list[str]:
    def cells(part: Callable[[Run], float]) -> list[str]:
        pairs = [(part(mine), part(its)) for mine, its in zip(runs, tcpdump, strict=True)]
        return [f"{median(map(part, runs)):.0f}", report.ratio(pairs)]

    return [
        name,
        *_sending([run.burst for run in runs]),
        *cells(lambda run: run.own_ns),
        *cells(lambda run: run.total_ns),
        f"{median_low(run.tally.counted for run in runs):,}",
        f"{median(run.tally.loss for run in runs):.2%}",
        report.verdict([run.tally for run in runs]),
    ]


def compare(
    binary: Path, variants: Sequence[list[str]], load: Load, *, sizes: Sequence[int], sources: int, rounds: int
) -> None:
    tools.require("ip", "tcpdump", "pmacctd")
    sender_core, tool_core = two_cores()
    entrants: dict[str, Callable[[Path], Job]] = {
        "tcpdump": partial(tools.tcpdump, TAP, []),
        # Copying whole frames is a cost that a monitor of headers need not pay, so this is the harder rival.
        "tcpdump -s 128": partial(tools.tcpdump, TAP, ["-s", "128"]),
        "pmacctd": partial(tools.pmacctd_live, TAP),
    }
    for flags in ([], *variants):
        entrants[shlex.join(["wireql", *flags])] = partial(tools.wireql, binary, ["-i", TAP, "--threads", "1", *flags])

    frames = Population(sources, sizes).frames(DISTINCT_FRAMES)
    bench = Bench(Link(frames), load, sender_core, tool_core)
    baselines: list[Burst] = []
    runs: dict[str, list[Run]] = {name: [] for name in entrants}
    for number in range(rounds):
        report.progress(f"round {number + 1} of {rounds}")
        baselines.append(bench.burst())
        for name, make_job in entrants.items():
            runs[name].append(bench.run(make_job))

    print(f"Generated frames of {mean(sizes):.0f} bytes on average, from up to {sources:,} sources, over a veth pair.")
    print(f"Medians of {rounds} rounds; {tools.versions('tcpdump', 'pmacctd')}.")
    headings = "Tool|Sent|M packets/s|Sender|Kernel|Own|Own ratio|Total|Total ratio|Counted|Loss|Check".split("|")
    rows = [_row(name, runs[name], runs["tcpdump"]) for name in entrants]
    report.table(headings, [["no capture", *_sending(baselines), *[""] * 7], *rows])
    print(NOTES)
