"""Runs a tool, and measures all of its processes together."""

import ctypes
import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from . import Failure

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def cpu_ns(pid: int) -> int:
    """The CPU time of a process's threads, and of the children that it has waited for."""
    # This is the clock that clock_getcpuclockid(3) gives. It counts nanoseconds, where /proc counts ticks.
    own = time.clock_gettime_ns(~pid << 3 | 2)
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return own + (int(fields[13]) + int(fields[14])) * 10**9 // os.sysconf("SC_CLK_TCK")


def two_cores() -> tuple[int, int]:
    """One for the sender, and one for the tool."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Failure("the sender and the tool need a core each, and only one is available")
    return cores[-2], cores[-1]


def _family(pid: int) -> list[int]:
    children: list[str] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += (thread / "children").read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def _kib(pid: int, file: str, key: str) -> int:
    with suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
            if line.startswith(key):
                return int(line.split()[1])
    return 0


class Process:
    """A command in a process group of its own, which is gone when the `with` block ends."""

    def __init__(self, command: Sequence[str], folder: Path, cores: Collection[int]) -> None:
        def prepare() -> None:
            os.sched_setaffinity(0, cores)
            # A capture would otherwise outlive a script that was killed, and keep the namespace alive.
            LIBC.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGINT))

        # Orphans then come to this process, so that their CPU time is counted too.
        LIBC.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        self._command, self._log = command, folder / "stderr"
        with (folder / "stdout").open("wb") as stdout, self._log.open("wb") as stderr:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0, preexec_fn=prepare
            )
        self._ending = os.pidfd_open(self._child.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Until the leader has been waited for, no other group can have its id.
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._reap()
        os.close(self._ending)

    def _reap(self) -> float:
        _, status, usage = os.wait4(self._child.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        seconds = usage.ru_utime + usage.ru_stime
        with suppress(ChildProcessError):
            while True:
                usage = os.wait4(-self._child.pid, 0)[2]
                seconds += usage.ru_utime + usage.ru_stime
        return seconds

    def _failure(self, what: str) -> Failure:
        last_words = self._log.read_text(errors="replace").splitlines()[-8:]
        return Failure("\n    ".join([f"`{shlex.join(self._command)}` {what}", *last_words]))

    def ends_within(self, seconds: float) -> bool:
        return bool(select.select([self._ending], [], [], seconds)[0])

    def finish(self, patience: float) -> float:
        """Waits for a successful end, and gives the CPU seconds of the whole run."""
        if not self.ends_within(patience):
            raise self._failure(f"did not end within {patience:.0f} s")
        seconds = self._reap()
        if self._child.returncode != 0:
            raise self._failure(f"ended with status {self._child.returncode}")
        return seconds

    def interrupt(self) -> None:
        os.kill(self._child.pid, signal.SIGINT)

    def await_log(self, words: str, patience: float) -> None:
        deadline = time.monotonic() + patience
        while words not in self._log.read_text(errors="replace"):
            if self.ends_within(0.02) or time.monotonic() > deadline:
                raise self._failure("did not start")

    def cpu_ns(self) -> int:
        """The CPU time so far."""
        total = 0
        for pid in _family(self._child.pid):
            with suppress(OSError):  # It has just ended.
                total += cpu_ns(pid)
        return total

    def await_idleness(self, patience: float) -> None:
        """Waits for a quarter of a second in which the tool uses less than 2% of a core."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            before = self.cpu_ns()
            if self.ends_within(0.25):
                raise self._failure("ended too soon")
            if self.cpu_ns() - before < 5_000_000:
                return
        raise self._failure(f"was still busy after {patience:.0f} s without traffic")

    def watch_memory(self, patience: float) -> float:
        """Samples until the tool ends, and gives its peak in MiB. This slows it, so the run must not be timed."""
        # wait4's figure will not do: it is of one process, and never less than this script's own size.
        peak, deadline = 0, time.monotonic() + patience
        while not self.ends_within(0.002) and time.monotonic() < deadline:
            family = _family(self._child.pid)
            # Proportional sizes count a shared page once. A high-water mark catches a peak between two samples.
            together = sum(_kib(pid, "smaps_rollup", "Pss:") for pid in family)
            peak = max(peak, together, *(_kib(pid, "status", "VmHWM:") for pid in family))
        return peak / 1024
