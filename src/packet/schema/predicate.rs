//! A predicate on packets that is simple enough to be pushed down to a filter in the kernel.

use crate::types::RangeTest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PushdownPredicate {
    All(Vec<PushdownPredicate>),
    Any(Vec<PushdownPredicate>),
    /// The frame has one of these layers.
    Layers(u16),
    /// The field is not NULL, and passes.
    Field(usize, RangeTest),
}
