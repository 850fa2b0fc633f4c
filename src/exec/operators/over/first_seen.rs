//! The state behind `first_seen`: two Bloom filters that remember the values of a long period in bounded memory.
//!
//! New values go into the current filter. When that filter is as old as the function's memory, or is full, it replaces the
//! previous filter. A value is therefore remembered for between one and two periods after it was last seen.

use crate::sketch::BloomFilter;
use crate::sql::physical::FirstSeen;
use crate::types::ScalarRef;

const FORMAT_VERSION: i64 = 1;

pub struct FirstSeenState {
    current: BloomFilter,
    previous: BloomFilter,
    /// The number of distinct values in `current`.
    value_count: usize,
    /// The times from which the two filters have every value.
    current_start: i64,
    previous_start: i64,
}

impl FirstSeenState {
    pub fn new(spec: FirstSeen, time: i64) -> FirstSeenState {
        let [current, previous] = [spec.capacity; 2].map(BloomFilter::new);
        FirstSeenState { current, previous, value_count: 0, current_start: time, previous_start: time }
    }

    /// Adds a value, and returns whether it is new. Returns `None` while the filters cover less than the learning period.
    /// Sets `has_forgotten_early` if a full filter has displaced values that should still be remembered.
    pub fn evaluate(
        &mut self,
        spec: FirstSeen,
        value_hash: u64,
        time: i64,
        has_forgotten_early: &mut bool,
    ) -> Option<bool> {
        let is_in_current = self.current.contains(value_hash);
        let is_known = is_in_current || self.previous.contains(value_hash);
        let has_learned = time.saturating_sub(self.previous_start) >= spec.learning_ns;

        let is_old = time.saturating_sub(self.current_start) >= spec.memory_ns;
        let rotates = is_old || (!is_in_current && self.value_count >= spec.capacity);
        if rotates {
            *has_forgotten_early |= !is_old && self.previous.allocated_bytes() > 0;
            self.previous = std::mem::replace(&mut self.current, BloomFilter::new(spec.capacity));
            self.previous_start = std::mem::replace(&mut self.current_start, time);
            self.value_count = 0;
        }
        if rotates || !is_in_current {
            self.current.insert(value_hash);
            self.value_count += 1;
        }
        has_learned.then_some(!is_known)
    }

    pub fn bytes(&self) -> usize {
        size_of::<FirstSeenState>() + self.current.allocated_bytes() + self.previous.allocated_bytes()
    }

    /// Returns the state as encoded scalars. The layout is stored in checkpoints:
    ///
    /// ```text
    /// format version | value count | current start | previous start | current filter | previous filter
    /// ```
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for word in [FORMAT_VERSION, self.value_count as i64, self.current_start, self.previous_start] {
            ScalarRef::Inline(word).encode(&mut out);
        }
        for filter in [&self.current, &self.previous] {
            let mut encoded = Vec::new();
            filter.encode(&mut encoded);
            ScalarRef::Bytes(&encoded).encode(&mut out);
        }
        out
    }

    pub fn decode(spec: FirstSeen, encoded: &[u8]) -> Option<FirstSeenState> {
        let mut scalars = ScalarRef::decode_all(encoded);
        let mut next_word = || scalars.next()?.as_word();
        next_word().filter(|&version| version == FORMAT_VERSION)?;
        let (value_count, current_start, previous_start) = (next_word()? as usize, next_word()?, next_word()?);
        let mut state = FirstSeenState { value_count, current_start, ..FirstSeenState::new(spec, previous_start) };
        state.current.merge_encoded(scalars.next()?.as_bytes())?;
        state.previous.merge_encoded(scalars.next()?.as_bytes())?;
        Some(state)
    }
}
