//! Routers' flow exports: NetFlow v5 and v9, IPFIX and sFlow v5.
//!
//! Records go straight into one flat form, with no allocation for a record or a field, and an exporter's state is bounded.

mod collector;
mod element;
mod netflow5;
mod record;
mod sets;
mod sflow;

pub use collector::{Collector, Exports, FlowSettings};
pub use record::FlowRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Format {
    Netflow5,
    Netflow9,
    Ipfix,
    Sflow,
}

impl Format {
    /// By the version with which a datagram begins.
    fn of(datagram: &[u8]) -> Option<Format> {
        match datagram.first_chunk::<4>()? {
            [0, 5, ..] => Some(Format::Netflow5),
            [0, 9, ..] => Some(Format::Netflow9),
            [0, 10, ..] => Some(Format::Ipfix),
            [0, 0, 0, 5] => Some(Format::Sflow),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        ["netflow5", "netflow9", "ipfix", "sflow"][self as usize]
    }
}
