//! Records the traffic over time and its top talkers, independently of the queries. The console and `wireql top` show
//! both.
//!
//! Each worker counts in its own [`TrafficCounter`], and periodically adds its counts to the run's [`TrafficStats`].
//!
//! - The **history** is exact. It has one bin for each second, up to [`MAX_BINS`]. A live run then drops its oldest
//!   bins. A run over a file doubles the width of the bins instead, so that they always cover the entire file.
//! - The **top talkers** are estimated from a small sample of the frames. A live run groups them into slices of 10 s,
//!   and reports the last minute. A run over a file has a single slice.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::AddAssign;
use std::sync::Mutex;
use std::time::Instant;

use ahash::HashMap;
use serde::{Deserialize, Serialize};

use crate::packet::{Frame, Frames};
use crate::threads::Unpoisoned;
use crate::types::hash;
use crate::types::time::SECOND;

/// The maximum number of bins in the history.
const MAX_BINS: usize = 900;
const TALKER_SLICE_SECONDS: i64 = 10;
/// A live run reports the talkers of this many slices.
const RECENT_TALKER_SLICES: i64 = 6;
/// When a slice has more address pairs than this, only the heaviest [`PAIRS_AFTER_PRUNING`] are kept.
const MAX_PAIRS_PER_SLICE: usize = 4096;
const PAIRS_AFTER_PRUNING: usize = MAX_PAIRS_PER_SLICE / 4;
/// The number of talkers that are reported.
const TOP_TALKERS: usize = 20;
/// A token bucket limits how many frames each worker samples. The bucket starts full, with this many tokens.
const MAX_SAMPLE_TOKENS: f64 = 8000.0;
/// The rate at which the bucket is refilled, in real time.
const SAMPLE_TOKENS_PER_SECOND: f64 = 5000.0;
/// About this many frames of each burst are sampled even if the bucket is empty.
const MIN_SAMPLES_PER_BURST: usize = 4;
/// A 95% confidence interval extends this many standard deviations to each side of the estimate.
const Z_SCORE_95: f64 = 1.96;

/// The traffic in one interval of the history.
#[derive(Clone, Copy, Default)]
struct TrafficBin {
    /// The packets that were read.
    packets: u64,
    /// The length of those packets on the wire.
    bytes: u64,
    /// How many of `packets` were shed.
    shed: u64,
    /// The packets that were dropped before they could be read.
    dropped: u64,
}

impl AddAssign for TrafficBin {
    fn add_assign(&mut self, other: TrafficBin) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.shed += other.shed;
        self.dropped += other.dropped;
    }
}

/// A source address and a destination address, in that order.
type AddressPair = [IpAddr; 2];

/// The traffic of one address pair, estimated from a sample.
#[derive(Clone, Copy, Default)]
struct PairEstimate {
    packets: f64,
    bytes: f64,
    /// The variance of `bytes` that is due to sampling.
    bytes_variance: f64,
}

impl PairEstimate {
    /// Returns the contribution of one frame of `length` bytes in a sample of one in `weight`.
    fn from_sampled_frame(length: f64, weight: f64) -> PairEstimate {
        PairEstimate {
            packets: weight,
            bytes: weight * length,
            bytes_variance: weight * (weight - 1.0) * length * length,
        }
    }
}

impl AddAssign for PairEstimate {
    fn add_assign(&mut self, other: PairEstimate) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.bytes_variance += other.bytes_variance;
    }
}

type PairEstimates = HashMap<AddressPair, PairEstimate>;

/// Returns the `count` pairs with the most bytes, heaviest first. Ties are ordered by address.
fn heaviest_pairs(estimates: PairEstimates, count: usize) -> Vec<(AddressPair, PairEstimate)> {
    fn heaviest_first(
        (left_pair, left): &(AddressPair, PairEstimate),
        (right_pair, right): &(AddressPair, PairEstimate),
    ) -> Ordering {
        right.bytes.total_cmp(&left.bytes).then(left_pair.cmp(right_pair))
    }

    let mut pairs: Vec<_> = estimates.into_iter().collect();
    if pairs.len() > count {
        pairs.select_nth_unstable_by(count, heaviest_first);
        pairs.truncate(count);
    }
    pairs.sort_by(heaviest_first);
    pairs
}

/// The packets that one worker has shed and dropped since the run started.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LostPackets {
    pub shed: u64,
    pub dropped: u64,
}

/// The traffic that one worker has counted since it last published.
pub struct TrafficCounter {
    /// The bins, by seconds since 1970.
    bins: BTreeMap<i64, TrafficBin>,
    /// The sampled address pairs, by the index of their slice.
    talker_slices: BTreeMap<i64, PairEstimates>,
    is_live: bool,
    sample_tokens: f64,
    tokens_refilled_at: Instant,
    /// A counter that is hashed to choose each sampled frame.
    random_state: u64,
    /// The worker's totals at the previous call of [`TrafficCounter::record_lost`].
    lost: LostPackets,
}

