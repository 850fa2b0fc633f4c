//! Formats alerts as syslog messages and delivers them.

mod delivery;
mod message;
mod receiver;
mod tls;
mod transport;

pub use delivery::{DeliveryStats, Syslog};
pub use message::{FACILITIES, MessageStyle};
pub use receiver::SyslogReceiver;
