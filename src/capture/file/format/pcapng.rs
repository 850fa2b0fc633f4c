//! Parses the pcapng file format. [`crate::storage::pcapng`] describes the layout of a block.
//!
//! A file consists of one or more sections, each with its own byte order and its own list of interfaces. The parser
//! reads the blocks below, and skips all others. The numbers are offsets in the block's body.
//!
//! | Block | Fields |
//! |---|---|
//! | Section header | 0: byte-order magic, 4: major version |
//! | Interface description | 0: link type, 4: snap length, 8: options |
//! | Interface statistics | 0: interface, 12: options |
//! | Enhanced packet | 0: interface, 4: time (high), 8: time (low), 12: captured length, 16: wire length, 20: data |
//! | Obsolete packet | The same, except that the interface has only 16 bits |
//! | Simple packet | 0: wire length, 4: data |

use std::ops::Range;
use std::sync::Arc;

use super::byte_order::ByteOrder;
use super::walk::{Corruption, MAX_RECORD_BYTES, WalkEnd};
use crate::packet::{CaptureRecord, Interface, LinkType};
use crate::storage::pcapng::{
    BLOCK_FRAMING_BYTES, BYTE_ORDER_MAGIC, END_OF_OPTIONS, ENHANCED_PACKET, IF_NAME, IF_TSOFFSET, IF_TSRESOL,
    INTERFACE_DESCRIPTION, INTERFACE_STATISTICS, ISB_IFDROP, ISB_OSDROP, OBSOLETE_PACKET, SECTION_HEADER,
    SIMPLE_PACKET,
};
use crate::types::time::{MAX_PACKET_TIME, SECOND};

// Offsets in a block, which starts with its type.
const LENGTH_OFFSET: usize = 4;
const BODY_OFFSET: usize = 8;
/// The size of the second copy of the length, which ends a block.
const TRAILER_BYTES: usize = 4;

const MAX_INTERFACES: usize = 4096;
/// Interface names are truncated to this length, because the `iface` field copies the name for every packet.
const MAX_NAME_BYTES: usize = 255;
/// The default of `if_tsresol`, which means 10^-6 seconds.
const MICROSECOND_RESOLUTION: u8 = 6;

const BLOCK_TOO_SHORT: Corruption = "a block is too short for its contents";

/// The parser for a pcapng file, which holds the state from the blocks that it has read so far.
///
/// Every chunk clones the parser, so the lists are shared and are copied only when they change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pcapng {
    /// The byte order of the current section.
    order: ByteOrder,
    /// The interfaces of the current section, by the ID that its blocks use.
    section_interfaces: Arc<Vec<SectionInterface>>,
    /// The distinct interfaces of all sections. Frames index this list, so an index stays valid after its section ends.
    all_interfaces: Arc<Vec<Interface>>,
    /// The number of drops that the previous sections recorded.
    earlier_drops: u64,
}

/// An interface of the current section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct SectionInterface {
    link: LinkType,
    snap_length: u32,
    ticks_per_second: u128,
    /// The length of a tick, or 0 if that is not a whole number of nanoseconds.
    tick_ns: u32,
    /// The value of `if_tsoffset`, which is added to every timestamp.
    offset_seconds: i64,
    /// The interface's index in [`Pcapng::all_interfaces`].
    global_index: u16,
    /// The highest number of drops in any of the interface's statistics blocks.
    drops: u64,
}

impl SectionInterface {
    /// Converts a packet's timestamp to nanoseconds, clamped to the supported range of times.
    #[inline]
    fn ticks_to_ns(&self, ticks: u64) -> i64 {
        let time_ns = match self.tick_ns {
            0 => u128::from(ticks) * SECOND as u128 / self.ticks_per_second,
            tick_ns => u128::from(ticks) * u128::from(tick_ns),
        };
        (time_ns as i128 + i128::from(self.offset_seconds) * i128::from(SECOND)).clamp(0, MAX_PACKET_TIME.into()) as i64
    }
}

impl Pcapng {
    /// Returns whether `bytes` starts with the block type of a section header, which is the same in both byte orders.
    pub fn has_magic(bytes: &[u8]) -> bool {
        ByteOrder::Little.read_u32(bytes, 0) == Some(SECTION_HEADER)
    }

    pub fn interfaces(&self) -> &[Interface] {
        &self.all_interfaces
    }

    /// Returns the total number of drops in the statistics blocks that have been read so far.
    pub fn recorded_drops(&self) -> u64 {
        self.section_interfaces.iter().fold(self.earlier_drops, |sum, interface| sum.saturating_add(interface.drops))
    }

    /// Reads each complete block that starts in the range `starts`, and calls `visit` for each packet.
    pub fn walk(&mut self, buffer: &[u8], starts: Range<usize>, mut visit: impl FnMut(CaptureRecord)) -> WalkEnd {
        let mut offset = starts.start;
        while offset < starts.end {
            match self.read_block(buffer, offset, &mut visit) {
                Ok(Some(length)) => offset += length,
                Ok(None) => break,
                Err(corruption) => return WalkEnd { offset, corruption: Some(corruption) },
            }
        }
        WalkEnd { offset, corruption: None }
    }

