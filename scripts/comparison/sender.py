"""Sends prepared frames through an AF_XDP socket in copy mode, which takes fewer kernel calls a frame than sendmmsg."""

import ctypes
import errno
import mmap
import os
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress

from . import Failure
from .process import LIBC

BATCH = 1024  # The size of each ring, and so the most that goes at once.
PATIENCE = 5

# From linux/if_xdp.h.
AF_XDP, SOL_XDP = 44, 283
XDP_MMAP_OFFSETS, XDP_TX_RING, XDP_UMEM_REG, XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING = 1, 3, 4, 5, 6
XDP_MAX_TX_SKB_BUDGET = 9
XDP_COPY, XDP_UMEM_UNALIGNED_CHUNK_FLAG = 2, 1
XDP_PGOFF_TX_RING, XDP_UMEM_PGOFF_COMPLETION_RING = 0x80000000, 0x180000000
DESCRIPTOR = struct.Struct("QI4x")
RING_OFFSETS = struct.Struct("3Q8x")
COMPLETION_SIZE = 8

CHUNK = 2048
STRIDE = 64  # A cache line, which holds any frame's headers.


class Frames:
    """Frames in memory that the kernel can send from, each given as its headers and its size.

    They overlap, which keeps them in the processor's cache. So a frame's payload is the headers of those after it.
    """

    def __init__(self, frames: Sequence[tuple[bytes, int]]) -> None:
        self.count = len(frames)
        pages = (STRIDE * self.count + CHUNK) // mmap.PAGESIZE + 1
        self.memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        self.memory.write(b"".join(headers.ljust(STRIDE, b"\0") for headers, _ in frames))
        self.descriptors = memoryview(
            b"".join(DESCRIPTOR.pack(STRIDE * index, size) for index, (_, size) in enumerate(frames))
        )


class _Ring:
    def __init__(self, owner: socket.socket, place: int, offsets: tuple[int, ...], entry_size: int) -> None:
        producer, consumer, entries = offsets
        memory = mmap.mmap(owner.fileno(), entries + BATCH * entry_size, offset=place)
        self.producer = ctypes.c_uint32.from_buffer(memory, producer)
        self.consumer = ctypes.c_uint32.from_buffer(memory, consumer)
        self.entries = memoryview(memory)[entries:]


class Sender:
    def __init__(self, interface: str, frames: Frames) -> None:
        self._frames = frames
        try:
            self._socket = socket.socket(AF_XDP, socket.SOCK_RAW, 0)
            self._set_up(socket.if_nametoindex(interface))
        except OSError as error:
            raise Failure(f"cannot send with AF_XDP, which needs root and CONFIG_XDP_SOCKETS: {error}") from error

    def _set_up(self, interface: int) -> None:
        memory = self._frames.memory
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        region = struct.pack("QQIII4x", address, len(memory), CHUNK, 0, XDP_UMEM_UNALIGNED_CHUNK_FLAG)
        self._socket.setsockopt(SOL_XDP, XDP_UMEM_REG, region)
        # Nothing is received, but the kernel binds no socket without a fill ring.
        for ring in (XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING, XDP_TX_RING):
            self._socket.setsockopt(SOL_XDP, ring, BATCH)
        offsets = self._socket.getsockopt(SOL_XDP, XDP_MMAP_OFFSETS, 4 * RING_OFFSETS.size)
        _, outgoing, _, completed = RING_OFFSETS.iter_unpack(offsets)
        self._outgoing = _Ring(self._socket, XDP_PGOFF_TX_RING, outgoing, DESCRIPTOR.size)
        self._completed = _Ring(self._socket, XDP_UMEM_PGOFF_COMPLETION_RING, completed, COMPLETION_SIZE)
        # Python's own bind and send know nothing of this family's addresses.
        name = struct.pack("HHI8x", AF_XDP, XDP_COPY, interface)
        if LIBC.bind(self._socket.fileno(), name, len(name)) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        with suppress(OSError):  # A kernel without this option sends 32 frames a call.
            self._socket.setsockopt(SOL_XDP, XDP_MAX_TX_SKB_BUDGET, BATCH)

    def send(self, position: int, most: int) -> int:
        """Sends up to `most` frames from this position in their endless repetition, and gives how many went."""
        ring, size = self._outgoing, DESCRIPTOR.size
        first, slot = position % self._frames.count, ring.producer.value % BATCH
        count = min(most, BATCH - slot, self._frames.count - first)
        descriptors = self._frames.descriptors[size * first : size * (first + count)]
        ring.entries[size * slot : size * (slot + count)] = descriptors
        ring.producer.value += count
        deadline = time.monotonic() + PATIENCE
        while ring.consumer.value != ring.producer.value:
            failed = LIBC.send(self._socket.fileno(), None, 0, socket.MSG_DONTWAIT) < 0
            # EBUSY is not tried again: it means that a frame was dropped, and the counts would be wrong.
            if failed and ctypes.get_errno() not in (errno.EAGAIN, errno.ENOBUFS, errno.EINTR):
                raise Failure(f"cannot send on a veth pair: {os.strerror(ctypes.get_errno())}")
            if time.monotonic() > deadline:
                raise Failure(f"a veth pair did not take {count} frames in {PATIENCE} s")
            # Frames are never rewritten, so it does not matter which are done with.
            self._completed.consumer.value = self._completed.producer.value
        return count
