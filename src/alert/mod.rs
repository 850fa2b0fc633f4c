//! Alerts: their life cycle, their syslog messages, and their delivery.

mod delivery;
mod desk;
mod event;
mod life;
mod message;
mod receiver;
mod spool;
mod store;
mod tls;
mod transport;
mod wider;

pub use delivery::{Delivery, Syslog};
pub use desk::Desk;
pub use event::{Datum, Event, Evidence};
pub use message::{FACILITIES, Style};
pub use receiver::Receiver;
pub use store::{Request, Silence, Store};
