//! The registrations that every `Extensions` starts with.

use std::sync::LazyLock;

use super::extensions::Extensions;
use super::{bloom, graph, protocols};

impl Default for Extensions {
    fn default() -> Extensions {
        static BUILT_IN: LazyLock<Extensions> =
            LazyLock::new(|| Extensions::with_built_in(&[bloom::register, graph::register, protocols::register]));
        BUILT_IN.clone()
    }
}
