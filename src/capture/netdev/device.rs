//! A network interface as the system describes it, and the watch on one that is being captured.

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: String,
    pub index: u32,
    pub address: Option<[u8; 6]>,
    pub mtu: u32,
    pub is_up: bool,
    pub has_carrier: bool,
    pub carrier_changes: u32,
    pub received: u64,
    /// The frames that the hardware lost or refused.
    pub missed: u64,
    /// Those that the driver or the host dropped, before or after a capture could see them.
    pub dropped: u64,
    /// Those of its offloads that merge packets and are on, by their names to `ethtool -K`.
    pub offloads: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkError {
    Gone,
    Down,
    NoCarrier,
}

impl LinkError {
    pub fn words(self) -> &'static str {
        match self {
            LinkError::Gone => "has gone",
            LinkError::Down => "is down",
            LinkError::NoCarrier => "is down, with no carrier",
        }
    }
}

/// An interface's state now, and what has happened since it was last checked.
#[derive(Default)]
pub struct LinkHealth {
    pub trouble: Option<LinkError>,
    pub has_flapped: bool,
    /// The frames that it lost before any capture could see them.
    pub lost: u64,
}

pub trait LinkMonitor: Send {
    fn check(&mut self) -> LinkHealth;

    /// Takes a count of frames that the interface may report as dropped, and that the sockets report themselves.
    fn discount(&mut self, take_count: Box<dyn FnMut() -> u64 + Send>);
}

impl Device {
    /// It needs no privilege.
    pub fn all() -> Vec<Device> {
        #[cfg(target_os = "linux")]
        if let Ok(mut netlink) = super::netlink::Netlink::new()
            && let Ok(devices) = netlink.devices(0)
        {
            return devices.into_iter().map(|d| Device { offloads: netlink.offloads(&d.name), ..d }).collect();
        }
        let named = |name| Device { name, is_up: true, has_carrier: true, ..Device::default() };
        crate::capture::live::device_names().into_iter().map(named).collect()
    }

    pub fn trouble(&self) -> Option<LinkError> {
        if self.is_up { (!self.has_carrier).then_some(LinkError::NoCarrier) } else { Some(LinkError::Down) }
    }
}
