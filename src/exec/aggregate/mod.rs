//! Aggregate functions and GROUP BY.
//!
//! [`HashAggregation`] is the GROUP BY operator. It keeps a hash table for each open window, and uses [`Aggregates`] to
//! update the states in the table's slots. `Aggregates` has one accumulator for each aggregate function of the stage.
//! [`AggregateState`] holds the same states for a single group that is not in a table, such as a session.
//!
//! # States and partials
//!
//! The state of a group is an array of 64-bit words. Word 0 is the group's weighted row count, and each accumulator
//! owns zero or more of the words that follow. A state that does not fit in a few words, such as a sketch, is a *heap
//! state*. It is stored in an arena beside the table, and its word holds an id in that arena.
//!
//! A *partial* is a group's state written as a row of an ordinary batch, with one column for each word. Partials can be
//! merged in any order, so workers, shards and checkpoints all exchange state in this form.
//!
//! For example, `SELECT count(*), sum(x), median(y) ... GROUP BY time/60, k` has these layouts, if `x` is an integer
//! and both `x` and `y` may be NULL:
//!
//! ```text
//! column    0        1    2            3            4          5          6            7
//! input     pane     k    x            y
//! partial   pane     k    row count    NULLs in x   sum, low   sum, high  NULLs in y   serialised heap state
//! result    window   k    count(*)     sum(x)       median(y)
//! ```
//!
//! Checkpoints and the cluster log store partials, so their layout is a stored format.

mod accumulator;
mod aggregates;
mod hash_aggregation;
mod heap_result;
mod heap_state;
mod pruning;
mod state_arena;
mod window_table;

pub use aggregates::{AggregateState, Aggregates};
pub use hash_aggregation::HashAggregation;
