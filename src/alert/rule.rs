//! The life cycle of the instances of one alert rule.
//!
//! ```text
//!             `after` consecutive         not silenced, inhibited        absent for `clear`,
//!                   windows                   or rate-limited            or older than `life`
//! (row) -> pending ---------> open, not raised ---------------> raised ----------------------> cleared
//!             |                      |                          |    ^
//!             | misses a window      | absent for `clear`       +----+ a reminder every `remind`
//!             v                      v
//!          forgotten              forgotten
//! ```
//!
//! A rule uses only event time and never reads a clock, so a replay produces the same events as a live run.
//!
//! # Data gaps
//!
//! A *data gap* is an interval in which more than a few packets were lost, or which the input did not cover. The absence
//! of a key during a gap does not show that the incident is over, so the `clear` timer starts again when the gap ends.
//!
//! For example, take 10-second windows, `clear = 30s`, and a key whose last row is for the window that ends at 100 s.
//! Without gaps, the key clears at 130 s. With a gap from 110 s to 120 s, the key clears at 150 s.

use std::collections::BTreeMap;
use std::sync::Arc;

#[cfg(feature = "cluster")]
use serde::{Deserialize, Serialize};

use super::event::AlertEvent;
use super::field_value::FieldValue;
use super::instance::{AlertInstance, AlertKey, ClearReason};
use super::proven_windows::ProvenWindows;
use super::ranking::{RaisedRanks, octile};
use super::rate_limit::RateLimitWindow;
use super::row::AlertRow;
use super::silence::{Silence, is_silenced};
use crate::sink::OutputRow;
#[cfg(feature = "cluster")]
use crate::sql::physical::SEVERITY_NOTICE;
use crate::sql::physical::{
    AlertSubject, Cadence, LifeCycle, Output, Plan, ProtectedAddresses, Receivers, RouteQuery, Routing,
};
use crate::types::hash::hash_key_part;
use crate::types::time::{END, Interval, SECOND, START};
use crate::types::{Type, word_to_float};

/// The maximum number of instances of one rule. The keys that find no room are counted as rate-limited.
const MAX_INSTANCES: usize = 50_000;
/// The minimum time between two evictions, each of which scans all instances.
const EVICTION_INTERVAL_NS: i64 = SECOND;

/// The effect that a row can have on its instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowEffect {
    /// The row satisfies the alert's condition, and counts towards a raise.
    Raise,
    /// The row only keeps an open instance open. This is the effect of a row that fails `CLEAR WHEN`.
    KeepOpen,
    /// The row is provisional, and has completed the windows that `after` requires.
    RaiseEarly,
}

/// When and why an instance will end if it has no more rows.
struct InstanceEnd {
    time: i64,
    reason: ClearReason,
}

/// An `ALERT` statement that has a `key`, with the state of its instances.
pub struct AlertRule {
    pub name: String,
    pub severity: usize,
    /// The rule's options, such as `key`, `after` and `clear`.
    life_cycle: LifeCycle,
    receivers: Receivers,
    subject: Option<AlertSubject>,
    routing: Arc<Routing>,
    /// The addresses of `--never-act-on`.
    protected: Arc<ProtectedAddresses>,
    /// The positions in the key of the columns whose type is an address or a prefix.
    address_key_positions: Vec<usize>,
    /// The windows of the alert's query. Instances clear only at the end of a window.
    cadence: Cadence,
    instances: BTreeMap<AlertKey, AlertInstance>,
    /// The keys that are open but not raised, and have had a row since the last call of
    /// [`AlertRule::take_candidates`].
    candidates: Vec<AlertKey>,
    proven_windows: ProvenWindows,
    /// The latest end of the data gaps that began before the last run of the timers.
    past_gaps_end: i64,
    /// The data gaps that are not yet included in `past_gaps_end`.
    data_gaps: Vec<Interval>,
    /// No timer expires before this time, so the instances need not be scanned until then.
    next_timer_at: i64,
    /// When pending instances were last evicted to stay below [`MAX_INSTANCES`].
    last_eviction_at: i64,
    /// While the rule is full, a new key needs a higher rank than this. The value is recomputed after each eviction.
    min_rank_to_enter: f64,
    rate_limit: RateLimitWindow,
    /// The ranks of the raises that `rate_limit` has counted.
    raised_ranks: Option<RaisedRanks>,
    /// The total of [`RateLimitWindow::rate_limited`] since the rule was created.
    pub rate_limited_total: u64,
}