impl TrafficCounter {
    /// Creates a counter for a worker that has already lost `lost_before`. Those packets are not counted again.
    pub fn new(is_live: bool, lost_before: LostPackets) -> TrafficCounter {
        TrafficCounter {
            bins: BTreeMap::new(),
            talker_slices: BTreeMap::new(),
            is_live,
            sample_tokens: MAX_SAMPLE_TOKENS,
            tokens_refilled_at: Instant::now(),
            random_state: hash::random_seed(),
            lost: lost_before,
        }
    }

    /// Counts a burst of frames whose times range from `earliest_time` to `latest_time`.
    pub fn record_frames(&mut self, frames: Frames, earliest_time: i64, latest_time: i64) {
        if frames.list.is_empty() {
            return;
        }
        if earliest_time / SECOND == latest_time / SECOND {
            self.add_to_bin(frames.list);
        } else {
            for same_second in frames.list.chunk_by(|a, b| a.time / SECOND == b.time / SECOND) {
                self.add_to_bin(same_second);
            }
        }
        self.sample_talkers(frames, latest_time);
    }

    /// Counts one or more frames that are all from the same second.
    fn add_to_bin(&mut self, frames: &[Frame]) {
        let bin = self.bins.entry(frames[0].time / SECOND).or_default();
        bin.packets += frames.len() as u64;
        bin.bytes += frames.iter().map(|frame| u64::from(frame.len)).sum::<u64>();
    }

    /// Adds a sample of a burst to the estimates of the address pairs.
    fn sample_talkers(&mut self, frames: Frames, latest_time: i64) {
        let stride = self.choose_stride(frames.list.len());
        let slice = if self.is_live { latest_time / SECOND / TALKER_SLICE_SECONDS } else { 0 };
        let estimates = self.talker_slices.entry(slice).or_default();
        // One frame is chosen at random from each stride, because a fixed offset could coincide with a periodic pattern
        // in the traffic.
        for stride_start in (0..frames.list.len()).step_by(stride) {
            self.random_state = self.random_state.wrapping_add(1);
            let offset = hash::bucket(hash::mix(hash::initial_state(self.random_state), 1), stride);
            if let Some(frame) = frames.list.get(stride_start + offset)
                && let Some(pair) = frame.addresses(frames.buffer)
            {
                *estimates.entry(pair).or_default() +=
                    PairEstimate::from_sampled_frame(frame.len.into(), stride as f64);
            }
        }
    }

    /// Returns the N of a 1-in-N sample of `frame_count` frames, and takes the tokens for that sample. One burst uses
    /// at most half of the tokens.
    fn choose_stride(&mut self, frame_count: usize) -> usize {
        let now = Instant::now();
        let new_tokens = (now - self.tokens_refilled_at).as_secs_f64() * SAMPLE_TOKENS_PER_SECOND;
        let tokens = (self.sample_tokens + new_tokens).min(MAX_SAMPLE_TOKENS);
        let max_samples = (tokens as usize / 2).max(MIN_SAMPLES_PER_BURST);
        let stride = frame_count.div_ceil(max_samples);
        self.sample_tokens = (tokens - (frame_count / stride) as f64).max(0.0);
        self.tokens_refilled_at = now;
        stride
    }

    /// Counts the packets that the worker has lost since the previous call in the bin of `time`.
    pub fn record_lost(&mut self, totals: LostPackets, time: i64) {
        let previous = std::mem::replace(&mut self.lost, totals);
        if totals != previous {
            let bin = self.bins.entry(time / SECOND).or_default();
            bin.shed += totals.shed.saturating_sub(previous.shed);
            bin.dropped += totals.dropped - previous.dropped;
        }
    }

    /// Moves this worker's counts into `stats`.
    ///
    /// A running worker must never wait for a reader. If `stats` is locked, the counts therefore stay here for the next
    /// call, unless `is_last` is set.
    pub fn publish(&mut self, stats: &TrafficStats, is_last: bool) {
        let totals = if is_last { stats.totals.lock().ok() } else { stats.totals.try_lock().ok() };
        let Some(mut totals) = totals else { return };
        totals.add_bins(std::mem::take(&mut self.bins), self.is_live);
        for (slice, estimates) in std::mem::take(&mut self.talker_slices) {
            totals.add_talkers(slice, estimates);
        }
    }
}

