//! An index on one column of a table, which finds the row for a key.
//!
//! An *exact* index is a hash table. A *prefix* index finds the longest prefix that contains an address. It flattens the
//! prefixes into disjoint ranges that cover the whole address space, so a lookup is one binary search. For example,
//! 10.0.0.0/8 in row 0 and 10.1.0.0/16 in row 1 become:
//!
//! | Start of the range | Row |
//! |---|---|
//! | 0.0.0.0 | none |
//! | 10.0.0.0 | 0 |
//! | 10.1.0.0 | 1 |
//! | 10.2.0.0 | 0 |
//! | 11.0.0.0 | none |
//!
//! For IPv4, a table that is indexed by the first 16 bits of the address narrows the search to the ranges in one /16.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ahash::RandomState;
use hashbrown::HashTable;
use num_traits::PrimInt;

use super::table::{LookupTable, TableColumn};
use crate::types::address::{from_ip, prefix_bounds, split_prefix};
use crate::types::{Column, ScalarRef, Type, Value};

/// The row of a range that no prefix covers, or whose longest prefix is excluded.
const NO_ROW: u32 = u32::MAX;

/// The number of leading bits of an IPv4 address that select its bucket.
const BUCKET_BITS: u32 = 16;
const BUCKET_SHIFT: u32 = u32::BITS - BUCKET_BITS;

/// With at most this many ranges, searching all of them is faster than loading the bounds of a bucket.
const MAX_RANGES_WITHOUT_BUCKETS: usize = 16;

/// Testing this many ranges in vectorised loops is about as fast as searching the index.
const MAX_MATCHING_RANGES: usize = 12;

/// An exact index or a prefix index. If several rows have the same key, the index returns the first of them.
#[derive(Default)]
pub struct LookupIndex {
    /// True for a prefix index, which uses the ranges. An exact index uses `exact_rows`.
    is_by_prefix: bool,
    v4_ranges: AddressRanges<u32>,
    /// For each bucket, the number of IPv4 ranges that start before it. An extra entry ends the last bucket.
    v4_bucket_offsets: Vec<u32>,
    v6_ranges: AddressRanges<u128>,
    /// The first row of each distinct key. The keys themselves stay in the table's column, `keys`.
    exact_rows: HashTable<u32>,
    keys: Arc<Column>,
    hasher: RandomState,
    /// For each column of the table, the line numbers of two rows that have the same key but differ in that column.
    pub conflicting_lines: Vec<Option<[u32; 2]>>,
}

impl LookupIndex {
    /// Indexes `column` of `table`. With `is_by_prefix`, the column must hold prefixes, and the keys of a lookup are
    /// addresses. Rows with a NULL key are not indexed.
    pub fn new(table: &LookupTable, column: usize, is_by_prefix: bool) -> LookupIndex {
        let keys = &table.columns[column];
        let mut index = LookupIndex { is_by_prefix, keys: keys.values.clone(), ..LookupIndex::default() };
        let mut conflicting_lines = vec![None; table.columns.len()];
        let mut check_duplicate = |first_row: u32, second_row: u32| {
            let rows = [first_row as usize, second_row as usize];
            for (TableColumn { values, .. }, conflict) in table.columns.iter().zip(&mut conflicting_lines) {
                if values.scalar(rows[0]) != values.scalar(rows[1]) {
                    conflict.get_or_insert(rows.map(|row| table.line_numbers[row]));
                }
            }
        };
        if is_by_prefix {
            index.insert_prefixes(keys, &mut check_duplicate);
        } else {
            index.insert_exact_keys(keys, &mut check_duplicate);
        }
        index.conflicting_lines = conflicting_lines;
        index
    }

    /// Returns the memory of the index, without that of the table.
    pub fn bytes(&self) -> usize {
        self.v4_ranges.bytes()
            + size_of_val(&self.v4_bucket_offsets[..])
            + self.v6_ranges.bytes()
            + self.exact_rows.allocation_size()
    }

    /// Fills the hash table. `on_duplicate` receives the first row that has a key, and a later row with the same key.
    fn insert_exact_keys(&mut self, column: &TableColumn, mut on_duplicate: impl FnMut(u32, u32)) {
        let keys = &column.values;
        let key_of = |row: &u32| keys.scalar(*row as usize);
        let hash_of = |row: &u32| self.hasher.hash_one(key_of(row));
        self.exact_rows.reserve(keys.len(), hash_of);
        for row in (0..keys.len() as u32)
            .filter(|&row| !keys.is_null(row as usize) && column.excluded_rows.binary_search(&row).is_err())
        {
            let entry = self.exact_rows.entry(hash_of(&row), |other| key_of(other) == key_of(&row), hash_of);
            let first_row = *entry.or_insert(row).get();
            if first_row != row {
                on_duplicate(first_row, row);
            }
        }
    }