/// The state that a rule has built from its rows. The serialised field names are stored in the cluster log.
#[cfg(feature = "cluster")]
#[derive(Serialize, Deserialize)]
pub struct RuleSnapshot {
    name: String,
    severity: usize,
    #[serde(rename = "cases")]
    instances: Vec<(AlertKey, AlertInstance)>,
    #[serde(rename = "unsure_until")]
    past_gaps_end: i64,
    #[serde(rename = "doubts")]
    data_gaps: Vec<Interval>,
    #[serde(rename = "weeded")]
    last_eviction_at: i64,
    #[serde(rename = "storm")]
    rate_limit: RateLimitWindow,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    raised_ranks: Option<RaisedRanks>,
}

#[cfg(feature = "cluster")]
impl RuleSnapshot {
    /// Returns a clear for each raised instance. This is for a snapshot whose rule no longer exists.
    pub(super) fn removal_events(&self, now: i64) -> impl Iterator<Item = AlertEvent> {
        // The stored severity is not validated. Limiting it here makes every clear a notice.
        let severity = self.severity.min(SEVERITY_NOTICE);
        self.instances
            .iter()
            .filter(|(_, instance)| instance.is_raised())
            .map(move |(key, instance)| instance.event(&self.name, severity, key, now, Some(ClearReason::Removed)))
    }
}

/// Creating a rule, and carrying its state across reloads and restarts.
impl AlertRule {
    /// Creates a rule that continues `instances` from an earlier plan or process.
    pub fn new(
        output: &Output,
        severity: usize,
        life_cycle: LifeCycle,
        cadence: Cadence,
        plan: &Plan,
        instances: BTreeMap<AlertKey, AlertInstance>,
    ) -> AlertRule {
        let key_types = life_cycle.key_columns.iter().map(|&column| output.columns[column].1);
        let address_keys = key_types.enumerate().filter(|(_, ty)| matches!(ty, Type::Address | Type::Prefix));
        AlertRule {
            address_key_positions: address_keys.map(|(position, _)| position).collect(),
            protected: plan.protected_addresses.clone(),
            routing: plan.routing.clone(),
            subject: output.subject.clone(),
            name: output.name.clone(),
            severity,
            life_cycle,
            receivers: output.receivers.clone(),
            cadence,
            instances,
            candidates: Vec::new(),
            proven_windows: ProvenWindows::default(),
            past_gaps_end: START,
            data_gaps: Vec::new(),
            next_timer_at: START,
            last_eviction_at: START,
            min_rank_to_enter: f64::MIN,
            rate_limit: RateLimitWindow::INITIAL,
            raised_ranks: None,
            rate_limited_total: 0,
        }
    }

    /// Removes and returns the instances whose keys have `key_len` values, for the rule that replaces this rule.
    pub fn take_instances(&mut self, key_len: usize) -> impl Iterator<Item = (AlertKey, AlertInstance)> {
        self.instances.extract_if(.., move |key, _| key.len() == key_len)
    }

    /// Adjusts the times of inherited instances to the present.
    ///
    /// If the clock has been set back, the inherited times are in the future, and would delay the timers. If several
    /// reminders became due while wireql was stopped, only one should be sent.
    pub fn clamp_instance_times(&mut self, now: i64) {
        let one_reminder_ago = now.saturating_sub(self.life_cycle.timing.remind_ns);
        for instance in self.instances.values_mut() {
            instance.last_seen_at = instance.last_seen_at.min(now);
            instance.notified_at = instance.notified_at.clamp(one_reminder_ago, now);
        }
    }

