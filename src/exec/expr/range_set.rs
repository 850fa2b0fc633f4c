//! The kernel of `IN`, which tests whether values lie in a constant set of ranges.

use std::sync::Arc;

use crate::types::address::IPV6_BYTES;
use crate::types::{Bitmask, Column, ScalarRef, Type, Value};

/// Searching for one row costs about as much as a vectorised pass over this many rows.
const SCANNED_ROWS_PER_SEARCH: usize = 12;

/// Closed ranges that are sorted and disjoint, in the forms that are fastest to search.
pub struct RangeSet {
    ranges: Arc<[(Value, Value)]>,
    /// The parts of the ranges that contain inline values.
    inline_ranges: Vec<[i64; 2]>,
    /// For addresses, the parts of the ranges that contain IPv6 addresses.
    ipv6_ranges: Vec<[u128; 2]>,
    /// The buffer for the rows that hold byte strings.
    heap_rows: Bitmask,
}

#[inline(always)]
fn is_in_any<T: Ord + Copy>(ranges: &[[T; 2]], value: T) -> bool {
    match ranges {
        [[low, high]] => (*low <= value) & (value <= *high),
        _ => ranges[..ranges.partition_point(|&[low, _]| low <= value)].last().is_some_and(|&[_, high]| value <= high),
    }
}

impl RangeSet {
    pub fn new(ranges: &Arc<[(Value, Value)]>) -> RangeSet {
        // Inline values sort before byte strings, so a range may begin with the former and end with the latter.
        let inline_range = |(low, high): &(Value, Value)| Some([low.as_word()?, high.as_word().unwrap_or(i64::MAX)]);
        let ipv6_bits = |value: &Value| Some(u128::from_be_bytes(*value.as_scalar().as_bytes().first_chunk()?));
        let ipv6_range = |(low, high): &(Value, Value)| Some([ipv6_bits(low).unwrap_or(0), ipv6_bits(high)?]);
        RangeSet {
            ranges: ranges.clone(),
            inline_ranges: ranges.iter().map_while(inline_range).collect(),
            ipv6_ranges: ranges.iter().filter_map(ipv6_range).collect(),
            heap_rows: Bitmask::default(),
        }
    }

    /// Replaces `out` with the rows whose value is in the set. The result is arbitrary for a NULL, and for the rows that
    /// are not `needed`.
    pub fn test(&mut self, subject: &Column, needed: &Bitmask, out: &mut Bitmask) {
        let words = &subject.words[..];
        // The word of a byte string is negative, so it matches none of the inline ranges of its type.
        if self.inline_ranges.len() * words.len() > SCANNED_ROWS_PER_SEARCH * needed.count() {
            out.copy_from(needed);
            out.retain(|row| is_in_any(&self.inline_ranges, words[row]));
        } else {
            out.fill(words.len(), false);
            for &[low, high] in &self.inline_ranges {
                if low == high {
                    out.insert_where(words, |word| word == low);
                } else {
                    out.insert_where(words, |word| (low <= word) & (word <= high));
                }
            }
        }

        let has_bytes_ranges = self.ranges.last().is_some_and(|(_, high)| high.as_word().is_none());
        if !has_bytes_ranges || !subject.ty.may_hold_bytes() {
            return;
        }
        self.heap_rows.fill_from_words(words, |word| word < 0);
        self.heap_rows.intersect(needed);
        if subject.ty != Type::Address {
            self.heap_rows.retain(|row| {
                let value = ScalarRef::Bytes(subject.heap_slice(words[row]));
                let end = self.ranges.partition_point(|(low, _)| low.as_scalar() <= value);
                self.ranges[..end].last().is_some_and(|(_, high)| value <= high.as_scalar())
            });
        } else if self.ipv6_ranges != [[0, u128::MAX]] {
            self.heap_rows.retain(|row| {
                let address = Column::heap_array::<IPV6_BYTES>(&subject.heap, words[row]);
                address.is_some_and(|address| is_in_any(&self.ipv6_ranges, u128::from_be_bytes(*address)))
            });
        }
        out.unite(&self.heap_rows);
    }
}
