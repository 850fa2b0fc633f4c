//! The registrations of the running command.
//!
//! The command owns its process, like the logger and the signal handlers do. The library's `Engine` does not use this value.

use std::sync::OnceLock;

use crate::registry::Extensions;

static EXTENSIONS: OnceLock<Extensions> = OnceLock::new();

/// Sets the registrations, before any subcommand runs.
pub fn install(extensions: Extensions) {
    EXTENSIONS.get_or_init(|| extensions);
}

pub fn installed() -> &'static Extensions {
    EXTENSIONS.get_or_init(Extensions::default)
}