    /// Takes over the data gaps of the rule with the same name in the previous plan.
    ///
    /// A reload must not restart the `clear` timers, or frequent reloads would keep every instance open. If there is no
    /// previous rule, as after a restart, all time until `now` is a gap, and the timers do restart.
    pub fn inherit_data_gaps(&mut self, previous: Option<&AlertRule>, now: i64) {
        let Some(previous) = previous else {
            self.record_data_gap(Interval { from: i64::MIN, to: now });
            return;
        };
        self.past_gaps_end = previous.past_gaps_end.min(now);
        for gap in &previous.data_gaps {
            self.record_data_gap(Interval { from: gap.from.min(now), to: gap.to.min(now) });
        }
    }

    #[cfg(feature = "cluster")]
    pub fn snapshot(&self) -> RuleSnapshot {
        RuleSnapshot {
            name: self.name.clone(),
            severity: self.severity,
            instances: self.instances.clone().into_iter().collect(),
            past_gaps_end: self.past_gaps_end,
            data_gaps: self.data_gaps.clone(),
            last_eviction_at: self.last_eviction_at,
            rate_limit: self.rate_limit,
            raised_ranks: self.raised_ranks,
        }
    }

    /// Returns whether the snapshot is of a rule with the same name and the same number of key columns.
    #[cfg(feature = "cluster")]
    pub fn can_restore(&self, snapshot: &RuleSnapshot) -> bool {
        self.name == snapshot.name
            && snapshot.instances.iter().all(|(key, _)| key.len() == self.life_cycle.key_columns.len())
    }

    #[cfg(feature = "cluster")]
    pub fn restore(&mut self, snapshot: RuleSnapshot) {
        self.instances = snapshot.instances.into_iter().collect();
        self.past_gaps_end = snapshot.past_gaps_end;
        self.data_gaps = snapshot.data_gaps;
        self.last_eviction_at = snapshot.last_eviction_at;
        self.rate_limit = snapshot.rate_limit;
        self.raised_ranks = snapshot.raised_ranks;
        self.next_timer_at = START;
    }
}

/// Looking up instances.
impl AlertRule {
    pub fn instance(&self, key: &AlertKey) -> Option<&AlertInstance> {
        self.instances.get(key)
    }

    pub fn raised_instances(&self) -> impl Iterator<Item = (&AlertKey, &AlertInstance)> {
        self.instances.iter().filter(|(_, instance)| instance.is_raised())
    }

    /// Returns the keys of the open instances, including any that are suppressed. These keys can inhibit other rules.
    pub fn open_keys(&self) -> impl Iterator<Item = &AlertKey> {
        self.instances.iter().filter(|(_, instance)| self.is_open(instance)).map(|(key, _)| key)
    }

    /// Returns the id of the row's instance, if that instance is raised.
    pub fn raised_id(&self, row: OutputRow) -> Option<String> {
        let key = self.row_key(row);
        let instance = self.instances.get(&key)?;
        instance.is_raised().then(|| instance.id(&self.name, &key))
    }

    /// Returns whether this rule's `unless` option names `other`.
    pub fn is_inhibited_by(&self, other: &AlertRule) -> bool {
        self.life_cycle.inhibited_by.iter().any(|name| name.eq_ignore_ascii_case(&other.name))
    }

    /// Returns whether the instance has satisfied `after`, whether or not a raise was sent.
    fn is_open(&self, instance: &AlertInstance) -> bool {
        instance.is_raised() || instance.streak >= self.life_cycle.timing.raise_after_windows
    }

    /// Returns whether `--never-act-on` forbids a message with this key and row.
    fn is_protected(&self, key: &AlertKey, row: &AlertRow) -> bool {
        row.is_protected(self.address_key_positions.iter().map(|&position| key[position].as_str()), &self.protected)
    }

    fn row_rank(&self, row: OutputRow) -> f64 {
        let Some(rank) = self.life_cycle.rank_column else { return 0.0 };
        let Some(word) = row.scalar(rank.column).as_word() else { return 0.0 };
        let value = if row.output.columns[rank.column].1 == Type::Float { word_to_float(word) } else { word as f64 };
        if rank.is_lower_worse { -value } else { value }
    }

