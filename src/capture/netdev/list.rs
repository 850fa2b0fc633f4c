//! Lists the network interfaces of this host.

use super::device::NetDevice;
#[cfg(target_os = "linux")]
use super::netlink::Netlink;
#[cfg(target_os = "linux")]
use crate::capture::sys::ALL_INTERFACES;
use crate::capture::sys::libpcap;

impl NetDevice {
    /// Returns all the interfaces. This needs no privileges.
    ///
    /// If netlink is not available, only the names are known, and every interface is assumed to be up.
    pub fn list_all() -> Vec<NetDevice> {
        #[cfg(target_os = "linux")]
        if let Ok(mut netlink) = Netlink::new()
            && let Ok(mut devices) = netlink.devices(ALL_INTERFACES)
        {
            for device in &mut devices {
                device.offloads = netlink.merging_offloads(&device.name);
            }
            return devices;
        }
        let from_name = |name| NetDevice { name, is_up: true, has_carrier: true, ..NetDevice::default() };
        libpcap::device_names().into_iter().map(from_name).collect()
    }
}
