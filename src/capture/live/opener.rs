//! The one place where capture sockets are opened, and so the only one that needs privileges, its own or a [`PrivsepHelper`]'s.

use std::io;
use std::sync::Arc;

#[cfg(target_os = "linux")]
use {
    super::packet_socket::PacketSocket,
    crate::capture::privsep::PrivsepRequest,
    std::os::fd::{OwnedFd, RawFd},
};

use super::libpcap;
use super::socket::{CaptureSocket, interface_index};
use crate::capture::filter::{KernelConfigurator, KernelFilter, Preprocessor, Steering};
use crate::capture::netdev::LinkMonitor;
use crate::capture::privsep::PrivsepHelper;
use crate::packet::LinkType;

/// The name that stands for all interfaces.
pub const ANY: &str = "any";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// AF_PACKET where it serves, and otherwise libpcap.
    #[default]
    Auto,
    AfPacket,
    AfXdp,
    Libpcap,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("there is no such interface; the interfaces are {}", .0.join(", "))]
    Unknown(Vec<String>),
    #[error(
        "permission denied; run as root, or let this program capture with `sudo setcap cap_net_raw+ep {}`",
        std::env::current_exe().unwrap_or_else(|_| "wireql".into()).display()
    )]
    Permission,
    #[error("the interface is down; bring it up with `ip link set ... up`")]
    Down,
    #[error("{0}")]
    Unsupported(String),
    #[error("--filter does not apply to it: {0}")]
    Filter(String),
    #[error("{0}")]
    Other(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => OpenError::Permission,
            Some(libc::ENETDOWN) => OpenError::Down,
            Some(libc::EAFNOSUPPORT) => OpenError::Unsupported("this kernel has no AF_PACKET".into()),
            _ => OpenError::Other(error),
        }
    }
}

#[derive(Default)]
pub struct SocketOpener {
    pub backend: Backend,
    pub workers: usize,
    pub intake: Arc<Preprocessor>,
    pub is_promiscuous: bool,
    /// The size of each worker's ring in the kernel.
    pub buffer_bytes: usize,
    pub screen: KernelFilter,
    pub steering: Steering,
    pub is_round_robin: bool,
    pub seed: u64,
    /// The process that has the privileges, unless this one has.
    pub deputy: Option<PrivsepHelper>,
}

pub struct OpenedInterface {
    /// One for each worker; but libpcap has only one, and AF_XDP no more than there are queues.
    pub sockets: Vec<Box<dyn CaptureSocket>>,
    /// Only AF_PACKET has one.
    pub tuner: Option<Box<dyn KernelConfigurator>>,
    /// Whether the kernel has taken all of the screen.
    pub is_screened: bool,
    /// Capture goes on without one.
    pub monitor: io::Result<Box<dyn LinkMonitor>>,
}

pub type Tapped = (Vec<Box<dyn CaptureSocket>>, Option<Box<dyn KernelConfigurator>>);

impl SocketOpener {
    pub fn open(&self, name: &str) -> Result<OpenedInterface, OpenError> {
        let index = interface_index(name).or((name == ANY).then_some(0));
        if index.is_none() {
            let devices = libpcap::device_names();
            if !devices.iter().any(|device| device == name) {
                return Err(OpenError::Unknown(devices));
            }
        }
        // First, so that it knows of all that happens to the sockets.
        let mut monitor = index.map_or(Err(io::ErrorKind::Unsupported.into()), |index| self.open_monitor(name, index));
        if monitor.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NetworkDown) {
            return Err(OpenError::Down);
        }
        let (sockets, tuner) = match self.open_natively(name, index, monitor.as_deref_mut().ok()) {
            Err(OpenError::Unsupported(_)) if matches!(self.backend, Backend::Auto | Backend::Libpcap) => {
                (vec![libpcap::open(self, name)?], None)
            }
            opened => opened?,
        };
        let tune =
            |tuner: &dyn KernelConfigurator| tuner.steer(&self.steering).and_then(|()| tuner.screen(&self.screen));
        let is_screened = tuner.as_deref().map_or(Ok(false), tune)?;
        Ok(OpenedInterface { sockets, tuner, is_screened, monitor })
    }

    fn open_natively(
        &self,
        name: &str,
        index: Option<u32>,
        monitor: Option<&mut (dyn LinkMonitor + 'static)>,
    ) -> Result<Tapped, OpenError> {
        match (self.backend, index) {
            #[cfg(target_os = "linux")]
            (Backend::Auto | Backend::AfPacket, Some(index)) => super::af_packet::open(self, name, index),
            #[cfg(target_os = "linux")]
            (Backend::AfXdp, Some(index)) => Ok((super::af_xdp::open(self, name, index, monitor)?, None)),
            _ => Err(OpenError::Unsupported(format!("only libpcap can capture on {name}"))),
        }
    }

    pub fn check_filter(&self, link: LinkType) -> Result<(), OpenError> {
        let misfit = self.intake.filter.as_ref().and_then(|filter| filter.program(link).err());
        misfit.map_or(Ok(()), |reason| Err(OpenError::Filter(reason.into())))
    }
}

#[cfg(target_os = "linux")]
impl SocketOpener {
    pub fn obtain(&self, need: PrivsepRequest, name: &str, sockets: &[RawFd]) -> io::Result<OwnedFd> {
        self.deputy.as_ref().map_or_else(|| need.meet(name, sockets), |deputy| deputy.ask(need, name, sockets))
    }

    /// It is bound, and takes no frame until it is given a filter.
    pub fn packet_socket(&self, name: &str) -> io::Result<PacketSocket> {
        self.obtain(PrivsepRequest::PacketSocket, name, &[]).map(|socket| PacketSocket(socket.into()))
    }

    fn open_monitor(&self, name: &str, index: u32) -> io::Result<Box<dyn LinkMonitor>> {
        Ok(Box::new(crate::capture::netdev::Nic::open(self.packet_socket(name)?, name, index)?))
    }
}

#[cfg(not(target_os = "linux"))]
impl Opener {
    fn open_monitor(&self, _name: &str, _index: u32) -> io::Result<Box<dyn Monitor>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
