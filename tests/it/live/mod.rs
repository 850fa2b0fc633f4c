//! Tests live capture on virtual interfaces, in network namespaces. These tests need root.

#[cfg(target_os = "linux")]
pub mod capture;
#[cfg(target_os = "linux")]
mod checkpoints;
#[cfg(target_os = "linux")]
mod isolation;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod link_failures;
#[cfg(target_os = "linux")]
mod service;
