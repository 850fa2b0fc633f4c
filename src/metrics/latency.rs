//! Histograms of latency, and their summaries.

use std::ops::AddAssign;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::types::time::SECOND;

/// A longer latency is recorded as this value.
const MAX_LATENCY_NS: u64 = 3600 * SECOND as u64;
/// Latencies are accurate to one part in a hundred.
const SIGNIFICANT_DIGITS: u8 = 2;

/// A histogram of latencies in nanoseconds.
#[derive(Clone)]
pub struct LatencyHistogram(Histogram<u64>);

impl Default for LatencyHistogram {
    fn default() -> LatencyHistogram {
        let histogram = Histogram::new_with_max(MAX_LATENCY_NS, SIGNIFICANT_DIGITS);
        LatencyHistogram(histogram.expect("the bounds are constant and valid"))
    }
}

impl AddAssign<&LatencyHistogram> for LatencyHistogram {
    fn add_assign(&mut self, other: &LatencyHistogram) {
        self.0 += &other.0;
    }
}

impl LatencyHistogram {
    #[inline]
    pub fn record_ns(&mut self, latency_ns: u64) {
        self.0.saturating_record(latency_ns);
    }

    fn quantiles(&self) -> LatencyQuantiles {
        LatencyQuantiles {
            count: self.0.len(),
            p50: self.0.value_at_quantile(0.5),
            p99: self.0.value_at_quantile(0.99),
            max: self.0.max(),
        }
    }
}

/// The histograms from which a [`LatencyStats`] is computed.
#[derive(Clone, Default)]
pub struct RunLatencies {
    pub batch: LatencyHistogram,
    pub window_close: LatencyHistogram,
}

impl RunLatencies {
    /// Removes the values that were already in `earlier`, which is an older copy of these histograms.
    pub fn subtract(&mut self, earlier: &RunLatencies) {
        // Subtraction fails only if `earlier` has a value that `self` lacks.
        let _ = self.batch.0.subtract(&earlier.batch.0);
        let _ = self.window_close.0.subtract(&earlier.window_close.0);
    }

    pub fn to_stats(&self) -> LatencyStats {
        LatencyStats { batch: self.batch.quantiles(), window_close: self.window_close.quantiles() }
    }
}

/// The object `latency_ns` of `--stats`. Its field names are released.
#[derive(Clone, Default, Serialize)]
pub struct LatencyStats {
    /// The time that a worker's low level takes to process one batch.
    pub batch: LatencyQuantiles,
    /// The time from the closing of a window to the output of its rows.
    pub window_close: LatencyQuantiles,
}

/// The number of latencies in a histogram, and three of its quantiles in nanoseconds. The field names are released.
#[derive(Clone, Default, Serialize)]
pub struct LatencyQuantiles {
    pub count: u64,
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}
