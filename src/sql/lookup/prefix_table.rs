//! Looks up prefixes and their names in a table outside of any query, to describe the target of an alert.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::index::LookupIndex;
use crate::types::{Column, ScalarRef, address};

#[derive(Clone)]
pub struct PrefixTable {
    /// An index of `prefixes`, which can also hold addresses.
    pub index: Arc<LookupIndex>,
    pub prefixes: Arc<Column>,
    /// The rows whose prefix is excluded from the table, in ascending order.
    pub excluded_rows: Arc<[u32]>,
    pub names: Option<Arc<Column>>,
}

impl PrefixTable {
    pub fn len(&self) -> usize {
        self.prefixes.len()
    }

    /// The row with the longest prefix that contains the address.
    pub fn find(&self, address: IpAddr) -> Option<usize> {
        self.index.find(address::from_ip(address).as_scalar()).map(|row| row as usize)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.find(address).is_some()
    }

    pub fn is_excluded(&self, row: usize) -> bool {
        self.excluded_rows.binary_search(&(row as u32)).is_ok()
    }

    pub fn prefix(&self, row: usize) -> Option<IpNet> {
        address::parse_network(&self.prefixes.scalar(row).display(self.prefixes.ty).to_string())
    }

    pub fn name(&self, row: usize) -> Option<String> {
        let names = self.names.as_ref()?;
        Some(names.scalar(row))
            .filter(|name| !matches!(name, ScalarRef::Null))
            .map(|name| name.display(names.ty).to_string())
    }

    /// The name in the row that covers all of `target`.
    pub fn name_of(&self, target: IpNet) -> Option<String> {
        let covers = |&row: &usize| self.prefix(row).is_some_and(|prefix| prefix.contains(&target));
        self.name([target.network(), target.broadcast()].into_iter().filter_map(|end| self.find(end)).find(covers)?)
    }
}
