//! Faster readers for the most used fields. Most of them work on [`HeaderWords`](crate::packet::decode::HeaderWords).
//!
//! Each reader gives the same column as the field's own reader.

use super::field::{
    BYTES, DESTINATION_ADDRESS, DESTINATION_PORT, FLAGS, IS_FRAGMENT, LAYERS, PROTOCOL, SEQUENCE_NUMBER,
    SOURCE_ADDRESS, SOURCE_PORT, type_of,
};
use super::readers::complete_addresses;
use crate::packet::decode::{Frames, HeaderRow, HeaderSlice, PacketView};
use crate::packet::ip::transport::{self, tcp};
use crate::packet::ip::{dual_stack, ipv6};
use crate::packet::layer;
use crate::types::address::IPV6_BYTES;
use crate::types::{Column, Type, replace_negative_words, simd};

/// The fields that [`read_from_headers`] can read.
pub const HEADER_FIELDS: [usize; 10] = [
    BYTES,
    SOURCE_ADDRESS,
    DESTINATION_ADDRESS,
    PROTOCOL,
    IS_FRAGMENT,
    SOURCE_PORT,
    DESTINATION_PORT,
    FLAGS,
    SEQUENCE_NUMBER,
    LAYERS,
];

/// Fills the column of one of [`HEADER_FIELDS`]. `headers` holds the words of the frames in `rows`.
pub fn read_from_headers(index: usize, headers: HeaderSlice, frames: &Frames, rows: &[u32], column: &mut Column) {
    column.resize_for_overwrite(type_of(index), rows.len());
    let reader = HeaderReader { headers, frames, rows };
    simd::dispatch(
        #[inline(always)]
        || match index {
            BYTES => reader.read_or_parse(column, HeaderRow::total_length, |packet| packet.total_length()),
            IS_FRAGMENT => reader.read_or_parse(
                column,
                #[inline(always)]
                |row| (row.is_fragment().0.into(), row.is_fragment().1),
                |packet| Some(packet.fragment()?.is_fragmented().into()),
            ),
            SOURCE_ADDRESS => reader.read_address(column, 32, dual_stack::SOURCE_ADDRESS),
            DESTINATION_ADDRESS => reader.read_address(column, 0, dual_stack::DESTINATION_ADDRESS),
            PROTOCOL => reader.read(column, |row| (row.protocol(), row.has(layer::PROTOCOL))),
            SOURCE_PORT => reader.read(column, |row| row.transport_field(layer::PORTS, transport::SOURCE_PORT, 2)),
            DESTINATION_PORT => {
                reader.read(column, |row| row.transport_field(layer::PORTS, transport::DESTINATION_PORT, 2))
            }
            FLAGS => reader.read(column, |row| row.transport_field(layer::TCP, tcp::CONTROL_BITS, 1)),
            SEQUENCE_NUMBER => reader.read(column, |row| row.transport_field(layer::TCP, tcp::SEQUENCE_NUMBER, 4)),
            _ => headers.map_into(&mut column.words, HeaderRow::layers),
        },
    );
}

/// Fills the columns of the source and the destination address in one pass over the frames.
pub fn read_address_pair(frames: Frames, rows: &[u32], [sources, destinations]: [&mut Column; 2]) {
    simd::dispatch(
        #[inline(always)]
        || {
            let source_words = sources.resize_for_overwrite(Type::Address, rows.len());
            let destination_words = destinations.resize_for_overwrite(Type::Address, rows.len());
            for ((source, destination), &row) in source_words.iter_mut().zip(&mut *destination_words).zip(rows) {
                let frame = &frames.list[row as usize];
                *source = i64::from_be_bytes(bytemuck::cast(frame.ipv4_addresses));
                *destination = (frame.layers & layer::IPV4_ADDRESSES).into();
            }
            for (source, destination) in source_words.iter_mut().zip(destination_words) {
                let all_ones_if_absent = -i64::from(*destination == 0);
                *destination = i64::from(*source as u32) | all_ones_if_absent;
                *source = (*source as u64 >> 32) as i64 | all_ones_if_absent;
            }
            complete_address_pair(frames, rows, sources, destinations);
        },
    );
}

/// Fills in the IPv6 addresses of both columns together, and leaves the other rows to [`complete_addresses`].
#[inline(always)]
fn complete_address_pair(frames: Frames, rows: &[u32], sources: &mut Column, destinations: &mut Column) {
    let mut has_other_rows = false;
    replace_negative_words(
        &mut sources.words,
        #[inline(always)]
        |index, word| {
            let packet = frames.view(rows[index]);
            let Some(both) =
                packet.ip_bytes::<{ 2 * IPV6_BYTES }>(ipv6::SOURCE_ADDRESS).filter(|_| packet.has(layer::IPV6))
            else {
                has_other_rows = true;
                return word;
            };
            let heap_word = Column::heap_word(sources.heap.len(), IPV6_BYTES);
            sources.heap.extend_from_slice(&both[..IPV6_BYTES]);
            destinations.heap.extend_from_slice(&both[IPV6_BYTES..]);
            destinations.words[index] = heap_word;
            heap_word
        },
    );
    if has_other_rows {
        complete_addresses(frames, rows, dual_stack::SOURCE_ADDRESS, sources);
        complete_addresses(frames, rows, dual_stack::DESTINATION_ADDRESS, destinations);
    }
}

#[derive(Clone, Copy)]
struct HeaderReader<'a> {
    headers: HeaderSlice<'a>,
    frames: &'a Frames<'a>,
    rows: &'a [u32],
}

impl HeaderReader<'_> {
    /// `read` returns a value, and false if the field is NULL.
    #[inline(always)]
    fn read(self, column: &mut Column, read: impl Fn(HeaderRow) -> (i64, bool)) {
        // Each loop has one output and no other state, so that it is vectorised.
        self.headers.map_into(
            &mut column.words,
            #[inline(always)]
            |row| read(row).0 & -i64::from(read(row).1),
        );
        column.nulls.resize(self.rows.len(), false);
        self.headers.map_into(
            &mut column.nulls,
            #[inline(always)]
            |row| !read(row).1,
        );
        if !column.nulls.iter().fold(false, |any, &is_null| any | is_null) {
            column.nulls.clear();
        }
    }

    /// `read` returns a value that is not negative, and false for an unusual frame, which is then passed to `parse`.
    #[inline(always)]
    fn read_or_parse(
        self,
        column: &mut Column,
        read: impl Fn(HeaderRow) -> (i64, bool),
        parse: fn(PacketView) -> Option<i64>,
    ) {
        let Column { words, nulls, .. } = column;
        self.headers.map_into(
            words,
            #[inline(always)]
            |row| read(row).0 | -i64::from(!read(row).1),
        );
        replace_negative_words(words, |index, _| {
            parse(self.frames.view(self.rows[index])).unwrap_or_else(|| {
                nulls.resize(self.rows.len(), false);
                nulls[index] = true;
                0
            })
        });
    }

    #[inline(always)]
    fn read_address(self, column: &mut Column, shift: u32, offsets: dual_stack::VersionOffsets) {
        self.headers.map_into(
            &mut column.words,
            #[inline(always)]
            |row| i64::from((row.addresses >> shift) as u32) | -i64::from(!row.has(layer::IPV4_ADDRESSES)),
        );
        complete_addresses(*self.frames, self.rows, offsets, column);
    }
}
