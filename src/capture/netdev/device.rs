//! A snapshot of a network interface's state and counters.

/// A network interface, as the operating system describes it. The counters are cumulative.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the netlink monitor reads some of the fields"))]
pub struct NetDevice {
    pub name: String,
    pub index: u32,
    /// The MAC address, if the interface has one.
    pub mac_address: Option<[u8; 6]>,
    pub mtu: u32,
    /// Whether the interface is administratively up.
    pub is_up: bool,
    pub has_carrier: bool,
    /// The number of times that the carrier has been lost or regained.
    pub carrier_changes: u32,
    /// The number of frames received.
    pub received: u64,
    /// The number of frames that the hardware lost or rejected.
    pub missed: u64,
    /// The number of frames that the driver or the host dropped, either before or after a capture could see them.
    pub dropped: u64,
    /// Whether an XDP program is attached in generic mode, in which the kernel runs it after the driver.
    pub has_generic_xdp: bool,
    /// The enabled offloads that merge packets, by the names that `ethtool -K` uses.
    pub offloads: Vec<&'static str>,
}

impl NetDevice {
    /// Returns the reason why the interface cannot receive frames, or `None` if it can.
    pub fn link_error(&self) -> Option<LinkError> {
        if !self.is_up {
            Some(LinkError::Down)
        } else if !self.has_carrier {
            Some(LinkError::NoCarrier)
        } else {
            None
        }
    }
}

/// The reason why an interface cannot receive frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkError {
    /// The interface has been deleted, or replaced by another interface with the same name.
    Gone,
    /// The interface is administratively down.
    Down,
    /// The interface is up but has no carrier, for example because its cable is unplugged.
    NoCarrier,
}

impl LinkError {
    /// Returns the phrase that follows the interface's name in a message, as in "eth0 is down".
    pub fn description(self) -> &'static str {
        match self {
            LinkError::Gone => "has gone",
            LinkError::Down => "is down",
            LinkError::NoCarrier => "is down, with no carrier",
        }
    }
}
