//! Monitors an interface on Linux: whether its link is up, and how many frames it loses.
//!
//! An interface's `rx_dropped` counter cannot be used directly. It counts frames that never reached the capture, but it
//! also counts captured frames of protocols that this host does not handle, which are common on a mirror port. The
//! monitor therefore opens a *probe socket* that counts the frames of unhandled protocols, and reports only the drops
//! beyond that count as lost.
//!
//! For example, if `rx_dropped` grew by 100 since the previous check and the probe counted 90 frames, 10 were lost.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::device::{LinkError, NetDevice};
use super::monitor::{LinkHealth, LinkMonitor};
use super::netlink::Netlink;
use crate::capture::filter::socket_filter;
use crate::capture::sys::{ALL_INTERFACES, PacketSocket, interface_index};

/// Monitors one interface, or the losses of all interfaces, by polling netlink.
pub struct NetlinkMonitor {
    name: String,
    /// The index of the interface, or [`ALL_INTERFACES`].
    index: u32,
    netlink: Netlink,
    /// Counts the frames of unhandled protocols. The socket is never read, so it soon fills up and then only counts.
    probe: PacketSocket,
    /// The number of expected drops from the previous check that had not yet appeared in `rx_dropped`.
    pending_expected_drops: u64,
    /// The state of each interface at the previous check, by index.
    previous: HashMap<u32, NetDevice>,
    /// See [`LinkMonitor::exclude_socket_drops`].
    take_socket_drops: Box<dyn FnMut() -> u64 + Send>,
}

impl NetlinkMonitor {
    /// Starts monitoring an interface. `probe` must be a new socket on that interface.
    pub fn new(probe: PacketSocket, name: &str, index: u32) -> io::Result<NetlinkMonitor> {
        probe.minimise_receive_buffer()?;
        let host_has_ipv6 = Path::new("/proc/net/if_inet6").exists();
        probe.set_filter(&socket_filter::for_unhandled_protocols(host_has_ipv6))?;
        let mut monitor = NetlinkMonitor {
            name: name.into(),
            index,
            netlink: Netlink::new()?,
            probe,
            pending_expected_drops: 0,
            previous: HashMap::new(),
            take_socket_drops: Box::new(|| 0),
        };
        // The first check records the initial values of the counters.
        monitor.check();
        Ok(monitor)
    }

    fn is_single_interface(&self) -> bool {
        self.index != ALL_INTERFACES
    }

    /// Returns whether the interface has been deleted, or its name has passed to another interface.
    fn is_interface_gone(&self) -> bool {
        let is_replaced =
            self.is_single_interface() && interface_index(&self.name).is_some_and(|index| index != self.index);
        is_replaced || self.probe.is_interface_gone()
    }

    /// Takes the growth of `rx_dropped` since the previous check, and returns the part of it that is real loss.
    fn subtract_expected_drops(&mut self, dropped: u64) -> u64 {
        let newly_expected = self.probe.take_statistics().accepted + (self.take_socket_drops)();
        let expected = self.pending_expected_drops + newly_expected;
        // The probe counts a frame before the interface does, and the probe is read after the interface. An expected
        // drop may therefore appear only at the next check. The surplus is carried over once, and no further.
        self.pending_expected_drops = expected.saturating_sub(dropped).min(newly_expected);
        dropped.saturating_sub(expected)
    }
}

impl LinkMonitor for NetlinkMonitor {
    fn check(&mut self) -> LinkHealth {
        if self.is_interface_gone() {
            return LinkHealth { error: Some(LinkError::Gone), ..LinkHealth::default() };
        }
        // The kernel sets an error on the socket when the interface goes down.
        let has_flapped = matches!(self.probe.take_error(), Ok(Some(_)));
        let mut health = LinkHealth { has_flapped, ..LinkHealth::default() };
        let Ok(devices) = self.netlink.devices(self.index) else { return health };

        let mut dropped = 0;
        for device in &devices {
            let Some(previous) = self.previous.get(&device.index) else { continue };
            health.lost += device.missed.saturating_sub(previous.missed);
            dropped += device.dropped.saturating_sub(previous.dropped);
            health.has_flapped |= self.is_single_interface() && device.carrier_changes != previous.carrier_changes;
        }
        health.lost += self.subtract_expected_drops(dropped);
        if self.is_single_interface() {
            health.error = devices.first().and_then(NetDevice::link_error);
        }
        self.previous = devices.into_iter().map(|device| (device.index, device)).collect();
        health
    }

    fn exclude_socket_drops(&mut self, take_socket_drops: Box<dyn FnMut() -> u64 + Send>) {
        self.take_socket_drops = take_socket_drops;
    }
}
