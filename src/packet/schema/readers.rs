//! The loops that fill a column from a batch of frames.
//!
//! Each function takes the frames, the indexes of the frames to read (`rows`), and the column to overwrite.

use crate::packet::bytes::to_word;
use crate::packet::decode::{Frames, PacketView};
use crate::packet::ip::dual_stack::VersionOffsets;
use crate::packet::ip::ipv4;
use crate::packet::link::{Interface, LinkType, MacAddress, ethernet, format_mac};
use crate::packet::{layer, tunnel};
use crate::types::address::IPV6_BYTES;
use crate::types::{Column, ScalarRef, Type, hash, replace_negative_words, simd};

/// Fills a column of a type whose values fit in 64 bits. `read` returns `None` for NULL.
#[inline(always)]
pub fn read_words(
    frames: &Frames,
    rows: &[u32],
    column: &mut Column,
    ty: Type,
    read: impl Fn(PacketView) -> Option<i64>,
) {
    // A local copy lets the compiler keep the slices in registers while it writes to the column.
    let frames = *frames;
    let words = rows.iter().map(|&row| read(frames.view(row)));
    column.fill_masked(ty, words.map(|word| (word.unwrap_or(0), word.is_some())));
}

/// Fills a column of strings. `read` returns `None` for NULL.
pub fn read_strings<'a, S: AsRef<[u8]>>(
    frames: &Frames<'a>,
    rows: &[u32],
    column: &mut Column,
    read: impl Fn(PacketView<'a, 'a>) -> Option<S>,
) {
    column.reset(Type::String);
    for &row in rows {
        let text = read(frames.view(row));
        column.push(text.as_ref().map_or(ScalarRef::Null, |text| ScalarRef::Bytes(text.as_ref())));
    }
}

/// Fills a column with the source or the destination MAC address.
///
/// A link has few addresses, so the rows that have the same address usually share one copy of its text.
pub fn read_mac<const IS_SOURCE: bool>(frames: &Frames, rows: &[u32], column: &mut Column) {
    const CACHE_SLOTS: usize = 64;
    /// With at most two tags before the IP header, the addresses are certain to be those at the start of the frame.
    const MAX_SIMPLE_OFFSET: usize = ethernet::HEADER_BYTES + 2 * ethernet::TAG_BYTES;
    #[cold]
    fn parse<const IS_SOURCE: bool>(packet: PacketView) -> Option<u64> {
        let encapsulation = packet.encapsulation();
        let address = if IS_SOURCE { encapsulation.source_mac } else { encapsulation.destination_mac };
        Some(to_word(&address?) as u64)
    }
    #[cold]
    fn store(address: u64, heap: &mut Vec<u8>) -> i64 {
        let text = format_mac(address.to_be_bytes().last_chunk().copied().unwrap_or(MacAddress::default()));
        heap.extend_from_slice(&text);
        Column::heap_word(heap.len() - text.len(), text.len())
    }

    // Each slot has an address and its heap word.
    let mut cache = [(u64::MAX, 0); CACHE_SLOTS];
    column.resize_for_overwrite(Type::String, rows.len());
    let (frames, Column { words, nulls, heap, .. }) = (*frames, column);
    for (index, (word, &row)) in words.iter_mut().zip(rows).enumerate() {
        let packet = frames.view(row);
        let is_simple = packet.frame.link == LinkType::Ethernet
            && packet.has(layer::IP)
            && usize::from(packet.frame.network_offset) <= MAX_SIMPLE_OFFSET;
        let address = match packet.buffer_bytes(usize::from(IS_SOURCE) * size_of::<MacAddress>()) {
            Some(&bytes) if is_simple => Some(u64::from_be_bytes(bytes) >> 16),
            _ => parse::<IS_SOURCE>(packet),
        };
        let Some(address) = address else {
            nulls.resize(rows.len(), false);
            (nulls[index], *word) = (true, 0);
            continue;
        };
        let slot = &mut cache[hash::bucket(address, CACHE_SLOTS)];
        if slot.0 != address {
            *slot = (address, store(address, heap));
        }
        *word = slot.1;
    }
}

