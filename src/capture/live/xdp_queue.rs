//! An AF_XDP socket on one receive queue.
//!
//! The socket has a memory area, the *UMEM*, which is divided into chunks of 4 KiB. A chunk holds one *segment*: either
//! a complete frame, or a part of a frame that is too large for one chunk. Two rings pass the chunks back and forth:
//!
//! - The *fill ring* passes empty chunks to the kernel.
//! - The *RX ring* passes the received segments to the worker.
//!
//! Each ring has an entry for every chunk. The worker returns each chunk to the fill ring as soon as it has read the
//! segment, so the fill ring's producer index always equals the RX ring's consumer index plus the number of chunks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_XDP, c_int, xdp_desc, xdp_ring_offset};
use memmap2::{MmapOptions, MmapRaw};
use socket2::Socket;

use crate::capture::sys::{check_status, get_socket_option, set_socket_option};

/// An Intel 82599 rounds the space in a chunk down to whole KiB. With chunks of 2 KiB it would silently drop every frame
/// over 1,024 bytes.
const CHUNK_BYTES: usize = 4096;
/// The space that the kernel reserves at the start of each chunk.
const XDP_PACKET_HEADROOM: u32 = 256;
/// A frame that is longer than this spans several segments.
pub const MAX_SEGMENT_BYTES: u32 = CHUNK_BYTES as u32 - XDP_PACKET_HEADROOM;

/// Returns whether `segment` ends its frame.
#[inline]
pub fn is_last_segment(segment: &xdp_desc) -> bool {
    segment.options & libc::XDP_PKT_CONTD == 0
}

/// A ring with one producer and one consumer, one of which is the kernel.
///
/// The producer and consumer indexes only increase, and wrap around at 32 bits.
struct XdpRing {
    memory: MmapRaw,
    /// The positions of the two indexes and of the entries in `memory`.
    offsets: xdp_ring_offset,
    /// The number of entries, which is a power of two, minus one.
    index_mask: u32,
}

impl XdpRing {
    /// Maps a ring of `entries` values of type `T`. `ring_offset` is the `mmap` offset that selects the ring.
    fn map<T>(socket: &Socket, ring_offset: u64, offsets: xdp_ring_offset, entries: u32) -> io::Result<XdpRing> {
        let length = offsets.desc as usize + entries as usize * size_of::<T>();
        let memory = MmapOptions::new().offset(ring_offset).len(length).map_raw(socket)?;
        Ok(XdpRing { memory, offsets, index_mask: entries - 1 })
    }

    fn capacity(&self) -> u32 {
        self.index_mask + 1
    }

    fn producer_index(&self) -> &AtomicU32 {
        self.atomic_at(self.offsets.producer)
    }

    fn consumer_index(&self) -> &AtomicU32 {
        self.atomic_at(self.offsets.consumer)
    }

    fn atomic_at(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the offset came from the kernel. It locates an aligned word inside the mapping, which the kernel also
        // accesses atomically.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }

    /// Returns a pointer to the entry for `index`. `T` must be the type that the ring was mapped with.
    fn entry<T>(&self, index: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.offsets.desc as usize).cast::<T>();
        entries.wrapping_add((index & self.index_mask) as usize)
    }
}

/// A bound AF_XDP socket, with its UMEM and its rings.
pub struct XdpQueue {
    socket: Socket,
    umem: MmapRaw,
    /// Each entry is an `xdp_desc`.
    rx_ring: XdpRing,
    /// Each entry is the offset of a chunk in the UMEM, as a `u64`.
    fill_ring: XdpRing,
    /// The number of segments read so far, which is the RX ring's consumer index.
    consumed: u32,
    /// The RX ring's producer index at the previous call to [`Self::take_received_count`].
    counted: u32,
}