    /// Builds the ranges. `on_duplicate` receives the first row that has a prefix, and a later row that repeats it.
    fn insert_prefixes(&mut self, column: &TableColumn, mut on_duplicate: impl FnMut(u32, u32)) {
        let prefixes = &column.values;
        let mut v4_prefixes = Vec::new();
        let mut v6_prefixes = Vec::new();
        for row in 0..prefixes.len() as u32 {
            let prefix = split_prefix(prefixes.scalar(row as usize));
            let row = if column.excluded_rows.binary_search(&row).is_ok() { NO_ROW } else { row };
            match prefix.and_then(|(network, length)| prefix_bounds(network, length)) {
                Some((IpAddr::V4(first), IpAddr::V4(last))) => {
                    v4_prefixes.push(PrefixRow { first: first.to_bits(), last: last.to_bits(), row });
                }
                Some((IpAddr::V6(first), IpAddr::V6(last))) => {
                    v6_prefixes.push(PrefixRow { first: first.to_bits(), last: last.to_bits(), row });
                }
                _ => {}
            }
        }

        self.v4_ranges = flatten(v4_prefixes, &mut on_duplicate);
        self.v6_ranges = flatten(v6_prefixes, &mut on_duplicate);
        let ranges_before =
            |bucket: u32| self.v4_ranges.starts.partition_point(|&start| start >> BUCKET_SHIFT < bucket) as u32;
        self.v4_bucket_offsets = (0..=1 << BUCKET_BITS).map(ranges_before).collect();
    }

    /// Returns the sorted, inclusive ranges of the keys of type `ty` that have a row, if there are only a few ranges.
    pub fn matching_keys(&self, ty: Type) -> Option<Arc<[(Value, Value)]>> {
        let mut ranges: Vec<(Value, Value)> = if self.is_by_prefix {
            let ipv4 = self.v4_ranges.covered_ranges(u32::MAX.into())?.into_iter();
            let ipv6 = self.v6_ranges.covered_ranges(u128::MAX)?.into_iter();
            let ipv4 = ipv4.map(|range| range.map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits as u32))));
            let ipv6 = ipv6.map(|range| range.map(|bits| IpAddr::from(Ipv6Addr::from_bits(bits))));
            ipv4.chain(ipv6).map(|[first, last]| (from_ip(first), from_ip(last))).collect()
        } else if self.exact_rows.len() <= MAX_MATCHING_RANGES {
            let keys = self.exact_rows.iter().map(|&row| self.keys.scalar(row as usize));
            keys.map(|key| (Value::new(ty, key), Value::new(ty, key))).collect()
        } else {
            return None;
        };
        ranges.sort_by(|(a, _), (b, _)| a.as_scalar().cmp(&b.as_scalar()));
        Some(ranges.into())
    }

    /// Fills `out` with the row for each key, or with NULL where there is no match.
    pub fn find_rows(&self, keys: &Column, out: &mut Column) {
        let with_validity = |row: u32| (i64::from(row), row != NO_ROW);
        if self.is_by_prefix {
            // For speed, a first pass treats every key as IPv4. The IPv6 keys and the NULLs are then corrected.
            let ipv4_rows = keys.words.iter().map(|&word| with_validity(self.find_ipv4(word as u32)));
            out.fill_masked(Type::Integer, ipv4_rows);
            keys.for_each_heap_row(|position| {
                let row = self.find(keys.scalar(position));
                out.set(position, row.map_or(ScalarRef::Null, |row| ScalarRef::Inline(row.into())));
            });
            out.propagate_nulls_from(keys);
        } else {
            let rows =
                (0..keys.len()).map(|position| with_validity(self.find(keys.scalar(position)).unwrap_or(NO_ROW)));
            out.fill_masked(Type::Integer, rows);
        }
    }

    /// Returns the row that matches `key`. NULL matches no row.
    #[inline]
    pub fn find(&self, key: ScalarRef) -> Option<u32> {
        let row = match key {
            ScalarRef::Null => NO_ROW,
            ScalarRef::Inline(word) if self.is_by_prefix => self.find_ipv4(word as u32),
            ScalarRef::Bytes(bytes) if self.is_by_prefix => self.find_ipv6(u128::from_be_bytes(*bytes.first_chunk()?)),
            _ => *self.exact_rows.find(self.hasher.hash_one(key), |&row| self.keys.scalar(row as usize) == key)?,
        };
        (row != NO_ROW).then_some(row)
    }

    /// Returns the row of the last range that starts at or before `address`, which can be [`NO_ROW`].
    #[inline(always)]
    fn find_ipv4(&self, address: u32) -> u32 {
        let AddressRanges { starts, rows } = &self.v4_ranges;
        let candidates = if starts.len() <= MAX_RANGES_WITHOUT_BUCKETS {
            0..starts.len()
        } else {
            let bucket = (address >> BUCKET_SHIFT) as usize;
            self.v4_bucket_offsets[bucket] as usize..self.v4_bucket_offsets[bucket + 1] as usize
        };
        // If no candidate starts early enough, the result is the range before them, which extends into the bucket.
        rows[candidates.start + starts[candidates].partition_point(|&start| start <= address) - 1]
    }

    /// Returns the row of the last range that starts at or before `address`, which can be [`NO_ROW`].
    #[inline(always)]
    fn find_ipv6(&self, address: u128) -> u32 {
        let AddressRanges { starts, rows } = &self.v6_ranges;
        rows[starts.partition_point(|&start| start <= address) - 1]
    }
}

