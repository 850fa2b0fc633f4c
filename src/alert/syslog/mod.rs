//! Formats events as syslog messages and delivers them.
//!
//! A [`SyslogReceiver`] is a parsed `--syslog` URL. For each event and each receiver, [`SyslogFormatter`] writes a
//! message in the receiver's format, and [`SyslogClient`] appends the message to the receiver's spool. The receiver's
//! own thread takes the messages from the spool and writes them to a `SyslogConnection`, so a slow receiver delays no
//! other.

mod acknowledgment;
mod cef;
mod connection;
mod fields;
mod message;
mod receiver;
mod sender;
mod tls;

pub use message::{FACILITIES, SyslogFormatter};
pub use receiver::SyslogReceiver;
pub use sender::SyslogClient;
