//! The web console and its API.

#[cfg(target_os = "linux")]
mod actions;
#[cfg(target_os = "linux")]
mod api;
#[cfg(target_os = "linux")]
mod flows;
#[cfg(target_os = "linux")]
mod http;
#[cfg(target_os = "linux")]
mod investigation;
#[cfg(target_os = "linux")]
mod page;
#[cfg(target_os = "linux")]
mod results;
#[cfg(target_os = "linux")]
mod stale_views;
#[cfg(target_os = "linux")]
mod web_ui;
