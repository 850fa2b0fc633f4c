//! Parses the pcap file format, in either byte order, with timestamps in microseconds or nanoseconds.
//!
//! A pcap file is a 24-byte header followed by records. Each record is a [`PcapRecordHeader`] and the captured bytes.

use std::ops::Range;

use super::byte_order::ByteOrder;
use super::walk::{Corruption, MAX_RECORD_BYTES, WalkEnd, prefetch_ahead};
use crate::capture::sys::MAX_SNAP_BYTES;
use crate::packet::decode::fast_path;
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::simd;
use crate::types::time::{MAX_PACKET_TIME, SECOND};

pub const FILE_HEADER_BYTES: usize = 24;
// Offsets of fields in the file header, which starts with the magic number.
const SNAP_LENGTH_OFFSET: usize = 16;
const LINK_TYPE_OFFSET: usize = 20;

const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;

const RECORD_HEADER_BYTES: usize = 16;
/// The captured length may exceed the length on the wire by this much, because some programs add a header of their own
/// to each packet without counting it. Other programs leave the length on the wire at 0, which is also accepted.
const MAX_UNCOUNTED_BYTES: u32 = 255;
/// A record with a greater length on the wire is corrupt.
const MAX_WIRE_BYTES: u32 = 64 << 20;

/// The parser for a pcap file, which holds the contents of the file's header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pcap {
    order: ByteOrder,
    /// The unit of the fractional part of a timestamp: 1,000 ns or 1 ns.
    tick_ns: i64,
    /// A record with a greater captured length is corrupt.
    max_caplen: u32,
    /// A pcap file has a single interface, without a name.
    pub interface: Interface,
}

/// The header that precedes each packet.
struct PcapRecordHeader {
    seconds: u32,
    /// The fractional part of the timestamp, in units of [`Pcap::tick_ns`].
    ticks: u32,
    /// The number of bytes that follow the header.
    caplen: u32,
    /// The length of the packet on the wire.
    len: u32,
}

impl PcapRecordHeader {
    /// Reads the header at the start of `bytes`. Returns `None` if `bytes` is too short.
    #[inline(always)]
    fn read(order: ByteOrder, bytes: &[u8]) -> Option<PcapRecordHeader> {
        let header = bytes.first_chunk::<RECORD_HEADER_BYTES>()?;
        Some(PcapRecordHeader {
            seconds: order.read_u32(header, 0)?,
            ticks: order.read_u32(header, 4)?,
            caplen: order.read_u32(header, 8)?,
            len: order.read_u32(header, 12)?,
        })
    }
}

impl Pcap {
    /// Returns whether `bytes` starts with one of pcap's magic numbers.
    pub fn has_magic(bytes: &[u8]) -> bool {
        parse_magic(bytes).is_some()
    }

    /// Parses a file header. Returns `None` if the header is incomplete or is not that of a pcap file.
    pub fn from_header(header: &[u8]) -> Option<Pcap> {
        let (order, tick_ns) = parse_magic(header)?;
        // Real files contain records that are longer than the declared snap length.
        let max_caplen = order.read_u32(header, SNAP_LENGTH_OFFSET)?.clamp(MAX_SNAP_BYTES, MAX_RECORD_BYTES as u32 / 2);
        // The upper half of this field describes the frame check sequence, and is ignored.
        let link_number = order.read_u32(header, LINK_TYPE_OFFSET)? as u16;
        Some(Pcap { order, tick_ns, max_caplen, interface: Interface { name: None, link_number } })
    }

    pub fn link(&self) -> LinkType {
        LinkType::from_number(self.interface.link_number)
    }

    /// Calls `visit` for each complete record that starts in the range `starts`.
    pub fn walk(&self, buffer: &[u8], starts: Range<usize>, visit: impl FnMut(CaptureRecord)) -> WalkEnd {
        // Passing a constant compiles a separate loop for each byte order, which does not have to test the order.
        match self.order {
            ByteOrder::Big => self.walk_in_order(ByteOrder::Big, buffer, starts, visit),
            ByteOrder::Little => self.walk_in_order(ByteOrder::Little, buffer, starts, visit),
        }
    }

