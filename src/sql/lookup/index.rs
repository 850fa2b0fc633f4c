//! Finds a value's row in a column: an equal value's, or for an address the longest prefix's.

use std::net::IpAddr;

use super::LookupTable;
use crate::types::address::{bounds, split_prefix};
use crate::types::{Column, Map, ScalarRef, Type};

const NO_ROW: u32 = u32::MAX;
/// The first bits of an IPv4 address go straight to a short run of ranges.
const DIRECT_BITS: u32 = 16;
/// Up to here, to search them all costs less than to fetch that run's place.
const FEW_RANGES: usize = 16;

/// Prefixes flattened into ranges that cover all addresses: each range's first address and its row.
#[derive(Default)]
struct Ranges<A> {
    starts: Vec<A>,
    rows: Vec<u32>,
}

#[derive(Default)]
pub struct LookupIndex {
    is_by_prefix: bool,
    v4: Ranges<u32>,
    /// For each value of those bits, how many ranges start before it.
    direct: Vec<u32>,
    v6: Ranges<u128>,
    words: Map<i64, u32>,
    longs: Map<Box<[u8]>, u32>,
    /// The lines of two rows that have one key and differ, if there are such.
    pub conflict: Option<[u32; 2]>,
}

/// Prefixes nest or lie apart, so a stack holds those that are open at any address.
fn flatten(
    mut prefixes: Vec<(u128, u128, u32)>,
    last_address: u128,
    mut repeated: impl FnMut(u32, u32),
) -> Ranges<u128> {
    prefixes.sort_unstable_by_key(|&(first, last, row)| (first, std::cmp::Reverse(last), row));
    prefixes.dedup_by(|next, kept| {
        let is_same = (next.0, next.1) == (kept.0, kept.1);
        is_same.then(|| repeated(kept.2, next.2)).is_some()
    });
    let (mut ranges, mut open) = (Ranges { starts: vec![0], rows: vec![NO_ROW] }, Vec::<(u128, u32)>::new());
    let mut begin = |start: u128, row: u32| {
        if ranges.starts.pop_if(|last| *last == start).is_some() {
            ranges.rows.pop();
        }
        ranges.starts.push(start);
        ranges.rows.push(row);
    };
    for prefix in prefixes.into_iter().map(Some).chain([None]) {
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < prefix.map_or(last_address, |(first, ..)| first)) {
            begin(last + 1, open.last().map_or(NO_ROW, |(_, row)| *row));
        }
        if let Some((first, last, row)) = prefix {
            begin(first, row);
            open.push((last, row));
        }
    }
    ranges
}

impl LookupIndex {
    /// With `is_by_prefix` the column holds prefixes, and it is addresses that are looked up.
    pub fn new(table: &LookupTable, column: usize, is_by_prefix: bool) -> LookupIndex {
        let (keys, mut index, mut conflict) =
            (&table.columns[column], LookupIndex { is_by_prefix, ..LookupIndex::default() }, None);
        let mut repeated = |a: u32, b: u32| {
            if table.columns.iter().any(|column| column.cell(a as usize) != column.cell(b as usize)) {
                conflict.get_or_insert([a, b].map(|row| table.lines[row as usize]));
            }
        };
        let [mut v4, mut v6] = [Vec::new(), Vec::new()];
        for (row, key) in (0..keys.len()).map(|row| (row as u32, keys.cell(row))) {
            match (key, split_prefix(key).filter(|_| is_by_prefix).and_then(|(first, length)| bounds(first, length))) {
                (_, Some((IpAddr::V4(first), IpAddr::V4(last)))) => {
                    v4.push((first.to_bits().into(), last.to_bits().into(), row))
                }
                (_, Some((IpAddr::V6(first), IpAddr::V6(last)))) => v6.push((first.to_bits(), last.to_bits(), row)),
                (ScalarRef::Word(word), _) => repeated(*index.words.entry(word).or_insert(row), row),
                (ScalarRef::Long(bytes), _) => repeated(*index.longs.entry(bytes.into()).or_insert(row), row),
                (ScalarRef::Null, _) => {}
            }
        }
        if is_by_prefix {
            let Ranges { starts, rows } = flatten(v4, u32::MAX.into(), &mut repeated);
            let before = |bits: u128| starts.partition_point(|&start| start < bits << (32 - DIRECT_BITS)) as u32;
            index.direct = (0..=1 << DIRECT_BITS).map(before).collect();
            index.v4 = Ranges { starts: starts.iter().map(|&start| start as u32).collect(), rows };
            index.v6 = flatten(v6, u128::MAX, &mut repeated);
        }
        LookupIndex { conflict, ..index }
    }

    /// Gives each value's row, or NULL.
    pub fn find_all(&self, values: &Column, out: &mut Column) {
        let found = |row: u32| (row.into(), row != NO_ROW);
        if self.is_by_prefix {
            out.fill_masked(Type::Integer, values.words.iter().map(|&word| found(self.row_of_ipv4(word as u32))));
            let cell = |row: Option<u32>| row.map_or(ScalarRef::Null, |row| ScalarRef::Word(row.into()));
            values.each_long(|at| out.set(at, cell(self.find(values.cell(at)))));
            out.take_nulls_of(values);
        } else {
            let rows = (0..values.len()).map(|at| found(self.find(values.cell(at)).unwrap_or(NO_ROW)));
            out.fill_masked(Type::Integer, rows);
        }
    }

    #[inline]
    pub fn find(&self, value: ScalarRef) -> Option<u32> {
        let row = match (value, self.is_by_prefix) {
            (ScalarRef::Null, _) => NO_ROW,
            (ScalarRef::Word(word), false) => *self.words.get(&word)?,
            (ScalarRef::Long(bytes), false) => *self.longs.get(bytes)?,
            (ScalarRef::Word(word), true) => self.row_of_ipv4(word as u32),
            (ScalarRef::Long(bytes), true) => {
                let address = u128::from_be_bytes(*bytes.first_chunk()?);
                self.v6.rows[self.v6.starts.partition_point(|&start| start <= address) - 1]
            }
        };
        (row != NO_ROW).then_some(row)
    }

    #[inline(always)]
    fn row_of_ipv4(&self, address: u32) -> u32 {
        let Ranges { starts, rows } = &self.v4;
        let run = |next: usize| self.direct[(address >> (32 - DIRECT_BITS)) as usize + next] as usize;
        let (from, to) = if starts.len() <= FEW_RANGES { (0, starts.len()) } else { (run(0), run(1)) };
        rows[from + starts[from..to].partition_point(|&start| start <= address) - 1]
    }
}
