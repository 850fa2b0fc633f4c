//! The hash table in which every stateful operator keeps its keys.
//!
//! - [`PackedTable`] maps keys of a fixed number of 64-bit words to states of a fixed number of words. Its entries are
//!   stored in a `word_buffer`, and found through a `hash_index`. Connection tracking uses this table directly.
//! - [`GroupTable`] maps key columns of any type to such states, and is probed a batch at a time through a [`Prober`].
//!   `key` packs the key columns into words, and `dictionary` replaces the strings in keys with ids. Aggregations,
//!   windows, joins and `OVER` use this table.
//! - [`EvictionRule`] chooses the groups that a table drops when memory is short.

mod dictionary;
mod eviction_rule;
mod group_table;
mod hash_index;
mod key;
mod packed_table;
mod word_buffer;

pub use eviction_rule::{EvictionRank, EvictionRule};
pub use group_table::{FORMS, GroupList, GroupRef, GroupTable, ProbedRows, Prober};
pub use packed_table::PackedTable;
pub use word_buffer::WordBuffer;
