//! Runs wireql and the real programs that the tests use beside it.

#[cfg(target_os = "linux")]
pub mod browser;
pub mod command;
#[cfg(target_os = "linux")]
pub mod http;
pub mod library;
#[cfg(target_os = "linux")]
pub mod namespace;
#[cfg(target_os = "linux")]
pub mod rsyslog;
