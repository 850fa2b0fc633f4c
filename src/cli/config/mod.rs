//! Command-line options and the config file.

mod deserialize;
mod file;
mod merge;
mod options;
mod values;

pub use file::{complete, reread};
pub use options::Options;
pub use values::{Address, Assignment, FlowAddress, Period};
