//! Parses the headers that come before a frame's IP header.
//!
//! Each protocol has a `parse_*` function. The function takes the bytes from the start of its header, and returns the
//! header's length and the [`HeaderKind`] of the next header. It stores any values that queries can read, such as a
//! VLAN id, in an [`Encapsulation`]. [`Encapsulation::find_ip`] calls these functions in turn until it reaches IP:
//!
//! ```text
//! offset  0  Ethernet  length 14, next VlanTag    stores the MAC addresses
//! offset 14  VlanTag   length  4, next Mpls       stores the VLAN id and the EtherType
//! offset 18  Mpls      length  4, next Ip         stores the label
//! offset 22  Ip
//! ```
//!
//! To support another protocol, add a variant to `HeaderKind`, write its parser, call the parser in `header_chain.rs`,
//! and return the new variant from the parser of the header that precedes it.

mod encapsulation;
pub mod ethernet;
mod header_chain;
mod link_type;
mod mac;
pub mod mpls;
pub mod ppp;
mod pseudo_header;
mod wlan;

pub use encapsulation::{Encapsulation, HeaderKind};
pub use link_type::{Interface, LinkType};
pub use mac::{MacAddress, format_mac};
