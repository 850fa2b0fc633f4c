//! Opens an interface with the configured backend.
//!
//! All capture sockets are opened through [`SocketOpener`], so no other code needs privileges. The privileges belong
//! either to this process or to a [`PrivsepHelper`].

use std::io;
use std::sync::Arc;

use super::error::OpenError;
use super::libpcap;
use super::request::{BackendSockets, OpenRequest};
use super::socket::CaptureSocket;
#[cfg(target_os = "linux")]
use super::{af_packet, af_xdp};
use crate::capture::backend::Backend;
use crate::capture::filter::{KernelConfigurator, KernelFilter, Preprocessor, Steering};
use crate::capture::netdev::LinkMonitor;
#[cfg(target_os = "linux")]
use crate::capture::netdev::NetlinkMonitor;
use crate::capture::privsep::PrivsepHelper;
use crate::capture::sys::capture_index;
use crate::capture::sys::libpcap::device_names;

/// The settings for opening interfaces. A live run keeps its opener, in order to reopen an interface that is recreated.
#[derive(Default)]
pub struct SocketOpener {
    pub backend: Backend,
    /// The number of workers, which is the maximum number of sockets on each interface.
    pub workers: usize,
    /// Only the preprocessor's `--filter` is used here. It is checked against the link type, and run in the kernel.
    pub preprocessor: Arc<Preprocessor>,
    pub is_promiscuous: bool,
    /// The size of each kernel ring. There is one ring for each worker, or with AF_XDP for each receive queue.
    pub buffer_bytes: usize,
    /// The filter that new sockets start with.
    pub kernel_filter: KernelFilter,
    /// The steering that new sockets start with.
    pub steering: Steering,
    /// Whether frames go to the workers in turn. If so, `steering` has no effect.
    pub is_round_robin: bool,
    /// The seed of the hash that steers frames.
    pub seed: u64,
    /// The process that opens the sockets. If this is `None`, the current process must have the privileges itself.
    pub privsep_helper: Option<PrivsepHelper>,
}

/// An interface on which capture has started.
pub struct OpenedInterface {
    /// One socket for each worker. libpcap opens only one socket, and AF_XDP at most one for each receive queue.
    pub sockets: Vec<Box<dyn CaptureSocket>>,
    /// Changes the kernel's filter and steering. Only AF_PACKET supports this.
    pub configurator: Option<Box<dyn KernelConfigurator>>,
    /// Whether the kernel accepted the complete [`KernelFilter`], including its predicate.
    pub is_filter_applied: bool,
    /// The link monitor, or the reason why there is none. Capture works without a monitor.
    pub monitor: io::Result<Box<dyn LinkMonitor>>,
}

impl SocketOpener {
    /// Starts capturing on the named interface, or on all interfaces if the name is `any`.
    pub fn open(&self, name: &str) -> Result<OpenedInterface, OpenError> {
        // libpcap also has devices that are not network interfaces, and these have no index.
        let index = capture_index(name);
        if index.is_none() {
            let devices = device_names();
            if !devices.iter().any(|device| device == name) {
                return Err(OpenError::NoSuchInterface(devices));
            }
        }
        let request = self.request_for(name);

        // The monitor starts before the sockets, so that it sees every outage that affects them.
        let mut monitor = match index {
            Some(index) => open_monitor(&request, index),
            None => Err(io::ErrorKind::Unsupported.into()),
        };
        if monitor.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NetworkDown) {
            return Err(OpenError::Down);
        }

        let opened = match self.open_without_libpcap(&request, index, monitor.as_deref_mut().ok()) {
            Err(OpenError::Unsupported(_)) if matches!(self.backend, Backend::Auto | Backend::Libpcap) => {
                libpcap::open(&request)?
            }
            result => result?,
        };
        let BackendSockets { sockets, configurator } = opened;

        // Setting the filter lets the first frames in, so the steering must be in place before it.
        let mut is_filter_applied = false;
        if let Some(configurator) = &configurator {
            configurator.set_steering(&self.steering)?;
            is_filter_applied = configurator.set_filter(&self.kernel_filter)?;
        }
        Ok(OpenedInterface { sockets, configurator, is_filter_applied, monitor })
    }

    fn request_for<'a>(&'a self, interface_name: &'a str) -> OpenRequest<'a> {
        OpenRequest {
            interface_name,
            workers: self.workers,
            preprocessor: &self.preprocessor,
            is_promiscuous: self.is_promiscuous,
            buffer_bytes: self.buffer_bytes,
            is_round_robin: self.is_round_robin,
            seed: self.seed,
            privsep_helper: self.privsep_helper.as_ref(),
        }
    }

    /// Opens the interface with AF_PACKET or AF_XDP. Returns [`OpenError::Unsupported`] if neither applies.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only AF_XDP uses the monitor"))]
    fn open_without_libpcap(
        &self,
        request: &OpenRequest,
        index: Option<u32>,
        monitor: Option<&mut (dyn LinkMonitor + 'static)>,
    ) -> Result<BackendSockets, OpenError> {
        match (self.backend, index) {
            #[cfg(target_os = "linux")]
            (Backend::Auto | Backend::AfPacket, Some(index)) => af_packet::open(request, index),
            #[cfg(target_os = "linux")]
            (Backend::AfXdp, Some(index)) => af_xdp::open(request, index, monitor),
            _ => Err(OpenError::Unsupported(format!("only libpcap can capture on {}", request.interface_name))),
        }
    }
}

#[cfg(target_os = "linux")]
fn open_monitor(request: &OpenRequest, index: u32) -> io::Result<Box<dyn LinkMonitor>> {
    let probe = request.open_packet_socket()?;
    Ok(Box::new(NetlinkMonitor::new(probe, request.interface_name, index)?))
}

#[cfg(not(target_os = "linux"))]
fn open_monitor(_request: &OpenRequest, _index: u32) -> io::Result<Box<dyn LinkMonitor>> {
    Err(io::ErrorKind::Unsupported.into())
}
