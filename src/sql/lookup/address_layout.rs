//! Reads the ways in which a table can write a network: as a prefix, as a range, or in two columns.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::cell_text::{RANGE_MARKS, has_any_word, is_missing_value, looks_like_address};
use super::schema::{AddressLayout, TableSchema};
use super::text_table::TextTable;
use crate::types::address;

/// The layout is detected from this many rows.
const SAMPLE_ROWS: usize = 1000;
const LAST_ADDRESS_WORDS: [&str; 8] = ["end", "last", "to", "stop", "max", "high", "endip", "broadcast"];
const MASK_WORDS: [&str; 12] = [
    "mask",
    "netmask",
    "subnetmask",
    "len",
    "length",
    "prefixlen",
    "prefixlength",
    "masklen",
    "bits",
    "cidr",
    "prefix",
    "wildcard",
];

/// A network that is written in two columns.
#[derive(Clone, Copy)]
pub struct ColumnPair {
    pub address_column: usize,
    pub second_column: usize,
    pub kind: PairKind,
    /// Whether a declared column has the position of the second column, because its name says what that column is.
    pub is_declared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairKind {
    Range,
    Mask,
    /// The inverse of a netmask, as in Cisco's access lists.
    Wildcard,
    /// The second column could belong to the network or not.
    Ambiguous(AddressLayout),
}

/// The addresses from `first` to `last`, as numbers.
#[derive(Clone, Copy)]
pub struct Network {
    first: u128,
    last: u128,
    is_ipv6: bool,
}

impl Network {
    fn between(first: IpAddr, last: IpAddr) -> Option<Network> {
        let bits = |address| match address {
            IpAddr::V4(v4) => v4.to_bits().into(),
            IpAddr::V6(v6) => v6.to_bits(),
        };
        (first.is_ipv6() == last.is_ipv6() && first <= last).then(|| Network {
            first: bits(first),
            last: bits(last),
            is_ipv6: first.is_ipv6(),
        })
    }

