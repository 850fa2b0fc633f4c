"""Sends prepared frames through an AF_XDP socket in copy mode, which needs fewer kernel calls than sendmmsg."""

import ctypes
import errno
import mmap
import os
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress

from . import BenchmarkError
from .process import LIBC
from .traffic import Frame

RING_SIZE = 1024  # The number of entries in each ring, and so the maximum size of a batch.
SEND_TIMEOUT_SECONDS = 5
UMEM_CHUNK_SIZE = 2048
FRAME_STRIDE = 64  # One cache line, which is enough for any frame's headers.

# These definitions are from linux/if_xdp.h and linux/socket.h.
AF_XDP = 44
SOL_XDP = 283
XDP_MMAP_OFFSETS = 1
XDP_TX_RING = 3
XDP_UMEM_REG = 4
XDP_UMEM_FILL_RING = 5
XDP_UMEM_COMPLETION_RING = 6
XDP_MAX_TX_SKB_BUDGET = 9
XDP_COPY = 2
XDP_UMEM_UNALIGNED_CHUNK_FLAG = 1
XDP_PGOFF_TX_RING = 0x80000000
XDP_UMEM_PGOFF_COMPLETION_RING = 0x180000000
XDP_DESC = struct.Struct("QI4x")
XDP_RING_OFFSET = struct.Struct("3Q8x")
COMPLETION_ENTRY_SIZE = 8


class FrameMemory:
    """Frames laid out in memory that the kernel can send from (a UMEM), with a transmit descriptor for each.

    The frames overlap so that they stay in the CPU cache. A frame's payload is therefore the headers of later frames.
    """

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frame_count = len(frames)
        pages = (FRAME_STRIDE * self.frame_count + UMEM_CHUNK_SIZE) // mmap.PAGESIZE + 1
        self.umem = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        self.umem.write(b"".join(frame.headers.ljust(FRAME_STRIDE, b"\0") for frame in frames))
        self.descriptors = memoryview(
            b"".join(XDP_DESC.pack(FRAME_STRIDE * index, frame.size) for index, frame in enumerate(frames))
        )


class _Ring:
    """One of the socket's rings, mapped into this process."""

    def __init__(self, xdp_socket: socket.socket, mmap_offset: int, layout: tuple[int, ...], entry_size: int) -> None:
        producer_offset, consumer_offset, entries_offset = layout
        memory = mmap.mmap(xdp_socket.fileno(), entries_offset + RING_SIZE * entry_size, offset=mmap_offset)
        self.producer = ctypes.c_uint32.from_buffer(memory, producer_offset)
        self.consumer = ctypes.c_uint32.from_buffer(memory, consumer_offset)
        self.entries = memoryview(memory)[entries_offset:]


class Sender:
    """An AF_XDP socket that sends the frames of a `FrameMemory` on one interface."""

    def __init__(self, interface: str, frames: FrameMemory) -> None:
        self._frames = frames
        try:
            self._socket = socket.socket(AF_XDP, socket.SOCK_RAW, 0)
            self._register_umem()
            self._map_rings()
            self._bind(socket.if_nametoindex(interface))
        except OSError as error:
            message = f"cannot send with AF_XDP, which needs root and CONFIG_XDP_SOCKETS: {error}"
            raise BenchmarkError(message) from error

    def _register_umem(self) -> None:
        umem = self._frames.umem
        address = ctypes.addressof(ctypes.c_char.from_buffer(umem))
        region = struct.pack("QQIII4x", address, len(umem), UMEM_CHUNK_SIZE, 0, XDP_UMEM_UNALIGNED_CHUNK_FLAG)
        self._socket.setsockopt(SOL_XDP, XDP_UMEM_REG, region)

    def _map_rings(self) -> None:
        # The socket receives nothing, but the kernel does not bind a socket that has no fill ring.
        for ring in (XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING, XDP_TX_RING):
            self._socket.setsockopt(SOL_XDP, ring, RING_SIZE)
        layouts = self._socket.getsockopt(SOL_XDP, XDP_MMAP_OFFSETS, 4 * XDP_RING_OFFSET.size)
        _rx_layout, tx_layout, _fill_layout, completion_layout = XDP_RING_OFFSET.iter_unpack(layouts)
        self._tx_ring = _Ring(self._socket, XDP_PGOFF_TX_RING, tx_layout, XDP_DESC.size)
        self._completion_ring = _Ring(
            self._socket, XDP_UMEM_PGOFF_COMPLETION_RING, completion_layout, COMPLETION_ENTRY_SIZE
        )

    def _bind(self, interface_index: int) -> None:
        # Python's socket module does not support AF_XDP addresses, so bind and send go through libc.
        address = struct.pack("HHI8x", AF_XDP, XDP_COPY, interface_index)
        if LIBC.bind(self._socket.fileno(), address, len(address)) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        with suppress(OSError):  # A kernel without this option sends 32 frames per call.
            self._socket.setsockopt(SOL_XDP, XDP_MAX_TX_SKB_BUDGET, RING_SIZE)

    def send_batch(self, position: int, max_frames: int) -> int:
        """Sends up to `max_frames` frames, and returns how many were sent.

        The list of frames repeats endlessly, and `position` is the index of the first frame to send in that sequence.
        """
        ring = self._tx_ring
        size = XDP_DESC.size
        first_frame = position % self._frames.frame_count
        first_slot = ring.producer.value % RING_SIZE
        # A batch stops at the end of the ring or of the frames, so that its descriptors can be copied in one slice.
        count = min(max_frames, RING_SIZE - first_slot, self._frames.frame_count - first_frame)
        descriptors = self._frames.descriptors[size * first_frame : size * (first_frame + count)]
        ring.entries[size * first_slot : size * (first_slot + count)] = descriptors
        ring.producer.value += count

        deadline = time.monotonic() + SEND_TIMEOUT_SECONDS
        while ring.consumer.value != ring.producer.value:
            failed = LIBC.send(self._socket.fileno(), None, 0, socket.MSG_DONTWAIT) < 0
            # EBUSY is not retried, because it means that a frame was dropped and the counts would be wrong.
            if failed and ctypes.get_errno() not in (errno.EAGAIN, errno.ENOBUFS, errno.EINTR):
                raise BenchmarkError(f"cannot send on a veth pair: {os.strerror(ctypes.get_errno())}")
            if time.monotonic() > deadline:
                raise BenchmarkError(f"a veth pair did not accept {count} frames within {SEND_TIMEOUT_SECONDS} s")
            # Frames are never modified, so completions can be discarded without being read.
            self._completion_ring.consumer.value = self._completion_ring.producer.value
        return count
