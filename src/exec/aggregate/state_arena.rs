//! Storage for the aggregate states that do not fit in the words of a group.
//!
//! Such a *heap state* is referred to by one word of its group. The lowest six bits of a reference are zero, and the
//! word is not 0. A function may therefore keep a small state directly in the same word, provided that it sets one of
//! those bits, and move the state to the arena only if it grows.

use std::any::Any;

use crate::types::simd;

const REFERENCE_SHIFT: u32 = 6;

/// The state of one aggregate for one group, if it is too large for the group's words.
pub trait HeapState: Any + Send {
    /// Returns the memory that the state owns, in addition to its own size.
    fn owned_bytes(&self) -> usize;
}

/// Returns whether a state word refers to a heap state.
#[inline(always)]
pub fn is_reference(word: u64) -> bool {
    (word != 0) & (word.trailing_zeros() >= REFERENCE_SHIFT)
}

fn index_of(reference: u64) -> usize {
    (reference >> REFERENCE_SHIFT) as usize - 1
}

/// Returns the memory of a boxed state, including the allocator's header.
fn total_bytes(state: &dyn HeapState) -> usize {
    size_of::<usize>() + size_of_val(state) + state.owned_bytes()
}

/// The heap states of one table, or of one standalone group. The arena tracks their total size.
#[derive(Default)]
pub struct StateArena {
    states: Vec<Option<Box<dyn HeapState>>>,
    /// The references whose states have been released.
    free_references: Vec<u64>,
    state_bytes: usize,
}

impl StateArena {
    pub fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<Box<dyn HeapState>>() + self.state_bytes
    }

    /// Returns the state that a word refers to, or `None` if the word is not a reference.
    #[inline]
    pub fn get<S: HeapState>(&self, word: u64) -> Option<&S> {
        if !is_reference(word) {
            return None;
        }
        let state: &dyn Any = self.states[index_of(word)].as_deref()?;
        state.downcast_ref()
    }

    /// Starts to load the state that a word refers to, if it is a reference.
    #[inline(always)]
    pub fn prefetch(&self, word: u64) {
        if is_reference(word)
            && let Some(Some(state)) = self.states.get(index_of(word))
        {
            simd::prefetch(std::ptr::from_ref(&**state).cast::<u8>());
        }
    }

    /// Stores a state, and returns the reference to it.
    pub fn insert(&mut self, state: impl HeapState) -> u64 {
        self.state_bytes += total_bytes(&state);
        let reference = self.free_references.pop().unwrap_or_else(|| {
            self.states.push(None);
            (self.states.len() as u64) << REFERENCE_SHIFT
        });
        self.states[index_of(reference)] = Some(Box::new(state));
        reference
    }

    /// Calls `update` on the state that `reference` refers to.
    #[inline]
    pub fn update<S: HeapState>(&mut self, reference: u64, update: impl FnOnce(&mut S)) {
        let state = self.states[index_of(reference)].as_deref_mut().map(|state| state as &mut dyn Any);
        if let Some(state) = state.and_then(<dyn Any>::downcast_mut::<S>) {
            self.state_bytes -= state.owned_bytes();
            update(state);
            self.state_bytes += state.owned_bytes();
        }
    }

    /// Frees the state that a word refers to. A word that is not a reference is ignored.
    #[inline]
    pub fn release(&mut self, word: u64) {
        if is_reference(word)
            && let Some(state) = self.states[index_of(word)].take()
        {
            self.state_bytes -= total_bytes(&*state);
            self.free_references.push(word);
        }
    }

    /// Moves the state that a word refers to into `target`, and updates the word.
    #[inline]
    pub fn move_to(&mut self, word: &mut u64, target: &mut StateArena) {
        if is_reference(*word)
            && let Some(state) = self.states[index_of(*word)].take()
        {
            let bytes = total_bytes(&*state);
            self.state_bytes -= bytes;
            target.state_bytes += bytes;
            target.states.push(Some(state));
            *word = (target.states.len() as u64) << REFERENCE_SHIFT;
        }
    }
}
