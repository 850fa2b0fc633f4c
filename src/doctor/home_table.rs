//! The lookup table `home`, which lists the operator's own prefixes.
//!
//! The shipped detectors assume that the table is complete. A packet with neither address in the table suggests that a
//! prefix is missing.

use std::net::IpAddr;
use std::path::Path;

use crate::sql::lookup::{LookupIndex, LookupTable, TableSchema};
use crate::types::{ScalarRef, Type, address};

/// An index of the prefixes or addresses in the table `home`.
pub struct HomeTable {
    index: LookupIndex,
}

impl HomeTable {
    /// The table's name in queries and in `--table`.
    pub const NAME: &str = "home";

    /// Reads the table from a file, and indexes its first column of prefixes or addresses.
    pub fn read(path: &Path) -> Result<HomeTable, String> {
        let error = |reason: &str| format!("cannot read the table {}: {reason}", path.display());
        let table = LookupTable::read(path, &TableSchema::default()).map_err(|reason| error(&reason))?;
        let column_index = table.address_column().map_err(|reason| error(&reason))?;
        let has_prefixes = table.columns[column_index].values.ty == Type::Prefix;
        Ok(HomeTable { index: LookupIndex::new(&table, column_index, has_prefixes) })
    }

    /// Returns a packet's source and destination if both are routable addresses and neither is in the table.
    pub(super) fn endpoints_if_outside(&self, source: ScalarRef, destination: ScalarRef) -> Option<[IpAddr; 2]> {
        let if_outside =
            |value| address::to_ip(value).filter(|&address| is_routable(address) && self.index.find(value).is_none());
        Some([if_outside(source)?, if_outside(destination)?])
    }
}

/// Returns false for the addresses that protocols such as neighbour discovery and DHCP use. That traffic appears on
/// every link, whatever the link's prefixes are.
fn is_routable(address: IpAddr) -> bool {
    let is_link_scoped = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_scoped || address.is_multicast() || address.is_unspecified())
}