/// The first and the last address of the prefix in a row.
struct PrefixRow<A> {
    first: A,
    last: A,
    row: u32,
}

/// Disjoint ranges that cover the whole address space. Each range ends where the next one starts.
#[derive(Default)]
struct AddressRanges<A> {
    /// The first address of each range, in ascending order. The first range starts at 0.
    starts: Vec<A>,
    /// For each range, the row of the longest prefix that covers it, or [`NO_ROW`].
    rows: Vec<u32>,
}

impl<A: Copy + Into<u128>> AddressRanges<A> {
    /// Returns the first and the last address of each run of ranges that have a row, if there are only a few runs.
    fn covered_ranges(&self, max_address: u128) -> Option<Vec<[u128; 2]>> {
        let mut covered: Vec<[u128; 2]> = Vec::new();
        for (index, &start) in self.starts.iter().enumerate().filter(|(index, _)| self.rows[*index] != NO_ROW) {
            let last = self.starts.get(index + 1).map_or(max_address, |&next| next.into() - 1);
            match covered.last_mut() {
                Some([_, previous_last]) if *previous_last + 1 == start.into() => *previous_last = last,
                _ => covered.push([start.into(), last]),
            }
            if covered.len() > MAX_MATCHING_RANGES {
                return None;
            }
        }
        Some(covered)
    }
}

impl<A: PrimInt> AddressRanges<A> {
    fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.rows[..])
    }

    /// Appends a range. If the previous range has the same start, it would be empty, so it is replaced.
    fn start_range(&mut self, start: A, row: u32) {
        if self.starts.last() == Some(&start) {
            self.starts.pop();
            self.rows.pop();
        }
        self.starts.push(start);
        self.rows.push(row);
    }

    /// Pops the prefixes that end before `address`. The addresses after each of them belong to its enclosing prefix.
    fn close_prefixes_before(&mut self, address: A, open_prefixes: &mut Vec<PrefixRow<A>>) {
        while let Some(closed) = open_prefixes.pop_if(|prefix| prefix.last < address) {
            let enclosing_row = open_prefixes.last().map_or(NO_ROW, |prefix| prefix.row);
            self.start_range(closed.last + A::one(), enclosing_row);
        }
    }
}

/// Converts prefixes to ranges that cover the whole address space.
///
/// Two prefixes are either nested or disjoint. A sweep in address order can therefore keep the prefixes that contain
/// the current address on a stack, with the longest on top.
fn flatten<A: PrimInt>(mut prefixes: Vec<PrefixRow<A>>, mut on_duplicate: impl FnMut(u32, u32)) -> AddressRanges<A> {
    // A prefix sorts before the prefixes that it contains, and an exclusion before the same prefix in a row.
    prefixes.sort_unstable_by_key(|prefix| (prefix.first, Reverse(prefix.last), prefix.row.wrapping_add(1)));
    prefixes.dedup_by(|next, kept| {
        let is_duplicate = next.first == kept.first && next.last == kept.last;
        if is_duplicate && kept.row != NO_ROW {
            on_duplicate(kept.row, next.row);
        }
        is_duplicate
    });

    let mut ranges = AddressRanges { starts: vec![A::zero()], rows: vec![NO_ROW] };
    let mut open_prefixes = Vec::new();
    for prefix in prefixes {
        ranges.close_prefixes_before(prefix.first, &mut open_prefixes);
        ranges.start_range(prefix.first, prefix.row);
        open_prefixes.push(prefix);
    }
    ranges.close_prefixes_before(A::max_value(), &mut open_prefixes);
    ranges
}
