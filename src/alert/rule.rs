//! The life of one alert's keys: raised, ongoing, cleared. It knows only event time, so a replay lives the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{AlertEvent, Evidence, FieldValue};
use crate::sink::OutputRow;
use crate::sql::physical::{Cadence, LifeCycle, NOTICE, Output, ProtectedAddresses, Receivers};
use crate::types::hash;
use crate::types::hash::mark_of_part;
use crate::types::time::{END, Interval, SECOND, START};

/// The cap is for each of these.
const MINUTE: i64 = 60 * SECOND;
/// Further keys are counted as held back, and not followed.
const MAX_KEYS: usize = 50_000;
/// After so many with no new row, reminders pause, so that a gap of years costs no time.
const MAX_REMINDERS: i64 = 1000;

pub type AlertKey = Vec<String>;

/// A key that is in the results, or lately was.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AlertInstance {
    pub evidence: Evidence,
    /// The end of the last window that it was in.
    pub seen: i64,
    /// When it was told of, first and last. One that is held back or silenced is open, and yet has neither.
    pub raised: Option<i64>,
    told: i64,
    streak: u64,
    is_held_back: bool,
    /// Those whom its raise was for, who are also to have its clear; and whether its address was one never to act on.
    #[serde(default)]
    audience: Receivers,
    #[serde(default)]
    is_protected: bool,
    #[serde(default)]
    is_captured: bool,
    #[serde(skip)]
    key_marks: Vec<u64>,
}

pub struct AlertRule {
    pub name: String,
    pub severity: usize,
    pub rule: LifeCycle,
    audience: Receivers,
    cadence: Cadence,
    pub cases: BTreeMap<AlertKey, AlertInstance>,
    /// The open keys that have just had a row, and have not been told of.
    pub candidates: Vec<AlertKey>,
    /// The times in which a key's absence proves nothing: the end of those that have begun, and the rest.
    unsure_until: i64,
    doubts: Vec<Interval>,
    /// No timer runs out before this.
    due: i64,
    /// When it last had to make room for keys.
    weeded: i64,
    /// The end of the present minute, and how many keys it has raised and held back.
    storm: (i64, u64, u64),
    pub held_back: u64,
}

/// What a life has learned from its rows. It is stored in a cluster's log.
#[derive(Serialize, Deserialize)]
pub struct RuleSnapshot {
    name: String,
    severity: usize,
    cases: Vec<(AlertKey, AlertInstance)>,
    unsure_until: i64,
    doubts: Vec<Interval>,
    weeded: i64,
    storm: (i64, u64, u64),
}

impl RuleSnapshot {
    pub fn removals(&self, now: i64) -> impl Iterator<Item = AlertEvent> {
        let raised = self.cases.iter().filter(|(_, case)| case.raised.is_some());
        raised.map(move |(key, case)| case.event((&self.name, self.severity.min(NOTICE)), key, now, Some("removed")))
    }
}

fn hash_of(seed: u64, name: &str, key: &AlertKey) -> u64 {
    let parts = [name].into_iter().chain(key.iter().map(String::as_str));
    hash::finish(parts.fold(hash::start(seed), |sum, part| hash::stir(hash::stir_bytes(sum, part.as_bytes()), 1)))
}

impl AlertInstance {
    fn is_recalled(&self, remind_ns: i64) -> bool {
        self.raised.is_some() && self.told.saturating_sub(self.seen) / remind_ns < MAX_REMINDERS
    }

    pub fn id(&self, name: &str, key: &AlertKey) -> String {
        format!("{:016x}", hash_of(self.raised.unwrap_or(0) as u64, name, key))
    }

    /// With a `reason`, it is cleared.
    pub fn event(
        &self,
        (name, severity): (&str, usize),
        key: &AlertKey,
        time: i64,
        reason: Option<&str>,
    ) -> AlertEvent {
        let raised = self.raised.unwrap_or(time);
        let state = if reason.is_some() {
            "cleared"
        } else if time == raised {
            "raised"
        } else {
            "ongoing"
        };
        let mut facts = vec![("state", FieldValue::Word(state.into())), ("id", FieldValue::Word(self.id(name, key)))];
        facts.extend(reason.map(|reason| ("reason", FieldValue::Word(reason.into()))));
        facts.extend([("raised_at", FieldValue::time(raised)), ("window_end", FieldValue::time(self.seen))]);
        let severity = if reason.is_some() { severity.max(NOTICE) } else { severity };
        facts.extend(self.is_captured.then(|| ("capture", FieldValue::Word(format!("{}.pcapng", self.id(name, key))))));
        let AlertInstance { evidence, audience, key_marks, .. } = self.clone();
        let mut event = AlertEvent {
            name: name.into(),
            severity,
            time,
            facts,
            evidence,
            audience,
            subject: hash_of(0, name, key),
            key: key.clone(),
            key_marks,
        };
        if self.is_protected {
            event.withhold();
        }
        event
    }
}

