//! How complete result rows are, and the record of sampling and loss from which that is computed.
//!
//! When packets are sampled or lost, a [`Loss`] records the affected interval of event time. Each stage keeps its
//! losses in a [`Losses`]. When a window closes, the window's rows get the worst [`Completeness`] of the losses that
//! overlap it.
//!
//! The types of this module are stored in the cluster log, both as JSON and as postcard. The serialised names and the
//! order of their fields and variants must therefore not change.

use std::cmp::Reverse;

use super::time::{CLOCK_STEPPED_BACK, Interval};

/// How far a row's values can be trusted. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Quality {
    /// No input was sampled or lost.
    Exact,
    /// Either packets were sampled, and counts and sums are scaled up to compensate, or the lightest keys were evicted.
    Estimated,
    /// Packets were lost in a way that scaling cannot correct.
    LowerBound,
}

impl Quality {
    /// The inverse of [`Self::name`]. Any other text means that the row is exact.
    pub fn from_name(name: &[u8]) -> Quality {
        let is_named = |quality: &Quality| quality.name().as_bytes() == name;
        [Quality::Estimated, Quality::LowerBound].into_iter().find(is_named).unwrap_or(Quality::Exact)
    }
    /// Returns the name that appears in the output.
    pub fn name(self) -> &'static str {
        match self {
            Quality::Exact => "exact",
            Quality::Estimated => "estimated",
            Quality::LowerBound => "lower_bound",
        }
    }
}

/// How sampling and loss have affected the input from which some rows were computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Completeness {
    pub quality: Quality,
    /// The N of the heaviest 1-in-N sampling that was applied, whether by packet or by key. It is 1 without sampling.
    pub one_in: u32,
    /// The N of the heaviest 1-in-N sampling by key. Such a sample keeps all the packets of the keys that it selects.
    pub keys_one_in: u32,
    /// Whether rows were deliberately dropped by something other than the hash of their key, such as sampling by packet
    /// or eviction. The absence of a row then proves nothing.
    #[serde(rename = "hides_rows")]
    pub may_omit_rows: bool,
    /// For a lower bound, whether every loss was [too small](super::LossMeter) to hide an incident. The flag is not stored,
    /// so a loss that has been stored counts as large.
    #[serde(skip)]
    pub is_minor_loss: bool,
    /// Whether a stop has cut the rows' window short, and the next run will emit that window again.
    #[serde(skip)]
    pub is_provisional: bool,
}

impl Completeness {
    pub const EXACT: Completeness = Completeness {
        quality: Quality::Exact,
        one_in: 1,
        keys_one_in: 1,
        may_omit_rows: false,
        is_minor_loss: false,
        is_provisional: false,
    };

    /// Returns the completeness of a sample of 1 in `weight` packets, each chosen independently.
    pub fn for_packet_sample(weight: u64) -> Completeness {
        Completeness { keys_one_in: 1, may_omit_rows: weight > 1, ..Completeness::for_key_sample(weight) }
    }

    /// Returns the completeness of a sample that has all the packets of 1 in `weight` keys.
    pub fn for_key_sample(weight: u64) -> Completeness {
        let quality = if weight > 1 { Quality::Estimated } else { Quality::Exact };
        let one_in = weight.try_into().unwrap_or(u32::MAX);
        Completeness { quality, one_in, keys_one_in: one_in, ..Completeness::EXACT }
    }

    /// Combines two values by taking the worse of each field.
    pub fn worst(self, other: Completeness) -> Completeness {
        Completeness {
            quality: self.quality.max(other.quality),
            one_in: self.one_in.max(other.one_in),
            keys_one_in: self.keys_one_in.max(other.keys_one_in),
            may_omit_rows: self.may_omit_rows | other.may_omit_rows,
            is_minor_loss: (self.is_minor_loss | other.is_minor_loss)
                & !self.may_hide_incident()
                & !other.may_hide_incident(),
            is_provisional: self.is_provisional | other.is_provisional,
        }
    }

    /// Returns whether so much may be missing that the absence of a row must not clear an alert.
    pub fn may_hide_incident(self) -> bool {
        self.quality == Quality::LowerBound && !self.is_minor_loss
    }

    /// Returns whether no field of `self` is better than the same field of `other`.
    fn is_as_bad_as(self, other: Completeness) -> bool {
        self.worst(other) == self
    }
}

/// A record that the rows with an event time in `times` are at best as complete as `completeness`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Loss {
    /// The affected event times.
    ///
    /// The interval may be empty or reversed. For a late packet, `to` is the end of the packet's own window, and `from`
    /// is the later time at which the packet was noticed. Such a loss comes too late for that window. But a stage with
    /// longer windows extends `to`, and the loss may then affect a window that is still open.
    pub times: Interval,
    #[serde(rename = "grade")]
    pub completeness: Completeness,
}

