//! The one place where capture sockets are opened, and so the only one that needs privileges.

use std::io;
use std::sync::Arc;

use super::socket::interface_index;
use super::{Intake, Monitor, Socket, libpcap};
use crate::packet::Link;

/// The name that stands for all interfaces.
pub const ANY: &str = "any";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// AF_PACKET where it serves, and otherwise libpcap.
    #[default]
    Auto,
    AfPacket,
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

pub struct Opener {
    pub backend: Backend,
    pub workers: usize,
    pub intake: Arc<Intake>,
    pub is_promiscuous: bool,
    /// The size of each worker's ring in the kernel.
    pub buffer_bytes: usize,
    /// The kernel steers by the destination address, and not by the source.
    pub steers_by_destination: bool,
    pub seed: u64,
}

pub struct Opened {
    /// One for each worker, or under libpcap only one.
    pub sockets: Vec<Box<dyn Socket>>,
    /// Capture goes on without one.
    pub monitor: io::Result<Box<dyn Monitor>>,
}

impl Opener {
    pub fn open(&self, name: &str) -> Result<Opened, OpenError> {
        let index = interface_index(name).or((name == ANY).then_some(0));
        if index.is_none() {
            let devices = libpcap::device_names();
            if !devices.iter().any(|device| device == name) {
                return Err(OpenError::Unknown(devices));
            }
        }
        // First, so that it knows of all that happens to the sockets.
        let monitor = index.map_or(Err(io::ErrorKind::Unsupported.into()), |index| open_monitor(name, index));
        if monitor.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NetworkDown) {
            return Err(OpenError::Down);
        }
        let sockets = match (self.backend, (self.backend != Backend::Libpcap).then(|| self.open_af_packet(name, index)))
        {
            (_, None) | (Backend::Auto, Some(Err(OpenError::Unsupported(_)))) => vec![libpcap::open(self, name)?],
            (_, Some(opened)) => opened?,
        };
        Ok(Opened { sockets, monitor })
    }

    fn open_af_packet(&self, name: &str, index: Option<u32>) -> Result<Vec<Box<dyn Socket>>, OpenError> {
        match index {
            #[cfg(target_os = "linux")]
            Some(index) => super::af_packet::open(self, name, index),
            _ => Err(OpenError::Unsupported(format!("AF_PACKET cannot capture on {name}"))),
        }
    }

    pub(super) fn check_filter(&self, link: Link) -> Result<(), OpenError> {
        let misfit = self.intake.filter.as_ref().and_then(|filter| filter.program(link).err());
        misfit.map_or(Ok(()), |reason| Err(OpenError::Filter(reason.into())))
    }
}

#[cfg(target_os = "linux")]
fn open_monitor(name: &str, index: u32) -> io::Result<Box<dyn Monitor>> {
    Ok(Box::new(super::nic::Nic::open(name, index)?))
}

#[cfg(not(target_os = "linux"))]
fn open_monitor(_name: &str, _index: u32) -> io::Result<Box<dyn Monitor>> {
    Err(io::ErrorKind::Unsupported.into())
}