impl AlertRule {
    pub fn new(
        output: &Output,
        severity: usize,
        rule: LifeCycle,
        cadence: Cadence,
        cases: BTreeMap<AlertKey, AlertInstance>,
    ) -> AlertRule {
        let (candidates, doubts) = Default::default();
        AlertRule {
            name: output.name.clone(),
            audience: output.audience.clone(),
            severity,
            rule,
            cadence,
            cases,
            candidates,
            unsure_until: START,
            doubts,
            due: START,
            weeded: START,
            storm: (START, 0, 0),
            held_back: 0,
        }
    }

    pub fn remember(&self) -> RuleSnapshot {
        let AlertRule { severity, unsure_until, weeded, storm, .. } = *self;
        let cases = self.cases.clone().into_iter().collect();
        RuleSnapshot {
            name: self.name.clone(),
            severity,
            cases,
            unsure_until,
            doubts: self.doubts.clone(),
            weeded,
            storm,
        }
    }

    pub fn fits(&self, memory: &RuleSnapshot) -> bool {
        self.name == memory.name && memory.cases.iter().all(|(key, _)| key.len() == self.rule.key.len())
    }

    pub fn recall(&mut self, RuleSnapshot { cases, unsure_until, doubts, weeded, storm, .. }: RuleSnapshot) {
        (self.cases, self.due) = (cases.into_iter().collect(), START);
        (self.unsure_until, self.doubts, self.weeded, self.storm) = (unsure_until, doubts, weeded, storm);
    }

    pub fn is_open(&self, case: &AlertInstance) -> bool {
        case.raised.is_some() || case.streak >= self.rule.timing.after
    }

    fn key_of(&self, row: OutputRow) -> AlertKey {
        self.rule
            .key
            .iter()
            .map(|&at| row.batch.columns[at].cell(row.index).display(row.output.columns[at].1).to_string())
            .collect()
    }

    /// The id under which a row's key has been raised, if it has.
    pub fn id_of(&self, row: OutputRow) -> Option<String> {
        let key = self.key_of(row);
        self.cases.get(&key).filter(|case| case.raised.is_some()).map(|case| case.id(&self.name, &key))
    }

    /// Takes a row of the results, or with `is_raising` false one that only fails CLEAR WHEN.
    pub fn observe(&mut self, row: OutputRow, time: i64, is_raising: bool, events: &mut Vec<AlertEvent>) {
        let key = self.key_of(row);
        if self.cases.len() >= MAX_KEYS && time >= self.weeded.saturating_add(SECOND) {
            // Keys that have come just once must not keep out one that will be raised.
            let after = self.rule.timing.after;
            self.cases.retain(|_, case| case.raised.is_some() || case.streak >= after.min(2));
            self.weeded = time;
        }
        let known = self.cases.get(&key);
        if !is_raising && !known.is_some_and(|case| self.is_open(case)) {
            return;
        } else if known.is_none() && self.cases.len() >= MAX_KEYS {
            self.enter_minute(time, events);
            return self.hold_back();
        }
        let follows = |case: &&AlertInstance| self.is_open(case) || time <= self.streak_ends(case);
        let is_new_window = |case: &AlertInstance| case.seen < time || !self.cadence.is_regular;
        let streak = known.filter(follows).map_or(1, |case| case.streak + u64::from(is_raising && is_new_window(case)));
        let new = || AlertInstance { seen: time, told: time, ..AlertInstance::default() };
        let case = self.cases.entry(key.clone()).or_insert_with(new);
        if !case.is_recalled(self.rule.timing.remind_ns) {
            case.told = time;
        }
        (case.evidence, case.seen, case.streak) = (Evidence::of(row), time.max(case.seen), streak);
        if is_raising && case.raised.is_none() && streak >= self.rule.timing.after {
            let mark = |(place, at): (usize, &usize)| mark_of_part(place, row.batch.columns[*at].cell(row.index));
            case.key_marks = self.rule.key.iter().enumerate().map(mark).collect();
            self.candidates.push(key);
        }
        self.due = self.due.min(self.cadence.windows.end_at(time)).min(time.saturating_add(self.rule.timing.remind_ns));
    }

    /// Packets were missed in these times, or the windows that they are in were partial.
    pub fn doubt(&mut self, times: Interval) {
        self.doubts.push(times);
    }

    /// A reload must not start the wait again, or frequent ones would keep every key open. After a restart it does.
    pub fn inherit_doubts(&mut self, earlier: Option<&AlertRule>, now: i64) {
        let Some(AlertRule { unsure_until, doubts, .. }) = earlier else {
            return self.doubt(Interval { from: i64::MIN, to: now });
        };
        self.unsure_until = now.min(*unsure_until);
        self.doubts.extend(doubts.iter().map(|doubt| Interval { from: doubt.from.min(now), to: doubt.to.min(now) }));
    }

