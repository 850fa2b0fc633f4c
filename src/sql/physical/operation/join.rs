//! The description of a join of two inputs.

use super::keys::KeyShape;
pub use crate::sql::parser::ast::JoinKind;
use crate::sql::physical::expr::Expr;

/// A hash join whose matches are bounded in time. Side 0 is the left input, and side 1 is the right input.
///
/// - Input, on each side: the pane, the keys, the band value if the join has a band, and then any other columns.
/// - Results: all the columns of the left input, followed by all the columns of the right input.
#[derive(Clone, Debug)]
pub struct JoinSpec {
    pub kind: JoinKind,
    /// The keys that must be equal on both sides.
    pub keys: Vec<KeyShape>,
    /// How far apart in time two matching rows can be. Without a band, two rows match only if their panes are equal.
    pub band: Option<Band>,
    /// A further condition for a match, over the result columns. An inner join never has one, because the edges that
    /// leave the join can filter its pairs with the same effect.
    pub condition: Option<Expr>,
    /// The number of columns in the left input, which is also the index of the right side's first result column.
    pub left_width: usize,
}

/// The bounds of a band join, in the units of the band value.
///
/// For example, `r.time BETWEEN l.time - 1 AND l.time + 5` allows differences from -1 to 5.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    /// The minimum of the right row's band value minus the left row's, inclusive.
    pub min_difference: i64,
    /// The maximum of the right row's band value minus the left row's, inclusive.
    pub max_difference: i64,
    /// For each side, the number of panes after its own for which a row is retained, because it can still find a match.
    pub retained_panes: [i64; 2],
}

impl Band {
    /// Returns the greater of the two sides' `retained_panes`.
    pub fn max_retained_panes(&self) -> i64 {
        let [left, right] = self.retained_panes;
        left.max(right)
    }
}
