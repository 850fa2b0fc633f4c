//! The connections that are open, each under a number that lasts as long as it does.

use super::state::{Connection, Key, Packet};
use crate::exec::hash_table::HashIndex;
use crate::types::simd;

/// The timer of a place that is free.
const FREE: i64 = i64::MIN;
/// With its slots in the directory and its timer.
pub const CONNECTION_BYTES: usize = size_of::<(Key, Connection)>() + 40;

#[derive(Default)]
pub struct Open {
    directory: HashIndex,
    hasher: ahash::RandomState,
    places: Vec<(Key, Connection)>,
    free: Vec<u32>,
}

impl Open {
    /// Gives the hashes of some packets' keys, and begins to fetch their connections.
    pub fn look_ahead(&self, packets: &[Packet], hashes: &mut Vec<u64>) {
        hashes.clear();
        hashes.extend(packets.iter().map(|packet| self.hasher.hash_one(packet.key)));
        hashes.iter().for_each(|&hash| self.directory.prefetch(hash));
        for number in hashes.iter().filter_map(|&hash| self.directory.find(hash, |_| true)) {
            let place = self.places.as_ptr().wrapping_add(number as usize).cast::<u8>();
            [0, 64, size_of::<(Key, Connection)>() - 1]
                .into_iter()
                .for_each(|offset| simd::prefetch(place.wrapping_add(offset)));
        }
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &Key) -> Option<u32> {
        self.directory.find(hash, |number| self.places[number as usize].0 == *key)
    }

    pub fn add(&mut self, key: Key, connection: Connection) -> u32 {
        let number = self.free.pop().unwrap_or(self.places.len() as u32);
        match self.places.get_mut(number as usize) {
            Some(place) => *place = (key, connection),
            None => self.places.push((key, connection)),
        }
        self.directory.insert(self.hasher.hash_one(key), number);
        number
    }

    /// One that has been removed has a timer that matches none.
    #[inline]
    pub fn at(&mut self, number: u32) -> &mut (Key, Connection) {
        &mut self.places[number as usize]
    }

    pub fn remove(&mut self, number: u32) {
        let (key, connection) = &mut self.places[number as usize];
        connection.timer = FREE;
        self.directory.remove(self.hasher.hash_one(*key), number);
        self.free.push(number);
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Key, Connection)> {
        self.places.iter().filter(|(_, connection)| connection.timer != FREE)
    }

    pub fn len(&self) -> usize {
        self.directory.len()
    }

    /// How many it can have before it grows.
    pub fn capacity(&self) -> usize {
        self.places.capacity()
    }

    pub fn bytes(&self) -> usize {
        self.directory.bytes()
            + self.capacity() * size_of::<(Key, Connection)>()
            + self.free.capacity() * size_of::<u32>()
    }
}
