//! The tests that drive the `wireql` binary, in one program so that they link once.

mod cases;
mod command;
#[cfg(target_os = "linux")]
mod delivery;
mod detectors;
mod doctor;
#[cfg(target_os = "linux")]
mod faults;
mod files;
mod inputs;
#[cfg(target_os = "linux")]
mod kernel;
mod life_cycle;
#[cfg(target_os = "linux")]
mod live;
mod memory;
mod mirrors;
mod naive;
#[cfg(target_os = "linux")]
mod namespace;
mod oracle;
mod overload;
mod random_queries;
#[cfg(target_os = "linux")]
mod rsyslog;
mod saving;
mod settings;
mod sharing;
mod shedding;
#[cfg(target_os = "linux")]
mod syslog;
mod tables;
mod times;
mod traffic;
mod wrapping;
