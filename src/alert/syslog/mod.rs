//! Formats alerts as syslog messages and delivers them.

mod delivery;
mod message;
mod receiver;
mod tls;
mod transport;

pub use delivery::{Delivery, Syslog};
pub use message::{FACILITIES, Style};
pub use receiver::Receiver;

