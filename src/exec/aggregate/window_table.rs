//! The groups that a GROUP BY holds for one window.

use super::state_arena::StateArena;
use crate::exec::hash_table::GroupTable;

/// The hash table and the heap states of one window.
pub struct WindowTable {
    /// The value of the window column, such as `time/60`.
    pub value: i64,
    /// The event time at which the window ends.
    pub end: i64,
    /// The number of groups, including any that have already been drained from `table`.
    pub group_count: usize,
    /// The number of input rows, ignoring their weights.
    pub input_rows: usize,
    pub table: GroupTable,
    pub arena: StateArena,
    /// The sum of the thresholds of all prunings, which is the maximum weight that any key can have lost. `None` if the
    /// window has never been pruned. Each state in a pruned table has one extra word (see `pruning`).
    pub pruned_weight: Option<u64>,
}

impl WindowTable {
    /// Creates a window from a table that must be empty.
    pub fn new(value: i64, end: i64, table: GroupTable) -> WindowTable {
        WindowTable {
            value,
            end,
            group_count: 0,
            input_rows: 0,
            table,
            arena: StateArena::default(),
            pruned_weight: None,
        }
    }

    pub fn is_pruned(&self) -> bool {
        self.pruned_weight.is_some()
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.arena.bytes()
    }

    /// Returns the size of the key strings and the heap states, which a limit on the number of groups does not bound.
    pub fn variable_bytes(&self) -> usize {
        self.table.string_bytes() + self.arena.bytes()
    }

    /// Returns the number of bytes by which `incoming_rows` more rows may grow the window.
    pub fn growth_bytes(&self, incoming_rows: usize) -> usize {
        // Heap states grow by doubling, like the table.
        self.table.growth_bytes(incoming_rows) + self.arena.bytes()
    }

    /// Returns whether the heap states take more memory than the table does.
    pub fn is_mostly_heap_states(&self) -> bool {
        self.arena.bytes() > self.table.bytes()
    }
}
