//! The reasons why an interface cannot be opened.

use std::io;

/// A failure to open an interface. The message follows a prefix such as "cannot capture on eth0:".
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The interface does not exist. The list has the names of the interfaces that do.
    #[error("there is no such interface; the interfaces are {}", .0.join(", "))]
    NoSuchInterface(Vec<String>),
    #[error(
        "permission denied; run as root, or let this program capture with `sudo setcap cap_net_raw+ep {}`",
        std::env::current_exe().unwrap_or_else(|_| "wireql".into()).display()
    )]
    PermissionDenied,
    #[error("the interface is down; bring it up with `ip link set ... up`")]
    Down,
    /// The backend cannot capture on this interface or on this system. Another backend might.
    #[error("{0}")]
    Unsupported(String),
    /// The expression of `--filter` is not valid for the interface's link type.
    #[error("--filter does not apply to it: {0}")]
    Filter(String),
    #[error("{0}")]
    Other(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => OpenError::PermissionDenied,
            Some(libc::ENETDOWN) => OpenError::Down,
            Some(libc::EAFNOSUPPORT) => OpenError::Unsupported("this kernel has no AF_PACKET".into()),
            _ => OpenError::Other(error),
        }
    }
}
