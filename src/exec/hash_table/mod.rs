//! Hash tables for grouping, joining and per-key state.
//!
//! - [`GroupTable`] maps key columns to a fixed number of 64-bit state words, and is probed a batch at a time through a
//!   [`Prober`]. GROUP BY and joins use it. It is built from `key`, which packs the key columns into words, `slots`,
//!   which is the table itself, and `dictionary`, which replaces the strings in keys with ids.
//! - [`HashIndex`] maps a hash to the id of an entry that is stored elsewhere, and supports prefetching.
//! - [`KeyedState`] maps a key to any Rust value, one row at a time. Operators use it for state that outlives a window.

mod dictionary;
mod group_table;
mod hash_index;
mod key;
mod keyed_state;
mod slots;

pub use group_table::{GroupTable, ProbedRows, Prober};
pub use hash_index::{HashIndex, LOOKUP_BLOCK_LEN};
pub use keyed_state::{KeyedState, StateKey, StateSize, push_key};
