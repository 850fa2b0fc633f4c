//! Validates the options and builds the parts of a run from them.

pub mod actions;
pub mod queries;
pub mod service;
pub mod settings;
pub mod sinks;
pub mod source;

pub use settings::settings;
