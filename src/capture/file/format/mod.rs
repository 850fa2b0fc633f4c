//! Parses the records of pcap and pcapng files.
//!
//! [`CaptureFormat`] is the common interface to [`Pcap`] and [`Pcapng`]. The parsers do no I/O. They *walk* over a
//! buffer from one record to the next, and return a [`WalkEnd`] with the position at which they stopped. A walk
//! can start at any record, which allows different threads to parse different parts of a file.

mod byte_order;
mod capture_format;
mod pcap;
mod pcapng;
mod walk;

pub use capture_format::CaptureFormat;
pub use pcap::{FILE_HEADER_BYTES, Pcap};
pub use pcapng::Pcapng;
pub use walk::{Corruption, WalkEnd};
