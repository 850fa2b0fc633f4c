"""Veth pairs in a network namespace of this process's own, and traffic over them. Nothing sent can leave it."""

import ctypes
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, count
from pathlib import Path

from . import Failure, tools
from .process import LIBC
from .sender import BATCH, Frames, Sender
from .traffic import Census, is_tcp

TAP = "tap"  # The interface to capture on.
CLONE_NEWNET = 0x40000000
CONTROL_EVERY = 4
PACED_BATCH = 256  # Small, since a batch that straddles two seconds is counted in the first.
# After a longer stall the sender does not catch up, as that would be an overload of its own.
LONGEST_ARREARS = 0.05
TOP_RATE = 5_000_000  # Bounds the count of a phase that has no rate.


@dataclass(frozen=True)
class Phase:
    seconds: int
    rate: float | None


@dataclass(frozen=True)
class Burst:
    traffic: Census
    seconds: float
    # The sender's CPU time for a packet to the tap, and for one to the control pair, which nothing captures.
    sender_ns: float
    control_ns: float


def _pair(near: str, far: str, frames: Frames) -> Sender:
    """Makes a veth pair, and a sender whose frames arrive on `far`."""
    tools.output("ip", "link", "add", far, "type", "veth", "peer", "name", near)
    for end in (near, far):
        tools.output("ip", "link", "set", end, "up")
    deadline = time.monotonic() + 5
    while not all("state UP" in tools.output("ip", "link", "show", end) for end in (near, far)):
        if time.monotonic() > deadline:
            raise Failure("a veth pair did not come up")
        time.sleep(0.05)
    return Sender(near, frames)


class Link:
    """Moves this process, and so whatever it starts, into a new namespace.

    The namespace has no name, so the kernel removes it and the pairs with its last process, however that ends.
    """

    def __init__(self, frames: Sequence[tuple[bytes, int]]) -> None:
        """Prepares to send these frames, each given as its headers and its size, over and over."""
        if LIBC.unshare(CLONE_NEWNET) != 0:
            raise Failure(f"making a network namespace needs root: {os.strerror(ctypes.get_errno())}")
        # With IPv6 on, the kernel would send frames of its own and spoil the counts.
        with suppress(FileNotFoundError):
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
        tools.output("ip", "link", "set", "lo", "up")  # pmacctd's processes talk to each other over it.
        laid_out = Frames(frames)
        self._wire, self._control = _pair("wire", TAP, laid_out), _pair("control", "unwatched", laid_out)
        self._count = len(frames)
        self._tcp_before = [0, *accumulate(is_tcp(headers) for headers, _ in frames)]

    @staticmethod
    def _batch(sender: Sender, position: int, most: int) -> tuple[int, int]:
        """Gives how many frames went, and the CPU time that they took."""
        before = time.thread_time_ns()
        return sender.send(position, most), time.thread_time_ns() - before

    def burst(self, packets: int) -> float:
        """Sends so many packets as fast as it can, and gives the seconds that it took."""
        sent, start = 0, time.monotonic()
        while sent < packets:
            sent += self._wire.send(sent, packets - sent)
        return time.monotonic() - start

    def play(self, phases: Sequence[Phase]) -> tuple[int, Counter[int]]:
        """Starts on the next second of the wall clock. Gives that second, and the packets sent in each."""
        # The monotonic clock keeps the time bounded even if the wall clock is stepped.
        offset = time.time() - time.monotonic()
        start = end = int(time.monotonic() + offset) + 1
        sent: Counter[int] = Counter()
        position = 0
        for phase in phases:
            due, end = float(end), end + phase.seconds
            while (now := time.monotonic() + offset) < end:
                if now < due:
                    time.sleep(min(due, end) - now)
                    continue
                taken = self._wire.send(position, PACED_BATCH)
                sent[int(now)] += taken
                position += taken
                due = max(due, now - LONGEST_ARREARS) + taken / (phase.rate or TOP_RATE)
        return start, sent

    def send(self, packets: int, seconds: float, rate: float | None) -> Burst:
        """Sends until either bound is reached, at `rate` packets a second or else as fast as it can.

        On a shared machine the cost of sending drifts between runs by as much as a capture adds to it. So the baseline
        is taken within the run, from batches that go to the control pair in between.
        """
        sent = sent_ns = control = control_ns = 0
        start = time.monotonic()
        for batch in count():
            elapsed = time.monotonic() - start
            if sent == packets or elapsed >= seconds:
                break
            if rate and sent / rate > elapsed:
                time.sleep(min(sent / rate, seconds) - elapsed)
            taken, spent = self._batch(self._wire, sent, packets - sent)
            sent, sent_ns = sent + taken, sent_ns + spent
            if batch % CONTROL_EVERY == 0:
                # Frames far from those just sent, which would still be in the processor's cache.
                taken, spent = self._batch(self._control, sent + self._count // 2, BATCH)
                control, control_ns = control + taken, control_ns + spent
        if not (sent and control):
            raise Failure("a veth pair took no packets")
        laps, rest = divmod(sent, self._count)
        traffic = Census(sent, sent, laps * self._tcp_before[-1] + self._tcp_before[rest])
        return Burst(traffic, elapsed, sent_ns / sent, control_ns / control)
