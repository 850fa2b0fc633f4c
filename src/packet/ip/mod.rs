//! IP, transport and tunnel headers.

mod gre;
pub mod ipv4;
pub mod ipv6;
pub mod transport;
pub mod tunnel;

pub use transport::flag;
pub use tunnel::MAX_TUNNELS;