    /// If `bytes` starts with a complete block of a common type, returns the length of the block.
    pub fn plausible_length(&self, bytes: &[u8]) -> Option<usize> {
        // Comparing the two lengths is not enough. In a run of blocks of the same size, two lengths that are read one
        // byte off also match, but the block type is then invalid.
        let block_type = self.order.read_u32(bytes, 0)?;
        if !(INTERFACE_DESCRIPTION..=ENHANCED_PACKET).contains(&block_type) {
            return None;
        }
        complete_block(self.order, bytes).ok()?.map(<[u8]>::len)
    }

    /// Returns the length in the header of the block at the start of `bytes`, if that length is valid.
    pub fn stated_length(&self, bytes: &[u8]) -> Option<usize> {
        // The length of a section header is in the byte order of the new section, which is not yet known.
        let block_type = self.order.read_u32(bytes, 0)?;
        if block_type == SECTION_HEADER || complete_block(self.order, bytes).is_err() {
            return None;
        }
        self.order.read_u32(bytes, LENGTH_OFFSET).map(|length| length as usize)
    }

    /// Reads the block at `offset` and returns its length. Returns `None` if the block is incomplete.
    #[inline(always)]
    fn read_block(
        &mut self,
        buffer: &[u8],
        offset: usize,
        visit: &mut impl FnMut(CaptureRecord),
    ) -> Result<Option<usize>, Corruption> {
        let bytes = &buffer[offset..];
        let Some(block_type) = self.order.read_u32(bytes, 0) else { return Ok(None) };
        let Some(magic) = ByteOrder::Big.read_u32(bytes, BODY_OFFSET) else { return Ok(None) };
        let order = match block_type {
            SECTION_HEADER if magic == BYTE_ORDER_MAGIC => ByteOrder::Big,
            SECTION_HEADER if magic.swap_bytes() == BYTE_ORDER_MAGIC => ByteOrder::Little,
            SECTION_HEADER => return Err("a section header has no byte-order mark"),
            _ => self.order,
        };
        let Some(block) = complete_block(order, bytes)? else { return Ok(None) };
        let body = &block[BODY_OFFSET..block.len() - TRAILER_BYTES];
        match block_type {
            ENHANCED_PACKET | OBSOLETE_PACKET | SIMPLE_PACKET => {
                visit(self.read_packet(block_type, body, offset + BODY_OFFSET)?);
            }
            SECTION_HEADER => self.start_section(order, body)?,
            INTERFACE_STATISTICS => self.read_statistics(body),
            INTERFACE_DESCRIPTION => self.read_interface(body)?,
            _ => {}
        }
        Ok(Some(block.len()))
    }

    /// Reads any of the three kinds of packet block. `body_start` is the position of `body` in the buffer.
    #[inline(always)]
    fn read_packet(&self, block_type: u32, body: &[u8], body_start: usize) -> Result<CaptureRecord, Corruption> {
        let field = |offset: usize| self.order.read_u32(body, offset).ok_or(BLOCK_TOO_SHORT);
        let interface_id = match block_type {
            ENHANCED_PACKET => field(0)? as usize,
            OBSOLETE_PACKET => self.order.read_u16(body, 0).ok_or(BLOCK_TOO_SHORT)?.into(),
            _ => 0,
        };
        let interface =
            self.section_interfaces.get(interface_id).ok_or("a packet names an interface that was never described")?;
        let (time, caplen, len, data_offset) = if block_type == SIMPLE_PACKET {
            // A simple packet has no timestamp, and its captured length follows from the other lengths.
            let len = field(0)?;
            let caplen = len.min(interface.snap_length).min(body.len() as u32 - 4);
            (0, caplen, len, 4)
        } else {
            let ticks = u64::from(field(4)?) << 32 | u64::from(field(8)?);
            (interface.ticks_to_ns(ticks), field(12)?, field(16)?, 20)
        };
        if caplen as usize > body.len() - data_offset {
            return Err(BLOCK_TOO_SHORT);
        }
        Ok(CaptureRecord {
            time,
            start: (body_start + data_offset) as u32,
            caplen,
            len,
            link: interface.link,
            interface: interface.global_index,
        })
    }

    /// Reads a section header block. The new section starts without any interfaces.
    fn start_section(&mut self, order: ByteOrder, body: &[u8]) -> Result<(), Corruption> {
        if order.read_u16(body, 4) != Some(1) {
            return Err("a section is not of pcapng version 1");
        }
        self.earlier_drops = self.recorded_drops();
        self.order = order;
        self.section_interfaces = Arc::default();
        Ok(())
    }

