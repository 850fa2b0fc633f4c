//! The descriptions of the keys by which rows are grouped and sorted.

use crate::types::Type;

/// The type and the typical width of a group key or a join key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyShape {
    pub ty: Type,
    /// How many bits a typical value needs, or 0 for a byte string. This is an estimate that guides choices such as the
    /// packing of keys, and wider values still work.
    pub bits: u8,
}

/// One term of an ORDER BY.
#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    /// The index of the column to sort by.
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    /// Sorts by `column` in ascending order, with NULLs last.
    pub fn ascending(column: usize) -> SortKey {
        SortKey { column, descending: false, nulls_first: false }
    }
}
