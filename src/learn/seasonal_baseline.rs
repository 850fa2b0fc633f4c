//! The usual range of a rate at each hour of the day and of the week.
//!
//! The baseline works on logarithms, because traffic varies by factors. It keeps the lowest, the mean and the highest value
//! in a *slot* for each hour. The expected range covers the slots of the hour and of its two neighbours, plus a margin that
//! grows with the series' noise.
//!
//! A value outside the range is an *anomaly*, and is not learned. An hour is learned only two hours after its end, so that
//! the beginning of a slowly rising attack can still be discarded. A slot accepts an anomaly that keeps recurring.

use std::collections::VecDeque;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::statistics::rounded;
use crate::types::time::{DAY, HOUR};
const HOURS_PER_DAY: usize = 24;
const HOURS_PER_WEEK: usize = 168;
const LEARNING_DELAY_HOURS: i64 = 2;
/// Nothing is learned for this long after two high anomalies in a row, or after an incident.
const HOLD_NS: i64 = HOUR / 2;
/// An anomaly is accepted when it has occurred at the same hour on this many days, or in this many weeks, in a row.
const ACCEPTED_AFTER_DAYS: u8 = 3;
const ACCEPTED_AFTER_WEEKS: u8 = 2;

/// The shares by which a slot's limit moves towards an hour's extreme that is outside or inside it, and by which its mean moves.
const WIDENING_RATE: f64 = 0.5;
const NARROWING_RATE: f64 = 0.15;
const MEAN_RATE: f64 = 0.4;

/// The margin is a factor from 2 to 10.
const MIN_MARGIN: f64 = std::f64::consts::LN_2;
const MAX_MARGIN: f64 = std::f64::consts::LN_10;
const MARGIN_PER_STEP_NOISE: f64 = 2.5;
const MARGIN_PER_HOUR_NOISE: f64 = 2.5;
/// Noise does not lift the range further than this above the mean of the busiest hour, which is a factor of 6.
const MAX_ABOVE_BUSIEST_HOUR: f64 = 1.79;

/// The first day is learned without a range to check it against. Its peak is dropped if it is 8 times that of the next day.
const MAX_UNCHECKED_EXCESS: f64 = 2.08;

/// A slot stores its logarithms as 16-bit multiples of this unit.
const LEVEL_UNIT: f64 = 1.0 / 512.0;

fn to_level(value: f64) -> f64 {
    value.abs().ln_1p().min(60.0).copysign(value)
}

fn from_level(level: f64) -> f64 {
    level.abs().exp_m1().copysign(level)
}

/// The lowest, the typical and the highest of some values.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Range {
    pub low: f64,
    pub mean: f64,
    pub high: f64,
}

