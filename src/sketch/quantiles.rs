//! The encoding of a `quantile_sketch`, which is a [`ValueCounts`] of [coarsened](super::coarsen) floats.
//!
//! Each distinct value takes 16 bytes: the float and its count, both little-endian. The values are in ascending order.
//! History files store this encoding, so it must not change.

use super::value_counts::ValueCounts;
use crate::types::{ScalarRef, float_to_word, word_to_float};

impl ValueCounts {
    pub fn encode_quantiles(&self, out: &mut Vec<u8>) {
        for (value, count) in self.sorted_by_value() {
            out.extend(word_to_float(value.as_word().unwrap_or(0)).to_le_bytes());
            out.extend(count.to_le_bytes());
        }
    }

    pub fn merge_quantiles(&mut self, encoded: &[u8]) {
        for [value, count] in encoded.as_chunks::<8>().0.as_chunks().0 {
            if let Some(word) = float_to_word(f64::from_le_bytes(*value)) {
                self.add(ScalarRef::Inline(word), u64::from_le_bytes(*count));
            }
        }
    }

    /// Returns the first value, in ascending or descending order, at which the cumulative share of rows reaches `fraction`.
    pub fn discrete_percentile(&self, fraction: f64, is_descending: bool) -> ScalarRef<'_> {
        // The zero-based rank is `ceil(fraction * total) - 1`. It is derived from the number of rows after it, so that a
        // rounding error does not turn 0.7 of 10 rows into a little more than 7.
        let rows_after = (self.total as f64 - fraction * self.total as f64) as u64;
        let rank = self.total.saturating_sub(rows_after).saturating_sub(1);
        let ascending_rank = if is_descending { self.total.saturating_sub(rank + 1) } else { rank };
        let [value] = self.values_at_ranks([ascending_rank]);
        value
    }
}