    #[inline(always)]
    fn walk_in_order(
        &self,
        order: ByteOrder,
        buffer: &[u8],
        starts: Range<usize>,
        mut visit: impl FnMut(CaptureRecord),
    ) -> WalkEnd {
        let link = self.link();
        let mut offset = starts.start;
        while offset < starts.end
            && let Some(header) = PcapRecordHeader::read(order, &buffer[offset..])
        {
            let PcapRecordHeader { seconds, ticks, caplen, len } = header;
            // The subtraction wraps around, so the second comparison catches both 0 and an excessive length.
            if (caplen > len || len.wrapping_sub(1) >= self.max_caplen)
                && let Some(corruption) = self.check_unusual_record(seconds, caplen, len)
            {
                return WalkEnd { offset, corruption: Some(corruption) };
            }
            let data_start = offset + RECORD_HEADER_BYTES;
            if data_start + caplen as usize > buffer.len() {
                break;
            }
            let time = (i64::from(seconds) * SECOND + i64::from(ticks) * self.tick_ns).min(MAX_PACKET_TIME);
            visit(CaptureRecord { time, start: data_start as u32, caplen, len, link, interface: 0 });
            offset = data_start + caplen as usize;
        }
        WalkEnd { offset, corruption: None }
    }

    /// Decodes consecutive records with the [`fast_path`] decoder, and returns the position of the first record that
    /// it did not decode.
    ///
    /// Only little-endian Ethernet files qualify. The loop stops at a record that is incomplete, has unusual lengths or
    /// holds an uncommon frame. It also stops when `frames` has no spare capacity.
    #[inline(always)]
    pub fn decode_fast_path(&self, buffer: &[u8], starts: Range<usize>, frames: &mut Vec<Frame>) -> usize {
        /// The number of bytes that the loop reads at the start of each record.
        const PREFIX_BYTES: usize = RECORD_HEADER_BYTES + fast_path::HEAD_BYTES;
        let mut offset = starts.start;
        let tick_ns = self.tick_ns;
        let max_caplen = self.max_caplen;
        if self.order == ByteOrder::Big || self.link() != LinkType::Ethernet || buffer.len() < PREFIX_BYTES {
            return offset;
        }
        // With this slice, one bounds check ensures both that a prefix is readable and that it starts within `starts`.
        let prefixes = &buffer[..buffer.len().min(starts.end + PREFIX_BYTES - 1)];
        simd::fill_spare_capacity(
            frames,
            #[inline(always)]
            || {
                let (header, frame_head) = prefixes.get(offset..offset + PREFIX_BYTES)?.split_last_chunk()?;
                let PcapRecordHeader { seconds, ticks, caplen, len } =
                    PcapRecordHeader::read(ByteOrder::Little, header)?;
                let data_start = offset + RECORD_HEADER_BYTES;
                let time = i64::from(seconds) * SECOND + i64::from(ticks) * tick_ns;
                if caplen > len
                    || len > max_caplen
                    || data_start + caplen as usize > buffer.len()
                    || time > MAX_PACKET_TIME
                {
                    return None;
                }
                prefetch_ahead(buffer, offset);
                let link = LinkType::Ethernet;
                let record = CaptureRecord { time, start: data_start as u32, caplen, len, link, interface: 0 };
                let frame = fast_path::decode_head(record, frame_head)?;
                offset = data_start + caplen as usize;
                Some(frame)
            },
        );
        offset
    }

    /// Decides whether a record with unusual lengths is corrupt.
    #[cold]
    fn check_unusual_record(&self, seconds: u32, caplen: u32, len: u32) -> Option<Corruption> {
        if caplen > self.max_caplen || (len != 0 && caplen > len.saturating_add(MAX_UNCOUNTED_BYTES)) {
            Some("a packet's captured length is over its length on the wire, or over both 256 KiB and the snap length")
        } else if len > MAX_WIRE_BYTES {
            Some("a packet's length on the wire is over the limit of 64 MiB")
        } else if seconds == 0 && caplen == 0 && len == 0 {
            Some("a packet's header is all zeros")
        } else {
            None
        }
    }

    /// If `bytes` starts with a typical record header, returns the length of the record, including the header.
    ///
    /// This test is stricter than the walk, because it is used to guess where records start.
    pub fn plausible_length(&self, bytes: &[u8]) -> Option<usize> {
        let PcapRecordHeader { ticks, caplen, len, .. } = PcapRecordHeader::read(self.order, bytes)?;
        let is_plausible =
            i64::from(ticks) * self.tick_ns < SECOND && 0 < caplen && caplen <= len && len <= self.max_caplen;
        is_plausible.then_some(RECORD_HEADER_BYTES + caplen as usize)
    }
}

/// Returns the byte order and the length of a tick in nanoseconds, if `bytes` starts with a magic number.
fn parse_magic(bytes: &[u8]) -> Option<(ByteOrder, i64)> {
    [ByteOrder::Little, ByteOrder::Big].into_iter().find_map(|order| match order.read_u32(bytes, 0)? {
        MICROSECOND_MAGIC => Some((order, 1000)),
        NANOSECOND_MAGIC => Some((order, 1)),
        _ => None,
    })
}
