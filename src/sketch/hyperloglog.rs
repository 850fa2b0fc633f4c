//! HyperLogLog: how many distinct values there were, to within about 1.2%, in at most 8 KiB.
//!
//! A small set is a sorted list of 4 bytes a value, and is all but exact.

const INDEX_BITS: u32 = 13;
const REGISTERS: usize = 1 << INDEX_BITS;
/// Up to here the list is at most half the size of the registers.
const MAX_LISTED: usize = REGISTERS / 8;
/// A rank is at most one more than this, so the estimate holds far beyond any count of packets.
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
const FINE_BITS: u32 = 26;

pub enum HyperLogLog {
    /// Each is the first 26 bits of a hash, and then the rank of the rest in 6.
    Listed(Vec<u32>),
    Dense(Box<[u8]>),
}

impl Default for HyperLogLog {
    fn default() -> Self {
        HyperLogLog::Listed(Vec::new())
    }
}

impl HyperLogLog {
    #[inline]
    pub fn add(&mut self, hash: u64) {
        let rank = (hash << FINE_BITS).leading_zeros().min(64 - FINE_BITS) + 1;
        self.add_entry(((hash >> (64 - FINE_BITS)) as u32) << (32 - FINE_BITS) | rank);
    }

    #[inline]
    fn add_entry(&mut self, entry: u32) {
        match self {
            HyperLogLog::Dense(registers) => {
                let between = FINE_BITS - INDEX_BITS;
                let rank = match (entry << INDEX_BITS).leading_zeros() {
                    zeros if zeros < between => zeros + 1,
                    _ => between + (entry & 0x3f),
                };
                let register = &mut registers[(entry >> (32 - INDEX_BITS)) as usize];
                *register = (*register).max(rank as u8);
            }
            HyperLogLog::Listed(entries) => {
                if let Err(at) = entries.binary_search(&entry) {
                    entries.insert(at, entry);
                    if entries.len() > MAX_LISTED {
                        self.condense();
                    }
                }
            }
        }
    }

    fn condense(&mut self) {
        if let HyperLogLog::Listed(entries) = self {
            let entries = std::mem::take(entries);
            *self = HyperLogLog::Dense(vec![0; REGISTERS].into());
            entries.into_iter().for_each(|entry| self.add_entry(entry));
        }
    }

    /// The two forms are told apart by their length.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            HyperLogLog::Listed(entries) => entries.iter().for_each(|entry| out.extend(entry.to_le_bytes())),
            HyperLogLog::Dense(registers) => out.extend(registers),
        }
    }

    pub fn merge(&mut self, written: &[u8]) {
        if written.len() != REGISTERS {
            return written.as_chunks().0.iter().for_each(|entry| self.add_entry(u32::from_le_bytes(*entry)));
        }
        self.condense();
        if let HyperLogLog::Dense(registers) = self {
            registers.iter_mut().zip(written).for_each(|(own, &other)| *own = other.max(*own));
        }
    }

    /// By Ertl's estimator, which needs no correction of bias at any size.
    pub fn estimate(&self) -> u64 {
        let registers = match self {
            HyperLogLog::Listed(entries) => return entries.len() as u64,
            HyperLogLog::Dense(registers) => registers,
        };
        let (mut histogram, m) = ([0u32; RANK_BITS + 2], REGISTERS as f64);
        registers.iter().for_each(|&rank| histogram[usize::from(rank).min(RANK_BITS + 1)] += 1);
        let ranked = histogram[1..].iter().rev().fold(0.0, |sum, &count| (sum + f64::from(count)) / 2.0);
        // What the empty registers stand for is a series in their share, whose terms soon vanish.
        let mut share = f64::from(histogram[0]) / m;
        let mut empty = share;
        for doubling in 0..32 {
            share *= share;
            empty += share * f64::from(1u32 << doubling);
        }
        (m * m / (2.0 * std::f64::consts::LN_2) / (ranked + m * empty)).round() as u64
    }

    pub fn bytes(&self) -> usize {
        if let HyperLogLog::Listed(entries) = self { entries.capacity() * size_of::<u32>() } else { REGISTERS }
    }
}
