//! Turns the rows of all alerts into events: their lives, who keeps whom quiet, and what must outlast the process.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tracing::{info, warn};

use super::event::{AlertEvent, Evidence, FieldValue};
use super::inhibition::Inhibitions;
use super::rule::{AlertKey, AlertRule, RuleSnapshot};
use super::store::{AlertStore, OperatorRequest, Silence, StoredAlert, StoredAlerts};
use crate::sink::OutputRow;
use crate::sql::physical::{Plan, ProtectedAddresses, Target};
use crate::types::hash;
use crate::types::time::Interval;

#[derive(Default)]
pub struct AlertTracker {
    /// By the present plan's outputs.
    lives: BTreeMap<usize, AlertRule>,
    /// The raised keys that no plan has taken over yet.
    waiting: Vec<StoredAlert>,
    silences: Vec<Silence>,
    store: Option<AlertStore>,
    told_until: i64,
    /// How far an earlier process had come. A checkpoint may bring back windows that it has told of.
    told_before: Option<i64>,
    is_heard: bool,
    is_unsaved: bool,
    has_failed_to_save: bool,
    events: Vec<AlertEvent>,
    protected: Arc<ProtectedAddresses>,
    /// By the alerts of earlier plans.
    held_back: u64,
}

impl AlertTracker {
    pub fn with_store(store: AlertStore) -> io::Result<AlertTracker> {
        let StoredAlerts { open, silences, told_until } = store.load()?;
        Ok(AlertTracker {
            waiting: open,
            silences,
            told_until,
            told_before: Some(told_until),
            store: Some(store),
            ..AlertTracker::default()
        })
    }

    /// Whether anything comes of the rows of the present plan's alerts.
    pub fn is_heard(&self) -> bool {
        self.is_heard
    }

    pub fn has_lives(&self) -> bool {
        !self.lives.is_empty()
    }

