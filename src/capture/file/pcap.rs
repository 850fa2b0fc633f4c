//! The pcap file format, in either byte order and either resolution.

use std::ops::Range;

use super::format::{ByteOrder, MAX_RECORD_BYTES, Walked, prefetch_ahead};
use crate::capture::SNAP_BYTES;
use crate::packet::decode::fast_path;
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::simd;
use crate::types::time::{LATEST, SECOND};

pub const FILE_HEADER_BYTES: usize = 24;
const RECORD_HEADER_BYTES: usize = 16;
/// Some writers leave a header of their own out of the length on the wire, or leave that length 0.
const UNCOUNTED_BYTES: u32 = 255;
const MAX_WIRE_BYTES: u32 = 64 << 20;
const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pcap {
    order: ByteOrder,
    tick_ns: i64,
    max_caplen: u32,
    pub interface: Interface,
}

impl Pcap {
    /// The byte order and the nanoseconds in a tick, if these bytes begin a pcap file.
    pub fn magic(header: &[u8]) -> Option<(ByteOrder, i64)> {
        [false, true].map(|is_big| ByteOrder { is_big }).into_iter().find_map(|order| match order.u32(header, 0)? {
            MICROSECOND_MAGIC => Some((order, 1000)),
            NANOSECOND_MAGIC => Some((order, 1)),
            _ => None,
        })
    }

    pub fn from_header(header: &[u8]) -> Option<Pcap> {
        let (order, tick_ns) = Pcap::magic(header)?;
        // Real files hold records longer than their stated snap length.
        let max_caplen = order.u32(header, 16)?.clamp(SNAP_BYTES, MAX_RECORD_BYTES as u32 / 2);
        // The number's upper half tells of checksums.
        let interface = Interface { name: None, link_number: order.u32(header, 20)? as u16 };
        Some(Pcap { order, tick_ns, max_caplen, interface })
    }

    pub fn link(&self) -> LinkType {
        LinkType::from_number(self.interface.link_number)
    }

    pub fn walk(&self, buffer: &[u8], starts: Range<usize>, visit: impl FnMut(CaptureRecord)) -> Walked {
        // With the byte order a constant, the loop has no test of it.
        if self.order.is_big {
            self.walk_in(ByteOrder { is_big: true }, buffer, starts, visit)
        } else {
            self.walk_in(ByteOrder { is_big: false }, buffer, starts, visit)
        }
    }

    #[inline(always)]
    fn walk_in(
        &self,
        order: ByteOrder,
        buffer: &[u8],
        starts: Range<usize>,
        mut visit: impl FnMut(CaptureRecord),
    ) -> Walked {
        let (link, mut at) = (self.link(), starts.start);
        while at < starts.end
            && let Some([seconds, ticks, caplen, len]) = record_header(order, &buffer[at..])
        {
            if (caplen > len || len.wrapping_sub(1) >= self.max_caplen)
                && let damage @ Some(_) = self.damage(seconds, caplen, len)
            {
                return Walked { end: at, damage };
            }
            let start = at + RECORD_HEADER_BYTES;
            if start + caplen as usize > buffer.len() {
                break;
            }
            let time = (i64::from(seconds) * SECOND + i64::from(ticks) * self.tick_ns).min(LATEST);
            visit(CaptureRecord { time, start: start as u32, caplen, len, link, interface: 0 });
            at = start + caplen as usize;
        }
        Walked { end: at, damage: None }
    }

    /// Decodes records for as long as they are whole and their frames of the common kind. Gives where the next begins.
    #[inline(always)]
    pub fn decode_common(&self, buffer: &[u8], starts: Range<usize>, frames: &mut Vec<Frame>) -> usize {
        const SEEN_BYTES: usize = RECORD_HEADER_BYTES + fast_path::HEAD_BYTES;
        let (mut at, tick_ns, max_caplen) = (starts.start, self.tick_ns, self.max_caplen);
        if self.order.is_big || self.link() != LinkType::Ethernet || buffer.len() < SEEN_BYTES {
            return at;
        }
        let heads = &buffer[..buffer.len().min(starts.end + SEEN_BYTES - 1)];
        simd::fill_spare(
            frames,
            #[inline(always)]
            || {
                let (header, head) = heads.get(at..at + SEEN_BYTES)?.split_last_chunk()?;
                let [seconds, ticks, caplen, len] = record_header(ByteOrder { is_big: false }, header)?;
                let (start, time) =
                    (at + RECORD_HEADER_BYTES, i64::from(seconds) * SECOND + i64::from(ticks) * tick_ns);
                if caplen > len || len > max_caplen || start + caplen as usize > buffer.len() || time > LATEST {
                    return None;
                }
                prefetch_ahead(buffer, at);
                let frame = fast_path::decode_head(
                    CaptureRecord { time, start: start as u32, caplen, len, link: LinkType::Ethernet, interface: 0 },
                    head,
                )?;
                at = start + caplen as usize;
                Some(frame)
            },
        );
        at
    }

    /// What is wrong with a record whose lengths are unusual, if anything is.
    #[cold]
    fn damage(&self, seconds: u32, caplen: u32, len: u32) -> Option<&'static str> {
        if caplen > self.max_caplen || (len != 0 && caplen > len.saturating_add(UNCOUNTED_BYTES)) {
            Some("a packet's captured length is impossible, or over both 256 KiB and the snap length")
        } else if len > MAX_WIRE_BYTES {
            Some("a packet's length on the wire is impossible, being over 64 MiB")
        } else {
            (seconds == 0 && caplen == 0 && len == 0).then_some("a packet's header is all zeros")
        }
    }

    /// The length of the record at the start of `bytes`, if it looks like one.
    pub fn plausible_length(&self, bytes: &[u8]) -> Option<usize> {
        let [_, ticks, caplen, len] = record_header(self.order, bytes)?;
        let is_plausible =
            i64::from(ticks) * self.tick_ns < SECOND && 0 < caplen && caplen <= len && len <= self.max_caplen;
        is_plausible.then_some(RECORD_HEADER_BYTES + caplen as usize)
    }
}

#[inline(always)]
fn record_header(order: ByteOrder, bytes: &[u8]) -> Option<[u32; 4]> {
    let header = bytes.first_chunk::<RECORD_HEADER_BYTES>()?;
    Some([order.u32(header, 0)?, order.u32(header, 4)?, order.u32(header, 8)?, order.u32(header, 12)?])
}