pub fn read_interface_name(frames: &Frames, rows: &[u32], column: &mut Column) {
    column.reset(Type::String);
    // The rows of one interface share one copy of its name, which lets an aggregation look the name up once.
    for run in rows.chunk_by(|&a, &b| frames.view(a).frame.interface == frames.view(b).frame.interface) {
        let name = interface_of(frames, frames.view(run[0])).and_then(|interface| interface.name.as_ref());
        column.push(name.map_or(ScalarRef::Null, |name| ScalarRef::Bytes(name.as_ref())));
        run[1..].iter().for_each(|_| column.repeat_last());
    }
}

/// The interface on which a frame was captured.
pub fn interface_of<'a>(frames: &Frames<'a>, packet: PacketView) -> Option<&'a Interface> {
    frames.interfaces.get(usize::from(packet.frame.interface))
}

/// Fills a column with the source or destination address, given its offsets in the IPv4 and IPv6 headers.
pub fn read_address<const IPV4_OFFSET: usize, const IPV6_OFFSET: usize>(
    frames: &Frames,
    rows: &[u32],
    column: &mut Column,
) {
    simd::dispatch(
        #[inline(always)]
        || read_address_in_two_passes::<IPV4_OFFSET, IPV6_OFFSET>(*frames, rows, column),
    );
}

/// Reads addresses in two passes, to avoid a branch on the IP version of each packet.
///
/// The first pass treats every row as IPv4, and writes -1 where the frame has no copy of its IPv4 addresses. The second
/// pass visits only those rows, and replaces each -1 with an IPv6 address, an IPv4 address or NULL.
#[inline(always)]
fn read_address_in_two_passes<const IPV4_OFFSET: usize, const IPV6_OFFSET: usize>(
    frames: Frames,
    rows: &[u32],
    column: &mut Column,
) {
    column.reset(Type::Address);
    column.words.extend(rows.iter().map(|&row| {
        let frame = &frames.list[row as usize];
        let address = &frame.ipv4_addresses[usize::from(IPV4_OFFSET == ipv4::DESTINATION_ADDRESS)];
        let all_ones_if_absent = -i64::from(frame.layers & layer::IPV4_ADDRESSES == 0);
        to_word(address) | all_ones_if_absent
    }));
    complete_addresses(frames, rows, [IPV4_OFFSET, IPV6_OFFSET], column);
}

/// The second pass of [`read_address_in_two_passes`].
#[inline(always)]
pub fn complete_addresses(
    frames: Frames,
    rows: &[u32],
    [ipv4_offset, ipv6_offset]: VersionOffsets,
    column: &mut Column,
) {
    let Column { words, nulls, heap, .. } = column;
    replace_negative_words(
        words,
        #[inline(always)]
        |index, _| {
            let packet = frames.view(rows[index]);
            if let Some(address) = packet.ip_bytes::<IPV6_BYTES>(ipv6_offset).filter(|_| packet.has(layer::IPV6)) {
                heap.extend_from_slice(address);
                return Column::heap_word(heap.len() - IPV6_BYTES, IPV6_BYTES);
            }
            // An IPv4 header that was truncated inside its destination address still has a source address.
            if let Some(address) = packet.ip_bytes::<4>(ipv4_offset).filter(|_| packet.has(layer::IPV4)) {
                return to_word(address);
            }
            nulls.resize(rows.len(), false);
            nulls[index] = true;
            0
        },
    );
}

/// Like [`read_address`], for the outermost IP header of a decapsulated frame. Other frames have NULL.
pub fn read_outer_address<const IPV4_OFFSET: usize, const IPV6_OFFSET: usize>(
    frames: &Frames,
    rows: &[u32],
    column: &mut Column,
) {
    column.reset(Type::Address);
    for &row in rows {
        let address = tunnel::outer_frame(frames.view(row))
            .and_then(|outer| PacketView::new(&outer, frames.buffer).address_bytes([IPV4_OFFSET, IPV6_OFFSET]));
        column.push(match address {
            Some(bytes) if bytes.len() == IPV6_BYTES => ScalarRef::Bytes(bytes),
            Some(&[a, b, c, d]) => ScalarRef::Inline(to_word(&[a, b, c, d])),
            _ => ScalarRef::Null,
        });
    }
}
