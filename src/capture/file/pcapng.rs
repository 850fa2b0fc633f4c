//! The pcapng file format: sections, their interfaces, and the three kinds of packet block.

use std::ops::Range;
use std::sync::Arc;

use super::format::{ByteOrder, MAX_RECORD_BYTES, Walked};
use crate::packet::{CaptureRecord, Interface, LinkType};
use crate::storage::pcapng::{
    BYTE_ORDER_MAGIC, END_OF_OPTIONS, ENHANCED_PACKET, IF_NAME, IF_TSOFFSET, IF_TSRESOL, INTERFACE_DESCRIPTION,
    INTERFACE_STATISTICS, ISB_IFDROP, ISB_OSDROP, OBSOLETE_PACKET, SECTION_HEADER, SIMPLE_PACKET,
};
use crate::types::time::{LATEST, SECOND};

/// A block's type and length come before its body, and its length again after it.
const BODY: usize = 8;
const FRAMING_BYTES: usize = 12;
const MAX_INTERFACES: usize = 4096;
/// The `iface` field copies the name for each packet.
const MAX_NAME_BYTES: usize = 255;

type Damage = &'static str;
const TOO_SHORT: Damage = "a block is too short for what it holds";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pcapng {
    order: ByteOrder,
    /// Those of the present section. Shared, since every chunk takes a copy of the format.
    described: Arc<Vec<Description>>,
    /// Of all sections, so that a frame's number for one outlives its section.
    interfaces: Arc<Vec<Interface>>,
    /// Those that the sections before this one recorded.
    earlier_drops: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Description {
    link: LinkType,
    snaplen: u32,
    ticks_per_second: u128,
    /// 0 if a tick is no whole number of nanoseconds.
    tick_ns: u32,
    offset_seconds: i64,
    /// Its place among the interfaces of all sections.
    number: u16,
    drops: u64,
}

impl Description {
    #[inline]
    fn time(&self, ticks: u64) -> i64 {
        let ns = match self.tick_ns {
            0 => u128::from(ticks) * SECOND as u128 / self.ticks_per_second,
            tick_ns => u128::from(ticks) * u128::from(tick_ns),
        };
        (ns as i128 + i128::from(self.offset_seconds) * i128::from(SECOND)).clamp(0, LATEST.into()) as i64
    }
}

impl Pcapng {
    pub fn interfaces(&self) -> &[Interface] {
        &self.interfaces
    }

    pub fn drops(&self) -> u64 {
        self.described.iter().fold(self.earlier_drops, |sum, interface| sum.saturating_add(interface.drops))
    }

    pub fn walk(&mut self, buffer: &[u8], starts: Range<usize>, mut visit: impl FnMut(CaptureRecord)) -> Walked {
        let mut at = starts.start;
        while at < starts.end {
            match self.block(buffer, at, &mut visit) {
                Ok(Some(length)) => at += length,
                stop => return Walked { end: at, damage: stop.err() },
            }
        }
        Walked { end: at, damage: None }
    }

    /// The length of the block at the start of `bytes`, if it looks like one.
    pub fn plausible_length(&self, bytes: &[u8]) -> Option<usize> {
        // Among blocks of one size, lengths read a byte askew match too; their types do not.
        self.order.u32(bytes, 0).filter(|kind| (INTERFACE_DESCRIPTION..=ENHANCED_PACKET).contains(kind))?;
        framed(self.order, bytes).ok()?.map(<[u8]>::len)
    }

    pub fn stated_length(&self, bytes: &[u8]) -> Option<usize> {
        // A new section's length is in its own byte order.
        self.order.u32(bytes, 0).filter(|&kind| kind != SECTION_HEADER && framed(self.order, bytes).is_ok())?;
        self.order.u32(bytes, 4).map(|length| length as usize)
    }

    /// Reads the block at `at` and gives its length, or `None` if it is not all there.
    #[inline(always)]
    fn block(
        &mut self,
        buffer: &[u8],
        at: usize,
        visit: &mut impl FnMut(CaptureRecord),
    ) -> Result<Option<usize>, Damage> {
        let bytes = &buffer[at..];
        let (Some(kind), Some(first_word)) = (self.order.u32(bytes, 0), ByteOrder { is_big: true }.u32(bytes, BODY))
        else {
            return Ok(None);
        };
        let order = match (kind, first_word) {
            (SECTION_HEADER, magic) if magic == BYTE_ORDER_MAGIC || magic.swap_bytes() == BYTE_ORDER_MAGIC => {
                ByteOrder { is_big: magic == BYTE_ORDER_MAGIC }
            }
            (SECTION_HEADER, _) => return Err("a section header has no byte-order mark"),
            _ => self.order,
        };
        let Some(block) = framed(order, bytes)? else { return Ok(None) };
        let body = &block[BODY..block.len() - (FRAMING_BYTES - BODY)];
        match kind {
            ENHANCED_PACKET | OBSOLETE_PACKET | SIMPLE_PACKET => {
                visit(self.packet(kind, body, at + BODY)?);
            }
            SECTION_HEADER if order.u16(body, 4) != Some(1) => return Err("a section is not of pcapng version 1"),
            SECTION_HEADER => (self.earlier_drops, self.order, self.described) = (self.drops(), order, Arc::default()),
            INTERFACE_STATISTICS => self.note_drops(body),
            INTERFACE_DESCRIPTION => self.describe_interface(body)?,
            _ => {}
        }
        Ok(Some(block.len()))
    }

    #[inline(always)]
    fn packet(&self, kind: u32, body: &[u8], body_start: usize) -> Result<CaptureRecord, Damage> {
        let word = |at: usize| self.order.u32(body, at).ok_or(TOO_SHORT);
        let number = match kind {
            ENHANCED_PACKET => word(0)? as usize,
            OBSOLETE_PACKET => self.order.u16(body, 0).ok_or(TOO_SHORT)?.into(),
            _ => 0,
        };
        let interface = self.described.get(number).ok_or("a packet names an interface that was never described")?;
        let (time, caplen, len, data) = if kind == SIMPLE_PACKET {
            // Such a block has no time, and its captured length is implied.
            let len = word(0)?;
            (0, len.min(interface.snaplen).min(body.len() as u32 - 4), len, 4)
        } else {
            (interface.time(u64::from(word(4)?) << 32 | u64::from(word(8)?)), word(12)?, word(16)?, 20)
        };
        if caplen as usize > body.len() - data {
            return Err(TOO_SHORT);
        }
        Ok(CaptureRecord {
            time,
            start: (body_start + data) as u32,
            caplen,
            len,
            link: interface.link,
            interface: interface.number,
        })
    }

    fn describe_interface(&mut self, body: &[u8]) -> Result<(), Damage> {
        let order = self.order;
        let (link, snaplen) = order.u16(body, 0).zip(order.u32(body, 4)).ok_or(TOO_SHORT)?;
        let (mut name, mut resolution, mut offset_seconds) = (None, 6, 0);
        for option in options(order, &body[8..]) {
            let (code, value) = option?;
            match code {
                IF_NAME => {
                    name = Some(
                        String::from_utf8_lossy(&value[..value.len().min(MAX_NAME_BYTES)])
                            .trim_end_matches('\0')
                            .to_owned(),
                    )
                }
                IF_TSRESOL => resolution = *value.first().ok_or(TOO_SHORT)?,
                IF_TSOFFSET => offset_seconds = order.i64(value, 0).ok_or(TOO_SHORT)?,
                _ => {}
            }
        }
        let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
        let ticks_per_second =
            base.checked_pow((resolution & 0x7f).into()).ok_or("an interface's time resolution is impossible")?;
        let is_whole = (SECOND as u128).is_multiple_of(ticks_per_second);
        if self.described.len().max(self.interfaces.len()) >= MAX_INTERFACES {
            return Err("the file describes more than 4096 interfaces");
        }
        let interface = Interface { name, link_number: link };
        let known = self.interfaces.iter().position(|known| *known == interface);
        let number = known.unwrap_or(self.interfaces.len());
        if known.is_none() {
            Arc::make_mut(&mut self.interfaces).push(interface);
        }
        Arc::make_mut(&mut self.described).push(Description {
            link: LinkType::from_number(link),
            snaplen: if snaplen == 0 { u32::MAX } else { snaplen },
            ticks_per_second,
            tick_ns: if is_whole { (SECOND as u128 / ticks_per_second) as u32 } else { 0 },
            offset_seconds,
            number: number as u16,
            drops: 0,
        });
        Ok(())
    }

    /// The counters only inform, so a block that makes no sense is passed over.
    fn note_drops(&mut self, body: &[u8]) {
        let order = self.order;
        let counters = options(order, body.get(12..).unwrap_or_default()).map_while(Result::ok);
        let drops = counters.filter(|(code, _)| matches!(*code, ISB_IFDROP | ISB_OSDROP));
        // All ones is how some writers say that they do not know.
        let drops =
            drops.filter_map(|(_, value)| u64::try_from(order.i64(value, 0)?).ok()).fold(0, u64::saturating_add);
        let number = order.u32(body, 0).map_or(usize::MAX, |number| number as usize);
        if self.described.get(number).is_some_and(|interface| interface.drops < drops) {
            Arc::make_mut(&mut self.described)[number].drops = drops;
        }
    }
}

/// Each option's code and value.
fn options(order: ByteOrder, mut bytes: &[u8]) -> impl Iterator<Item = Result<(u16, &[u8]), Damage>> {
    std::iter::from_fn(move || {
        let (code, length) = order.u16(bytes, 0).zip(order.u16(bytes, 2)).filter(|o| o.0 != END_OF_OPTIONS)?;
        let value = bytes.get(4..4 + usize::from(length));
        bytes = bytes.get(4 + usize::from(length).next_multiple_of(4)..).unwrap_or_default();
        Some(value.map(|value| (code, value)).ok_or(TOO_SHORT))
    })
}

/// The block at the start of `bytes`, or `None` if it is not all there.
#[inline(always)]
fn framed(order: ByteOrder, bytes: &[u8]) -> Result<Option<&[u8]>, Damage> {
    let Some(length) = order.u32(bytes, 4).map(|length| length as usize) else { return Ok(None) };
    if !(FRAMING_BYTES..MAX_RECORD_BYTES).contains(&length) || length % 4 != 0 {
        return Err("a block's length is impossible, or over the limit of 16 MiB");
    }
    match bytes.get(..length) {
        Some(block) if order.u32(block, length - 4) != Some(length as u32) => Err("a block's two lengths differ"),
        block => Ok(block),
    }
}
