//! The tests that drive the `wireql` binary and library, in one program so that they link once.

mod alerts;
#[cfg(all(target_os = "linux", feature = "cluster"))]
mod cluster;
mod compatibility;
mod config;
mod console;
mod doctor;
mod engine;
mod flows;
mod history;
mod incidents;
mod input;
mod learning;
mod library;
mod live;
mod oracle;
mod output;
mod project;
mod streams;
mod support;
mod synopses;
