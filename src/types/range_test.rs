//! A range test on an integer, the form of predicate that both the engine and the kernel filter can run.

/// Whether a word, with this mask, is from `low` to `high`; or whether it is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeTest {
    pub mask: i64,
    pub low: i64,
    pub high: i64,
    pub is_within: bool,
}
