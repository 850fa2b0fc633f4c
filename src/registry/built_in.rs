//! The registrations that every `Extensions` starts with.

use std::sync::LazyLock;

use super::extensions::Extensions;
use super::{bloom, evaluation, graph, protocols};

impl Default for Extensions {
    fn default() -> Extensions {
        static BUILT_IN: LazyLock<Extensions> = LazyLock::new(|| {
            Extensions::with_built_in(&[bloom::register, evaluation::register, graph::register, protocols::register])
        });
        BUILT_IN.clone()
    }
}
