//! The table of open connections: a slab of entries, and a hash index into the slab.
//!
//! A connection's id is its index in the slab. The id stays the same while the connection is open, so timers can refer
//! to it. The id is reused after the connection has been removed.

use super::connection::Connection;
use super::packet::{ConnectionKey, TrackedPacket};
use crate::exec::hash_table::HashIndex;
use crate::types::simd;

/// The value of [`Connection::timer`] that marks a free entry. No real timer has this value.
const FREE_ENTRY: i64 = i64::MIN;
const CACHE_LINE_BYTES: usize = 64;

/// The estimated memory use of one connection: its entry, plus its slots in the index and its timer.
pub const BYTES_PER_CONNECTION: usize = size_of::<ConnectionEntry>() + 40;

/// An open connection and its key.
#[derive(Clone, Copy)]
pub struct ConnectionEntry {
    pub key: ConnectionKey,
    pub connection: Connection,
}

/// The open connections of one shard.
#[derive(Default)]
pub struct ConnectionTable {
    index: HashIndex,
    /// The hash has a random key, so that a sender cannot choose 5-tuples that collide.
    hasher: ahash::RandomState,
    entries: Vec<ConnectionEntry>,
    free_ids: Vec<u32>,
}

impl ConnectionTable {
    /// Fills `hashes` with the hashes of the packets' keys, and starts to load their connections into the CPU cache.
    pub fn hash_and_prefetch(&self, packets: &[TrackedPacket], hashes: &mut Vec<u64>) {
        hashes.clear();
        hashes.extend(packets.iter().map(|packet| self.hasher.hash_one(packet.key)));
        for &hash in hashes.iter() {
            self.index.prefetch(hash);
        }
        // Comparing keys would wait for the entry to load, so the first entry with a matching hash is prefetched.
        for id in hashes.iter().filter_map(|&hash| self.index.find(hash, |_| true)) {
            let entry = self.entries.as_ptr().wrapping_add(id as usize).cast::<u8>();
            // An entry may span three cache lines.
            for offset in [0, CACHE_LINE_BYTES, size_of::<ConnectionEntry>() - 1] {
                simd::prefetch(entry.wrapping_add(offset));
            }
        }
    }

    /// Returns the id of the connection with `key`. `hash` must come from [`Self::hash_and_prefetch`].
    #[inline]
    pub fn find(&self, hash: u64, key: &ConnectionKey) -> Option<u32> {
        self.index.find(hash, |id| self.entries[id as usize].key == *key)
    }

    /// Adds a connection whose key is not in the table, and returns its id.
    pub fn insert(&mut self, key: ConnectionKey, connection: Connection) -> u32 {
        let id = self.free_ids.pop().unwrap_or(self.entries.len() as u32);
        match self.entries.get_mut(id as usize) {
            Some(entry) => *entry = ConnectionEntry { key, connection },
            None => self.entries.push(ConnectionEntry { key, connection }),
        }
        self.index.insert(self.hasher.hash_one(key), id);
        id
    }

    /// Returns the entry with an id. If the connection has been removed, its `timer` matches no second.
    #[inline]
    pub fn entry_mut(&mut self, id: u32) -> &mut ConnectionEntry {
        &mut self.entries[id as usize]
    }

    pub fn remove(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.connection.timer = FREE_ENTRY;
        self.index.remove(self.hasher.hash_one(entry.key), id);
        self.free_ids.push(id);
    }

    /// Iterates over the open connections.
    pub fn iter(&self) -> impl Iterator<Item = &ConnectionEntry> {
        self.entries.iter().filter(|entry| entry.connection.timer != FREE_ENTRY)
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Returns how many connections the slab can hold before it grows.
    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes()
            + self.capacity() * size_of::<ConnectionEntry>()
            + self.free_ids.capacity() * size_of::<u32>()
    }
}
