//! The addresses in the `--never-act-on` file, for which an alert calls no webhook and runs no program.

use std::net::IpAddr;
use std::path::Path;

use crate::sql::lookup::{LookupTable, TableSchema};
use crate::types::address;

/// A set of IPv4 and IPv6 addresses that actions must never target. The default set is empty.
#[derive(Default)]
pub struct ProtectedAddresses {
    /// Sorted ranges that do not overlap.
    ranges: Vec<ProtectedRange>,
}

/// The addresses from `first` to `last`, inclusive.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ProtectedRange {
    first: IpAddr,
    last: IpAddr,
}

impl ProtectedAddresses {
    /// Reads a file in the format of a lookup table, whose first column of addresses is the list.
    pub fn from_file(path: &Path) -> Result<ProtectedAddresses, String> {
        let error = |reason: &str| format!("cannot use --never-act-on {}: {reason}", path.display());
        let table = LookupTable::read(path, &TableSchema::default()).map_err(|reason| error(&reason))?;
        let column = &table.columns[table.address_column().map_err(|reason| error(&reason))?];
        if !column.excluded_rows.is_empty() {
            return Err(error("a row starts with `!`, but this list cannot exclude addresses"));
        }
        let column = &column.values;
        let mut ranges = Vec::new();
        for row in 0..column.len() {
            let (first, last) = address::covered_range(column.ty, column.scalar(row))
                .ok_or_else(|| error("each row must have an address or a prefix"))?;
            ranges.push(ProtectedRange { first, last });
        }
        // An empty file may be the result of a failed export, which must not silently remove the protection.
        if ranges.is_empty() {
            return Err(error("it has no rows"));
        }
        ranges.sort();
        // Merge each range into the previous range if the two overlap.
        ranges.dedup_by(|next, previous| {
            let overlaps = next.first <= previous.last;
            if overlaps {
                previous.last = previous.last.max(next.last);
            }
            overlaps
        });
        Ok(ProtectedAddresses { ranges })
    }

    /// Whether the address or prefix in `text` includes a protected address. Returns `None` if the text is neither an
    /// address nor a prefix.
    pub fn overlaps(&self, text: &str) -> Option<bool> {
        let value = address::parse(text)?;
        let (first, last) = address::covered_range(value.ty, value.as_scalar())?;
        let first_candidate = self.ranges.partition_point(|range| range.last < first);
        Some(self.ranges.get(first_candidate).is_some_and(|range| range.first <= last))
    }
}
