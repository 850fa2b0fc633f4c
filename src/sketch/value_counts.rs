//! The number of occurrences of each value, from which distinct counts, percentiles, modes and entropy are computed.
//!
//! The counts are exact, unless their number is limited in one of three ways:
//!
//! - [`ValueCounts::prune`] keeps only the most frequent values. This is the Misra-Gries heavy hitters sketch.
//! - [`coarsen`] rounds values before they are counted. This is the percentile sketch, with a bounded error in value.
//! - [`ValueCounts::reduce_to_quantiles`] merges neighbouring values, with a bounded error in rank.

use crate::types::{ScalarRef, SeededHashMap};

/// The allocator's overhead for each byte string.
const ALLOCATION_OVERHEAD_BYTES: usize = 16;
// The memory for each entry that a map has capacity for, including its control byte and its share of the empty buckets.
const INLINE_ENTRY_BYTES: usize = 20;
const BYTES_ENTRY_BYTES: usize = 29;

/// How many of the 52 bits of a float's fraction [`coarsen`] rounds away.
const DROPPED_FRACTION_BITS: u32 = 46;

/// Rounds a float to 7 significant bits, which changes it by at most 0.8%. Whole numbers up to 128 are unchanged.
///
/// There are only 64 possible results between one power of two and the next, so counting them takes little memory.
#[inline]
pub fn coarsen(value: f64) -> f64 {
    let half_step = 1 << (DROPPED_FRACTION_BITS - 1);
    let rounded = f64::from_bits((value.to_bits() + half_step) >> DROPPED_FRACTION_BITS << DROPPED_FRACTION_BITS);
    // Rounding could make the largest floats infinite, and would exceed the error bound for subnormal floats.
    if rounded.is_normal() { rounded } else { value }
}

/// A count for each distinct value. NULL is not counted.
#[derive(Default)]
pub struct ValueCounts {
    inline_counts: SeededHashMap<i64, u64>,
    bytes_counts: SeededHashMap<Box<[u8]>, u64>,
    /// The heap memory of the keys of `bytes_counts`.
    key_bytes: usize,
    /// The number of occurrences that have been added, including those that have since been pruned.
    pub total: u64,
}

impl ValueCounts {
    /// Counts `occurrences` occurrences of a value.
    #[inline]
    pub fn add(&mut self, value: ScalarRef, occurrences: u64) {
        let count = match value {
            ScalarRef::Null => return,
            ScalarRef::Inline(word) => self.inline_counts.entry(word).or_default(),
            // The lookup comes first, because `entry` would allocate a key even for a known value.
            ScalarRef::Bytes(bytes) => match self.bytes_counts.get_mut(bytes) {
                Some(count) => count,
                None => {
                    self.key_bytes += bytes.len() + ALLOCATION_OVERHEAD_BYTES;
                    self.bytes_counts.entry(bytes.into()).or_default()
                }
            },
        };
        *count = count.saturating_add(occurrences);
        self.total = self.total.saturating_add(occurrences);
    }

    /// Returns the number of distinct values that have a count.
    pub fn len(&self) -> usize {
        self.inline_counts.len() + self.bytes_counts.len()
    }

