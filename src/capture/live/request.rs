//! The arguments and the result of a backend's `open` function.

#[cfg(target_os = "linux")]
use std::io;
#[cfg(target_os = "linux")]
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use super::error::OpenError;
use super::socket::CaptureSocket;
use crate::capture::filter::{KernelConfigurator, Preprocessor};
use crate::capture::privsep::PrivsepHelper;
#[cfg(target_os = "linux")]
use crate::capture::privsep::PrivsepRequest;
#[cfg(target_os = "linux")]
use crate::capture::sys::PacketSocket;
use crate::packet::LinkType;

/// The interface to open, and the settings that the backends need. `SocketOpener` documents the settings.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "libpcap uses only some of the settings"))]
pub struct OpenRequest<'a> {
    pub interface_name: &'a str,
    pub workers: usize,
    pub preprocessor: &'a Arc<Preprocessor>,
    pub is_promiscuous: bool,
    pub buffer_bytes: usize,
    pub is_round_robin: bool,
    pub seed: u64,
    pub privsep_helper: Option<&'a PrivsepHelper>,
}

/// The sockets that a backend has opened on one interface.
pub struct BackendSockets {
    pub sockets: Vec<Box<dyn CaptureSocket>>,
    /// `None` if the backend cannot filter or steer frames in the kernel.
    pub configurator: Option<Box<dyn KernelConfigurator>>,
}

impl OpenRequest<'_> {
    /// Fails if `--filter` is set and is not valid for this link type.
    pub fn check_filter(&self, link: LinkType) -> Result<(), OpenError> {
        if let Some(filter) = &self.preprocessor.filter
            && let Err(reason) = filter.program_for(link)
        {
            return Err(OpenError::Filter(reason.into()));
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
impl OpenRequest<'_> {
    /// Performs a privileged operation on the interface: in the helper if there is one, and otherwise in this process.
    pub fn execute_privileged(&self, operation: PrivsepRequest, xdp_sockets: &[RawFd]) -> io::Result<OwnedFd> {
        match self.privsep_helper {
            Some(helper) => helper.execute(operation, self.interface_name, xdp_sockets),
            None => operation.execute(self.interface_name, xdp_sockets),
        }
    }

    /// Opens an AF_PACKET socket on the interface. The socket receives no frames until its filter is set.
    pub fn open_packet_socket(&self) -> io::Result<PacketSocket> {
        self.execute_privileged(PrivsepRequest::OpenPacketSocket, &[]).map(PacketSocket::from)
    }
}