    /// Reads an interface description block, and adds the interface to the current section.
    fn read_interface(&mut self, body: &[u8]) -> Result<(), Corruption> {
        let order = self.order;
        let link_number = order.read_u16(body, 0).ok_or(BLOCK_TOO_SHORT)?;
        let snap_length = order.read_u32(body, 4).ok_or(BLOCK_TOO_SHORT)?;
        let mut name = None;
        let mut resolution = MICROSECOND_RESOLUTION;
        let mut offset_seconds = 0;
        for option in options(order, &body[8..]) {
            let (code, value) = option?;
            match code {
                IF_NAME => name = Some(parse_interface_name(value)),
                IF_TSRESOL => resolution = *value.first().ok_or(BLOCK_TOO_SHORT)?,
                IF_TSOFFSET => offset_seconds = order.read_i64(value, 0).ok_or(BLOCK_TOO_SHORT)?,
                _ => {}
            }
        }
        let ticks_per_second = ticks_per_second(resolution).ok_or("an interface's time resolution is out of range")?;
        let is_tick_whole_ns = (SECOND as u128).is_multiple_of(ticks_per_second);
        if self.section_interfaces.len().max(self.all_interfaces.len()) >= MAX_INTERFACES {
            return Err("the file describes more than 4096 interfaces");
        }
        let global_index = self.find_or_add_interface(Interface { name, link_number });
        Arc::make_mut(&mut self.section_interfaces).push(SectionInterface {
            link: LinkType::from_number(link_number),
            // A snap length of 0 means that there is no limit.
            snap_length: if snap_length == 0 { u32::MAX } else { snap_length },
            ticks_per_second,
            tick_ns: if is_tick_whole_ns { (SECOND as u128 / ticks_per_second) as u32 } else { 0 },
            offset_seconds,
            global_index: global_index as u16,
            drops: 0,
        });
        Ok(())
    }

    /// Returns the index of `interface` in `all_interfaces`, and adds it if it is new.
    fn find_or_add_interface(&mut self, interface: Interface) -> usize {
        if let Some(index) = self.all_interfaces.iter().position(|known| *known == interface) {
            return index;
        }
        Arc::make_mut(&mut self.all_interfaces).push(interface);
        self.all_interfaces.len() - 1
    }

    /// Reads an interface statistics block. The statistics only cause a warning, so a malformed block is not an error.
    fn read_statistics(&mut self, body: &[u8]) {
        let order = self.order;
        let mut drops: u64 = 0;
        for (code, value) in options(order, body.get(12..).unwrap_or_default()).map_while(Result::ok) {
            // Some programs write all ones for an unknown count, which reads as a negative number here.
            if matches!(code, ISB_IFDROP | ISB_OSDROP)
                && let Some(count @ 0..) = order.read_i64(value, 0)
            {
                drops = drops.saturating_add(count as u64);
            }
        }
        let Some(interface_id) = order.read_u32(body, 0).map(|id| id as usize) else { return };
        if self.section_interfaces.get(interface_id).is_some_and(|interface| interface.drops < drops) {
            Arc::make_mut(&mut self.section_interfaces)[interface_id].drops = drops;
        }
    }
}

/// Returns the block at the start of `bytes`, after checking its two lengths. Returns `None` if it is incomplete.
#[inline(always)]
fn complete_block(order: ByteOrder, bytes: &[u8]) -> Result<Option<&[u8]>, Corruption> {
    let Some(length) = order.read_u32(bytes, LENGTH_OFFSET).map(|length| length as usize) else { return Ok(None) };
    if !(BLOCK_FRAMING_BYTES..MAX_RECORD_BYTES).contains(&length) || length % 4 != 0 {
        return Err("a block's length is invalid, or over the limit of 16 MiB");
    }
    match bytes.get(..length) {
        Some(block) if order.read_u32(block, length - TRAILER_BYTES) != Some(length as u32) => {
            Err("the lengths at the start and at the end of a block differ")
        }
        block => Ok(block),
    }
}

/// Iterates over the options in `bytes`, and yields the code and the value of each.
fn options(order: ByteOrder, mut bytes: &[u8]) -> impl Iterator<Item = Result<(u16, &[u8]), Corruption>> {
    const OPTION_HEADER_BYTES: usize = 4;
    std::iter::from_fn(move || {
        let code = order.read_u16(bytes, 0).filter(|&code| code != END_OF_OPTIONS)?;
        let length = usize::from(order.read_u16(bytes, 2)?);
        let value = bytes.get(OPTION_HEADER_BYTES..OPTION_HEADER_BYTES + length);
        bytes = bytes.get(OPTION_HEADER_BYTES + length.next_multiple_of(4)..).unwrap_or_default();
        Some(value.map(|value| (code, value)).ok_or(BLOCK_TOO_SHORT))
    })
}

fn parse_interface_name(value: &[u8]) -> String {
    let truncated = &value[..value.len().min(MAX_NAME_BYTES)];
    String::from_utf8_lossy(truncated).trim_end_matches('\0').to_owned()
}

/// Interprets the value of [`IF_TSRESOL`]. Returns `None` if the result overflows.
fn ticks_per_second(resolution: u8) -> Option<u128> {
    let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
    base.checked_pow((resolution & 0x7f).into())
}
