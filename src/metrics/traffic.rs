//! The traffic over time and its top talkers, whatever the queries are. Totals are exact, and talkers come from a small sample.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Instant;

use ahash::HashMap;
use serde::{Deserialize, Serialize};

use crate::packet::{Frame, Frames};
use crate::threads::Unpoisoned;
use crate::types::hash;
use crate::types::time::SECOND;

/// Live, that many seconds are kept. A file's bins grow until there are no more.
const MAX_BINS: usize = 900;
/// Live, the talkers are those of the last so many slices of time.
const SLICE_SECONDS: i64 = 10;
const SLICES: i64 = 6;
const MAX_PAIRS: usize = 4096;
const SHOWN_PAIRS: usize = 20;
/// What one worker samples at first, then in each second of its own time, and at the least of any block.
const BURST: f64 = 8000.0;
const SAMPLES_PER_SECOND: f64 = 5000.0;
const MIN_SAMPLES: usize = 4;

/// The packets that were read and their bytes on the wire; those of them that were shed; and those that were dropped unread.
type Bin = [u64; 4];

/// Packets, bytes, and the variance that sampling gives the bytes.
type Pairs = HashMap<[IpAddr; 2], [f64; 3]>;

#[derive(Default)]
struct Counts {
    bins: BTreeMap<i64, Bin>,
    pairs: BTreeMap<i64, Pairs>,
}

/// One worker's counts since it last passed them on.
pub struct TrafficCounter {
    counts: Counts,
    is_live: bool,
    allowance: (f64, Instant),
    draw: u64,
    /// What it had shed and dropped when it last looked.
    lost: [u64; 2],
}

#[derive(Default)]
pub struct TrafficStats(Mutex<(Counts, u32)>);

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// The seconds in a bin.
    pub step: i64,
    /// Each one's first second, then its packets, bytes, shed and dropped. One that is missing was empty.
    pub bins: Vec<(i64, u64, u64, u64, u64)>,
    pub talkers: Vec<Talker>,
}

#[derive(Serialize, Deserialize)]
pub struct Talker {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub packets: f64,
    pub bytes: f64,
    /// Half the width of the bytes' 95% interval.
    pub margin: f64,
}

fn add<T: Copy + std::ops::AddAssign, const N: usize>(sum: &mut [T; N], more: [T; N]) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

fn heaviest(pairs: Pairs, count: usize) -> Vec<([IpAddr; 2], [f64; 3])> {
    let mut all: Vec<_> = pairs.into_iter().collect();
    let order =
        |a: &([IpAddr; 2], [f64; 3]), b: &([IpAddr; 2], [f64; 3])| b.1[1].total_cmp(&a.1[1]).then(a.0.cmp(&b.0));
    if all.len() > count {
        all.select_nth_unstable_by(count, order);
        all.truncate(count);
    }
    all.sort_by(order);
    all
}

impl TrafficCounter {
    /// `lost` is what the worker has shed and dropped before.
    pub fn new(is_live: bool, lost: [u64; 2]) -> TrafficCounter {
        TrafficCounter {
            counts: Counts::default(),
            is_live,
            allowance: (BURST, Instant::now()),
            draw: hash::random_seed(),
            lost,
        }
    }

    /// `times` are the earliest and the latest of the frames'.
    pub fn take(&mut self, frames: Frames, times: [i64; 2]) {
        let bytes = |frames: &[Frame]| frames.iter().map(|frame| u64::from(frame.len)).sum();
        let mut count = |same: &[Frame]| {
            add(self.counts.bins.entry(same[0].time / SECOND).or_default(), [same.len() as u64, bytes(same), 0, 0])
        };
        match frames.list {
            [] => return,
            list if times[0] / SECOND == times[1] / SECOND => count(list),
            list => list.chunk_by(|a, b| a.time / SECOND == b.time / SECOND).for_each(count),
        }
        let (now, (allowed, since)) = (Instant::now(), self.allowance);
        let allowed = (allowed + (now - since).as_secs_f64() * SAMPLES_PER_SECOND).min(BURST);
        let stride = frames.list.len().div_ceil((allowed as usize / 2).max(MIN_SAMPLES));
        self.allowance = ((allowed - (frames.list.len() / stride) as f64).max(0.0), now);
        let pairs =
            self.counts.pairs.entry(if self.is_live { times[1] / SECOND / SLICE_SECONDS } else { 0 }).or_default();
        // One frame is drawn from each stride, as a fixed one could keep step with the traffic.
        for first in (0..frames.list.len()).step_by(stride) {
            self.draw = self.draw.wrapping_add(1);
            let frame = frames.list.get(first + hash::bucket(hash::stir(hash::start(self.draw), 1), stride));
            if let Some((ends, frame)) = frame.and_then(|frame| Some((frame.addresses(frames.buffer)?, frame))) {
                let (weight, len) = (stride as f64, f64::from(frame.len));
                add(pairs.entry(ends).or_default(), [weight, weight * len, weight * (weight - 1.0) * len * len]);
            }
        }
    }

