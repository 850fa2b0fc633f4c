//! A captured frame and the positions of its headers.

use crate::packet::error::DecodeError;
use crate::packet::layer;
use crate::packet::link::{Interface, LinkType};

/// The metadata that a capture source provides for a frame, before any of the frame's bytes are read.
#[derive(Clone, Copy, Debug, Default)]
pub struct CaptureRecord {
    /// The capture time, in nanoseconds since the Unix epoch.
    pub time: i64,
    /// The offset of the frame's first byte in the source's buffer.
    pub start: u32,
    /// The number of bytes that were captured.
    pub caplen: u32,
    /// The length of the frame on the wire.
    pub len: u32,
    pub link: LinkType,
    /// An index into [`Frames::interfaces`].
    pub interface: u16,
}

/// A decoded frame. The first six fields are those of its [`CaptureRecord`], and the decoder fills in the rest.
///
/// A `Frame` does not own or borrow its bytes. Each method that needs them takes the source's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub time: i64,
    pub start: u32,
    pub caplen: u32,
    pub len: u32,
    pub link: LinkType,
    pub interface: u16,
    /// The [`layer`] bits of the headers that were found.
    pub layers: u16,
    /// The error that stopped decoding. The headers before the error are still usable.
    pub error: Option<DecodeError>,
    /// The source and destination addresses, if [`layer::IPV4_ADDRESSES`] is set. Nearly every query reads them, so the
    /// decoder copies them while the header is still in the L1 cache.
    pub(in crate::packet) ipv4_addresses: [[u8; 4]; 2],
    /// The offset of the IP header from the start of the frame.
    pub(in crate::packet) network_offset: u16,
    /// The offset of the transport header from the start of the frame, if [`layer::PROTOCOL`] is set.
    pub(in crate::packet) transport_offset: u16,
    /// The IP protocol number that follows any extension headers, if [`layer::PROTOCOL`] is set.
    pub(in crate::packet) protocol: u8,
    /// The number of readable bytes in the fixed part of the transport header. A byte is readable if it was captured
    /// and lies inside the IP packet.
    pub(in crate::packet) transport_bytes: u8,
}

impl Frame {
    /// Creates a frame in which no header has been decoded yet.
    #[inline(always)]
    pub fn from_record(record: CaptureRecord) -> Frame {
        let CaptureRecord { time, start, caplen, len, link, interface } = record;
        Frame { time, start, caplen, len, link, interface, layers: layer::FRAME, ..Frame::default() }
    }

    /// Creates a frame of 125 bytes (1,000 bits) on the wire, of which nothing was captured.
    #[cfg(test)]
    pub fn stub_at(time: i64) -> Frame {
        Frame::from_record(CaptureRecord { time, len: 125, ..CaptureRecord::default() })
    }

    /// The record from which this frame was decoded.
    pub fn record(&self) -> CaptureRecord {
        let Frame { time, start, caplen, len, link, interface, .. } = *self;
        CaptureRecord { time, start, caplen, len, link, interface }
    }

    /// The captured bytes of this frame.
    #[inline]
    pub fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        let start = self.start as usize;
        buffer.get(start..start + self.caplen as usize).unwrap_or_default()
    }

    /// Whether the snap length removed nothing from this frame.
    #[inline]
    pub fn is_fully_captured(&self) -> bool {
        self.caplen >= self.len
    }

    /// Marks the frame as not fully decoded.
    pub fn set_error(&mut self, error: DecodeError) {
        // A fully captured frame that ends inside a header is invalid. A larger snap length would not help.
        let was_short_on_wire = error == DecodeError::Truncated && self.is_fully_captured();
        self.error = Some(if was_short_on_wire { DecodeError::Malformed } else { error });
        self.layers |= layer::UNDECODED;
    }
}

/// A batch of frames, with the buffer that holds their bytes. A *row* is an index into `list`.
#[derive(Clone, Copy)]
pub struct Frames<'a> {
    pub list: &'a [Frame],
    pub buffer: &'a [u8],
    /// Indexed by [`Frame::interface`].
    pub interfaces: &'a [Interface],
}
