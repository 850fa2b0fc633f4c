//! K minimum values: the least hashes of a set, which are a fair sample of it that other sets share.

use super::{words, write_words};

const K: usize = 2048;

/// Sorted and distinct.
#[derive(Default)]
pub struct Kmv(Vec<u64>);

impl Kmv {
    pub fn read(written: &[u8]) -> Kmv {
        Kmv(words(written).collect())
    }

    #[inline]
    pub fn add(&mut self, hash: u64) {
        if self.0.get(K - 1).is_none_or(|&last| hash < last)
            && let Err(at) = self.0.binary_search(&hash)
        {
            self.0.truncate(K - 1);
            self.0.insert(at, hash);
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write_words(self.0.iter().copied(), out);
    }

    pub fn merge(&mut self, written: &[u8]) {
        self.0.extend(words(written));
        // This sort finds the two runs and merges them.
        self.0.sort();
        self.0.dedup();
        self.0.truncate(K);
    }

    /// Exact below K values.
    pub fn cardinality(&self) -> f64 {
        self.0.get(K - 1).map_or(self.0.len() as f64, |&last| (K - 1) as f64 * u64::MAX as f64 / last as f64)
    }

    /// The size of the union of two written sets, and the share of it that is in both.
    pub fn compare(a: &[u8], b: &[u8]) -> (f64, f64) {
        let (mut union, sets) = (Kmv::read(a), [a, b].map(Kmv::read));
        union.merge(b);
        let common = union.0.iter().filter(|hash| sets.iter().all(|set| set.0.binary_search(hash).is_ok())).count();
        (union.cardinality(), common as f64 / union.0.len() as f64)
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}
