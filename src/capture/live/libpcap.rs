//! Capture through libpcap, where AF_PACKET is not to be had. It has no fanout, so it feeds one worker.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use pcap::{Active, Capture};

use super::opener::{ANY, OpenError, SocketOpener};
use super::socket::{BLOCK_TIMEOUT, CaptureSocket, FrameConsumer, SocketCounters};
use crate::capture::SNAP_BYTES;
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::time::{LATEST, SECOND};

/// Frames are copied out of libpcap's buffer until there are this many bytes of them.
const BLOCK_BYTES: usize = 256 << 10;

struct Handle {
    capture: Capture<Active>,
    link: LinkType,
    interface: Interface,
    buffer: Vec<u8>,
    frames: Vec<Frame>,
    totals: [u32; 2],
    has_dropped: bool,
    is_closed: bool,
}

pub fn describe(error: pcap::Error) -> String {
    match error {
        pcap::Error::PcapError(message) => message,
        other => other.to_string(),
    }
}

pub fn device_names() -> Vec<String> {
    pcap::Device::list().unwrap_or_default().into_iter().map(|device| device.name).collect()
}

pub fn open(opener: &SocketOpener, name: &str) -> Result<Box<dyn CaptureSocket>, OpenError> {
    let activate = |capture: Capture<_>| {
        // libpcap refuses to make its `any` device promiscuous.
        let capture = capture.promisc(opener.is_promiscuous && name != ANY).snaplen(SNAP_BYTES as i32);
        let buffer_bytes = opener.buffer_bytes.try_into().unwrap_or(i32::MAX);
        capture.timeout(BLOCK_TIMEOUT.as_millis() as i32).buffer_size(buffer_bytes).open()?.setnonblock()
    };
    let capture = Capture::from_device(name).and_then(activate).map_err(|error| match describe(error) {
        // The crate gives libpcap's words and not its code.
        message if message.to_lowercase().contains("permi") => OpenError::Permission,
        message if message.contains("not up") => OpenError::Down,
        message => OpenError::Other(io::Error::other(message)),
    })?;
    let number = capture.get_datalink().0 as u16;
    let link = LinkType::from_number(number);
    if link == LinkType::Unknown {
        return Err(OpenError::Unsupported(format!("its link type, {number}, is none of {}", LinkType::SUPPORTED)));
    }
    opener.check_filter(link)?;
    Ok(Box::new(Handle {
        capture,
        link,
        interface: Interface { name: Some(name.into()), link_number: number },
        buffer: Vec::new(),
        frames: Vec::new(),
        totals: [0; 2],
        has_dropped: false,
        is_closed: false,
    }))
}

impl CaptureSocket for Handle {
    fn descriptors(&self) -> Vec<RawFd> {
        // A handle that has failed may stay readable for ever.
        if self.is_closed { Vec::new() } else { vec![self.capture.as_raw_fd()] }
    }

    fn read(&mut self, take: FrameConsumer) -> bool {
        self.buffer.clear();
        self.frames.clear();
        while self.buffer.len() < BLOCK_BYTES && !self.is_closed {
            let packet = match self.capture.next_packet() {
                Ok(packet) => packet,
                Err(pcap::Error::TimeoutExpired) => break,
                Err(_) => {
                    self.is_closed = true;
                    break;
                }
            };
            let (ts, start) = (packet.header.ts, self.buffer.len() as u32);
            let time = i128::from(ts.tv_sec) * i128::from(SECOND) + i128::from(ts.tv_usec) * 1000;
            let (time, caplen) = (time.clamp(0, LATEST.into()) as i64, packet.data.len() as u32);
            self.buffer.extend_from_slice(packet.data);
            let record = CaptureRecord { time, start, caplen, len: packet.header.len, link: self.link, interface: 0 };
            Frame::decode(record, &self.buffer, &mut self.frames);
        }
        let has_read = !self.frames.is_empty();
        take(&mut self.frames, &self.buffer, std::slice::from_ref(&self.interface));
        has_read
    }

    fn take_counts(&mut self) -> SocketCounters {
        // libpcap's counts are cumulative, and wrap at 32 bits.
        let totals = self.capture.stats().map_or(self.totals, |stats| [stats.received, stats.dropped]);
        let before = std::mem::replace(&mut self.totals, totals);
        let [arrived, dropped] = [0, 1].map(|at| totals[at].wrapping_sub(before[at]).into());
        self.has_dropped = dropped > 0 || (self.has_dropped && self.buffer.len() >= BLOCK_BYTES);
        SocketCounters { arrived, dropped }
    }

    /// libpcap does not say, but a ring that has overflowed counts as full until it has been emptied.
    fn fill(&self) -> f64 {
        f64::from(self.has_dropped)
    }

    fn is_orphaned(&self) -> bool {
        self.is_closed
    }

    /// Changing libpcap's filter would discard what it holds, so reading ends at the worker's deadline.
    fn close_intake(&mut self) {}
}
