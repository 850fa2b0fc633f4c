//! The web console and its API.

#[cfg(target_os = "linux")]
mod api;
#[cfg(target_os = "linux")]
mod http;
#[cfg(target_os = "linux")]
mod stale_views;
#[cfg(target_os = "linux")]
mod web_ui;
