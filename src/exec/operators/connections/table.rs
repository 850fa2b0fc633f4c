//! A table of open connections in one form, with their timers.
//!
//! Each connection has one valid timer, for the second in its `timer` field. Timers are never cancelled. Instead, a
//! timer is ignored unless its connection's `timer` is still that second. A connection that has ended keeps its entry
//! until the table is compacted, and a later connection with the same key reuses that entry.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;

use bytemuck::Pod;

use super::connection::Connection;
use super::packet::protocol_of_key;
use crate::exec::hash_table::PackedTable;
use crate::sql::physical::ConnectionTracking;
use crate::types::time::SECOND;

/// The `timer` of an entry whose connection has ended.
const ENDED: i64 = i64::MIN;
/// A table with fewer entries is not worth compacting.
const MIN_ENTRIES_TO_COMPACT: usize = 64;

/// A form in which a table stores its connections.
pub trait StoredConnection: Pod {
    fn timer(&mut self) -> &mut i64;
    fn unpack(&self) -> Connection;
}

impl StoredConnection for Connection {
    #[inline(always)]
    fn timer(&mut self) -> &mut i64 {
        &mut self.timer
    }

    #[inline(always)]
    fn unpack(&self) -> Connection {
        *self
    }
}

/// The connections whose keys have `K` words, stored in the form `S`. A *position* is the index of an entry.
pub struct ConnectionTable<const K: usize, S> {
    entries: PackedTable,
    /// The positions of the connections to check in each second, oldest first.
    timers: BTreeMap<i64, VecDeque<u32>>,
    /// The timers of the connections that [`Self::end_early`] has passed over, and their number.
    spared_timers: BTreeMap<i64, VecDeque<u32>>,
    spared_count: usize,
    timer_count: usize,
    /// The number of entries whose connection has not ended.
    open_count: usize,
    form: PhantomData<S>,
}

impl<const K: usize, S: StoredConnection> ConnectionTable<K, S> {
    const STATE_WORDS: usize = size_of::<S>() / size_of::<u64>();
    const ENTRY_WORDS: usize = K + Self::STATE_WORDS;
    /// The approximate memory of one entry, including its part of the index and its timer.
    pub const BYTES_PER_ENTRY: usize = Self::ENTRY_WORDS * size_of::<u64>() + 20;

    /// Tables with the same `seed` give a key the same hash.
    pub fn new(seed: u64) -> Self {
        let entries = PackedTable::with_seed(K, Self::STATE_WORDS, seed);
        ConnectionTable {
            entries,
            timers: BTreeMap::new(),
            spared_timers: BTreeMap::new(),
            spared_count: 0,
            timer_count: 0,
            open_count: 0,
            form: PhantomData,
        }
    }

    #[inline(always)]
    pub fn entries(&self) -> &PackedTable {
        &self.entries
    }

    pub fn open_count(&self) -> usize {
        self.open_count
    }

    pub fn bytes(&self) -> usize {
        self.entries.bytes() + 2 * self.timer_count * size_of::<u32>()
    }

    /// Returns the position of a key's entry, whose connection may have ended.
    #[inline(always)]
    pub fn find(&self, hash: u64, key: &[u64; K]) -> Option<usize> {
        self.entries.find(hash, key).map(|state_offset| state_offset / Self::ENTRY_WORDS)
    }

