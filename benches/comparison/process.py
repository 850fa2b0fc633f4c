"""Runs a tool, and measures the CPU time and memory of all of its processes together."""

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

from . import BenchmarkError

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
CPUCLOCK_SCHED = 2
# The indexes of cutime and cstime among the fields that follow the command's name in /proc/PID/stat.
CHILDREN_USER_TICKS = 13
CHILDREN_SYSTEM_TICKS = 14

# A tool is idle if it uses less than 2% of a core over this interval.
IDLE_INTERVAL_SECONDS = 0.25
MAX_IDLE_CPU_NS = 5_000_000
LOG_POLL_SECONDS = 0.02
MEMORY_POLL_SECONDS = 0.002
LOG_LINES_IN_ERROR = 8


def process_cpu_ns(pid: int) -> int:
    """Returns the CPU time of a process's threads, plus that of the children that it has waited for."""
    # This is the clock id that clock_getcpuclockid(3) returns. The clock counts nanoseconds, while /proc counts ticks.
    threads_ns = time.clock_gettime_ns(~pid << 3 | CPUCLOCK_SCHED)
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children_ticks = int(fields[CHILDREN_USER_TICKS]) + int(fields[CHILDREN_SYSTEM_TICKS])
    return threads_ns + children_ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def sender_and_tool_cores() -> tuple[int, int]:
    """Returns a core for the sender, and a different core for the tool."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchmarkError("the sender and the tool each need a core, but only one core is available")
    return cores[-2], cores[-1]


def _process_tree(pid: int) -> list[int]:
    """Returns the ids of a process and of all its descendants."""
    children: list[str] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += (thread / "children").read_text().split()
    return [pid, *(descendant for child in children for descendant in _process_tree(int(child)))]


def _read_kib(pid: int, proc_file: str, field: str) -> int:
    """Returns a size from a file in /proc/PID, or 0 if the process has exited."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{pid}/{proc_file}").read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1])
    return 0


class Process:
    """A command in its own process group. Leaving the `with` block kills the group if the command is still running.

    The command's output goes to the files `stdout` and `stderr` in the given directory.
    """

    def __init__(self, command: Sequence[str], directory: Path, cores: Collection[int]) -> None:
        def configure_child() -> None:
            os.sched_setaffinity(0, cores)
            # Without this signal, a capture would outlive a killed script, and keep the namespace alive.
            LIBC.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGINT))

        # This process adopts the tool's orphans, so that their CPU time is counted too.
        LIBC.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        self._command = command
        self._log_file = directory / "stderr"
        with (directory / "stdout").open("wb") as stdout, self._log_file.open("wb") as stderr:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
                preexec_fn=configure_child,
            )
        self._pidfd = os.pidfd_open(self._child.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The group's id cannot be reused until its leader has been reaped, so this cannot kill an unrelated group.
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._reap()
        os.close(self._pidfd)

    def _reap(self) -> float:
        """Waits for every process in the group, and returns their total CPU seconds."""
        _, status, usage = os.wait4(self._child.pid, 0)
        self._child.returncode = os.waitstatus_to_exitcode(status)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        with suppress(ChildProcessError):
            while True:
                _, _, usage = os.wait4(-self._child.pid, 0)
                cpu_seconds += usage.ru_utime + usage.ru_stime
        return cpu_seconds

    def _error(self, problem: str) -> BenchmarkError:
        log_tail = self._log_file.read_text(errors="replace").splitlines()[-LOG_LINES_IN_ERROR:]
        return BenchmarkError("\n    ".join([f"`{shlex.join(self._command)}` {problem}", *log_tail]))

    def _exits_within(self, seconds: float) -> bool:
        readable, _, _ = select.select([self._pidfd], [], [], seconds)
        return bool(readable)

    def wait_for_success(self, timeout_seconds: float) -> float:
        """Waits for the command to exit with status 0, and returns the CPU seconds of the complete run."""
        if not self._exits_within(timeout_seconds):
            raise self._error(f"did not exit within {timeout_seconds:.0f} s")
        cpu_seconds = self._reap()
        if self._child.returncode != 0:
            raise self._error(f"exited with status {self._child.returncode}")
        return cpu_seconds

    def interrupt(self) -> None:
        os.kill(self._child.pid, signal.SIGINT)

    def wait_for_log(self, message: str, timeout_seconds: float) -> None:
        """Waits until the command has written `message` to standard error."""
        deadline = time.monotonic() + timeout_seconds
        while message not in self._log_file.read_text(errors="replace"):
            if self._exits_within(LOG_POLL_SECONDS) or time.monotonic() > deadline:
                raise self._error("did not start")

    def cpu_ns(self) -> int:
        """Returns the CPU time that the command and its descendants have used so far."""
        total = 0
        for pid in _process_tree(self._child.pid):
            with suppress(OSError):  # The process has just exited.
                total += process_cpu_ns(pid)
        return total

    def wait_until_idle(self, timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline:
            cpu_before = self.cpu_ns()
            if self._exits_within(IDLE_INTERVAL_SECONDS):
                raise self._error("exited unexpectedly")
            if self.cpu_ns() - cpu_before < MAX_IDLE_CPU_NS:
                return
        raise self._error(f"was still busy after {timeout_seconds:.0f} s without traffic")

    def sample_peak_mib(self, timeout_seconds: float) -> float:
        """Samples memory until the command exits, and returns the peak. Sampling slows the run, so do not time it."""
        # The peak from wait4 is unsuitable: it covers one process, and is never less than the size of this script.
        peak_kib = 0
        deadline = time.monotonic() + timeout_seconds
        while not self._exits_within(MEMORY_POLL_SECONDS) and time.monotonic() < deadline:
            pids = _process_tree(self._child.pid)
            # Proportional set sizes count a shared page once. A high-water mark catches a peak between two samples.
            total_kib = sum(_read_kib(pid, "smaps_rollup", "Pss:") for pid in pids)
            high_water_kib = max(_read_kib(pid, "status", "VmHWM:") for pid in pids)
            peak_kib = max(peak_kib, total_kib, high_water_kib)
        return peak_kib / 1024