impl XdpQueue {
    /// Sets up a new AF_XDP socket, and binds it to a receive queue.
    ///
    /// The size of the UMEM is `buffer_bytes`, rounded down to a power of two. `is_multi_buffer` allows frames that
    /// span several segments.
    pub fn bind(
        socket: Socket,
        interface_index: u32,
        queue_index: u32,
        buffer_bytes: usize,
        is_multi_buffer: bool,
    ) -> io::Result<XdpQueue> {
        let chunks = 1u32 << (buffer_bytes / CHUNK_BYTES).ilog2();
        let umem = register_umem(&socket, chunks)?;

        set_socket_option(&socket, SOL_XDP, libc::XDP_UMEM_FILL_RING, &(chunks as c_int))?;
        set_socket_option(&socket, SOL_XDP, libc::XDP_RX_RING, &(chunks as c_int))?;
        // The kernel requires a completion ring even though this socket never transmits.
        set_socket_option::<c_int>(&socket, SOL_XDP, libc::XDP_UMEM_COMPLETION_RING, &1)?;

        // `xdp_mmap_offsets` describes the RX, TX, fill and completion rings, in that order.
        let [rx_offsets, _, fill_offsets, _] =
            get_socket_option::<[[u64; 4]; 4]>(&socket, SOL_XDP, libc::XDP_MMAP_OFFSETS)?
                .map(|[producer, consumer, desc, flags]| xdp_ring_offset { producer, consumer, desc, flags });
        let rx_ring = XdpRing::map::<xdp_desc>(&socket, libc::XDP_PGOFF_RX_RING as u64, rx_offsets, chunks)?;
        let fill_ring = XdpRing::map::<u64>(&socket, libc::XDP_UMEM_PGOFF_FILL_RING, fill_offsets, chunks)?;

        // Hand every chunk to the kernel.
        for chunk in 0..chunks {
            // SAFETY: the entry is inside the mapping, and the kernel reads it only after the producer index passes it.
            unsafe { fill_ring.entry::<u64>(chunk).write(u64::from(chunk) * CHUNK_BYTES as u64) };
        }
        fill_ring.producer_index().store(chunks, Ordering::Release);

        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: if is_multi_buffer { libc::XDP_USE_SG } else { 0 },
            sxdp_ifindex: interface_index,
            sxdp_queue_id: queue_index,
            sxdp_shared_umem_fd: 0,
        };
        let length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check_status(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) })?;
        Ok(XdpQueue { socket, umem, rx_ring, fill_ring, consumed: 0, counted: 0 })
    }

    /// Returns whether the card writes frames directly into the UMEM. Otherwise the kernel copies them.
    pub fn is_zero_copy(&self) -> bool {
        get_socket_option::<u32>(&self.socket, SOL_XDP, libc::XDP_OPTIONS)
            .is_ok_and(|flags| flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Reads up to `max_segments` segments of complete frames into `segments`. If there are any, passes the UMEM and
    /// the segments to `consume`, and then returns their chunks to the kernel.
    pub fn read(&mut self, max_segments: u32, segments: &mut Vec<xdp_desc>, consume: impl FnOnce(&[u8], &[xdp_desc])) {
        let available = self.produced().wrapping_sub(self.consumed);
        let ring_indexes = (0..).map(|position| self.consumed.wrapping_add(position));
        // SAFETY: only entries below the producer index are read. The kernel has finished writing those entries, and
        // does not reuse them until the consumer index passes them.
        let read_entry = |index| unsafe { self.rx_ring.entry::<xdp_desc>(index).read() };
        segments.clear();
        segments.extend(ring_indexes.clone().take(available.min(max_segments) as usize).map(read_entry));
        // If the last frame is incomplete, leave its segments for the next read.
        segments.truncate(segments.iter().rposition(is_last_segment).map_or(0, |last| last + 1));
        if segments.is_empty() {
            return;
        }

        // SAFETY: the UMEM stays mapped for as long as `self` exists. The kernel writes only to chunks that it takes
        // from the fill ring, and `consume` reads only the chunks of `segments`.
        let umem = unsafe { std::slice::from_raw_parts(self.umem.as_ptr(), self.umem.len()) };
        consume(umem, segments);

        for (segment, index) in segments.iter().zip(ring_indexes) {
            let chunk_offset = segment.addr & !(CHUNK_BYTES as u64 - 1);
            // SAFETY: the kernel consumed one entry of the fill ring for each segment that it produced, so it has
            // finished with this entry.
            unsafe { self.fill_ring.entry::<u64>(index).write(chunk_offset) };
        }
        self.consumed = self.consumed.wrapping_add(segments.len() as u32);
        self.rx_ring.consumer_index().store(self.consumed, Ordering::Release);
        self.fill_ring.producer_index().store(self.consumed.wrapping_add(self.fill_ring.capacity()), Ordering::Release);
    }

    /// Returns the number of segments that the kernel has delivered so far, modulo 2^32.
    fn produced(&self) -> u32 {
        self.rx_ring.producer_index().load(Ordering::Acquire)
    }

    /// Returns the number of segments that the kernel has delivered since the previous call.
    pub fn take_received_count(&mut self) -> u64 {
        let produced = self.produced();
        let received = produced.wrapping_sub(self.counted);
        self.counted = produced;
        received.into()
    }

    /// Returns the fraction of the RX ring that holds unread segments.
    pub fn fill_ratio(&self) -> f64 {
        f64::from(self.produced().wrapping_sub(self.consumed)) / f64::from(self.rx_ring.capacity())
    }

    /// Returns a new counter of this queue's drops. Each counter is independent of any others.
    pub fn drop_counter(&self) -> io::Result<XdpDropCounter> {
        Ok(XdpDropCounter { socket: self.socket.try_clone()?, counted: 0 })
    }
}

/// Allocates a UMEM of `chunks` chunks, and registers it with the socket.
fn register_umem(socket: &Socket, chunks: u32) -> io::Result<MmapRaw> {
    let umem: MmapRaw = MmapOptions::new().len(chunks as usize * CHUNK_BYTES).map_anon()?.into();
    let _ = umem.advise(memmap2::Advice::HugePage);
    // The value is the first version of `xdp_umem_reg`, which every kernel accepts.
    let address = umem.as_ptr().expose_provenance() as u64;
    let chunk_size_and_headroom: u64 = bytemuck::cast([CHUNK_BYTES as u32, 0]);
    set_socket_option(socket, SOL_XDP, libc::XDP_UMEM_REG, &[address, umem.len() as u64, chunk_size_and_headroom])?;
    Ok(umem)
}

/// Counts the frames that the kernel dropped because a queue had no room for them.
pub struct XdpDropCounter {
    socket: Socket,
    /// The kernel's cumulative count at the previous call to [`Self::take`].
    counted: u64,
}

impl XdpDropCounter {
    /// Returns the number of drops since the previous call.
    pub fn take(&mut self) -> u64 {
        // In `xdp_statistics`, `rx_dropped` counts the frames for which no chunk was free.
        let Ok([rx_dropped, _, _, rx_ring_full, _, _]) =
            get_socket_option::<[u64; 6]>(&self.socket, SOL_XDP, libc::XDP_STATISTICS)
        else {
            return 0;
        };
        let total = rx_dropped + rx_ring_full;
        let dropped = total - self.counted;
        self.counted = total;
        dropped
    }
}
