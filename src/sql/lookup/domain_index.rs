//! An index on a column of domain names, which finds the longest domain that a name belongs to.

use ahash::HashMap;

use crate::types::Column;

/// The estimated memory of an entry, in addition to its name.
const ENTRY_OVERHEAD_BYTES: usize = 48;

pub struct DomainIndex {
    /// The first row of each domain, in lower case. The key of a wildcard such as `*.example.com` is `.example.com`.
    rows: HashMap<Box<[u8]>, u32>,
}

impl DomainIndex {
    /// Indexes a column of strings. The error is the first row that is not a domain name.
    pub fn new(domains: &Column) -> Result<DomainIndex, usize> {
        let mut rows = HashMap::default();
        for row in (0..domains.len()).filter(|&row| !domains.is_null(row)) {
            let entry = domains.scalar(row).as_bytes();
            let entry = entry.strip_suffix(b".").unwrap_or(entry);
            let key = entry.strip_prefix(b"*").filter(|rest| rest.starts_with(b"."));
            let key = key.or(entry.strip_prefix(b".")).unwrap_or(entry);
            let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
            if key.is_empty() || !key.iter().all(is_name_byte) {
                return Err(row);
            }
            rows.entry(key.to_ascii_lowercase().into()).or_insert(row as u32);
        }
        Ok(DomainIndex { rows })
    }

    /// Returns the row of the longest domain that is `name` or a parent of it. Case, a port and a final dot are ignored.
    pub fn find(&self, name: &[u8], buffer: &mut Vec<u8>) -> Option<u32> {
        let name = &name[..memchr::memchr(b':', name).unwrap_or(name.len())];
        buffer.clear();
        buffer.extend(name.strip_suffix(b".").unwrap_or(name).iter().map(u8::to_ascii_lowercase));
        // Only the last 255 bytes can match, because no domain is longer.
        let starts = memchr::memchr_iter(b'.', buffer).flat_map(|dot| [dot, dot + 1]);
        let starts = std::iter::once(0).chain(starts).filter(|start| buffer.len() - start <= 255);
        starts.map(|start| &buffer[start..]).find_map(|suffix| self.rows.get(suffix).copied())
    }

    pub fn bytes(&self) -> usize {
        self.rows.keys().map(|key| key.len() + ENTRY_OVERHEAD_BYTES).sum()
    }
}
