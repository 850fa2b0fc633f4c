//! An AF_XDP socket on one receive queue: its memory for frames, and the two rings that pass that to and fro.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_XDP, c_int, xdp_desc, xdp_ring_offset};
use memmap2::{MmapOptions, MmapRaw};
use socket2::Socket;

use super::packet_socket::{check, get_option, set_option};

/// Each holds one frame, or a part of one, after the room that the kernel keeps for itself.
const CHUNK_BYTES: usize = 2048;
pub const MAX_PART_BYTES: u32 = CHUNK_BYTES as u32 - 256;

/// One producer and one consumer, of which the kernel is one.
struct XdpRing {
    map: MmapRaw,
    offsets: xdp_ring_offset,
    mask: u32,
}

pub struct XdpQueue {
    socket: Socket,
    memory: MmapRaw,
    received: XdpRing,
    free: XdpRing,
    /// How many parts have been read. Each was at once replaced in the ring of free chunks.
    taken: u32,
    /// How many had come when they were last counted.
    counted: u32,
}

impl XdpRing {
    fn map<T>(socket: &Socket, at: u64, offsets: xdp_ring_offset, entries: u32) -> io::Result<XdpRing> {
        let bytes = offsets.desc as usize + entries as usize * size_of::<T>();
        Ok(XdpRing { map: MmapOptions::new().offset(at).len(bytes).map_raw(socket)?, offsets, mask: entries - 1 })
    }

    fn counter(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel gave the offset of an aligned word in the map, which it too treats as an atomic.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().add(offset as usize).cast()) }
    }

    fn entry<T>(&self, number: u32) -> *mut T {
        let entries = self.map.as_mut_ptr().wrapping_add(self.offsets.desc as usize).cast::<T>();
        entries.wrapping_add((number & self.mask) as usize)
    }
}

impl XdpQueue {
    pub fn bind(
        socket: Socket,
        index: u32,
        queue: u32,
        buffer_bytes: usize,
        has_fragments: bool,
    ) -> io::Result<XdpQueue> {
        let chunks = 1u32 << (buffer_bytes / CHUNK_BYTES).ilog2();
        let memory: MmapRaw = MmapOptions::new().len(chunks as usize * CHUNK_BYTES).map_anon()?.into();
        let _ = memory.advise(memmap2::Advice::HugePage);
        // The first form of `xdp_umem_reg`, which every kernel takes: address, length, chunk size and headroom.
        let sizes: u64 = bytemuck::cast([CHUNK_BYTES as u32, 0]);
        let area = [memory.as_ptr().expose_provenance() as u64, memory.len() as u64, sizes];
        set_option(&socket, SOL_XDP, libc::XDP_UMEM_REG, &area)?;
        // Nothing is sent, but the kernel insists on a ring for what has been.
        for (ring, entries) in
            [(libc::XDP_UMEM_FILL_RING, chunks), (libc::XDP_RX_RING, chunks), (libc::XDP_UMEM_COMPLETION_RING, 1)]
        {
            set_option(&socket, SOL_XDP, ring, &(entries as c_int))?;
        }
        let [of_received, _, of_free, _] = get_option::<[[u64; 4]; 4]>(&socket, SOL_XDP, libc::XDP_MMAP_OFFSETS)?
            .map(|[producer, consumer, desc, flags]| xdp_ring_offset { producer, consumer, desc, flags });
        let received = XdpRing::map::<xdp_desc>(&socket, libc::XDP_PGOFF_RX_RING as u64, of_received, chunks)?;
        let free = XdpRing::map::<u64>(&socket, libc::XDP_UMEM_PGOFF_FILL_RING, of_free, chunks)?;
        // SAFETY: the entries are inside the map, and the kernel reads none before the producer's count covers it.
        (0..chunks).for_each(|chunk| unsafe { free.entry::<u64>(chunk).write(u64::from(chunk) * CHUNK_BYTES as u64) });
        free.counter(free.offsets.producer).store(chunks, Ordering::Release);

        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: if has_fragments { libc::XDP_USE_SG } else { 0 },
            sxdp_ifindex: index,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        let length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) })?;
        Ok(XdpQueue { socket, memory, received, free, taken: 0, counted: 0 })
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Passes the memory and the parts of some whole frames to `take`, and then frees them.
    pub fn read(&mut self, most: u32, parts: &mut Vec<xdp_desc>, take: impl FnOnce(&[u8], &[xdp_desc])) {
        let (received, free) = (&self.received, &self.free);
        let waiting = self.produced().wrapping_sub(self.taken);
        let numbers = (0..).map(|at| self.taken.wrapping_add(at));
        parts.clear();
        // SAFETY: the kernel has written the entries that its count covers, and leaves them until ours does.
        let entry = |number| unsafe { received.entry::<xdp_desc>(number).read() };
        parts.extend(numbers.clone().take(waiting.min(most) as usize).map(entry));
        parts.truncate(parts.iter().rposition(|part| part.options & libc::XDP_PKT_CONTD == 0).map_or(0, |at| at + 1));
        if parts.is_empty() {
            return;
        }
        // SAFETY: the memory is mapped while this lives. The kernel writes only to free chunks, and those are not read.
        take(unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.memory.len()) }, parts);
        for (part, number) in parts.iter().zip(numbers) {
            // SAFETY: the kernel has taken one entry of this ring for each part that it gave, so this one is ours.
            unsafe { free.entry::<u64>(number).write(part.addr & !(CHUNK_BYTES as u64 - 1)) };
        }
        self.taken = self.taken.wrapping_add(parts.len() as u32);
        received.counter(received.offsets.consumer).store(self.taken, Ordering::Release);
        free.counter(free.offsets.producer).store(self.taken.wrapping_add(free.mask + 1), Ordering::Release);
    }

    fn produced(&self) -> u32 {
        self.received.counter(self.received.offsets.producer).load(Ordering::Acquire)
    }

    pub fn take_arrivals(&mut self) -> u64 {
        let produced = self.produced();
        produced.wrapping_sub(std::mem::replace(&mut self.counted, produced)).into()
    }

    pub fn fill(&self) -> f64 {
        f64::from(self.produced().wrapping_sub(self.taken)) / f64::from(self.received.mask + 1)
    }

    pub fn drops(&self) -> io::Result<Drops> {
        Ok(Drops { socket: self.socket.try_clone()?, taken: 0 })
    }
}

/// Counts the frames that a queue has had no room for.
pub struct Drops {
    socket: Socket,
    taken: u64,
}

impl Drops {
    /// Those since the last call.
    pub fn take(&mut self) -> u64 {
        // `xdp_statistics` has the frames that found no chunk first, and those that found the ring full fourth.
        let counters = get_option::<[u64; 6]>(&self.socket, SOL_XDP, libc::XDP_STATISTICS);
        let total = counters.map_or(self.taken, |counters| counters[0] + counters[3]);
        total - std::mem::replace(&mut self.taken, total)
    }
}
