//! The AF_PACKET backend, which uses TPACKET_V3 rings.
//!
//! Each worker has its own socket, with a ring of blocks that it shares with the kernel. The kernel fills a block with
//! frames, and hands the block over when it is full or after [`BLOCK_TIMEOUT`]. The worker processes the frames in
//! place, and then returns the block. A status word in each block records which side owns the block.
//!
//! The sockets of one interface form a fanout group, in which the kernel delivers each frame to exactly one socket.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::c_int;
use memmap2::{MmapOptions, MmapRaw};

use super::af_packet_block::{BLOCK_STATUS_OFFSET, InterfaceTable, decode_block, link_type_of_hardware};
use super::error::OpenError;
use super::request::{BackendSockets, OpenRequest};
use super::socket::{BLOCK_TIMEOUT, CaptureSocket, FrameConsumer, SocketCounters};
use crate::capture::filter::{
    KernelConfigurator, KernelFilter, PcapFilter, Preprocessor, Steering, fanout, socket_filter,
};
use crate::capture::sys::{ALL_INTERFACES, BpfInstruction, PacketSocket};
use crate::packet::link::ethernet::TAG_BYTES;
use crate::packet::{Frame, LinkType};

/// A block is small enough to stay in a core's cache while it is decoded, and large enough for any frame.
const BLOCK_BYTES: usize = 256 << 10;
/// With two blocks, the kernel can fill one while the worker reads the other.
const MIN_BLOCKS: usize = 2;

/// Opens one socket for each worker, on the interface with this index or on [`ALL_INTERFACES`].
///
/// The sockets receive no frames until the configurator sets their filter. Otherwise, a socket that had not yet joined
/// the fanout group would receive a copy of every frame.
pub fn open(request: &OpenRequest, interface_index: u32) -> Result<BackendSockets, OpenError> {
    let is_single_interface = interface_index != ALL_INTERFACES;
    let fanout_mode = if request.is_round_robin { libc::PACKET_FANOUT_LB } else { libc::PACKET_FANOUT_CBPF };
    let mut group = FanoutGroup {
        sockets: Vec::new(),
        preprocessor: request.preprocessor.clone(),
        is_round_robin: request.is_round_robin,
        seed: request.seed,
    };
    let mut rings: Vec<Box<dyn CaptureSocket>> = Vec::new();
    let mut group_id = None;
    for _ in 0..request.workers {
        let interfaces = InterfaceTable::new(is_single_interface.then(|| request.interface_name.into()));
        let ring = PacketRing::new(request.open_packet_socket()?, request.buffer_bytes, interfaces)?;
        // Fanout has a small cost for each frame, and a single worker does not need it.
        if request.workers > 1 {
            group_id = Some(ring.socket.join_fanout_group(fanout_mode, group_id)?);
        }
        group.sockets.push(ring.socket.try_clone()?);
        rings.push(Box::new(ring));
    }

    let first_socket = &group.sockets[0];
    if is_single_interface {
        let link = link_type_of_hardware(first_socket.hardware_type()?).unwrap_or(LinkType::Ip);
        request.check_filter(link)?;
        if request.is_promiscuous {
            first_socket.make_promiscuous(interface_index)?;
        }
    }
    Ok(BackendSockets { sockets: rings, configurator: Some(Box::new(group)) })
}

/// Configures all the sockets of one interface, through duplicates of the descriptors that the workers read.
struct FanoutGroup {
    sockets: Vec<PacketSocket>,
    preprocessor: Arc<Preprocessor>,
    is_round_robin: bool,
    seed: u64,
}

impl FanoutGroup {
    /// Attaches `filter` to every socket, together with the program of `--filter` if the kernel accepts both.
    fn attach_filter(&self, filter: &KernelFilter) -> io::Result<()> {
        let attach = |pcap_program: Option<&[BpfInstruction]>| {
            let program = socket_filter::for_capture(filter, pcap_program);
            self.sockets.iter().try_for_each(|socket| socket.set_filter(&program))
        };
        let pcap_program = self.preprocessor.filter.as_ref().and_then(PcapFilter::kernel_program);
        attach(pcap_program).or_else(|_| attach(None))
    }
}

impl KernelConfigurator for FanoutGroup {
    fn set_filter(&self, filter: &KernelFilter) -> io::Result<bool> {
        if self.attach_filter(filter).is_ok() {
            return Ok(true);
        }
        // Filtering in the kernel only saves work, so a predicate that the kernel rejects can be left out.
        self.attach_filter(&KernelFilter { predicate: None, ..*filter })?;
        Ok(false)
    }

