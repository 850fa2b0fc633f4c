//! The pcap file format, in either byte order and either resolution.

use super::SNAP_BYTES;
use super::format::{ByteOrder, MAX_RECORD_BYTES, Walked};
use crate::data::time::{LATEST, SECOND};
use crate::packet::{Frame, Link, Record};

pub const FILE_HEADER_BYTES: usize = 24;
const RECORD_HEADER_BYTES: usize = 16;
const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pcap {
    order: ByteOrder,
    tick_ns: i64,
    max_caplen: u32,
    pub link_number: u32,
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
        Some(Pcap { order, tick_ns, max_caplen, link_number: order.u32(header, 20)? & 0xffff })
    }

    pub fn walk(&self, buffer: &[u8], from: usize, until: usize, frames: &mut Vec<Frame>) -> Walked {
        // With the byte order a constant, the loop has no test of it.
        if self.order.is_big {
            self.walk_in(ByteOrder { is_big: true }, buffer, from, until, frames)
        } else {
            self.walk_in(ByteOrder { is_big: false }, buffer, from, until, frames)
        }
    }

    #[inline(always)]
    fn walk_in(&self, order: ByteOrder, buffer: &[u8], mut at: usize, until: usize, frames: &mut Vec<Frame>) -> Walked {
        let link = Link::from_number(self.link_number);
        while at < until
            && let Some([seconds, ticks, caplen, len]) = record_header(order, &buffer[at..])
        {
            if caplen > self.max_caplen {
                return Walked { end: at, damage: Some("a packet's captured length is impossible") };
            } else if len == 0 && seconds == 0 && caplen == 0 {
                return Walked { end: at, damage: Some("a packet's header is all zeros") };
            }
            let start = at + RECORD_HEADER_BYTES;
            if start + caplen as usize > buffer.len() {
                break;
            }
            let time = (i64::from(seconds) * SECOND + i64::from(ticks) * self.tick_ns).min(LATEST);
            Frame::decode(Record { time, start: start as u32, caplen, len, link, interface: 0 }, buffer, frames);
            at = start + caplen as usize;
        }
        Walked { end: at, damage: None }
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
