//! Running on many hosts: sensors append partial rows to a log, and aggregators run the high level on what it holds.

mod aggregator;
#[cfg(any(test, fuzzing))]
mod fuzzing;
mod log;
mod sensor;

pub use aggregator::{AggregatorSettings, Peers, follow, lead};
#[cfg(any(test, fuzzing))]
pub use fuzzing::read_anything;
pub use log::Broker;
pub use sensor::{Backlog, FrameEncoder, FrameSender};