    fn row_key(&self, row: OutputRow) -> AlertKey {
        let format_value = |&column: &usize| {
            let (_, ty) = row.output.columns[column];
            row.scalar(column).display(ty).to_string()
        };
        self.life_cycle.key_columns.iter().map(format_value).collect()
    }
}

/// Observing rows, and raising instances.
impl AlertRule {
    /// Updates the instance of the row's key.
    ///
    /// An instance that is ready to be raised only becomes a candidate. Inhibition depends on the rows of other rules,
    /// so the tracker calls [`AlertRule::raise`] later, when it has observed those rows too.
    pub fn observe(&mut self, row: OutputRow, time: i64, effect: RowEffect, events: &mut Vec<AlertEvent>) {
        let key = self.row_key(row);
        let rank = self.row_rank(row);
        self.evict_if_full(time);
        let existing = self.instances.get(&key);
        if effect == RowEffect::KeepOpen && !existing.is_some_and(|instance| self.is_open(instance)) {
            return;
        }
        let mut streak = existing.map_or(1, |instance| self.next_streak(instance, time, effect));
        // Provisional rows are lower bounds, so the worst of them is the nearest to the truth.
        let is_superseded = effect == RowEffect::RaiseEarly && existing.is_some_and(|instance| instance.rank > rank);
        if effect == RowEffect::RaiseEarly {
            streak = streak.max(self.life_cycle.timing.raise_after_windows);
        }
        let has_acted = existing.is_some_and(|instance| instance.has_reached_actions());
        if existing.is_none() && self.instances.len() >= MAX_INSTANCES {
            self.advance_rate_limit(time, events);
            if !self.make_room_for(rank) {
                self.count_rate_limited();
                return;
            }
        }
        // The reminders and the clear must reach the actions that got the raise, so they keep the last row that is allowed.
        let new_row = Some(AlertRow::from_output(row))
            .filter(|row| !(is_superseded || (has_acted && self.is_protected(&key, row))));

        let timing = self.life_cycle.timing;
        let instance = self.instances.entry(key.clone()).or_insert_with(|| AlertInstance::first_seen_at(time));
        if !instance.sends_reminders(timing.remind_ns) {
            // Paused reminders resume from this row.
            instance.notified_at = time;
        }
        if let Some(new_row) = new_row {
            instance.row = new_row;
        }
        if !is_superseded {
            instance.rank = rank;
        }
        instance.last_seen_at = instance.last_seen_at.max(time);
        instance.streak = streak;
        if effect != RowEffect::KeepOpen && !instance.is_raised() && streak >= timing.raise_after_windows {
            let key_columns = self.life_cycle.key_columns.iter().enumerate();
            instance.key_part_hashes =
                key_columns.map(|(position, &column)| hash_key_part(position, row.scalar(column))).collect();
            self.candidates.push(key);
        }
        self.schedule_timer(self.cadence.windows.window_end_at(time));
        self.schedule_timer(time.saturating_add(timing.remind_ns));
    }

    /// Like [`Self::observe`], for the results so far of a window that is still open. The window may end after `now`.
    pub fn observe_provisional(&mut self, row: OutputRow, window_end: i64, now: i64, events: &mut Vec<AlertEvent>) {
        let required = self.life_cycle.timing.raise_after_windows;
        if self.proven_windows.add(self.row_key(row), window_end, &self.cadence.windows, required) {
            self.observe(row, window_end.min(now), RowEffect::RaiseEarly, events);
            if let Some(instance) = self.instances.get_mut(&self.row_key(row)) {
                instance.proven_at = Some(now);
            }
        }
    }

