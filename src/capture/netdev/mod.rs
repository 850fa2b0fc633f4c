//! Reads the state and the counters of network interfaces.
//!
//! A [`NetDevice`] is a snapshot of one interface. A [`LinkMonitor`] compares successive snapshots during a capture,
//! and reports outages and lost frames as a [`LinkHealth`]. Monitoring uses netlink, and so works only on Linux.

mod device;
mod list;
mod monitor;
#[cfg(target_os = "linux")]
mod netlink;
#[cfg(target_os = "linux")]
mod netlink_monitor;

pub use device::{LinkError, NetDevice};
pub use monitor::{LinkHealth, LinkMonitor};
#[cfg(target_os = "linux")]
pub use netlink::Netlink;
#[cfg(target_os = "linux")]
pub use netlink_monitor::NetlinkMonitor;