    #[inline(always)]
    fn entry_mut(&mut self, position: usize) -> (&[u64], &mut S) {
        let (key, state) =
            self.entries.words_mut()[position * Self::ENTRY_WORDS..][..Self::ENTRY_WORDS].split_at_mut(K);
        (key, bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(state)))
    }

    /// Returns the connection at a position, unless it has ended.
    #[inline(always)]
    pub fn open_mut(&mut self, position: usize) -> Option<&mut S> {
        let (_, stored) = self.entry_mut(position);
        (*stored.timer() != ENDED).then_some(stored)
    }

    /// Returns the connection at a position, if it has this key and has not ended. The position may be beyond the table.
    #[inline(always)]
    pub fn open_with_key(&mut self, position: usize, key: &[u64; K]) -> Option<&mut S> {
        if position >= self.entries.len() {
            return None;
        }
        let (stored_key, stored) = self.entry_mut(position);
        let differing_bits =
            stored_key.iter().zip(key).fold(0, |bits, (stored_word, word)| bits | (stored_word ^ word));
        ((differing_bits == 0) & (*stored.timer() != ENDED)).then_some(stored)
    }

    /// Returns the key and the connection at a position, unless the connection has ended.
    pub fn open_at(&self, position: usize) -> Option<(&[u64], Connection)> {
        let (key, state) = self.entries.words()[position * Self::ENTRY_WORDS..][..Self::ENTRY_WORDS].split_at(K);
        let connection = bytemuck::from_bytes::<S>(bytemuck::cast_slice(state)).unpack();
        (connection.timer != ENDED).then_some((key, connection))
    }

    /// Stores a connection. `position` is the result of [`Self::find`]. The connection's timer is moved forward to
    /// `deadline` if necessary. A later deadline needs no new timer, because it is noticed when the old timer fires.
    #[inline(always)]
    pub fn store(&mut self, position: Option<usize>, hash: u64, key: &[u64; K], mut stored: S, deadline: i64) {
        let old_timer = position.map_or(ENDED, |position| *self.entry_mut(position).1.timer());
        let position = position.unwrap_or_else(|| self.entries.insert_new(hash, key) / Self::ENTRY_WORDS);
        self.open_count += usize::from(old_timer == ENDED);
        let deadline_second = deadline / SECOND;
        let needs_timer = old_timer == ENDED || deadline_second < old_timer;
        *stored.timer() = if needs_timer { deadline_second } else { old_timer };
        *self.entry_mut(position).1 = stored;
        if needs_timer {
            self.push_timer(deadline_second, position);
        }
    }

    #[inline(always)]
    fn push_timer(&mut self, second: i64, position: usize) {
        // In a flood, nearly all new timers are for the latest second.
        match self.timers.last_entry().filter(|latest| *latest.key() == second) {
            Some(latest) => latest.into_mut().push_back(position as u32),
            None => self.timers.entry(second).or_default().push_back(position as u32),
        }
        self.timer_count += 1;
    }

    /// Removes an open connection.
    #[inline(always)]
    pub fn remove(&mut self, position: usize) {
        *self.entry_mut(position).1.timer() = ENDED;
        self.open_count -= 1;
    }

    /// Returns the earliest second that has a timer.
    pub fn next_timer(&self) -> Option<i64> {
        self.timers.keys().next().into_iter().chain(self.spared_timers.keys().next()).min().copied()
    }

    /// Examines up to `max_timers` of the oldest connections, and ends them before their deadlines.
    ///
    /// A connection for which `is_spared(key, connection, is_room_plentiful)` is true stays until its deadline, as long as
    /// such connections are at most half of the table.
    #[inline(always)]
    pub fn end_early(
        &mut self,
        max_timers: usize,
        timeouts: &ConnectionTracking,
        mut is_spared: impl FnMut(&[u64], &Connection, bool) -> bool,
        mut on_end: impl FnMut(&[u64], Connection, i64),
    ) {
        let ends_spared = self.timers.is_empty() || self.spared_count > self.open_count / 2;
        let timers = if ends_spared { &mut self.spared_timers } else { &mut self.timers };
        let Some((second, mut positions)) = timers.pop_first() else { return };
        let count = max_timers.min(positions.len());
        self.timer_count -= count;
        self.spared_count -= if ends_spared { count } else { 0 };
        for position in positions.drain(..count) {
            let is_room_plentiful = self.spared_count < self.open_count / 4;
            let (key, stored) = self.entry_mut(position as usize);
            if *stored.timer() != second {
                continue;
            }
            let connection = stored.unpack();
            if !ends_spared && is_spared(key, &connection, is_room_plentiful) {
                self.spared_timers.entry(second).or_default().push_back(position);
                self.spared_count += 1;
                self.timer_count += 1;
            } else {
                on_end(key, connection, connection.deadline(protocol_of_key(key), timeouts));
                self.remove(position as usize);
            }
        }
        if !positions.is_empty() {
            if ends_spared { &mut self.spared_timers } else { &mut self.timers }.insert(second, positions);
        }
    }

    /// Fires up to `max_timers` timers of the earliest second. Each connection that ends is passed to `on_end` with its
    /// key and its deadline. A connection whose deadline is in a later second ends only if `ends_all` is set.
    #[inline(always)]
    pub fn fire_timers(
        &mut self,
        max_timers: usize,
        ends_all: bool,
        timeouts: &ConnectionTracking,
        mut on_end: impl FnMut(&[u64], Connection, i64),
    ) {
        let Some(second) = self.next_timer() else { return };
        if let Some(spared) = self.spared_timers.remove(&second) {
            self.spared_count -= spared.len();
            self.timers.entry(second).or_default().extend(spared);
        }
        let Some(mut positions) = self.timers.remove(&second) else { return };
        let count = max_timers.min(positions.len());
        self.timer_count -= count;
        for position in positions.drain(..count).map(|position| position as usize) {
            let (key, stored) = self.entry_mut(position);
            if *stored.timer() != second {
                continue;
            }
            let connection = stored.unpack();
            let deadline = connection.deadline(protocol_of_key(key), timeouts);
            if ends_all || deadline / SECOND <= second {
                on_end(key, connection, deadline);
                self.remove(position);
            } else {
                // The connection has had packets since the timer was set.
                *stored.timer() = deadline / SECOND;
                self.push_timer(deadline / SECOND, position);
            }
        }
        if !positions.is_empty() {
            self.timers.insert(second, positions);
        }
    }

    /// Removes the entries of the connections that have ended, once they are at least half of the table. The table keeps
    /// its memory if it is likely to need it again, and that memory is at most `max_bytes`.
    pub fn compact_if_half_ended(&mut self, max_bytes: usize) {
        if self.entries.len() >= (2 * self.open_count).max(MIN_ENTRIES_TO_COMPACT) {
            let keeps_memory = self.entries.capacity() < 8 * self.open_count && self.bytes() <= max_bytes;
            self.retain(keeps_memory, |_| true);
        }
    }

    /// Keeps the open connections for which `is_kept` returns true, oldest first, and drops the others without a row.
    pub fn retain(&mut self, keeps_memory: bool, mut is_kept: impl FnMut(&S) -> bool) {
        let is_kept = |_: &mut [u64], state: &mut [u64]| {
            let stored: &mut S = bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(&mut state[..Self::STATE_WORDS]));
            *stored.timer() != ENDED && is_kept(stored)
        };
        self.entries.retain_with(keeps_memory, is_kept);
        self.open_count = self.entries.len();

        // The positions have changed, so the timers are rebuilt.
        self.timers.clear();
        self.spared_timers.clear();
        self.spared_count = 0;
        self.timer_count = 0;
        for position in 0..self.open_count {
            let second = *self.entry_mut(position).1.timer();
            self.push_timer(second, position);
        }
    }
}