/// The traffic of all workers.
#[derive(Default)]
struct TrafficTotals {
    /// The bins, by their first second divided by their width.
    bins: BTreeMap<i64, TrafficBin>,
    /// Each bin is `1 << bin_width_log2` seconds wide. In a live run this is always 0.
    bin_width_log2: u32,
    /// The sampled address pairs, by the index of their slice.
    talker_slices: BTreeMap<i64, PairEstimates>,
}

impl TrafficTotals {
    /// Adds a worker's bins of one second each, and then reduces the number of bins to the maximum.
    fn add_bins(&mut self, bins_by_second: BTreeMap<i64, TrafficBin>, is_live: bool) {
        for (second, bin) in bins_by_second {
            *self.bins.entry(second >> self.bin_width_log2).or_default() += bin;
        }
        while self.bins.len() > MAX_BINS {
            if is_live {
                self.bins.pop_first();
            } else {
                self.double_bin_width();
            }
        }
    }

    fn double_bin_width(&mut self) {
        for (index, bin) in std::mem::take(&mut self.bins) {
            *self.bins.entry(index >> 1).or_default() += bin;
        }
        self.bin_width_log2 += 1;
    }

    /// Adds a worker's estimates to a slice, and removes the slices that are too far from that slice.
    fn add_talkers(&mut self, slice: i64, new_estimates: PairEstimates) {
        let estimates = self.talker_slices.entry(slice).or_default();
        for (pair, estimate) in new_estimates {
            *estimates.entry(pair).or_default() += estimate;
        }
        if estimates.len() > MAX_PAIRS_PER_SLICE {
            *estimates = heaviest_pairs(std::mem::take(estimates), PAIRS_AFTER_PRUNING).into_iter().collect();
        }
        // Slices far in the future are removed too, because setting the clock back leaves such slices behind.
        self.talker_slices.retain(|other_slice, _| (other_slice - slice).abs() <= RECENT_TALKER_SLICES);
    }
}

/// The traffic history and the top talkers of a run. All threads share one instance.
#[derive(Default)]
pub struct TrafficStats {
    totals: Mutex<TrafficTotals>,
}

impl TrafficStats {
    /// Counts packets that an interface lost before they reached any worker. Only a live run may call this.
    pub fn record_dropped(&self, packets: u64, time: i64) {
        self.totals.lock().unpoisoned().bins.entry(time / SECOND).or_default().dropped += packets;
    }

    /// Returns the history and the top talkers.
    ///
    /// A live run passes the current time as `now`, and gets only recent data. A run over a file passes `None`.
    pub fn history(&self, now: Option<i64>) -> TrafficHistory {
        let totals = self.totals.lock().unpoisoned();
        let is_recent = |second: i64, max_age_seconds: i64| {
            now.is_none_or(|now| (0..max_age_seconds).contains(&(now / SECOND - second)))
        };

        let mut bins = Vec::new();
        for (index, bin) in &totals.bins {
            let first_second = index << totals.bin_width_log2;
            if is_recent(first_second, MAX_BINS as i64) {
                bins.push((first_second, bin.packets, bin.bytes, bin.shed, bin.dropped));
            }
        }

        let mut recent_estimates = PairEstimates::default();
        for (slice, estimates) in &totals.talker_slices {
            if is_recent(slice * TALKER_SLICE_SECONDS, RECENT_TALKER_SLICES * TALKER_SLICE_SECONDS) {
                for (&pair, &estimate) in estimates {
                    *recent_estimates.entry(pair).or_default() += estimate;
                }
            }
        }
        let top_pairs = heaviest_pairs(recent_estimates, TOP_TALKERS);
        let talkers = top_pairs.into_iter().map(|(pair, estimate)| Talker::new(pair, estimate)).collect();
        TrafficHistory { step: 1 << totals.bin_width_log2, bins, talkers }
    }
}

/// The traffic as the console's API reports it. The field names and the layout of `bins` are released.
#[derive(Default, Serialize, Deserialize)]
pub struct TrafficHistory {
    /// The width of a bin, in seconds.
    pub step: i64,
    /// The bins in order of time, each as `(first second, packets, bytes, shed packets, dropped packets)`. Bins without
    /// traffic are left out.
    pub bins: Vec<(i64, u64, u64, u64, u64)>,
    /// The address pairs with the most bytes, heaviest first.
    pub talkers: Vec<Talker>,
}

/// The estimated traffic from one address to another. The field names are released.
#[derive(Serialize, Deserialize)]
pub struct Talker {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub packets: f64,
    pub bytes: f64,
    /// Half the width of the 95% confidence interval of `bytes`.
    pub margin: f64,
}

impl Talker {
    fn new([source, destination]: AddressPair, estimate: PairEstimate) -> Talker {
        let margin = (Z_SCORE_95 * estimate.bytes_variance.sqrt()).round();
        Talker { source, destination, packets: estimate.packets, bytes: estimate.bytes, margin }
    }
}