    /// At [`MAX_INSTANCES`], evicts the pending instances that have appeared only once, except for the worst of them. A
    /// scan or a flood from spoofed addresses could otherwise leave no room for a key that would be raised.
    fn evict_if_full(&mut self, time: i64) {
        if self.instances.len() >= MAX_INSTANCES && time >= self.last_eviction_at.saturating_add(EVICTION_INTERVAL_NS) {
            // With `after = 1`, an instance that has appeared once is already open, and must stay.
            let min_streak = self.life_cycle.timing.raise_after_windows.min(2);
            let max_evicted_rank = octile(self.unraised_ranks(), 7);
            self.instances.retain(|_, instance| {
                instance.is_raised() || instance.streak >= min_streak || instance.rank > max_evicted_rank
            });
            self.last_eviction_at = time;
            self.min_rank_to_enter = f64::MIN;
        }
    }

    /// Evicts the lightest eighth of the instances that are not raised, if a key with this rank is worse than they are.
    /// Returns whether there is room for the key.
    fn make_room_for(&mut self, rank: f64) -> bool {
        if rank <= self.min_rank_to_enter {
            return false;
        }
        let ranks = self.unraised_ranks();
        let max_evicted = ranks.len() / 8 + 1;
        self.min_rank_to_enter = octile(ranks, 1);
        if rank <= self.min_rank_to_enter {
            return false;
        }
        let max_rank = self.min_rank_to_enter;
        let evicted = self.instances.extract_if(.., |_, instance| !instance.is_raised() && instance.rank <= max_rank);
        let uncounted = evicted.take(max_evicted).filter(|(_, instance)| !instance.was_rate_limited).count();
        for _ in 0..uncounted {
            self.count_rate_limited();
        }
        true
    }

    fn unraised_ranks(&self) -> Vec<f64> {
        self.instances.values().filter(|instance| !instance.is_raised()).map(|instance| instance.rank).collect()
    }

    /// Returns the streak of an existing instance after a row at `time`.
    fn next_streak(&self, instance: &AlertInstance, time: i64, effect: RowEffect) -> u64 {
        if !self.is_open(instance) && time > self.streak_deadline(instance) {
            return 1;
        }
        // With regular windows, a streak counts windows. For packets and sessions, a streak counts rows.
        let is_new_window = instance.last_seen_at < time || !self.cadence.is_regular;
        instance.streak + u64::from(effect == RowEffect::Raise && is_new_window)
    }

    /// Removes and returns the keys that are ready to be raised.
    pub fn take_candidates(&mut self) -> Vec<AlertKey> {
        std::mem::take(&mut self.candidates)
    }

    /// Raises candidates until the rule reaches its rate limit. If they do not all fit, the worst go first.
    pub fn raise_all(&mut self, mut candidates: Vec<AlertKey>, events: &mut Vec<AlertEvent>) {
        let allowed = self.life_cycle.timing.max_raises_per_minute.saturating_sub(self.rate_limit.raised);
        if candidates.len() as u64 > allowed {
            let rank_of = |key: &AlertKey| self.instances.get(key).map_or(0.0, |instance| instance.rank);
            let mut ranked: Vec<_> = candidates.into_iter().map(|key| (rank_of(&key), key)).collect();
            ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
            candidates = ranked.into_iter().map(|(_, key)| key).collect();
        }
        for key in &candidates {
            self.raise(key, events);
        }
    }