    /// Parses an address, a prefix, or a range such as `192.0.2.10 - 192.0.2.20`.
    pub fn parse(text: &str) -> Option<Network> {
        if let Some((first, last)) = text.split_once(RANGE_MARKS) {
            return Network::between(first.trim().parse().ok()?, last.trim().parse().ok()?);
        }
        // Spaces are allowed around the slash, as in `10.1.0.0 / 16`, and in place of it before a netmask.
        let parts = || text.split(['/', ' ']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        let value = address::parse(text)
            .or_else(|| address::parse(&parts()).filter(|_| text.contains(['/']) || text.contains(" 255.")))?;
        let (first, last) = address::covered_range(value.ty, value.as_scalar())?;
        Network::between(first, last)
    }

    /// Parses a network from its two cells. Without a second cell, the first stands alone.
    pub fn parse_pair(first: &str, second: &str, kind: PairKind) -> Option<Network> {
        if is_missing_value(second) {
            return Network::parse(first);
        }
        match kind {
            PairKind::Range => Network::between(first.parse().ok()?, second.parse().ok()?),
            PairKind::Wildcard => Network::parse(&format!("{first}/{}", !second.parse::<Ipv4Addr>().ok()?)),
            _ => Network::parse(&format!("{first}/{}", second.trim_start_matches('/'))),
        }
    }

    /// The fewest prefixes that cover exactly this network, as addresses and lengths.
    pub fn prefixes(self) -> impl Iterator<Item = (IpAddr, u8)> {
        let address_bits = if self.is_ipv6 { 128 } else { 32 };
        let mut next = Some(self.first);
        std::iter::from_fn(move || {
            let first = next.filter(|&first| first <= self.last)?;
            let fitting_bits = (self.last - first).checked_add(1).map_or(128, u128::ilog2);
            let host_bits = first.trailing_zeros().min(fitting_bits).min(address_bits);
            next = 1u128.checked_shl(host_bits).and_then(|size| first.checked_add(size));
            let address: IpAddr =
                if self.is_ipv6 { Ipv6Addr::from_bits(first).into() } else { Ipv4Addr::from_bits(first as u32).into() };
            Some((address, (address_bits - host_bits) as u8))
        })
    }

    pub fn contains(self, other: Network) -> bool {
        self.is_ipv6 == other.is_ipv6 && self.first <= other.first && other.last <= self.last
    }

    /// Whether the network contains a whole prefix.
    pub fn covers(self, address: IpAddr, length: u8) -> bool {
        let prefix = address::prefix_bounds(address, length).and_then(|(first, last)| Network::between(first, last));
        prefix.is_some_and(|prefix| self.contains(prefix))
    }

    /// Whether the network consists of whole /24s, or is one prefix of at least eight addresses.
    fn is_block(self) -> bool {
        (self.first as u8, self.last as u8) == (0, 255) || (self.last - self.first >= 7 && self.prefixes().count() == 1)
    }
}

/// Finds a column that completes the first column of addresses to networks.
pub fn find_column_pair(table: &TextTable, schema: &TableSchema) -> Option<ColumnPair> {
    let rows = &table.rows;
    let is_address_column = |&column: &usize| {
        let mut cells = rows.column_cells(column).filter(|cell| !is_missing_value(cell));
        cells.next().is_some_and(looks_like_address)
    };
    let address_column = (0..rows.max_width).find(is_address_column)?;
    let adjacent = address_column + 1;
    let declared_name =
        schema.columns.get(adjacent).filter(|_| table.header.is_empty()).map(|column| column.name.as_str());
    let pair = |second_column, kind| {
        let is_declared = declared_name
            .is_some_and(|name| has_any_word(name, &LAST_ADDRESS_WORDS) || has_any_word(name, &MASK_WORDS));
        ColumnPair { address_column, second_column, kind, is_declared }
    };
    let sample_of = |column: usize| -> Vec<(&str, &str)> {
        let pairs = rows.column_cells(address_column).zip(rows.column_cells(column));
        pairs
            .filter(|(first, second)| !is_missing_value(first) && !is_missing_value(second))
            .take(SAMPLE_ROWS)
            .collect()
    };
    match schema.format.layout {
        Some(AddressLayout::Columns) => return None,
        Some(AddressLayout::Range) => return Some(pair(adjacent, PairKind::Range)),
        Some(AddressLayout::Mask) if pair_kind(&sample_of(adjacent), None) == Some(PairKind::Wildcard) => {
            return Some(pair(adjacent, PairKind::Wildcard));
        }
        Some(AddressLayout::Mask) => return Some(pair(adjacent, PairKind::Mask)),
        None => {}
    }
    if table.header.is_empty() {
        // If the file has more columns than the declaration, the declared names may not be meant for this column.
        let name = declared_name.filter(|_| rows.max_width <= schema.columns.len());
        return pair_kind(&sample_of(adjacent), name).map(|kind| pair(adjacent, kind));
    }
    let mut others = table.header.iter().enumerate().filter(|&(column, _)| column != address_column);
    others.find_map(|(column, name)| Some(pair(column, pair_kind(&sample_of(column), Some(name))?)))
}

/// Judges from some rows, and from the second column's name if it has one, whether two columns form networks.
fn pair_kind(sample: &[(&str, &str)], name: Option<&str>) -> Option<PairKind> {
    let count = |predicate: &dyn Fn(&str, &str) -> bool| {
        sample.iter().filter(|(first, second)| predicate(first, second)).count()
    };
    let most = |predicate: &dyn Fn(&str, &str) -> bool| 2 * count(predicate) > sample.len();
    let all = |predicate: &dyn Fn(&str, &str) -> bool| count(predicate) == sample.len();
    let is_named = |words: &[&str]| name.is_some_and(|name| has_any_word(name, words));
    let as_mask = |first: &str, second: &str| Network::parse_pair(first, second, PairKind::Mask);
    let as_range = |first: &str, second: &str| Network::parse_pair(first, second, PairKind::Range);
    if !most(&|first, _| first.parse::<IpAddr>().is_ok()) {
        return None;
    }

    if most(&|first, second| {
        (second.starts_with("255.") || second.starts_with('/')) && as_mask(first, second).is_some()
    }) {
        return Some(PairKind::Mask);
    }
    if count(&|_, second| second != "0.0.0.0") > 0
        && most(&|first, second| {
            second.starts_with("0.") && Network::parse_pair(first, second, PairKind::Wildcard).is_some()
        })
    {
        return Some(PairKind::Wildcard);
    }
    if most(&|first, second| as_range(first, second).is_some()) {
        let is_narrow = |first: &str, second: &str| {
            as_range(first, second).is_some_and(|range| range.is_ipv6 || range.last - range.first < 1 << 16)
        };
        return match name {
            // JSON repeats its address in a second column.
            _ if all(&|first, second| first == second) => None,
            Some(_) => is_named(&LAST_ADDRESS_WORDS).then_some(PairKind::Range),
            None if most(&|first, second| as_range(first, second).is_some_and(Network::is_block)) => {
                Some(PairKind::Range)
            }
            None => all(&is_narrow).then_some(PairKind::Ambiguous(AddressLayout::Range)),
        };
    }
    if !most(&|first, second| as_mask(first, second).is_some()) {
        return None;
    }
    // A host with a score, such as `192.0.2.7,5`, has host bits that a network would not have.
    let is_network = |first: &str, second: &str| {
        as_mask(first, second).zip(Network::parse(first)).is_some_and(|(network, host)| network.first == host.first)
    };
    let is_large_network =
        |first: &str, second: &str| is_network(first, second) && as_mask(first, second).is_some_and(Network::is_block);
    match name {
        Some(_) => is_named(&MASK_WORDS).then_some(PairKind::Mask),
        None if all(&is_network) && count(&is_large_network) > 0 => Some(PairKind::Mask),
        None => most(&is_network).then_some(PairKind::Ambiguous(AddressLayout::Mask)),
    }
}
