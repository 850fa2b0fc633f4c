//! A range predicate on an integer. Both the query engine and the kernel's packet filter can evaluate this form.

/// The predicate `low <= (word & mask) <= high`, or its negation.
///
/// For example, `destPort < 1024` is a range with all mask bits set, and `flags & 2 = 2` has the mask 2 and the range
/// from 2 to 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeTest {
    pub mask: i64,
    pub low: i64,
    pub high: i64,
    /// True if the predicate holds inside the range, and false if it holds outside the range.
    pub is_within: bool,
}
