//! Deterministic random numbers for the trace generators.

/// Scrambles the bits of a number. This is the finaliser of SplitMix64.
pub fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The SplitMix64 generator. A trace depends on the order of the calls, so reordering them changes the trace.
pub struct Rng {
    state: u64,
}

impl Rng {
    pub fn new(seed: u64) -> Self {
        Rng { state: seed }
    }

    pub fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.state)
    }

    /// Returns a number in `0..limit`.
    pub fn below(&mut self, limit: u64) -> u64 {
        self.next_u64() % limit
    }
}

/// Maps a uniform sample between 0 and 1 to a rank in `0..ranks`, with probability roughly proportional to
/// 1 / (rank + 20).
pub fn heavy_tailed_rank(uniform: f64, ranks: u64) -> u64 {
    ((20.0 * ((ranks as f64 + 20.0) / 20.0).powf(uniform) - 20.0) as u64).min(ranks - 1)
}
