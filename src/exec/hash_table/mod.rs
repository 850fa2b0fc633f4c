//! Hash tables for grouping, joining and per-key state.

mod dictionary;
mod group_table;
mod hash_index;
mod key;
mod keyed_state;
mod slots;

pub use group_table::{GroupTable, Hits, Prober};
pub use hash_index::{BLOCK, HashIndex};
pub use key::WIDE;
pub use keyed_state::{KeyedState, StateKey, StateSize, push_key};