impl Loss {
    /// Returns a loss of packets or rows that no scaling can compensate for. It makes results lower bounds.
    pub fn unrecoverable(times: Interval) -> Loss {
        Loss { times, completeness: Completeness { quality: Quality::LowerBound, ..Completeness::EXACT } }
    }

    /// Like [`Self::unrecoverable`], with the verdict of a [`LossMeter`](super::LossMeter).
    pub fn measured(times: Interval, is_minor_loss: bool) -> Loss {
        Loss { times, completeness: Completeness { is_minor_loss, ..Loss::unrecoverable(times).completeness } }
    }

    /// Returns a loss of rows that wireql has discarded for lack of time. An outer join must not report their matches as
    /// missing.
    pub fn discarded(times: Interval) -> Loss {
        Loss { times, completeness: Completeness { may_omit_rows: true, ..Loss::unrecoverable(times).completeness } }
    }

    /// Returns one loss that covers both losses and the time between them, with the worse completeness.
    pub fn merge(self, other: Loss) -> Loss {
        Loss { times: self.times.hull(other.times), completeness: self.completeness.worst(other.completeness) }
    }

    /// Returns whether `other` can be merged into this loss without changing the completeness of any time.
    fn can_absorb(&self, other: Loss) -> bool {
        let Interval { from, to } = self.times;
        let touches = from <= other.times.to && other.times.from <= to;
        let contains = from <= other.times.from && other.times.to <= to;
        (touches && self.completeness == other.completeness)
            || (contains && self.completeness.is_as_bad_as(other.completeness))
    }
}

/// How many of the most recent losses [`Losses::add`] tries to merge a new loss into. Losses arrive nearly in time
/// order, and a missed merge costs only memory.
const MAX_MERGE_CANDIDATES: usize = 8;

/// A set of losses. Adjacent or overlapping losses with the same completeness are usually merged into one.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Losses(Vec<Loss>);

impl Losses {
    pub const NONE: &Losses = &Losses(Vec::new());

    pub fn add(&mut self, loss: Loss) {
        let mut recent = self.0.iter_mut().rev().take(MAX_MERGE_CANDIDATES);
        match recent.find(|existing| existing.can_absorb(loss)) {
            Some(existing) => existing.times = existing.times.hull(loss.times),
            None => self.0.push(loss),
        }
    }

    /// Returns the completeness of the rows of the window that ends at `window_end`.
    ///
    /// Only the window's last nanosecond is tested, so the losses must already have been extended to the end of the
    /// last window that they affect.
    pub fn completeness_at(&self, window_end: i64) -> Completeness {
        self.completeness_between(window_end.saturating_sub(1), window_end)
    }

    /// Returns the completeness of a row that depends on all the input from `since` to `window_end`, as the row of a
    /// session does.
    pub fn completeness_between(&self, since: i64, window_end: i64) -> Completeness {
        let overlapping = self.iter().filter(|loss| loss.times.from < window_end && since < loss.times.to);
        overlapping.fold(Completeness::EXACT, |completeness, loss| completeness.worst(loss.completeness))
    }

    /// Removes the losses that are no longer needed once all windows up to `watermark` have closed.
    ///
    /// A loss that has ended can still affect a row whose history reaches back to it. But that history then includes
    /// all later losses too. An ended loss is therefore kept only if it is worse, in some field, than all the ended
    /// losses after it. For example, 1-in-4 sampling that was followed by 1-in-8 sampling is removed, but 1-in-8
    /// sampling that was followed by 1-in-4 sampling is kept.
    pub fn prune(&mut self, watermark: i64) {
        let has_ended = |loss: &mut Loss| loss.times.from.max(loss.times.to) <= watermark;
        let mut ended: Vec<Loss> = self.0.extract_if(.., has_ended).collect();
        // After the clock has stepped back, the same times occur again, and the old losses must not apply to them.
        if watermark >= CLOCK_STEPPED_BACK {
            return;
        }

        ended.sort_by_key(|loss| Reverse(loss.times.to));
        let mut worst_of_later = Completeness::EXACT;
        ended.retain(|loss| {
            let is_redundant = worst_of_later.is_as_bad_as(loss.completeness);
            worst_of_later = worst_of_later.worst(loss.completeness);
            !is_redundant
        });
        self.0.splice(..0, ended.into_iter().rev());
    }

    pub fn iter(&self) -> impl Iterator<Item = Loss> + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
