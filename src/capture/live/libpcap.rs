//! The libpcap backend, for systems and devices where AF_PACKET is not available.
//!
//! libpcap has no fanout, so each interface feeds only one worker.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use pcap::{Active, Capture};

use super::error::OpenError;
use super::request::{BackendSockets, OpenRequest};
use super::socket::{BLOCK_TIMEOUT, CaptureSocket, FrameConsumer, SocketCounters};
use crate::capture::sys::libpcap::error_message;
use crate::capture::sys::{ANY_INTERFACE, MAX_SNAP_BYTES};
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::time::{MAX_PACKET_TIME, SECOND};

/// One read copies frames out of libpcap's buffer until it has at least this many bytes, or no more are ready.
const BLOCK_BYTES: usize = 256 << 10;

/// A non-blocking libpcap capture handle.
struct LibpcapSocket {
    capture: Capture<Active>,
    link: LinkType,
    interface: Interface,
    /// The bytes of the frames of the latest read.
    buffer: Vec<u8>,
    frames: Vec<Frame>,
    totals: LibpcapTotals,
    /// Whether libpcap has dropped frames, and the reads have not yet caught up.
    is_overflowing: bool,
    /// Whether a read has failed. The failure is treated as the deletion of the interface.
    has_failed: bool,
}

/// libpcap's counters, which are cumulative and wrap around at 32 bits.
#[derive(Clone, Copy, Default)]
struct LibpcapTotals {
    received: u32,
    dropped: u32,
}

/// Opens a single socket on the requested interface.
pub fn open(request: &OpenRequest) -> Result<BackendSockets, OpenError> {
    let capture = activate(request).map_err(classify_error)?;
    let link_number = capture.get_datalink().0 as u16;
    let link = LinkType::from_number(link_number);
    if link == LinkType::Unknown {
        return Err(OpenError::Unsupported(format!(
            "its link type, {link_number}, is not supported; the supported ones are {}",
            LinkType::SUPPORTED
        )));
    }
    request.check_filter(link)?;
    let socket = LibpcapSocket {
        capture,
        link,
        interface: Interface { name: Some(request.interface_name.into()), link_number },
        buffer: Vec::new(),
        frames: Vec::new(),
        totals: LibpcapTotals::default(),
        is_overflowing: false,
        has_failed: false,
    };
    Ok(BackendSockets { sockets: vec![Box::new(socket)], configurator: None })
}

fn activate(request: &OpenRequest) -> Result<Capture<Active>, pcap::Error> {
    Capture::from_device(request.interface_name)?
        // libpcap's `any` device does not support promiscuous mode.
        .promisc(request.is_promiscuous && request.interface_name != ANY_INTERFACE)
        .snaplen(MAX_SNAP_BYTES as i32)
        .timeout(BLOCK_TIMEOUT.as_millis() as i32)
        .buffer_size(request.buffer_bytes.try_into().unwrap_or(i32::MAX))
        .open()?
        .setnonblock()
}

/// Classifies an error by its text, because the `pcap` crate does not expose libpcap's error code.
fn classify_error(error: pcap::Error) -> OpenError {
    let message = error_message(error);
    // This matches both "permission" and "not permitted".
    if message.to_lowercase().contains("permi") {
        OpenError::PermissionDenied
    } else if message.contains("not up") {
        OpenError::Down
    } else {
        OpenError::Other(io::Error::other(message))
    }
}

impl CaptureSocket for LibpcapSocket {
    fn descriptors(&self) -> Vec<RawFd> {
        // A handle that has failed may stay readable indefinitely, and polling it would spin.
        if self.has_failed { Vec::new() } else { vec![self.capture.as_raw_fd()] }
    }

    fn read(&mut self, consume: FrameConsumer) -> bool {
        self.buffer.clear();
        self.frames.clear();
        while self.buffer.len() < BLOCK_BYTES && !self.has_failed {
            let packet = match self.capture.next_packet() {
                Ok(packet) => packet,
                Err(pcap::Error::TimeoutExpired) => break,
                Err(_) => {
                    self.has_failed = true;
                    break;
                }
            };
            let record = CaptureRecord {
                time: to_nanoseconds(packet.header.ts),
                start: self.buffer.len() as u32,
                caplen: packet.data.len() as u32,
                len: packet.header.len,
                link: self.link,
                interface: 0,
            };
            self.buffer.extend_from_slice(packet.data);
            Frame::decode(record, &self.buffer, &mut self.frames);
        }
        let has_frames = !self.frames.is_empty();
        consume(&mut self.frames, &self.buffer, std::slice::from_ref(&self.interface));
        has_frames
    }

    fn take_counters(&mut self) -> SocketCounters {
        let previous = self.totals;
        if let Ok(stats) = self.capture.stats() {
            self.totals = LibpcapTotals { received: stats.received, dropped: stats.dropped };
        }
        let arrived = u64::from(self.totals.received.wrapping_sub(previous.received));
        let dropped = u64::from(self.totals.dropped.wrapping_sub(previous.dropped));
        let was_last_read_full = self.buffer.len() >= BLOCK_BYTES;
        self.is_overflowing = dropped > 0 || (self.is_overflowing && was_last_read_full);
        SocketCounters { arrived, dropped }
    }

    /// libpcap does not report how full its buffer is. The buffer counts as full from a drop until it has been drained.
    fn fill_ratio(&self) -> f64 {
        f64::from(self.is_overflowing)
    }

    fn is_interface_gone(&self) -> bool {
        self.has_failed
    }

    /// Does nothing, because changing libpcap's filter would discard its buffered frames. The worker stops reading at
    /// its deadline instead.
    fn stop_receiving(&mut self) {}
}

/// Converts a timestamp to nanoseconds, clamped to the supported range of times.
#[inline]
fn to_nanoseconds(timestamp: libc::timeval) -> i64 {
    let time_ns = i128::from(timestamp.tv_sec) * i128::from(SECOND) + i128::from(timestamp.tv_usec) * 1000;
    time_ns.clamp(0, MAX_PACKET_TIME.into()) as i64
}
