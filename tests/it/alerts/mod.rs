//! The alert life cycle, its notifications, and the shipped detectors.

#[cfg(target_os = "linux")]
pub mod actions;
pub mod detectors;
mod life_cycle;
mod pcaps;
#[cfg(target_os = "linux")]
mod pending_clears;
mod ranking;
#[cfg(target_os = "linux")]
mod syslog_delivery;
#[cfg(target_os = "linux")]
mod syslog_format;
