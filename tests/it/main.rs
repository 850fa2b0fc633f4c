//! The tests that drive the `wireql` binary, in one program so that they link once.

mod cases;
mod command;
mod files;
#[cfg(target_os = "linux")]
mod live;
mod naive;
#[cfg(target_os = "linux")]
mod namespace;
mod oracle;
mod random_queries;
mod settings;
mod shedding;
#[cfg(target_os = "linux")]
mod syslog;
mod traffic;
