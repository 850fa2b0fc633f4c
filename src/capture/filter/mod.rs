//! Packet filters, in the kernel and in user space.

#[cfg(target_os = "linux")]
mod bpf;
mod dedup;
mod kernel_config;
#[cfg(target_os = "linux")]
mod kernel_filter;
mod pcap_filter;
mod preprocess;
#[cfg(target_os = "linux")]
pub mod steering;

pub use dedup::Deduplicator;
pub use kernel_config::{KernelConfigurator, KernelFilter, Reassignment, Steering};
pub use pcap_filter::{BpfInstruction, PcapFilter};
pub use preprocess::Preprocessor;