    /// Raises a candidate, unless the rule has reached its rate limit. The raise has the time of the key's latest row.
    fn raise(&mut self, key: &AlertKey, events: &mut Vec<AlertEvent>) {
        // A key with several rows is a candidate several times, so the instance may be raised already.
        let Some(time) = self.instances.get(key).filter(|instance| !instance.is_raised()).map(|it| it.last_seen_at)
        else {
            return;
        };
        self.advance_rate_limit(time, events);
        let row = &self.instances[key].row;
        let target = self.subject.as_ref().and_then(|subject| row.target(subject));
        let query = RouteQuery { name: &self.name, severity: self.severity, target };
        let routes = self.routing.matching(&self.routing.alert_routes, query);
        let receivers = self.routing.receivers(&routes, &self.receivers);
        let is_protected = receivers.can_act() && self.is_protected(key, row);
        let Some(instance) = self.instances.get_mut(key) else { return };
        let (raised, cap) = (self.rate_limit.raised, self.life_cycle.timing.max_raises_per_minute);
        if raised >= cap && !self.raised_ranks.is_some_and(|ranks| ranks.allows_beyond_cap(instance.rank, raised, cap))
        {
            if !instance.was_rate_limited {
                instance.was_rate_limited = true;
                self.count_rate_limited();
            }
            return;
        }
        self.rate_limit.raised += 1;
        self.raised_ranks = Some(RaisedRanks::including(self.raised_ranks, instance.rank));
        let time = instance.proven_at.map_or(time, |proven_at| proven_at.max(time));
        instance.raised_at = Some(time);
        instance.notified_at = time;
        instance.receivers = receivers;
        instance.hold_ns = routes.iter().find_map(|route| route.hold_ns);
        instance.clear_ns = routes.iter().find_map(|route| route.clear_ns);
        let is_captured = routes
            .iter()
            .find_map(|route| route.capture)
            .map_or(self.life_cycle.captures_by_default, |packets| packets > 0);
        instance.has_pcap = is_captured && self.life_cycle.max_pcap_packets.is_some();
        instance.is_protected = is_protected;
        events.push(instance.event(&self.name, self.severity, key, time, None));
        self.schedule_timer(START);
    }

    /// Starts a new rate limit window if `time` is beyond the current window.
    fn advance_rate_limit(&mut self, time: i64, events: &mut Vec<AlertEvent>) {
        if time > self.rate_limit.end {
            self.report_rate_limited(events);
            self.rate_limit = RateLimitWindow::containing(time);
            self.raised_ranks = None;
        }
    }

    fn count_rate_limited(&mut self) {
        self.rate_limit.rate_limited += 1;
        self.rate_limited_total += 1;
        self.schedule_timer(self.rate_limit.end);
    }

    /// Produces an event with the state `storm` if any rate-limited instances have not been reported yet.
    pub fn report_rate_limited(&mut self, events: &mut Vec<AlertEvent>) {
        let count = std::mem::take(&mut self.rate_limit.rate_limited);
        if count == 0 {
            return;
        }
        let cap = self.life_cycle.timing.max_raises_per_minute;
        let message = format!(
            "{count} more were held back, as at most {cap} keys are raised a minute and {MAX_INSTANCES} followed"
        );
        let columns = vec![("held_back", FieldValue::Number(count.to_string()))];
        let mut event =
            AlertEvent::system_event(&self.name, self.severity, self.rate_limit.end, columns, Some(message));
        event.attributes.push(("state", FieldValue::Token("storm".into())));
        events.push(event);
    }
}

/// Sending reminders, and clearing instances.
impl AlertRule {
    /// Records that packets were lost in `gap`, or that the input covered the windows in `gap` only in part.
    pub fn record_data_gap(&mut self, gap: Interval) {
        self.data_gaps.push(gap);
    }

    /// Clears the raised instance with this id, if the rule has it, at an operator's request.
    pub fn clear_by_id(&mut self, id: &str, now: i64, events: &mut Vec<AlertEvent>) {
        let cleared =
            self.instances.extract_if(.., |key, instance| instance.is_raised() && instance.id(&self.name, key) == id);
        for (key, instance) in cleared {
            events.push(instance.event(&self.name, self.severity, &key, now, Some(ClearReason::Operator)));
        }
    }

    /// Produces the reminders and clears that are due by `now`. All rows up to `now` must have been observed.
    pub fn run_timers(&mut self, now: i64, silences: &[Silence], events: &mut Vec<AlertEvent>) {
        self.proven_windows.forget_before(now, &self.cadence.windows, self.life_cycle.timing.raise_after_windows);
        if now >= self.next_timer_at {
            if now >= self.rate_limit.end {
                self.report_rate_limited(events);
            }
            self.next_timer_at = if self.rate_limit.rate_limited > 0 { self.rate_limit.end } else { END };
            let mut instances = std::mem::take(&mut self.instances);
            instances.retain(|key, instance| self.run_instance_timers(key, instance, now, silences, events));
            self.instances = instances;
        }
        for gap in self.data_gaps.extract_if(.., |gap| gap.from < now) {
            self.past_gaps_end = self.past_gaps_end.max(gap.to);
        }
    }

