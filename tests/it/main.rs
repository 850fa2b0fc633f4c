//! The tests that drive the `wireql` binary, in one program so that they link once.

#[cfg(target_os = "linux")]
mod actions;
#[cfg(target_os = "linux")]
mod browser;
mod captures;
mod cases;
#[cfg(target_os = "linux")]
mod checkpoints;
#[cfg(all(target_os = "linux", feature = "cluster"))]
mod cluster;
mod command;
mod compatibility;
mod connections;
#[cfg(target_os = "linux")]
mod console;
#[cfg(target_os = "linux")]
mod delivery;
mod detectors;
mod doctor;
#[cfg(target_os = "linux")]
mod faults;
mod files;
mod flows;
#[cfg(target_os = "linux")]
mod http;
mod inputs;
#[cfg(target_os = "linux")]
mod kernel;
mod life_cycle;
#[cfg(target_os = "linux")]
mod live;
mod memory;
mod messages;
mod mirrors;
mod naive;
#[cfg(target_os = "linux")]
mod namespace;
mod oracle;
mod overload;
#[cfg(target_os = "linux")]
mod page;
mod random_queries;
mod rotation;
#[cfg(target_os = "linux")]
mod rsyslog;
mod saving;
#[cfg(target_os = "linux")]
mod service;
mod settings;
mod sharing;
mod shedding;
#[cfg(target_os = "linux")]
mod syslog;
mod tables;
mod times;
mod traffic;
mod wire;
mod wrapping;