    /// Whether keys are open from an earlier run, whose traffic since then is not known.
    pub fn has_inherited(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// An open key goes on under the alert of the same name. If there is none that it fits, it is cleared.
    pub fn begin(&mut self, plan: &Plan, now: i64) {
        (self.protected, self.is_heard) = (plan.protected.clone(), plan.sends_alerts);
        (self.told_until, self.told_before) = (self.told_until.min(now), self.told_before.map(|time| time.min(now)));
        let mut earlier: BTreeMap<_, _> =
            std::mem::take(&mut self.lives).into_values().map(|life| (life.name.clone(), life)).collect();
        for (number, output) in plan.outputs.iter().enumerate() {
            let Some((rule, severity)) = output.life_cycle.clone().zip(output.severity) else { continue };
            let fits = |key: &AlertKey| key.len() == rule.key.len();
            let stored = self
                .waiting
                .extract_if(.., |open| open.alert == output.name && fits(&open.key))
                .map(|open| (open.key, open.case));
            let kept = earlier
                .get_mut(&output.name)
                .into_iter()
                .flat_map(|life| life.cases.extract_if(.., |key, _| fits(key)));
            let cases = stored.chain(kept).collect();
            let mut life = AlertRule::new(output, severity, rule, plan.cadence(Target::Output(number)), cases);
            life.rewind(now);
            life.inherit_doubts(earlier.get(&output.name), now);
            self.lives.insert(number, life);
        }
        for mut life in earlier.into_values() {
            life.sum_up_storm(&mut self.events);
            self.held_back += life.held_back;
            self.waiting.extend(raised(&life));
        }
        let removed =
            |StoredAlert { alert, severity, key, case }| case.event((&alert, severity), &key, now, Some("removed"));
        self.events.extend(self.waiting.drain(..).map(removed));
    }

    /// Takes a row of the output with this number.
    pub fn observe(&mut self, number: usize, row: OutputRow, time: i64) {
        match (self.lives.get_mut(&row.output.sustains.unwrap_or(number)), row.output.severity) {
            (Some(life), severity) => {
                life.observe(row, time, severity.is_some() && Some(time) > self.told_before, &mut self.events)
            }
            (None, Some(severity)) => {
                let (name, evidence) = (row.output.name.clone(), Evidence::of(row));
                let audience = row.output.audience.clone();
                let is_protected = !audience.actions.is_empty() && evidence.is_protected(&[], &self.protected);
                // No row of it undoes another, so none need wait for one.
                let subject = hash::random_seed();
                let event = self.events.push_mut(AlertEvent {
                    name,
                    severity,
                    time,
                    facts: Vec::from_iter(
                        row.note.map(|note| ("row_id", FieldValue::Word(format!("{:016x}", note.id)))),
                    ),
                    evidence,
                    audience,
                    subject,
                    ..AlertEvent::default()
                });
                if is_protected {
                    event.withhold();
                }
            }
            (None, None) => {}
        }
    }

    /// The id under which the key of a row of this output has been raised, if it has.
    pub fn id_of(&self, number: usize, row: OutputRow) -> Option<String> {
        self.lives.get(&row.output.sustains.unwrap_or(number))?.id_of(row)
    }

    /// The raise of each key that is open.
    pub fn open_events(&self) -> impl Iterator<Item = AlertEvent> {
        let raise = |StoredAlert { alert, severity, key, case }| {
            case.event((&alert, severity), &key, case.raised.unwrap_or(0), None)
        };
        self.lives.values().flat_map(raised).map(raise)
    }

    pub fn doubt(&mut self, number: usize, times: Interval) {
        self.lives.entry(number).and_modify(|life| life.doubt(times));
    }

    /// Raises what has been observed.
    pub fn raise(&mut self) {
        for number in self
            .lives
            .iter()
            .filter(|(_, life)| !life.candidates.is_empty())
            .map(|(number, _)| *number)
            .collect::<Vec<_>>()
        {
            let mut keys = self.lives.get_mut(&number).map_or(Vec::new(), |life| std::mem::take(&mut life.candidates));
            let life = &self.lives[&number];
            let named = self
                .lives
                .values()
                .filter(|other| life.rule.unless.iter().any(|name| name.eq_ignore_ascii_case(&other.name)));
            let wider = Inhibitions::of(
                named.flat_map(|other| other.cases.iter().filter(|(_, case)| other.is_open(case)).map(|(key, _)| key)),
            );
            let is_silenced =
                |key: &AlertKey, time| self.silences.iter().any(|silence| silence.covers(&life.name, key, time));
            keys.retain(|key| {
                life.cases.get(key).is_some_and(|case| !is_silenced(key, case.seen) && !wider.covers(key))
            });
            self.lives
                .entry(number)
                .and_modify(|life| keys.iter().for_each(|key| life.raise(key, &self.protected, &mut self.events)));
        }
    }

    /// Runs the timers up to a time by which every window is whole and has been observed.
    pub fn run_timers(&mut self, now: i64) {
        let first = self.events.len();
        for life in self.lives.values_mut() {
            life.advance(
                now,
                |name, key, time| self.silences.iter().any(|silence| silence.covers(name, key, time)),
                &mut self.events,
            );
        }
        self.events[first..].sort_by_key(|event| event.time);
    }

    /// Does what operators have asked for since the last call.
    pub fn take_requests(&mut self, now: i64) {
        for request in self.store.iter().flat_map(AlertStore::take_requests) {
            self.is_unsaved = true;
            match request {
                Ok(OperatorRequest::Silence(new)) => {
                    self.silences
                        .retain(|old| old.until > now && (&old.alert, &old.values) != (&new.alert, &new.values));
                    self.silences.push(new);
                }
                Ok(OperatorRequest::Clear { id }) => {
                    for life in self.lives.values_mut() {
                        let cleared = life
                            .cases
                            .extract_if(.., |key, case| case.raised.is_some() && case.id(&life.name, key) == id);
                        self.events.extend(
                            cleared.map(|(key, case)| {
                                case.event((&life.name, life.severity), &key, now, Some("operator"))
                            }),
                        );
                    }
                }
                Err(error) => warn!("a request was ignored: {error}"),
            }
        }
    }

    /// Passes on the events. Raises are saved before they are sent and clears after, so that a crash leaves no raise
    /// without its clear. It must therefore be called between the two.
    pub fn send(&mut self, send: impl FnMut(&AlertEvent)) {
        let events = std::mem::take(&mut self.events);
        let changes = events.iter().filter(|event| matches!(event.state(), Some("raised" | "cleared")));
        self.told_until = changes.fold(self.told_until, |until, event| until.max(event.time));
        if events.iter().any(|event| event.state() == Some("raised")) {
            self.save();
        }
        events.iter().for_each(send);
        if self.is_unsaved || events.iter().any(|event| matches!(event.state(), Some("cleared" | "ongoing"))) {
            self.save();
        }
    }

    /// All that a later process needs to give the same events from the same rows.
    pub fn remember(&self) -> Vec<RuleSnapshot> {
        self.lives.values().map(AlertRule::remember).collect()
    }

    /// Goes back to that, whatever the store has said. What no alert takes over is cleared.
    pub fn recall(&mut self, memories: Vec<RuleSnapshot>, now: i64) {
        self.told_before = None;
        for memory in memories {
            match self.lives.values_mut().find(|life| life.fits(&memory)) {
                Some(life) => life.recall(memory),
                None => self.events.extend(memory.removals(now)),
            }
        }
    }

    /// Stopping clears nothing.
    pub fn finish(&mut self) {
        self.lives.values_mut().for_each(|life| life.sum_up_storm(&mut self.events));
        self.is_unsaved = true;
    }

    pub fn held_back(&self) -> u64 {
        self.held_back + self.lives.values().map(|life| life.held_back).sum::<u64>()
    }

    /// How many keys of each alert are raised.
    pub fn open_keys(&self) -> BTreeMap<String, u64> {
        let count = |life: &AlertRule| life.cases.values().filter(|case| case.raised.is_some()).count() as u64;
        self.lives.values().map(|life| (life.name.clone(), count(life))).collect()
    }

    fn save(&mut self) {
        self.is_unsaved = false;
        let Some(store) = &self.store else { return };
        let open = self.lives.values().flat_map(raised).chain(self.waiting.iter().cloned()).collect();
        let error =
            store.save(&StoredAlerts { open, silences: self.silences.clone(), told_until: self.told_until }).err();
        match (std::mem::replace(&mut self.has_failed_to_save, error.is_some()), error) {
            (false, Some(error)) => {
                warn!("cannot save the open alerts, which a restart would forget: {error}")
            }
            (true, None) => info!("the open alerts are being saved again"),
            _ => {}
        }
    }
}

fn raised(life: &AlertRule) -> impl Iterator<Item = StoredAlert> {
    let raised = life.cases.iter().filter(|(_, case)| case.raised.is_some());
    raised.map(|(key, case)| StoredAlert {
        alert: life.name.clone(),
        severity: life.severity,
        key: key.clone(),
        case: case.clone(),
    })
}
