//! Queries the kernel for the state and counters of interfaces (rtnetlink), and their offloads and queues (ethtool).
//!
//! Reading `/sys` would be simpler, but `/sys` shows the network namespace in which it was mounted, which may not be
//! the namespace of this process.
//!
//! The parser reads only a few attributes and ignores all others, so attributes that later kernels add cannot break it.

#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use socket2::{Domain, Protocol, Socket, Type};

use super::device::NetDevice;
use crate::capture::sys::{ALL_INTERFACES, check_status};
use crate::storage::retry_on_interrupt;

/// The kernel returns at most 32 KiB of a dump in one datagram.
const RECEIVE_BUFFER_BYTES: usize = 64 << 10;

// The size of `nlmsghdr`, which starts every message, and the offsets of its fields.
const MESSAGE_HEADER_BYTES: usize = 16;
const MESSAGE_LENGTH: usize = 0;
const MESSAGE_TYPE: usize = 4;
const MESSAGE_FLAGS: usize = 6;

// The size of `ifinfomsg`, which starts the body of a message about a link, and the offsets of its fields.
const LINK_HEADER_BYTES: usize = 16;
const LINK_INDEX: usize = 4;
const LINK_FLAGS: usize = 8;

// The offsets of the fields of `ifaddrmsg`, which starts the body of a message about an address.
const ADDRESS_FAMILY: usize = 0;
const ADDRESS_SCOPE: usize = 3;
const ADDRESS_INDEX: usize = 4;

// The size of `rtmsg`, which starts the body of a message about a route, and the offset of one field.
const ROUTE_HEADER_BYTES: usize = 12;
const ROUTE_PROTOCOL: usize = 5;

// The attribute inside `IFLA_XDP` that gives the mode, and its value for generic mode.
const IFLA_XDP_ATTACHED: u16 = 2;
const XDP_ATTACHED_SKB: u8 = 2;

// The size of `rtattr`, which starts every attribute, and the offsets of its fields.
const ATTRIBUTE_HEADER_BYTES: usize = 4;
const ATTRIBUTE_LENGTH: usize = 0;
const ATTRIBUTE_TYPE: usize = 2;

// Indexes of the 64-bit counters in `rtnl_link_stats64`.
const RX_PACKETS: usize = 0;
const RX_DROPPED: usize = 6;
const RX_OVER_ERRORS: usize = 11;
const RX_CRC_ERRORS: usize = 12;
const RX_FRAME_ERRORS: usize = 13;
const RX_FIFO_ERRORS: usize = 14;
const RX_MISSED_ERRORS: usize = 15;

// Constants from `linux/ethtool.h`.
const ETHTOOL_GTSO: u32 = 0x1e;
const ETHTOOL_GGSO: u32 = 0x23;
const ETHTOOL_GFLAGS: u32 = 0x25;
const ETHTOOL_GGRO: u32 = 0x2b;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
const ETH_FLAG_LRO: u32 = 1 << 15;

/// An offload, and how to find out whether it is enabled.
struct Offload {
    /// The name that `ethtool -K` uses.
    name: &'static str,
    /// The ethtool command that reads the setting.
    command: u32,
    /// The offload is enabled if any of these bits is set in the command's result.
    mask: u32,
}

/// The offloads that make a capture see several packets as one.
const MERGING_OFFLOADS: [Offload; 4] = [
    Offload { name: "gro", command: ETHTOOL_GGRO, mask: u32::MAX },
    Offload { name: "lro", command: ETHTOOL_GFLAGS, mask: ETH_FLAG_LRO },
    Offload { name: "tso", command: ETHTOOL_GTSO, mask: u32::MAX },
    Offload { name: "gso", command: ETHTOOL_GGSO, mask: u32::MAX },
];

/// An rtnetlink socket. The ethtool `ioctl` works on any socket, so it uses this socket too.
pub struct Netlink {
    socket: Socket,
    receive_buffer: Vec<u8>,
}

