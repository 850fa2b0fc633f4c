//! Tells the baselines of a live run which networks are the victims of open incidents.
//!
//! A run over a file does not use this. Its shards can be far ahead of its alerts, so the results would depend on timing.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::RwLock;

use ipnet::IpNet;

use crate::threads::Unpoisoned;

#[derive(Default)]
struct Victims {
    networks: BTreeSet<IpNet>,
    prefix_lengths: BTreeSet<u8>,
}

#[derive(Default)]
pub struct OpenIncidents(RwLock<Victims>);

impl OpenIncidents {
    pub fn set_victims(&self, networks: impl Iterator<Item = IpNet>) {
        let networks = BTreeSet::from_iter(networks.map(|network| network.trunc()));
        let prefix_lengths = networks.iter().map(IpNet::prefix_len).collect();
        *self.0.write().unpoisoned() = Victims { networks, prefix_lengths };
    }

    pub fn has_victim(&self, address: IpAddr) -> bool {
        let victims = self.0.read().unpoisoned();
        let mut containing = victims.prefix_lengths.iter().filter_map(|&length| IpNet::new(address, length).ok());
        containing.any(|network| victims.networks.contains(&network.trunc()))
    }
}
