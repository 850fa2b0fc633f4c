//! The baseline of the heavy-flow race: the queries of `pairs.gsql`, written by hand for one core.
//!
//! The program reads only the traces of `tracegen`, and has no query language, options or error handling. Its run time
//! is therefore the cost of the work itself on this machine.
//!
//! ```sh
//! rustc -O -C target-cpu=native --edition 2024 heavy_flows.rs
//! ./heavy_flows TRACE.pcap           # prints tb,pairs,sum_now,sum_before for each minute
//! ./heavy_flows TRACE.pcap --floor   # only reads the file, and prints the number of packets
//! ```

mod pcap_reader;

use pcap_reader::for_each_frame;

const BATCH_SIZE: usize = 256;
const INITIAL_SLOTS: usize = 1024;
const TCP: u8 = 6;

/// The source address in the low half, and the destination address in the high half.
type Ipv4Pair = u64;
/// The source address in the first two words, and the destination address in the last two.
type Ipv6Pair = [u64; 4];

/// Hashes two words with a folded multiplication.
fn hash_pair(left: u64, right: u64) -> u64 {
    let product = u128::from(left ^ 0x243f_6a88_85a3_08d3) * u128::from(right ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

/// A pair of addresses that serves as the key of a table.
trait AddressPair: Copy + Default + PartialEq {
    fn hash(&self) -> u64;

    /// Returns the pair with its destination set to zero.
    fn source_only(self) -> Self;
}

impl AddressPair for Ipv4Pair {
    fn hash(&self) -> u64 {
        hash_pair(*self, 0)
    }

    fn source_only(self) -> Self {
        self & 0xffff_ffff
    }
}

impl AddressPair for Ipv6Pair {
    fn hash(&self) -> u64 {
        hash_pair(self[0], self[1]) ^ hash_pair(self[2], self[3]).rotate_left(23)
    }

    fn source_only(self) -> Self {
        [self[0], self[1], 0, 0]
    }
}

/// A key and its count. This is a tuple because `vec!` gets zeroed tuples from `calloc`, but writes out zeroed structs.
type Entry<K> = (K, u64);

/// A hash table of counts, with linear probing. A count of zero marks a free slot.
struct CountTable<K> {
    slots: Vec<Entry<K>>,
    len: usize,
}

impl<K: AddressPair> CountTable<K> {
    fn new() -> Self {
        CountTable { slots: vec![(K::default(), 0); INITIAL_SLOTS], len: 0 }
    }

    /// Returns the index of the key's slot, or of the free slot where the key belongs.
    fn find_slot(&self, key: K, hash: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mut index = hash as usize & mask;
        while self.slots[index].0 != key && self.slots[index].1 != 0 {
            index = (index + 1) & mask;
        }
        index
    }

    /// Returns the key's count, or 0 if the key is absent.
    fn count(&self, key: K) -> u64 {
        self.slots[self.find_slot(key, key.hash())].1
    }

    fn entries(&self) -> impl Iterator<Item = &Entry<K>> {
        self.slots.iter().filter(|(_, count)| *count != 0)
    }

    /// Grows the table until it would be at most half full with `additional` more keys.
    fn reserve(&mut self, additional: usize) {
        while (self.len + additional) * 2 > self.slots.len() {
            let doubled = vec![(K::default(), 0); self.slots.len() * 2];
            let old_slots = std::mem::replace(&mut self.slots, doubled);
            for (key, count) in old_slots.into_iter().filter(|(_, count)| *count != 0) {
                let index = self.find_slot(key, key.hash());
                self.slots[index] = (key, count);
            }
        }
    }

    /// Merges a batch into the table and empties the batch. All slots are prefetched first, so cache misses overlap.
    fn merge_batch(&mut self, batch: &mut Vec<Entry<K>>, merge: impl Fn(u64, u64) -> u64) {
        self.reserve(batch.len());
        let mut hashes = [0; BATCH_SIZE];
        for (hash, (key, _)) in hashes.iter_mut().zip(batch.iter()) {
            *hash = key.hash();
            prefetch(&self.slots[*hash as usize & (self.slots.len() - 1)]);
        }
        for (hash, (key, count)) in hashes.into_iter().zip(batch.drain(..)) {
            let index = self.find_slot(key, hash);
            let old_count = self.slots[index].1;
            self.len += usize::from(old_count == 0);
            self.slots[index] = (key, merge(old_count, count));
        }
    }

    fn clear(&mut self) {
        self.slots.fill((K::default(), 0));
        self.len = 0;
    }
}

fn prefetch<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: A prefetch is only a hint, and the reference is valid.
    unsafe {
        std::arch::x86_64::_mm_prefetch((_value as *const T).cast(), std::arch::x86_64::_MM_HINT_T0)
    }
}

/// One row of the `digest` query.
#[derive(Default)]
struct Digest {
    pairs: u64,
    sum_now: u64,
    sum_before: u64,
}

/// The state of all three queries for one IP version.
struct Queries<K> {
    batch: Vec<Entry<K>>,
    /// The packets of each address pair in the current minute.
    flows: CountTable<K>,
    /// The packets of each source's largest flow in the minute that is being closed.
    heavy_flows: CountTable<K>,
    previous_heavy_flows: CountTable<K>,
}

impl<K: AddressPair> Queries<K> {
    fn new() -> Self {
        Queries {
            batch: Vec::new(),
            flows: CountTable::new(),
            heavy_flows: CountTable::new(),
            previous_heavy_flows: CountTable::new(),
        }
    }

    fn count_packet(&mut self, pair: K) {
        self.batch.push((pair, 1));
        if self.batch.len() == BATCH_SIZE {
            self.flows.merge_batch(&mut self.batch, |total, count| total + count);
        }
    }

    /// Finds each source's largest flow, joins it with that of the previous minute, and adds the matches to `digest`.
    fn close_minute(&mut self, digest: &mut Digest) {
        self.flows.merge_batch(&mut self.batch, |total, count| total + count);

        for &(pair, count) in self.flows.entries() {
            self.batch.push((pair.source_only(), count));
            if self.batch.len() == BATCH_SIZE {
                self.heavy_flows.merge_batch(&mut self.batch, u64::max);
            }
        }
        self.heavy_flows.merge_batch(&mut self.batch, u64::max);

        for &(source, count) in self.heavy_flows.entries() {
            let previous_count = self.previous_heavy_flows.count(source);
            if previous_count != 0 {
                digest.pairs += 1;
                digest.sum_now += count;
                digest.sum_before += previous_count;
            }
        }

        std::mem::swap(&mut self.heavy_flows, &mut self.previous_heavy_flows);
        self.heavy_flows.clear();
        self.flows.clear();
    }
}

fn close_and_print_minute(minute: u32, ipv4: &mut Queries<Ipv4Pair>, ipv6: &mut Queries<Ipv6Pair>) {
    let mut digest = Digest::default();
    ipv4.close_minute(&mut digest);
    ipv6.close_minute(&mut digest);
    if digest.pairs > 0 {
        println!("{minute},{},{},{}", digest.pairs, digest.sum_now, digest.sum_before);
    }
}

fn main() -> std::io::Result<()> {
    let path = std::env::args().nth(1).expect("usage: heavy_flows TRACE.pcap [--floor]");
    if std::env::args().any(|arg| arg == "--floor") {
        let mut packets = 0u64;
        for_each_frame(&path, |_, _| packets += 1)?;
        println!("{packets}");
        return Ok(());
    }

    let mut ipv4 = Queries::new();
    let mut ipv6 = Queries::new();
    let mut minute = 0;
    for_each_frame(&path, |second, frame| {
        if second / 60 != minute {
            close_and_print_minute(minute, &mut ipv4, &mut ipv6);
            minute = second / 60;
        }
        let has_vlan = frame[12] == 0x81;
        let ip = &frame[if has_vlan { 18 } else { 14 }..];
        let u64_at = |offset: usize| u64::from_le_bytes(ip[offset..offset + 8].try_into().unwrap());
        match ip[0] >> 4 {
            4 if ip[9] == TCP => ipv4.count_packet(u64_at(12)),
            6 if ip[6] == TCP => ipv6.count_packet([u64_at(8), u64_at(16), u64_at(24), u64_at(32)]),
            _ => {}
        }
    })?;
    close_and_print_minute(minute, &mut ipv4, &mut ipv6);
    Ok(())
}
