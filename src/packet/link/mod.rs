//! Link-layer headers.

pub mod ethernet;
mod link_type;
pub mod mpls;
pub mod ppp;
pub mod pseudo_header;
pub mod wlan;

pub use link_type::{Interface, LinkType};
