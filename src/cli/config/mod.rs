//! The options of a run, which come from the command line and from the config file.
//!
//! [`Options`] declares each option once, as both a flag and a config key. [`load`] reads the config file and merges
//! it with the flags, and [`reload`] reads the file again during a run.

mod bgp;
mod deserialize;
mod file;
mod merge;
mod options;
mod routes;
mod run_mode;
mod values;

pub use bgp::{BgpConfig, MethodConfig, PeerConfig};
pub use file::{load, reload};
pub use options::Options;
pub use values::{
    Assignment, CoreList, FlowAddress, FormatName, MessageFields, NatsName, Network, Period, PointInTime, SocketAddress,
};