impl Range {
    /// Returns a range that covers both, and has the mean of `self`.
    fn hull(self, other: Range) -> Range {
        Range { low: self.low.min(other.low), mean: self.mean, high: self.high.max(other.high) }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Observations {
    range: Option<Range>,
    count: f64,
}

impl Observations {
    fn add(&mut self, level: f64) {
        let point = Range { low: level, mean: level, high: level };
        let range = self.range.unwrap_or(point).hull(point);
        self.count += 1.0;
        self.range = Some(Range { mean: range.mean + (level - range.mean) / self.count, ..range });
    }
}

/// An hour that has not been learned yet.
#[derive(Default, Serialize, Deserialize)]
struct PendingHour {
    /// The hour, counted from 1970.
    hour: i64,
    normal: Observations,
    all: Observations,
    has_anomaly: bool,
    /// Whether some of the values had no expected range, and may therefore be an attack.
    is_unchecked: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Slot {
    levels: [i16; 3],
    is_learned: bool,
    /// Whether the levels come only from an hour that was unchecked.
    is_unchecked: bool,
    /// The number of successive periods in which this hour has had an anomaly, and the lowest of their peaks.
    anomaly_streak: u8,
    streak_peak: i16,
}

impl Slot {
    fn range(&self) -> Option<Range> {
        let [low, mean, high] = self.levels.map(|level| f64::from(level) * LEVEL_UNIT);
        self.is_learned.then_some(Range { low, mean, high })
    }

    fn set(&mut self, Range { low, mean, high }: Range) {
        (self.levels, self.is_learned) = ([low, mean, high].map(|level| (level / LEVEL_UNIT).round() as i16), true);
    }

    fn learn(&mut self, observed: Range, is_unchecked: bool) {
        let is_plausible = |own: &Range| !self.is_unchecked || own.high - observed.high < MAX_UNCHECKED_EXCESS;
        let own = self.range().filter(is_plausible).unwrap_or(observed);
        self.is_unchecked = is_unchecked;
        let rate = |is_outside| if is_outside { WIDENING_RATE } else { NARROWING_RATE };
        self.set(Range {
            low: own.low + (observed.low - own.low) * rate(observed.low < own.low),
            mean: own.mean + (observed.mean - own.mean) * MEAN_RATE,
            high: own.high + (observed.high - own.high) * rate(observed.high > own.high),
        });
    }

    /// Counts the hour's anomaly, and accepts it if it is the last of a streak. The slot takes the lowest peak of the
    /// streak, so that an attack is not accepted on the strength of two small anomalies before it. Returns the accepted range.
    fn track_anomaly(&mut self, hour: &PendingHour, accepted_after: u8) -> Option<Range> {
        let streak = std::mem::take(&mut self.anomaly_streak);
        let all = hour.all.range.filter(|_| hour.has_anomaly)?;
        let peak = (all.high / LEVEL_UNIT) as i16;
        let lowest_peak = if streak == 0 { peak } else { self.streak_peak.min(peak) };
        if streak < accepted_after - 1 {
            (self.anomaly_streak, self.streak_peak) = (streak + 1, lowest_peak);
            return None;
        }
        // The streak goes on from this hour's peak, in case the change is larger than what is accepted now.
        (self.anomaly_streak, self.streak_peak) = (streak, peak);
        let high = f64::from(lowest_peak) * LEVEL_UNIT;
        self.set(Range { low: all.low.min(high), mean: all.mean.min(high), high });
        self.range()
    }
}

/// Returns the range of an hour's slot, widened to cover its neighbours.
fn range_around(slots: &[Slot], hour: i64) -> Option<Range> {
    let range_at = |hour: i64| slots.get(hour.checked_rem_euclid(slots.len() as i64)? as usize)?.range();
    Some([-1, 1].into_iter().filter_map(|step| range_at(hour + step)).fold(range_at(hour)?, Range::hull))
}

/// A mean that follows the latest values.
#[derive(Default, Serialize, Deserialize)]
struct MovingMean {
    mean: f64,
    count: f64,
}

impl MovingMean {
    fn add(&mut self, value: f64, span: f64) {
        self.count = (self.count + 1.0).min(span);
        self.mean += (value - self.mean) / self.count;
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct SeasonalBaseline {
    /// Both lists are empty until an hour has been learned, so a key that appears only briefly stays small.
    daily: Vec<Slot>,
    weekly: Vec<Slot>,
    pending: VecDeque<PendingHour>,
    /// The mean difference between successive values, and between an hour's mean and its expected mean.
    step_noise: MovingMean,
    hour_noise: MovingMean,
    /// The highest mean of any slot.
    busiest_level: f64,
    first_time_ns: Option<i64>,
    previous_level: Option<f64>,
    was_high: bool,
    held_until_ns: i64,
    incident_row_count: u64,
}

impl SeasonalBaseline {
    fn margin(&self) -> f64 {
        let noise = MARGIN_PER_STEP_NOISE * self.step_noise.mean + MARGIN_PER_HOUR_NOISE * self.hour_noise.mean;
        (MIN_MARGIN + noise).min(MAX_MARGIN)
    }

    /// Returns the highest expected level, given the highest level of the slots.
    fn upper_limit(&self, high: f64) -> f64 {
        (high + self.margin()).min(self.busiest_level + MAX_ABOVE_BUSIEST_HOUR).max(high + MIN_MARGIN)
    }

    fn seasonal_range(&self, hour: i64) -> Option<Range> {
        [&self.weekly, &self.daily].into_iter().filter_map(|slots| range_around(slots, hour)).reduce(Range::hull)
    }

    /// Returns the expected levels. `peer_high` is used at an hour for which the series has no history.
    fn expected_levels(&self, time_ns: i64, peer_high: Option<f64>) -> Option<Range> {
        let margin = self.margin();
        if let Some(Range { low, mean, high }) = self.seasonal_range(time_ns / HOUR) {
            // A series that has never been negative is not expected to be.
            return Some(Range {
                low: if low < 0.0 { low - margin } else { (low - margin).max(0.0) },
                mean,
                high: self.upper_limit(high),
            });
        }
        let has_full_day = self.first_time_ns.is_some_and(|first| time_ns.saturating_sub(first) >= DAY);
        if !has_full_day && peer_high.is_none() {
            return None;
        }
        let own = self.daily.iter().filter_map(Slot::range).reduce(Range::hull);
        let own = own.map(|own| Range { low: own.low.min(0.0), high: self.upper_limit(own.high), ..own });
        let peers = peer_high.map(to_level).map(|high| Range {
            low: high.min(0.0),
            mean: high - MAX_MARGIN.min(high.abs()),
            high,
        });
        own.into_iter().chain(peers).reduce(Range::hull)
    }

    /// Returns the range that is expected at this time, and then learns `value` if there is one.
    pub fn predict_and_learn(&mut self, time_ns: i64, value: Option<f64>, peer_high: Option<f64>) -> Option<Range> {
        let hour = time_ns / HOUR;
        // The distance is absolute, because the clock can step back.
        while let Some(pending) =
            self.pending.pop_front_if(|pending| pending.hour.abs_diff(hour) > LEARNING_DELAY_HOURS as u64)
        {
            self.learn_hour(&pending);
        }
        let expected = self.expected_levels(time_ns, peer_high);
        if let Some(level) = value.map(to_level) {
            self.observe(time_ns, level, expected);
        }
        expected.map(|range| Range {
            low: from_level(range.low),
            mean: from_level(range.mean),
            high: from_level(range.high),
        })
    }

    /// Keeps the value at this time from being learned. An anomaly still counts towards a lasting change, because the
    /// incident may be about that very change.
    pub fn hold_for_incident(&mut self, time_ns: i64) {
        self.held_until_ns = time_ns.saturating_add(HOLD_NS);
        self.incident_row_count = self.incident_row_count.saturating_add(1);
    }

    fn observe(&mut self, time_ns: i64, level: f64, expected: Option<Range>) {
        self.first_time_ns.get_or_insert(time_ns);
        let is_high = expected.is_some_and(|range| level > range.high);
        let is_anomaly = is_high || expected.is_some_and(|range| level < range.low);
        if std::mem::replace(&mut self.was_high, is_high) && is_high {
            self.held_until_ns = time_ns.saturating_add(HOLD_NS);
            self.pending.iter_mut().for_each(|pending| pending.normal = Observations::default());
        }

        let hour = time_ns / HOUR;
        if self.pending.back().is_none_or(|pending| pending.hour < hour) {
            self.pending.push_back(PendingHour { hour, ..PendingHour::default() });
        }
        let Some(pending) = self.pending.back_mut() else { return };
        pending.all.add(level);
        pending.has_anomaly |= is_anomaly;
        pending.is_unchecked |= expected.is_none();
        let is_held = (1..=HOLD_NS).contains(&self.held_until_ns.saturating_sub(time_ns));
        if !is_anomaly && !is_held {
            pending.normal.add(level);
            if let Some(previous) = self.previous_level.replace(level) {
                self.step_noise.add((level - previous).abs(), 1000.0);
            }
        }
    }

    fn learn_hour(&mut self, pending: &PendingHour) {
        let hour = pending.hour.clamp(0, i64::MAX / HOUR);
        if let Some((observed, expected)) = pending.normal.range.zip(self.seasonal_range(hour)) {
            self.hour_noise.add((observed.mean - expected.mean).abs().min(MAX_MARGIN), 100.0);
        }
        // A job that runs once a week must not raise the range of every day.
        let daily_limit = range_around(&self.daily, hour).map_or(f64::INFINITY, |range| range.high + self.margin());

        self.daily.resize(HOURS_PER_DAY, Slot::default());
        self.weekly.resize(HOURS_PER_WEEK, Slot::default());
        let (daily, weekly) =
            (&mut self.daily[hour as usize % HOURS_PER_DAY], &mut self.weekly[hour as usize % HOURS_PER_WEEK]);
        if let Some(observed) = pending.normal.range {
            if !pending.is_unchecked {
                weekly.learn(observed, false);
            }
            if observed.high <= daily_limit {
                daily.learn(observed, pending.is_unchecked);
            }
        }
        weekly.track_anomaly(pending, ACCEPTED_AFTER_WEEKS);
        if let Some(accepted) = daily.track_anomaly(pending, ACCEPTED_AFTER_DAYS) {
            // The change applies to every day of the week.
            for slot in self.weekly.iter_mut().skip(hour as usize % HOURS_PER_DAY).step_by(HOURS_PER_DAY) {
                slot.range().into_iter().for_each(|own| slot.set(accepted.hull(own)));
            }
        }
        self.busiest_level =
            self.weekly.iter().chain(&self.daily).filter_map(Slot::range).map(|range| range.mean).fold(0.0, f64::max);
    }

    pub fn bytes(&self) -> usize {
        (self.daily.capacity() + self.weekly.capacity()) * size_of::<Slot>()
            + self.pending.capacity() * size_of::<PendingHour>()
    }

    /// Appends the highest expected value for each quarter of each day of the week.
    pub fn describe(&self, out: &mut String) {
        let _ =
            writeln!(out, "  Expected maximum in UTC {:>10} {:>10} {:>10} {:>10}", "00-06", "06-12", "12-18", "18-24");
        // The first Monday of 1970 was its fifth day.
        for (day, name) in (4..).zip(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]) {
            let _ = write!(out, "  {name:<23}");
            for start in [0, 6, 12, 18].map(|hour| 24 * day + hour) {
                let range = (start..start + 6).filter_map(|hour| self.seasonal_range(hour)).reduce(Range::hull);
                let _ = write!(
                    out,
                    " {:>10}",
                    range.map_or("-".into(), |range| rounded(from_level(self.upper_limit(range.high))))
                );
            }
            out.push('\n');
        }
        if self.incident_row_count > 0 {
            let _ = writeln!(out, "  Rows left out during incidents: {}", self.incident_row_count);
        }
    }
}
