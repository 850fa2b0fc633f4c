//! Storage for the heap states of one table or one standalone group.

use super::heap_state::{AggregateSpec, HeapState};

/// The id in the state word of a group that has no heap state yet.
pub const NO_HEAP_STATE: u64 = 0;

/// The minimum capacity that a `Vec` of small elements would allocate.
const MIN_VEC_CAPACITY: usize = 4;

/// A list of heap states that tracks their total size. States are freed only when the whole arena is dropped.
///
/// The id of a state is its index plus one, so that a zeroed state word means [`NO_HEAP_STATE`].
#[derive(Default)]
pub struct StateArena {
    states: Vec<HeapState>,
    /// The memory that the states own, in addition to their elements in `states`.
    owned_bytes: usize,
}

impl StateArena {
    pub fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<HeapState>() + self.owned_bytes
    }

    /// Returns the state with this id, or `None` for [`NO_HEAP_STATE`].
    pub fn get(&self, id: u64) -> Option<&HeapState> {
        let index = (id as usize).checked_sub(1)?;
        self.states.get(index)
    }

    /// Calls `update` on the state with this id. If `id` is [`NO_HEAP_STATE`], first creates an empty state for `spec`
    /// and stores its id there.
    #[inline]
    pub fn upsert(&mut self, id: &mut u64, spec: &AggregateSpec, update: impl FnOnce(&mut HeapState)) {
        if *id == NO_HEAP_STATE {
            // The arena of a standalone group seldom needs as many states as a `Vec` would allocate at first.
            if self.states.len() < MIN_VEC_CAPACITY {
                self.states.reserve_exact(1);
            }
            let state = spec.new_state();
            self.owned_bytes += state.bytes();
            self.states.push(state);
            *id = self.states.len() as u64;
        }
        let state = &mut self.states[*id as usize - 1];
        self.owned_bytes -= state.bytes();
        update(state);
        self.owned_bytes += state.bytes();
    }
}