impl Netlink {
    pub fn new() -> io::Result<Netlink> {
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(Protocol::from(libc::NETLINK_ROUTE)))?;
        Ok(Netlink { socket, receive_buffer: vec![0; RECEIVE_BUFFER_BYTES] })
    }

    /// Returns the interface with this index, or every interface for [`ALL_INTERFACES`]. `offloads` is left empty.
    pub fn devices(&mut self, index: u32) -> io::Result<Vec<NetDevice>> {
        let mut devices = Vec::new();
        self.query(libc::RTM_GETLINK, index, |body| devices.push(parse_link(body)))?;
        Ok(devices)
    }

    /// Returns whether the host uses an interface for its own traffic. The link-local IPv6 address that every interface
    /// gets does not count, and neither do the routes that the kernel derives from addresses.
    pub fn has_address_or_route(&mut self, index: u32) -> io::Result<bool> {
        let mut is_used = false;
        self.query(libc::RTM_GETADDR, ALL_INTERFACES, |body| {
            let is_link_local = bytes_at(body, ADDRESS_FAMILY) == [libc::AF_INET6 as u8]
                && bytes_at(body, ADDRESS_SCOPE) == [libc::RT_SCOPE_LINK];
            is_used |= bytes_at(body, ADDRESS_INDEX) == index.to_ne_bytes() && !is_link_local;
        })?;
        self.query(libc::RTM_GETROUTE, ALL_INTERFACES, |body| {
            let interface = find_attribute(body.get(ROUTE_HEADER_BYTES..).unwrap_or_default(), libc::RTA_OIF);
            is_used |=
                interface == Some(&index.to_ne_bytes()) && bytes_at(body, ROUTE_PROTOCOL) != [libc::RTPROT_KERNEL];
        })?;
        Ok(is_used)
    }

    /// Sends a request, and passes the body of each message of the reply to `visit`.
    fn query(&mut self, message_type: u16, index: u32, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        self.socket.send(&get_request(message_type, index))?;
        loop {
            let length = retry_on_interrupt(|| self.socket.read(&mut self.receive_buffer))?;
            for message in messages(&self.receive_buffer[..length]) {
                let body = message.get(MESSAGE_HEADER_BYTES..).unwrap_or_default();
                match i32::from(u16::from_ne_bytes(bytes_at(message, MESSAGE_TYPE))) {
                    libc::NLMSG_DONE => return Ok(()),
                    libc::NLMSG_ERROR => {
                        let negative_errno = i32::from_ne_bytes(bytes_at(body, 0));
                        return Err(io::Error::from_raw_os_error(-negative_errno));
                    }
                    _ => visit(body),
                }
                // A dump ends with `NLMSG_DONE`, whereas the reply for one interface is a single message.
                if index != ALL_INTERFACES {
                    return Ok(());
                }
            }
        }
    }

    /// Returns the number of receive queues of an interface, or 1 if its driver does not report the number.
    pub fn receive_queue_count(&self, interface: &str) -> u32 {
        // `ethtool_channels` holds the command, four maximums, and the counts of RX, TX, other and combined channels.
        match self.ethtool(interface, ETHTOOL_GCHANNELS) {
            Ok([_, _, _, _, _, rx_count, _, _, combined_count]) => (rx_count + combined_count).max(1),
            Err(_) => 1,
        }
    }

    /// Returns the names of the interface's enabled offloads that merge packets.
    pub fn merging_offloads(&self, interface: &str) -> Vec<&'static str> {
        let is_enabled = |offload: &&Offload| {
            self.ethtool(interface, offload.command).is_ok_and(|[_, value]| value & offload.mask != 0)
        };
        MERGING_OFFLOADS.iter().filter(is_enabled).map(|offload| offload.name).collect()
    }

    /// Runs an ethtool command. `N` must be the size of the command's struct in words, including the command itself.
    fn ethtool<const N: usize>(&self, interface: &str, command: u32) -> io::Result<[u32; N]> {
        let mut words = [0; N];
        words[0] = command;
        let mut request = libc::ifreq {
            ifr_name: [0; _],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
        };
        // The last byte of the name stays zero.
        for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
            *slot = byte as _;
        }
        // SAFETY: `request` points to `words`, which has the size of the struct that the kernel reads and writes for
        // this command.
        check_status(unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
        Ok(words)
    }
}