    fn set_steering(&self, steering: &Steering) -> io::Result<()> {
        if self.is_round_robin || self.sockets.len() == 1 {
            return Ok(());
        }
        // The program belongs to the group, so it can be set through any member.
        self.sockets[0].set_fanout_program(&fanout::program(steering, self.sockets.len(), self.seed))
    }
}

/// One worker's socket and its receive ring.
struct PacketRing {
    socket: PacketSocket,
    /// The ring's blocks, each of [`BLOCK_BYTES`].
    memory: MmapRaw,
    /// The index of the next block to read.
    next_block: usize,
    /// The frames of the current block. The list is kept to reuse its allocation.
    frames: Vec<Frame>,
    interfaces: InterfaceTable,
}

impl PacketRing {
    fn new(socket: PacketSocket, buffer_bytes: usize, interfaces: InterfaceTable) -> io::Result<PacketRing> {
        socket.set_option(libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as c_int))?;
        // Reserve room before each frame, in order to restore the VLAN tag that the kernel removes.
        socket.set_option(libc::PACKET_RESERVE, &(TAG_BYTES as c_int))?;
        let block_count = (buffer_bytes / BLOCK_BYTES).max(MIN_BLOCKS);
        let ring_layout = libc::tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: block_count as u32,
            tp_frame_size: BLOCK_BYTES as u32,
            tp_frame_nr: block_count as u32,
            tp_retire_blk_tov: BLOCK_TIMEOUT.as_millis() as u32,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        socket.set_option(libc::PACKET_RX_RING, &ring_layout)?;
        let memory = MmapOptions::new().len(block_count * BLOCK_BYTES).map_raw(&socket)?;
        Ok(PacketRing { socket, memory, next_block: 0, frames: Vec::new(), interfaces })
    }

    fn block_count(&self) -> usize {
        self.memory.len() / BLOCK_BYTES
    }

    /// Returns the status word of the block that is `blocks_ahead` positions after the next block to read.
    fn block_status(&self, blocks_ahead: usize) -> &AtomicU32 {
        let block_index = (self.next_block + blocks_ahead) % self.block_count();
        let offset = block_index * BLOCK_BYTES + BLOCK_STATUS_OFFSET;
        // SAFETY: the word is aligned and inside the mapping, and the kernel also accesses it atomically.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Returns whether the kernel has handed over the block that is `blocks_ahead` positions after the next block.
    fn is_block_ready(&self, blocks_ahead: usize) -> bool {
        self.block_status(blocks_ahead).load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
    }
}

impl CaptureSocket for PacketRing {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.socket.as_raw_fd()]
    }

    fn read(&mut self, consume: FrameConsumer) -> bool {
        if !self.is_block_ready(0) {
            // While the socket has a pending error, `poll` returns at once, and the worker would spin.
            let _ = self.socket.take_error();
            return false;
        }
        let block_start = self.memory.as_mut_ptr().wrapping_add(self.next_block * BLOCK_BYTES);
        // SAFETY: the block is inside the mapping. The kernel has handed it over, and does not touch it again until
        // its status is reset below, after the last use of this slice.
        let block = unsafe { std::slice::from_raw_parts_mut(block_start, BLOCK_BYTES) };
        self.interfaces.clear_if_too_large();
        self.frames.clear();
        decode_block(block, &mut self.interfaces, &mut self.frames);
        consume(&mut self.frames, block, self.interfaces.as_slice());

        self.block_status(0).store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next_block = (self.next_block + 1) % self.block_count();
        true
    }

    fn take_counters(&mut self) -> SocketCounters {
        let statistics = self.socket.take_statistics();
        SocketCounters { arrived: statistics.accepted, dropped: statistics.dropped }
    }

    fn fill_ratio(&self) -> f64 {
        let ready_blocks = (0..self.block_count()).take_while(|&ahead| self.is_block_ready(ahead)).count();
        ready_blocks as f64 / self.block_count() as f64
    }

    fn is_interface_gone(&self) -> bool {
        self.socket.is_interface_gone()
    }

    fn stop_receiving(&mut self) {
        // If this fails, the worker still stops reading at its deadline.
        let _ = self.socket.reject_all_frames();
    }
}
