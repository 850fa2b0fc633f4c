//! The trait for monitoring a link during a capture.

use super::device::LinkError;

/// The current state of an interface, and what has happened to it since the previous check.
#[derive(Default)]
pub struct LinkHealth {
    /// The reason why the interface cannot receive frames at the moment.
    pub error: Option<LinkError>,
    /// Whether the link went down, or its carrier changed, since the previous check. This reveals short outages.
    pub has_flapped: bool,
    /// The number of frames that the interface lost before a capture could see them.
    pub lost: u64,
}

/// Detects the outages and losses of an interface, which its capture sockets cannot see.
pub trait LinkMonitor: Send {
    /// Returns the state of the interface, and the changes since the previous call.
    fn check(&mut self) -> LinkHealth;

    /// Excludes from [`LinkHealth::lost`] the drops that the capture sockets report themselves.
    ///
    /// The interface may count those frames too, and they must not be reported twice. `take_socket_drops` returns the
    /// number of such drops since it was last called.
    #[cfg(target_os = "linux")]
    fn exclude_socket_drops(&mut self, take_socket_drops: Box<dyn FnMut() -> u64 + Send>);
}
