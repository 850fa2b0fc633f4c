//! Asks the kernel for its interfaces' state and counters (rtnetlink), and for their offloads and queues (ethtool).
//!
//! `/sys` would be simpler, but shows the namespace in which it was mounted, which need not be ours.
//! Only five attributes are read, so no later kernel's additions can upset it.

#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use socket2::{Domain, Protocol, Socket, Type};

use super::device::Device;
use crate::capture::live::check;
use crate::storage::uninterrupted;

const MESSAGE_HEADER_BYTES: usize = 16;
const LINK_HEADER_BYTES: usize = 16;
/// The kernel fills at most 32 KiB of a dump at once.
const ANSWER_BYTES: usize = 64 << 10;

// The places in `rtnl_link_stats64`.
const RX_PACKETS: usize = 0;
const RX_ERRORS: usize = 4;
const RX_DROPPED: usize = 6;
const RX_OVER_ERRORS: usize = 11;
const RX_FIFO_ERRORS: usize = 14;
const RX_MISSED_ERRORS: usize = 15;

/// Each offload that merges packets: its name to `ethtool -K`, the command that reads it, and its bits there.
const OFFLOADS: [(&str, u32, u32); 4] =
    [("gro", 0x2b, !0), ("lro", 0x25, 1 << 15), ("tso", 0x1e, !0), ("gso", 0x23, !0)];

const GET_CHANNELS: u32 = 0x3c;

pub struct Netlink {
    socket: Socket,
    answer: Vec<u8>,
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

/// The messages of a datagram or the attributes of a message: each begins with its length, and is padded.
fn items(mut bytes: &[u8], length: fn(&[u8]) -> usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = bytes.get(..length(bytes)).filter(|item| item.len() >= 4)?;
        bytes = bytes.get(item.len().next_multiple_of(4)..).unwrap_or_default();
        Some(item)
    })
}

impl Netlink {
    pub fn new() -> io::Result<Netlink> {
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(Protocol::from(libc::NETLINK_ROUTE)))?;
        Ok(Netlink { socket, answer: vec![0; ANSWER_BYTES] })
    }

    /// The interface with this index, or with 0 all of them.
    pub fn devices(&mut self, index: u32) -> io::Result<Vec<Device>> {
        let flags = (libc::NLM_F_REQUEST | if index == 0 { libc::NLM_F_DUMP } else { 0 }) as u16;
        let mut request = [0; MESSAGE_HEADER_BYTES + LINK_HEADER_BYTES];
        let length = request.len() as u32;
        request[..4].copy_from_slice(&length.to_ne_bytes());
        request[4..8].copy_from_slice([libc::RTM_GETLINK, flags].map(u16::to_ne_bytes).as_flattened());
        request[MESSAGE_HEADER_BYTES + 4..][..4].copy_from_slice(&index.to_ne_bytes());
        self.socket.send(&request)?;
        let mut devices = Vec::new();
        while index == 0 || devices.is_empty() {
            let length = uninterrupted(|| self.socket.read(&mut self.answer))?;
            for message in items(&self.answer[..length], |bytes| u32::from_ne_bytes(number(bytes, 0)) as usize) {
                let body = message.get(MESSAGE_HEADER_BYTES..).unwrap_or_default();
                match i32::from(u16::from_ne_bytes(number(message, 4))) {
                    libc::NLMSG_DONE => return Ok(devices),
                    libc::NLMSG_ERROR => {
                        return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(number(body, 0))));
                    }
                    _ => devices.push(device(body)),
                }
            }
        }
        Ok(devices)
    }

    /// Sends an ethtool command whose answer is `N` words, the command's own among them.
    fn ethtool<const N: usize>(&self, name: &str, command: u32) -> io::Result<[u32; N]> {
        let mut words = [0; N];
        words[0] = command;
        let mut request = libc::ifreq {
            ifr_name: [0; _],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
        };
        request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        // SAFETY: the kernel reads and writes just the command's answer, which the request points to.
        check(unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
        Ok(words)
    }

    /// A driver that does not say has one.
    pub fn receive_queues(&self, name: &str) -> u32 {
        self.ethtool(name, GET_CHANNELS).map_or(1, |[_, _, _, _, _, receiving, _, _, both]| (receiving + both).max(1))
    }

    /// The offloads that merge packets and are switched on.
    pub fn offloads(&self, name: &str) -> Vec<&'static str> {
        let is_on = |command, bits: u32| self.ethtool(name, command).is_ok_and(|[_, value]| value & bits != 0);
        OFFLOADS.iter().filter(|&&(_, command, bits)| is_on(command, bits)).map(|(name, ..)| *name).collect()
    }
}

fn device(body: &[u8]) -> Device {
    let flags = i32::from_ne_bytes(number(body, 8));
    let mut device = Device {
        index: u32::from_ne_bytes(number(body, 4)),
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0,
        ..Device::default()
    };
    let attributes = body.get(LINK_HEADER_BYTES..).unwrap_or_default();
    for attribute in items(attributes, |bytes| u16::from_ne_bytes(number(bytes, 0)).into()) {
        let value = &attribute[4..];
        let counter = |place: usize| u64::from_ne_bytes(number(value, 8 * place));
        match u16::from_ne_bytes(number(attribute, 2)) {
            libc::IFLA_IFNAME => device.name = String::from_utf8_lossy(value).trim_end_matches('\0').into(),
            libc::IFLA_MTU => device.mtu = u32::from_ne_bytes(number(value, 0)),
            libc::IFLA_ADDRESS => device.address = value.try_into().ok(),
            libc::IFLA_CARRIER_CHANGES => device.carrier_changes = u32::from_ne_bytes(number(value, 0)),
            libc::IFLA_STATS64 => {
                // Drivers differ in which of these three they use, and some count a frame in more than one.
                let errors = [RX_ERRORS, RX_OVER_ERRORS, RX_FIFO_ERRORS].map(counter).into_iter().fold(0, u64::max);
                device.missed = errors.saturating_add(counter(RX_MISSED_ERRORS));
                (device.received, device.dropped) = (counter(RX_PACKETS), counter(RX_DROPPED));
            }
            _ => {}
        }
    }
    device
}
