//! Privilege separation: a helper process opens the capture sockets, and the monitor drops its privileges.

#[cfg(target_os = "linux")]
mod helper;
#[cfg(target_os = "linux")]
mod privilege;
#[cfg(not(target_os = "linux"))]
mod unsupported;

#[cfg(target_os = "linux")]
pub use helper::{PrivsepHelper, PrivsepRequest};
#[cfg(target_os = "linux")]
pub use privilege::Identity;
#[cfg(not(target_os = "linux"))]
pub use unsupported::{Identity, PrivsepHelper};
