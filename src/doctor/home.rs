//! The table `home`, which the shipped detectors trust to have every prefix of the operator's.

use std::net::IpAddr;
use std::path::Path;

use super::finding::{Report, share};
use super::survey::{Kind, Survey};
use crate::sql::lookup::{LookupIndex, LookupTable};
use crate::types::{ScalarRef, Type, address};

const MIN_STRAYS: u64 = 10;

pub struct Home(LookupIndex);

impl Home {
    pub const TABLE: &str = "home";

    pub fn read(path: &Path) -> Result<Home, String> {
        let wrong = |reason: &str| format!("cannot read the table {}: {reason}", path.display());
        let table = LookupTable::read(path, &[]).map_err(|reason| wrong(&reason))?;
        let column = table.columns.iter().position(|column| matches!(column.ty, Type::Prefix | Type::Address));
        let column = column.ok_or_else(|| wrong("it has no column of prefixes"))?;
        Ok(Home(LookupIndex::new(&table, column, table.columns[column].ty == Type::Prefix)))
    }

    /// A packet's source and destination, if it is between two routable addresses of which neither is at home.
    pub(super) fn stray(&self, ends: [ScalarRef; 2]) -> Option<[IpAddr; 2]> {
        let [source, destination] =
            ends.map(|end| address::to_ip(end).filter(|address| is_routable(*address) && self.0.find(end).is_none()));
        Some([source?, destination?])
    }
}

/// Neighbour discovery, DHCP and the like are on every link, whatever its prefixes.
fn is_routable(address: IpAddr) -> bool {
    let is_of_link = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_of_link || address.is_multicast() || address.is_unspecified())
}

pub fn report(survey: &Survey, report: &mut Report) {
    let (all, strays) = (survey.count(Kind::Any), survey.count(Kind::Stray));
    let busiest = survey.strays.iter().max_by_key(|(address, count)| (**count, **address));
    if let Some((address, _)) = busiest.filter(|_| strays >= MIN_STRAYS && strays * 100 >= all) {
        report.problem(
            format!(
                "Neither end of {} is in the table `home`, so the detectors miss floods there, and report spoofing. \
                 The busiest such address is {address}.",
                share(strays, all)
            ),
            "Add every prefix that you use or carry, of IPv6 too. If none is missing, a device forges its source.",
        );
    }
}
