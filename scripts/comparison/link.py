"""Veth pairs in a network namespace of this process's own, and a sender for them. Nothing sent can leave it."""

import ctypes
import errno
import os
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, count
from pathlib import Path

from . import Failure, tools
from .process import LIBC
from .traffic import LARGEST_FRAME, Census, is_tcp

TAP = "tap"  # The interface to capture on.
CLONE_NEWNET = 0x40000000
SOL_PACKET, PACKET_QDISC_BYPASS = 263, 20
BATCH = 1024  # The most that one sendmmsg takes.
CONTROL_EVERY = 4
IOVEC = struct.Struct("PN")
MMSGHDR = struct.Struct("PIPNPNi0PI0P")


@dataclass(frozen=True)
class Burst:
    traffic: Census
    seconds: float
    # The sender's CPU time for a packet to the tap, and for one to the control pair, which nothing captures.
    sender_ns: float
    control_ns: float


def _pair(near: str, far: str) -> socket.socket:
    """Makes a veth pair, and a socket whose frames arrive on `far`."""
    tools.output("ip", "link", "add", far, "type", "veth", "peer", "name", near)
    for end in (near, far):
        tools.output("ip", "link", "set", end, "up")
    deadline = time.monotonic() + 5
    while not all("state UP" in tools.output("ip", "link", "show", end) for end in (near, far)):
        if time.monotonic() > deadline:
            raise Failure("a veth pair did not come up")
        time.sleep(0.05)
    # Protocol 0 receives nothing, so the socket adds no capture of its own.
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sender.setsockopt(SOL_PACKET, PACKET_QDISC_BYPASS, 1)
    sender.bind((near, 0))
    return sender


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
        self._wire, self._control = _pair("wire", TAP), _pair("control", "unwatched")
        self._lay_out(frames)

    def _lay_out(self, frames: Sequence[tuple[bytes, int]]) -> None:
        """Builds sendmmsg's arguments once. Frames share their padding, which keeps it in the processor's cache."""
        self._count = len(frames)
        self._tcp_before = [0, *accumulate(is_tcp(headers) for headers, _ in frames)]
        self._bytes = ctypes.create_string_buffer(bytes(LARGEST_FRAME) + b"".join(headers for headers, _ in frames))
        self._pieces = ctypes.create_string_buffer(2 * IOVEC.size * len(frames))
        self._messages = ctypes.create_string_buffer(MMSGHDR.size * len(frames))
        padding, pieces = ctypes.addressof(self._bytes), ctypes.addressof(self._pieces)
        address = padding + LARGEST_FRAME
        for index, (headers, size) in enumerate(frames):
            offset = 2 * IOVEC.size * index
            IOVEC.pack_into(self._pieces, offset, address, len(headers))
            IOVEC.pack_into(self._pieces, offset + IOVEC.size, padding, size - len(headers))
            MMSGHDR.pack_into(self._messages, MMSGHDR.size * index, 0, 0, pieces + offset, 2, 0, 0, 0, 0)
            address += len(headers)

    def _batch(self, sender: socket.socket, position: int, most: int) -> tuple[int, int]:
        """Gives how many frames went, and the CPU time that they took. A TX ring is slower on veth."""
        index = position % self._count
        first = ctypes.byref(self._messages, MMSGHDR.size * index)
        before = time.thread_time_ns()
        taken = LIBC.sendmmsg(sender.fileno(), first, min(BATCH, most, self._count - index), 0)
        if taken < 0 and ctypes.get_errno() not in (errno.ENOBUFS, errno.EINTR):  # A full queue is worth another try.
            raise Failure(f"cannot send on a veth pair: {os.strerror(ctypes.get_errno())}")
        return max(taken, 0), time.thread_time_ns() - before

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