    /// Runs the timers of one instance, and returns whether the instance still exists at `now`.
    fn run_instance_timers(
        &mut self,
        key: &AlertKey,
        instance: &mut AlertInstance,
        now: i64,
        silences: &[Silence],
        events: &mut Vec<AlertEvent>,
    ) -> bool {
        let end = self.instance_end(instance);
        let remind_ns = self.life_cycle.timing.remind_ns;
        let mut reminder_at = instance.next_reminder_at(remind_ns);
        while reminder_at <= now && reminder_at < end.time {
            instance.notified_at = reminder_at;
            if !is_silenced(silences, &self.name, key, reminder_at) {
                let mut reminder = instance.event(&self.name, self.severity, key, reminder_at, None);
                // A reload may have protected the address since the raise. Only the clear may then reach the actions.
                if instance.has_reached_actions() && self.is_protected(key, &instance.row) {
                    reminder.withhold_actions();
                }
                events.push(reminder);
            }
            reminder_at = instance.next_reminder_at(remind_ns);
        }
        if end.time > now {
            self.schedule_timer(end.time.min(reminder_at));
            return true;
        }
        if instance.is_raised() {
            events.push(instance.event(&self.name, self.severity, key, end.time, Some(end.reason)));
        }
        false
    }

    /// Ensures that the timers run again at or before `time`.
    fn schedule_timer(&mut self, time: i64) {
        self.next_timer_at = self.next_timer_at.min(time);
    }

    fn instance_end(&self, instance: &AlertInstance) -> InstanceEnd {
        if !self.is_open(instance) {
            return InstanceEnd { time: self.streak_deadline(instance), reason: ClearReason::Quiet };
        }
        let quiet_at = self.quiet_clear_time(instance);
        let life_ns = self.life_cycle.timing.max_open_ns;
        let expires_at = instance.raised_at.map_or(END, |raised_at| raised_at.saturating_add(life_ns));
        if expires_at <= quiet_at {
            InstanceEnd { time: expires_at, reason: ClearReason::Expired }
        } else {
            InstanceEnd { time: quiet_at, reason: ClearReason::Quiet }
        }
    }

    /// Returns the first end of a window at which an open instance has satisfied both `clear` and `hold`.
    fn quiet_clear_time(&self, instance: &AlertInstance) -> i64 {
        let timing = &self.life_cycle.timing;
        let hold_until = match instance.raised_at {
            // The raise is later than the latest row only if the clock has been set back.
            Some(raised_at) => {
                raised_at.min(instance.last_seen_at).saturating_add(instance.hold_ns.unwrap_or(timing.hold_ns))
            }
            None => START,
        };
        let mut quiet_since = self.present_until(instance).max(self.past_gaps_end);
        loop {
            let earliest = quiet_since.saturating_add(instance.clear_ns.unwrap_or(timing.clear_ns)).max(hold_until);
            let clear_at = self.round_up_to_window_end(earliest);
            match self.data_gaps.iter().find(|gap| gap.from < clear_at && quiet_since < gap.to) {
                Some(gap) => quiet_since = gap.to,
                None => return clear_at,
            }
        }
    }

    /// Returns the time until which the key counts as present. A row that fired early stands for its complete window.
    fn present_until(&self, instance: &AlertInstance) -> i64 {
        if self.cadence.is_regular { self.round_up_to_window_end(instance.last_seen_at) } else { instance.last_seen_at }
    }

    /// Returns the latest time at which another row continues the streak of a pending instance.
    fn streak_deadline(&self, instance: &AlertInstance) -> i64 {
        if self.cadence.is_regular {
            // The end of the next window.
            self.cadence.windows.window_end_at(self.present_until(instance))
        } else {
            instance.last_seen_at.saturating_add(self.life_cycle.timing.clear_ns)
        }
    }

    /// Returns the first end of a window that is at or after `time`.
    fn round_up_to_window_end(&self, time: i64) -> i64 {
        self.cadence.windows.window_end_at(time.saturating_sub(1))
    }
}
