//! Reads the state and counters of network interfaces.

mod device;
#[cfg(target_os = "linux")]
mod netlink;
#[cfg(target_os = "linux")]
mod nic;

pub use device::{Device, LinkError, LinkHealth, LinkMonitor};
#[cfg(target_os = "linux")]
pub use netlink::Netlink;
#[cfg(target_os = "linux")]
pub use nic::Nic;
