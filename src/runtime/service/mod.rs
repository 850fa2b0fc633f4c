//! Makes the process a well-behaved service: handles signals, notifies systemd, and returns free memory to the system.

mod heap_trimmer;
mod signals;
mod systemd;

pub use heap_trimmer::HeapTrimmer;
pub use systemd::SystemdNotifier;