    /// Iterates over the values and their counts, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (ScalarRef<'_>, u64)> {
        let inline = self.inline_counts.iter().map(|(&word, &count)| (ScalarRef::Inline(word), count));
        let bytes = self.bytes_counts.iter().map(|(bytes, &count)| (ScalarRef::Bytes(bytes), count));
        inline.chain(bytes)
    }

    /// Returns the values and their counts, in ascending order of value.
    pub(super) fn sorted_by_value(&self) -> Vec<(ScalarRef<'_>, u64)> {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_unstable();
        entries
    }

    /// If there are more than twice `capacity` values, reduces them to at most `capacity` of the most frequent.
    ///
    /// This is the Misra-Gries step: every count is reduced by the largest count that does not fit, and the values that
    /// reach zero are removed. For example, with a capacity of 2, the counts 9, 5, 3, 1 and 1 become 6 and 2. However
    /// often this is repeated, no count is too low by more than `total / capacity`.
    #[inline]
    pub fn prune(&mut self, capacity: usize) {
        if self.len() <= capacity.saturating_mul(2) {
            return;
        }
        let mut counts: Vec<u64> = self.iter().map(|(_, count)| count).collect();
        let (_, &mut decrement, _) = counts.select_nth_unstable_by(capacity, |a, b| b.cmp(a));
        let survives_decrement = |count: &mut u64| {
            *count = count.saturating_sub(decrement);
            *count > 0
        };
        self.inline_counts.retain(|_, count| survives_decrement(count));
        self.bytes_counts.retain(|_, count| survives_decrement(count));
        self.key_bytes = self.bytes_counts.keys().map(|bytes| bytes.len() + ALLOCATION_OVERHEAD_BYTES).sum();
    }

    pub fn shrink_to_fit(&mut self) {
        self.inline_counts.shrink_to_fit();
        self.bytes_counts.shrink_to_fit();
    }

    /// Divides the sorted occurrences into `bucket_count` buckets of equal size, and replaces each bucket's occurrences
    /// with its middle value. No rank moves by more than the size of one bucket.
    pub fn reduce_to_quantiles(&mut self, bucket_count: usize) {
        let bucket_size = self.total.div_ceil(bucket_count as u64).max(1);
        let mut reduced = ValueCounts::default();
        let mut cumulative_count = 0u64;
        for (value, count) in self.sorted_by_value() {
            cumulative_count = cumulative_count.saturating_add(count);
            // Rounding to the nearest bucket boundary gives each bucket to the value that contains its middle. The last
            // value takes all that remains.
            let rounded_count = if cumulative_count == self.total {
                cumulative_count
            } else {
                (cumulative_count.saturating_add(bucket_size / 2) / bucket_size * bucket_size).min(self.total)
            };
            if rounded_count > reduced.total {
                reduced.add(value, rounded_count - reduced.total);
            }
        }
        *self = reduced;
    }

    /// Appends a sequence of encoded scalars to `out`: the total, the number of inline values, and then each value
    /// followed by its count.
    pub fn encode(&self, out: &mut Vec<u8>) {
        ScalarRef::Inline(self.total as i64).encode(out);
        ScalarRef::Inline(self.inline_counts.len() as i64).encode(out);
        for (value, count) in self.iter() {
            value.encode(out);
            ScalarRef::Inline(count as i64).encode(out);
        }
    }

    /// Adds the counts of an encoded state.
    pub fn merge_encoded(&mut self, encoded: &[u8]) {
        let mut scalars = ScalarRef::decode_all(encoded);
        let mut next_number = || scalars.next().and_then(ScalarRef::as_word).unwrap_or(0) as u64;
        // The encoded total is used in place of the sum of the counts, which lacks the pruned occurrences.
        let merged_total = self.total.saturating_add(next_number());
        // The limit prevents a corrupt length from causing a huge allocation.
        let inline_len = (next_number() as usize).min(encoded.len());

        // The values arrive in the hash order of the map that encoded them. Inserted in that order into a smaller map,
        // they would form long probe sequences, so the map is grown first.
        self.inline_counts.reserve(inline_len.saturating_sub(self.inline_counts.len() / 2));
        while let Some((value, ScalarRef::Inline(count))) = scalars.next().zip(scalars.next()) {
            self.add(value, count as u64);
        }
        self.total = merged_total;
    }

    /// Appends the encoding of counts that hold one occurrence of one inline value.
    pub fn encode_single(word: i64, out: &mut Vec<u8>) {
        for scalar in [1, 1, word, 1] {
            ScalarRef::Inline(scalar).encode(out);
        }
    }

    /// Returns the value in encoded counts that have a single, inline value.
    pub fn decode_single(encoded: &[u8]) -> Option<i64> {
        let mut scalars = ScalarRef::decode_all(encoded);
        let [_total, _inline_len, value, _count, rest] = std::array::from_fn(|_| scalars.next());
        value?.as_word().filter(|_| rest.is_none())
    }

    /// Returns the value at each of the zero-based `ranks` in the sorted list of all occurrences. A rank beyond the end
    /// of the list yields NULL.
    pub fn values_at_ranks<const N: usize>(&self, ranks: [u64; N]) -> [ScalarRef<'_>; N] {
        let entries = self.sorted_by_value();
        ranks.map(|rank| {
            let mut cumulative_count = 0u64;
            for &(value, count) in &entries {
                cumulative_count = cumulative_count.saturating_add(count);
                if cumulative_count > rank {
                    return value;
                }
            }
            ScalarRef::Null
        })
    }

    /// Returns the values and their counts, the most frequent first. Values with equal counts are in ascending order.
    pub fn sorted_by_frequency(&self) -> Vec<(ScalarRef<'_>, u64)> {
        let mut entries: Vec<_> = self.iter().collect();
        entries
            .sort_unstable_by(|(value_a, count_a), (value_b, count_b)| count_b.cmp(count_a).then(value_a.cmp(value_b)));
        entries
    }

    /// Returns the Shannon entropy of the values, in bits.
    pub fn entropy(&self) -> f64 {
        let mut counts: Vec<u64> = self.iter().map(|(_, count)| count).collect();
        // The order of the additions affects their rounding, so it must not depend on the order of the hash maps.
        counts.sort_unstable();

        let total = self.total as f64;
        // The entropy that `occurrences` contribute if each of their values occurs `count_per_value` times.
        let contribution = |occurrences: u64, count_per_value: u64| {
            occurrences as f64 / total * (total / count_per_value as f64).log2()
        };
        // The pruned occurrences are assumed to have all been different values.
        let pruned = counts.iter().fold(self.total, |remaining, &count| remaining.saturating_sub(count));
        let pruned_contribution = (pruned > 0).then(|| contribution(pruned, 1));
        counts.into_iter().map(|count| contribution(count, count)).chain(pruned_contribution).sum()
    }

    pub fn allocated_bytes(&self) -> usize {
        self.inline_counts.capacity() * INLINE_ENTRY_BYTES
            + self.bytes_counts.capacity() * BYTES_ENTRY_BYTES
            + self.key_bytes
    }
}
