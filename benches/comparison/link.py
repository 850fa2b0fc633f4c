"""Sends traffic over veth pairs in a private network namespace. No packet can leave the namespace."""

import ctypes
import itertools
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import BenchmarkError, tools
from .process import LIBC
from .sender import RING_SIZE, FrameMemory, Sender
from .traffic import Frame, PacketCounts, is_tcp

CAPTURE_INTERFACE = "tap"
CLONE_NEWNET = 0x40000000
LINK_UP_TIMEOUT_SECONDS = 5
# One batch goes to the control pair for this many batches to the captured pair.
BATCHES_PER_CONTROL_BATCH = 4
# Paced batches are small, because a batch that straddles two seconds is counted in the first of them.
PACED_BATCH_SIZE = 256
# After a stall, the sender catches up on at most this much time. A larger backlog would itself be an overload.
MAX_CATCH_UP_SECONDS = 0.05
# This rate bounds the number of packets in a phase that has no rate.
MAX_RATE_PPS = 5_000_000


@dataclass(frozen=True)
class Phase:
    """A period of traffic at a constant rate."""

    seconds: int
    # Packets per second, or None to send as fast as possible.
    rate: float | None


@dataclass(frozen=True)
class Playback:
    """The traffic that `Link.play` sent. Seconds are Unix times."""

    start_second: int
    packets_by_second: Counter[int]

    @property
    def total_packets(self) -> int:
        return self.packets_by_second.total()


@dataclass(frozen=True)
class Transmission:
    """The traffic that `Link.send_with_control` sent, and the cost of sending it."""

    traffic: PacketCounts
    seconds: float
    # The sender's CPU time per packet on the captured pair.
    sender_ns: float
    # The sender's CPU time per packet on the control pair, which nothing captures.
    control_ns: float

    @property
    def kernel_ns(self) -> float:
        """The time per packet that the kernel spent on the capture. On veth, that work runs in the sender."""
        return self.sender_ns - self.control_ns


def _create_veth_pair(sending_end: str, receiving_end: str, frames: FrameMemory) -> Sender:
    """Creates a veth pair, waits until it is up, and returns a sender for it."""
    ends = (sending_end, receiving_end)
    tools.command_output("ip", "link", "add", receiving_end, "type", "veth", "peer", "name", sending_end)
    for end in ends:
        tools.command_output("ip", "link", "set", end, "up")
    deadline = time.monotonic() + LINK_UP_TIMEOUT_SECONDS
    while not all("state UP" in tools.command_output("ip", "link", "show", end) for end in ends):
        if time.monotonic() > deadline:
            raise BenchmarkError("a veth pair did not come up")
        time.sleep(0.05)
    return Sender(sending_end, frames)


@dataclass
class _MeteredSender:
    """A sender that totals the packets that it sends and the CPU time that they take."""

    sender: Sender
    packets: int = 0
    cpu_ns: int = 0

    def send_batch(self, position: int, max_frames: int) -> None:
        cpu_before = time.thread_time_ns()
        sent = self.sender.send_batch(position, max_frames)
        self.cpu_ns += time.thread_time_ns() - cpu_before
        self.packets += sent


class Link:
    """A captured veth pair and a control pair, over which a list of frames is sent repeatedly.

    Creating a link moves this process, and so all of its later children, into a new network namespace. The namespace
    has no name, so the kernel removes it and its interfaces when its last process exits for any reason.
    """

    def __init__(self, frames: Sequence[Frame]) -> None:
        if LIBC.unshare(CLONE_NEWNET) != 0:
            raise BenchmarkError(f"creating a network namespace needs root: {os.strerror(ctypes.get_errno())}")
        # With IPv6 enabled, the kernel would send frames of its own, and the counts would be wrong.
        with suppress(FileNotFoundError):
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
        tools.command_output("ip", "link", "set", "lo", "up")  # pmacctd's processes communicate over loopback.
        memory = FrameMemory(frames)
        self._sender = _create_veth_pair("wire", CAPTURE_INTERFACE, memory)
        self._control_sender = _create_veth_pair("control", "uncaptured", memory)
        self._frame_count = len(frames)
        # Element N is the number of TCP frames among the first N frames.
        self._tcp_prefix_counts = [0, *itertools.accumulate(is_tcp(frame.headers) for frame in frames)]

    def send_burst(self, packets: int) -> float:
        """Sends this many packets as fast as possible, and returns the elapsed seconds."""
        sent = 0
        start = time.monotonic()
        while sent < packets:
            sent += self._sender.send_batch(sent, packets - sent)
        return time.monotonic() - start

    def play(self, phases: Sequence[Phase]) -> Playback:
        """Sends the phases in order, starting at the next full second of the wall clock."""
        # Wall time is derived from the monotonic clock, so the duration is bounded even if the wall clock is stepped.
        wall_offset = time.time() - time.monotonic()
        start_second = int(time.monotonic() + wall_offset) + 1
        packets_by_second: Counter[int] = Counter()
        position = 0
        phase_end = start_second
        for phase in phases:
            next_batch_at = float(phase_end)
            phase_end += phase.seconds
            while (now := time.monotonic() + wall_offset) < phase_end:
                if now < next_batch_at:
                    time.sleep(min(next_batch_at, phase_end) - now)
                    continue
                sent = self._sender.send_batch(position, PACED_BATCH_SIZE)
                packets_by_second[int(now)] += sent
                position += sent
                next_batch_at = max(next_batch_at, now - MAX_CATCH_UP_SECONDS) + sent / (phase.rate or MAX_RATE_PPS)
        return Playback(start_second, packets_by_second)

    def send_with_control(self, max_packets: int, max_seconds: float, rate: float | None) -> Transmission:
        """Sends until either limit is reached, at `rate` packets per second, or as fast as possible if that is None.

        On a shared machine, the cost of sending drifts between runs by as much as a capture adds to it. The cost
        without a capture is therefore measured in the same run, by interleaving batches to the control pair.
        """
        captured = _MeteredSender(self._sender)
        control = _MeteredSender(self._control_sender)
        start = time.monotonic()
        for batch_index in itertools.count():
            elapsed = time.monotonic() - start
            if captured.packets == max_packets or elapsed >= max_seconds:
                break
            if rate and captured.packets / rate > elapsed:
                time.sleep(min(captured.packets / rate, max_seconds) - elapsed)
            captured.send_batch(captured.packets, max_packets - captured.packets)
            if batch_index % BATCHES_PER_CONTROL_BATCH == 0:
                # The frames just sent are still in the CPU cache, so the control batch comes from far away in the list.
                control.send_batch(captured.packets + self._frame_count // 2, RING_SIZE)
        if not (captured.packets and control.packets):
            raise BenchmarkError("a veth pair accepted no packets")

        repetitions, remainder = divmod(captured.packets, self._frame_count)
        tcp = repetitions * self._tcp_prefix_counts[-1] + self._tcp_prefix_counts[remainder]
        traffic = PacketCounts(total=captured.packets, ipv4=captured.packets, tcp=tcp)
        return Transmission(traffic, elapsed, captured.cpu_ns / captured.packets, control.cpu_ns / control.packets)
