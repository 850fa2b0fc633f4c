//! Hash tables for grouping, joining and per-key state.

mod dictionary;
mod group_table;
mod hash_index;
mod key;
mod keyed_state;
mod slots;

pub use group_table::{Hits, Prober, Table};
pub use hash_index::{BLOCK, Directory};
pub use key::WIDE;
pub use keyed_state::{Held, Key, Keyed, push_key};

