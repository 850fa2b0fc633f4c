//! Watches an interface from outside the capture: whether its link is up, and what it loses.
//!
//! Its `rx_dropped` counts frames that never reached the capture, but also captured ones that no
//! protocol of this host wanted, as is usual on a mirror port. So a *witness* socket counts the
//! frames of that kind, and only the drops beyond those are taken for loss.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::device::{Device, LinkError, LinkHealth, LinkMonitor};
use super::netlink::Netlink;
use crate::capture::filter::steering;
use crate::capture::live::{PacketSocket, interface_index};

pub struct Nic {
    name: String,
    /// 0 for all interfaces.
    index: u32,
    netlink: Netlink,
    /// It is never read, so it is soon full and then only counts.
    witness: PacketSocket,
    /// The frames that the witness has counted and whose drops may be yet to show.
    unwanted: u64,
    last: HashMap<u32, Device>,
    take_discount: Box<dyn FnMut() -> u64 + Send>,
}

impl Nic {
    pub fn open(witness: PacketSocket, name: &str, index: u32) -> io::Result<Nic> {
        witness.0.set_recv_buffer_size(0)?;
        witness.set_filter(&steering::unwanted(Path::new("/proc/net/if_inet6").exists()))?;
        let mut nic = Nic {
            name: name.into(),
            index,
            netlink: Netlink::new()?,
            witness,
            unwanted: 0,
            last: HashMap::new(),
            take_discount: Box::new(|| 0),
        };
        nic.check();
        Ok(nic)
    }
}

impl LinkMonitor for Nic {
    fn check(&mut self) -> LinkHealth {
        let is_replaced = self.index != 0 && interface_index(&self.name).is_some_and(|index| index != self.index);
        if is_replaced || self.witness.is_orphaned() {
            return LinkHealth { trouble: Some(LinkError::Gone), ..LinkHealth::default() };
        }
        let mut health =
            LinkHealth { has_flapped: matches!(self.witness.0.take_error(), Ok(Some(_))), ..LinkHealth::default() };
        let Ok(devices) = self.netlink.devices(self.index) else { return health };
        let mut dropped = 0;
        for (now, before) in devices.iter().filter_map(|now| Some((now, self.last.get(&now.index)?))) {
            health.lost += now.missed.saturating_sub(before.missed);
            dropped += now.dropped.saturating_sub(before.dropped);
            health.has_flapped |= self.index != 0 && now.carrier_changes != before.carrier_changes;
        }
        // The witness counts a frame before the interface does, and is read after it.
        let counted = self.witness.take_counts()[0] + (self.take_discount)();
        health.lost += dropped.saturating_sub(self.unwanted + counted);
        self.unwanted = (self.unwanted + counted).saturating_sub(dropped).min(counted);
        health.trouble = devices.first().filter(|_| self.index != 0).and_then(Device::trouble);
        self.last = devices.into_iter().map(|device| (device.index, device)).collect();
        health
    }

    fn discount(&mut self, take_count: Box<dyn FnMut() -> u64 + Send>) {
        self.take_discount = take_count;
    }
}
