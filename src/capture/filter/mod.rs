//! Decides which frames reach the queries, and which worker receives each frame.
//!
//! Two steps run in the kernel, as classic BPF programs on AF_PACKET sockets. Both affect only speed, and a
//! [`KernelConfigurator`] can replace them during a run:
//!
//! - The [`fanout`] program chooses a worker for each frame, according to a [`Steering`].
//! - The [`socket_filter`] drops or truncates frames before they are copied, according to a [`KernelFilter`].
//!
//! Two steps run in user space, for files and interfaces alike:
//!
//! - The [`Preprocessor`] applies `--filter` (a [`PcapFilter`]) and then `--decap`.
//! - The [`Deduplicator`] applies `--dedup`. Unlike the preprocessor, it depends on the order of the frames.

#[cfg(target_os = "linux")]
mod assembler;
mod dedup;
#[cfg(target_os = "linux")]
pub mod fanout;
mod kernel_config;
mod pcap_filter;
mod preprocess;
#[cfg(target_os = "linux")]
mod simple_frames;
#[cfg(target_os = "linux")]
pub mod socket_filter;

pub use dedup::Deduplicator;
pub use kernel_config::{KernelConfigurator, KernelFilter, Reassignment, Steering};
pub use pcap_filter::PcapFilter;
pub use preprocess::Preprocessor;