/// Builds a request for one link, or with [`ALL_INTERFACES`] for a dump of all links, addresses or routes. The kernel
/// reads only the address family from the body of a request for a dump.
fn get_request(message_type: u16, index: u32) -> [u8; MESSAGE_HEADER_BYTES + LINK_HEADER_BYTES] {
    let dump_flag = if index == ALL_INTERFACES { libc::NLM_F_DUMP } else { 0 };
    let flags = (libc::NLM_F_REQUEST | dump_flag) as u16;
    let mut request = [0; MESSAGE_HEADER_BYTES + LINK_HEADER_BYTES];
    let length = request.len() as u32;
    request[MESSAGE_LENGTH..][..4].copy_from_slice(&length.to_ne_bytes());
    request[MESSAGE_TYPE..][..2].copy_from_slice(&message_type.to_ne_bytes());
    request[MESSAGE_FLAGS..][..2].copy_from_slice(&flags.to_ne_bytes());
    request[MESSAGE_HEADER_BYTES + LINK_INDEX..][..4].copy_from_slice(&index.to_ne_bytes());
    request
}

/// Parses the body of a message about a link, which is an `ifinfomsg` followed by attributes.
fn parse_link(body: &[u8]) -> NetDevice {
    let flags = i32::from_ne_bytes(bytes_at(body, LINK_FLAGS));
    let mut device = NetDevice {
        index: u32::from_ne_bytes(bytes_at(body, LINK_INDEX)),
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0,
        ..NetDevice::default()
    };
    for attribute in attributes(body.get(LINK_HEADER_BYTES..).unwrap_or_default()) {
        let value = &attribute[ATTRIBUTE_HEADER_BYTES..];
        match u16::from_ne_bytes(bytes_at(attribute, ATTRIBUTE_TYPE)) {
            libc::IFLA_IFNAME => device.name = String::from_utf8_lossy(value).trim_end_matches('\0').into(),
            libc::IFLA_MTU => device.mtu = u32::from_ne_bytes(bytes_at(value, 0)),
            libc::IFLA_ADDRESS => device.mac_address = value.try_into().ok(),
            libc::IFLA_CARRIER_CHANGES => device.carrier_changes = u32::from_ne_bytes(bytes_at(value, 0)),
            libc::IFLA_XDP => {
                device.has_generic_xdp = find_attribute(value, IFLA_XDP_ATTACHED) == Some(&[XDP_ATTACHED_SKB])
            }
            libc::IFLA_STATS64 => {
                let counter = |index: usize| u64::from_ne_bytes(bytes_at(value, 8 * index));
                // `rx_errors` and `rx_length_errors` are left out, because some drivers count frames in them that they
                // still deliver, such as frames with a bad transport checksum. Drivers differ in which counter of a pair
                // they use, and some count a frame in both.
                let corrupt = counter(RX_CRC_ERRORS).max(counter(RX_FRAME_ERRORS));
                let overflowed = counter(RX_OVER_ERRORS).max(counter(RX_FIFO_ERRORS));
                device.missed = corrupt.saturating_add(overflowed).saturating_add(counter(RX_MISSED_ERRORS));
                device.received = counter(RX_PACKETS);
                device.dropped = counter(RX_DROPPED);
            }
            _ => {}
        }
    }
    device
}

/// Splits a datagram into its messages.
fn messages(datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_padded(datagram, |message| u32::from_ne_bytes(bytes_at(message, MESSAGE_LENGTH)) as usize)
}

/// Splits the end of a message into its attributes.
fn attributes(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_padded(bytes, |attribute| u16::from_ne_bytes(bytes_at(attribute, ATTRIBUTE_LENGTH)).into())
}

/// Returns the value of the first attribute of a type.
fn find_attribute(bytes: &[u8], attribute_type: u16) -> Option<&[u8]> {
    let attribute =
        attributes(bytes).find(|attribute| bytes_at(attribute, ATTRIBUTE_TYPE) == attribute_type.to_ne_bytes())?;
    Some(&attribute[ATTRIBUTE_HEADER_BYTES..])
}

/// Splits `bytes` into items that each start with their length and are padded to a multiple of 4 bytes.
///
/// The iteration stops at an item that is truncated, or that is too short to hold even an attribute header.
fn split_padded(mut bytes: &[u8], read_length: fn(&[u8]) -> usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = bytes.get(..read_length(bytes)).filter(|item| item.len() >= ATTRIBUTE_HEADER_BYTES)?;
        bytes = bytes.get(item.len().next_multiple_of(4)..).unwrap_or_default();
        Some(item)
    })
}

/// Returns the `N` bytes at `offset`, or zeros if `bytes` is too short.
fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}
