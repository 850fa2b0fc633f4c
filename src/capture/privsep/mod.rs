//! Privilege separation, which implements `--user`.
//!
//! The main process parses untrusted packets, so it should run without privileges. However, it must still be able to
//! open new capture sockets, for example after an interface has been deleted and created again. At start-up, it
//! therefore forks a small [`PrivsepHelper`], which keeps only the capabilities that capturing needs. The main process
//! later switches to the [`RunAsUser`] without any capabilities, and sends the helper a [`PrivsepRequest`] whenever it
//! needs a socket.

#[cfg(target_os = "linux")]
mod helper;
#[cfg(target_os = "linux")]
mod request;
#[cfg(not(target_os = "linux"))]
mod unsupported;
#[cfg(target_os = "linux")]
mod user;

#[cfg(target_os = "linux")]
pub use helper::PrivsepHelper;
#[cfg(target_os = "linux")]
pub use request::PrivsepRequest;
#[cfg(not(target_os = "linux"))]
pub use unsupported::{PrivsepHelper, RunAsUser};
#[cfg(target_os = "linux")]
pub use user::RunAsUser;
