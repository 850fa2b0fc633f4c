//! Signals, systemd notifications and heap trimming.

mod heap_trimmer;
mod signals;
mod systemd;

pub use heap_trimmer::HeapTrimmer;
pub use systemd::Systemd;
