//! The one place where capture sockets are opened, and so the only one that needs privileges.

use std::io;
use std::sync::Arc;

use super::socket::interface_index;
use super::{Filter, Socket, libpcap};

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
    pub filter: Option<Arc<Filter>>,
    pub is_promiscuous: bool,
    /// The size of each worker's ring in the kernel.
    pub buffer_bytes: usize,
    /// The kernel steers by the destination address, and not by the source.
    pub steers_by_destination: bool,
    pub seed: u64,
}

impl Opener {
    /// The sockets of an interface: one for each worker, or under libpcap only one.
    pub fn open(&self, name: &str) -> Result<Vec<Box<dyn Socket>>, OpenError> {
        let index = interface_index(name);
        if index.is_none() {
            let devices = libpcap::device_names();
            if !devices.iter().any(|device| device == name) {
                return Err(OpenError::Unknown(devices));
            }
        }
        match (self.backend, (self.backend != Backend::Libpcap).then(|| self.open_af_packet(index))) {
            (_, None) | (Backend::Auto, Some(Err(OpenError::Unsupported(_)))) => Ok(vec![libpcap::open(self, name)?]),
            (_, Some(opened)) => opened,
        }
    }

    fn open_af_packet(&self, index: Option<u32>) -> Result<Vec<Box<dyn Socket>>, OpenError> {
        match index {
            #[cfg(target_os = "linux")]
            Some(index) => super::af_packet::open(self, index),
            _ => Err(OpenError::Unsupported("AF_PACKET cannot capture on it".into())),
        }
    }
}
