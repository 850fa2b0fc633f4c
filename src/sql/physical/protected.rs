//! The addresses of `--never-act-on`, for which no webhook is called and no program run.

use std::net::IpAddr;
use std::path::Path;

use crate::sql::lookup::LookupTable;
use crate::types::address;

#[derive(Default)]
pub struct ProtectedAddresses {
    /// First and last addresses, in order and apart.
    ranges: Vec<(IpAddr, IpAddr)>,
}

impl ProtectedAddresses {
    /// The file is a table whose first column has addresses and prefixes.
    pub fn read(path: &Path) -> Result<ProtectedAddresses, String> {
        let wrong = |reason: &str| format!("cannot use --never-act-on {}: {reason}", path.display());
        let table = LookupTable::read(path, &[]).map_err(|reason| wrong(&reason))?;
        let column = &table.columns[0];
        let all: Option<Vec<_>> = (0..column.len()).map(|row| address::span(column.ty, column.cell(row))).collect();
        let mut ranges = all.ok_or_else(|| wrong("each row must begin with an address or a prefix"))?;
        // A failed export must not lift the guard.
        if ranges.is_empty() {
            return Err(wrong("it has no rows"));
        }
        ranges.sort();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
        Ok(ProtectedAddresses { ranges })
    }

    /// Whether an address or prefix has any address in common with these. `None` if the text is neither.
    pub fn meets(&self, text: &str) -> Option<bool> {
        let value = address::parse(text)?;
        let (first, last) = address::span(value.ty, value.cell())?;
        let next = self.ranges.get(self.ranges.partition_point(|(_, end)| *end < first));
        Some(next.is_some_and(|(start, _)| *start <= last))
    }
}