    /// Raises a candidate, unless the cap has been reached.
    pub fn raise(&mut self, key: &AlertKey, protected: &ProtectedAddresses, events: &mut Vec<AlertEvent>) {
        let Some(time) = self.cases.get(key).filter(|case| case.raised.is_none()).map(|case| case.seen) else { return };
        self.enter_minute(time, events);
        let Some(case) = self.cases.get_mut(key) else { return };
        if self.storm.1 < self.rule.timing.cap {
            (case.raised, case.told, self.storm.1) = (Some(time), time, self.storm.1 + 1);
            (case.audience, case.is_captured) = (self.audience.clone(), self.rule.captured_packets.is_some());
            case.is_protected = !case.audience.actions.is_empty() && case.evidence.is_protected(key, protected);
            events.push(case.event((&self.name, self.severity), key, time, None));
            self.due = self.due.min(time);
        } else if !std::mem::replace(&mut case.is_held_back, true) {
            self.hold_back();
        }
    }

    fn hold_back(&mut self) {
        (self.storm.2, self.held_back, self.due) = (self.storm.2 + 1, self.held_back + 1, self.due.min(self.storm.0));
    }

    /// A minute has the windows that end in it, or at its end.
    fn enter_minute(&mut self, time: i64, events: &mut Vec<AlertEvent>) {
        if time > self.storm.0 {
            self.sum_up_storm(events);
            self.storm = ((time.saturating_sub(1).div_euclid(MINUTE) + 1).saturating_mul(MINUTE), 0, 0);
        }
    }

    pub fn sum_up_storm(&mut self, events: &mut Vec<AlertEvent>) {
        if let count @ 1.. = std::mem::take(&mut self.storm.2) {
            let sentence = Some(format!(
                "{count} more were held back, as at most {} keys are raised a minute and {MAX_KEYS} followed",
                self.rule.timing.cap
            ));
            let columns = vec![("held_back", FieldValue::Number(count.to_string()))];
            let facts = vec![("state", FieldValue::Word("storm".into()))];
            events.push(AlertEvent {
                facts,
                ..AlertEvent::news(&self.name, self.severity, self.storm.0, columns, sentence)
            });
        }
    }

    /// An early row stands for the whole of its window.
    fn present_until(&self, case: &AlertInstance) -> i64 {
        if self.cadence.is_regular { self.cadence.windows.end_at(case.seen.saturating_sub(1)) } else { case.seen }
    }

    fn streak_ends(&self, case: &AlertInstance) -> i64 {
        if self.cadence.is_regular {
            self.cadence.windows.end_at(self.present_until(case))
        } else {
            case.seen.saturating_add(self.rule.timing.clear_ns)
        }
    }

    /// When it will clear if it has no more rows, and why.
    fn ending(&self, case: &AlertInstance) -> (i64, &'static str) {
        let timing = &self.rule.timing;
        // It was raised after it was last seen only if the clock has been set back since.
        let held = case.raised.map_or(START, |raised| raised.min(case.seen).saturating_add(timing.hold_ns));
        let after =
            |calm: i64| self.cadence.windows.end_at(calm.saturating_add(timing.clear_ns).max(held).saturating_sub(1));
        let mut calm = self.present_until(case).max(self.unsure_until);
        while let Some(doubt) = self.doubts.iter().find(|doubt| doubt.from < after(calm) && calm < doubt.to) {
            calm = doubt.to;
        }
        let expiry = case.raised.map_or(END, |raised| raised.saturating_add(timing.life_ns));
        (after(calm), "quiet").min((expiry, "expired"))
    }

    /// Runs the timers up to a time by which all rows have been observed. `is_quiet` says where reminders are not wanted.
    pub fn advance(&mut self, now: i64, is_quiet: impl Fn(&str, &AlertKey, i64) -> bool, events: &mut Vec<AlertEvent>) {
        if now >= self.due {
            if now >= self.storm.0 {
                self.sum_up_storm(events);
            }
            self.due = if self.storm.2 > 0 { self.storm.0 } else { END };
            let (mut cases, remind_ns) = (std::mem::take(&mut self.cases), self.rule.timing.remind_ns);
            cases.retain(|key, case| {
                let (end, reason) = if self.is_open(case) { self.ending(case) } else { (self.streak_ends(case), "") };
                let next_reminder = |case: &AlertInstance| {
                    if case.is_recalled(remind_ns) { case.told.saturating_add(remind_ns) } else { END }
                };
                while next_reminder(case) <= now && next_reminder(case) < end {
                    case.told = next_reminder(case);
                    events.extend(
                        (!is_quiet(&self.name, key, case.told))
                            .then(|| case.event((&self.name, self.severity), key, case.told, None)),
                    );
                }
                if end <= now {
                    events.extend(case.raised.map(|_| case.event((&self.name, self.severity), key, end, Some(reason))));
                } else {
                    self.due = self.due.min(end).min(next_reminder(case));
                }
                end > now
            });
            self.cases = cases;
        }
        let begun = self.doubts.extract_if(.., |doubt| doubt.from < now);
        self.unsure_until = begun.fold(self.unsure_until, |until, doubt| until.max(doubt.to));
    }

    /// After the clock has been set back, times from before then would be far in the future. And of the reminders
    /// that fell due while no process ran, one will do.
    pub fn rewind(&mut self, now: i64) {
        self.cases.values_mut().for_each(|case| {
            (case.seen, case.told) =
                (case.seen.min(now), case.told.clamp(now.saturating_sub(self.rule.timing.remind_ns), now))
        });
    }
}
