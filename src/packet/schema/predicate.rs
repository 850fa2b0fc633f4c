//! A condition on packets that is simple enough to be pushed down to a filter in the kernel.

use crate::types::RangeTest;

/// A condition on a frame's layers and packet fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PushdownPredicate {
    /// Every term is true. With no terms, every frame matches.
    All(Vec<PushdownPredicate>),
    /// At least one term is true. With no terms, no frame matches.
    Any(Vec<PushdownPredicate>),
    /// The frame has at least one of these `layer` bits.
    Layers(u16),
    /// The field with this column index is not NULL and passes the test.
    Field(usize, RangeTest),
}