    /// Takes all that the worker has shed and dropped. What is new of that is put down to this time.
    pub fn note_lost(&mut self, totals: [u64; 2], time: i64) {
        let [shed, dropped] = std::mem::replace(&mut self.lost, totals);
        if totals != [shed, dropped] {
            add(
                self.counts.bins.entry(time / SECOND).or_default(),
                [0, 0, totals[0].saturating_sub(shed), totals[1] - dropped],
            );
        }
    }

    /// A worker that is not at its end never waits for a reader.
    pub fn post(&mut self, traffic: &TrafficStats, is_last: bool) {
        let Some(mut all) = (if is_last { traffic.0.lock().ok() } else { traffic.0.try_lock().ok() }) else { return };
        let ((all, halvings), own) = (&mut *all, std::mem::take(&mut self.counts));
        for (second, bin) in own.bins {
            add(all.bins.entry(second >> *halvings).or_default(), bin);
        }
        while all.bins.len() > MAX_BINS {
            if self.is_live {
                all.bins.pop_first();
            } else {
                std::mem::take(&mut all.bins)
                    .into_iter()
                    .for_each(|(at, bin)| add(all.bins.entry(at >> 1).or_default(), bin));
                *halvings += 1;
            }
        }
        for (slice, own) in own.pairs {
            let pairs = all.pairs.entry(slice).or_default();
            own.into_iter().for_each(|(ends, counts)| add(pairs.entry(ends).or_default(), counts));
            if pairs.len() > MAX_PAIRS {
                *pairs = heaviest(std::mem::take(pairs), MAX_PAIRS / 4).into_iter().collect();
            }
            all.pairs.retain(|other, _| (other - slice).abs() <= SLICES);
        }
    }
}

impl TrafficStats {
    pub fn note_dropped(&self, packets: u64, time: i64) {
        let (all, _) = &mut *self.0.lock().unpoisoned();
        add(all.bins.entry(time / SECOND).or_default(), [0, 0, 0, packets]);
    }

    /// Live, as of this time.
    pub fn history(&self, now: Option<i64>) -> History {
        let (all, halvings) = &*self.0.lock().unpoisoned();
        let is_recent =
            |second: i64, seconds: i64| now.is_none_or(|now| (0..seconds).contains(&(now / SECOND - second)));
        let bins = all
            .bins
            .iter()
            .map(|(at, &[packets, bytes, shed, dropped])| (at << halvings, packets, bytes, shed, dropped));
        let mut pairs = Pairs::default();
        for (_, own) in all.pairs.iter().filter(|(slice, _)| is_recent(*slice * SLICE_SECONDS, SLICES * SLICE_SECONDS))
        {
            own.iter().for_each(|(ends, counts)| add(pairs.entry(*ends).or_default(), *counts));
        }
        let talker = |([source, destination], [packets, bytes, variance]): ([IpAddr; 2], [f64; 3])| Talker {
            source,
            destination,
            packets,
            bytes,
            margin: (1.96 * variance.sqrt()).round(),
        };
        History {
            step: 1 << halvings,
            bins: bins.filter(|bin| is_recent(bin.0, MAX_BINS as i64)).collect(),
            talkers: heaviest(pairs, SHOWN_PAIRS).into_iter().map(talker).collect(),
        }
    }
}
