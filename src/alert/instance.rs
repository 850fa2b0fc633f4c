//! The state of one key of an alert rule, and the events that describe that state.

use serde::{Deserialize, Serialize};

use super::event::{AlertEvent, CLEARED, ONGOING, RAISED};
use super::field_value::FieldValue;
use super::row::AlertRow;
use crate::sql::physical::{Receivers, SEVERITY_NOTICE};
use crate::types::hash;
use crate::types::time::END;

/// Reminders pause after this many have been sent without a new row. Otherwise, a gap of years in the input would
/// produce millions of reminders.
const MAX_REMINDERS: i64 = 1000;

/// The values of a rule's `key` columns, formatted as they are printed.
pub type AlertKey = Vec<String>;

/// Why an instance was cleared.
#[derive(Clone, Copy)]
pub enum ClearReason {
    /// The key was absent from the results for the `clear` time.
    Quiet,
    /// The instance reached the time limit of the `life` option.
    Expired,
    /// An operator ran `wireql alerts clear`.
    Operator,
    /// After a restart or a reload, no rule has the same name and the same number of key columns.
    Removed,
}

impl ClearReason {
    /// Returns the value of the event's `reason` field.
    fn name(self) -> &'static str {
        match self {
            ClearReason::Quiet => "quiet",
            ClearReason::Expired => "expired",
            ClearReason::Operator => "operator",
            ClearReason::Removed => "removed",
        }
    }
}

/// The state of a key that is in a rule's results, or was there recently.
///
/// The serialised field names are stored in `alerts.json` and in the cluster log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AlertInstance {
    /// The key's latest row.
    #[serde(rename = "evidence")]
    pub row: AlertRow,
    /// The time of the key's latest row, which is normally the end of the row's window.
    #[serde(rename = "seen")]
    pub(super) last_seen_at: i64,
    /// The time of the raise. This is `None` while the instance is pending, silenced, inhibited or rate-limited.
    #[serde(rename = "raised")]
    pub raised_at: Option<i64>,
    /// The time from which the next reminder is counted. This is normally the time of the latest raise or reminder.
    #[serde(rename = "told")]
    pub(super) notified_at: i64,
    /// The number of consecutive windows in which the key has appeared, for comparison with the `after` option.
    pub(super) streak: u64,
    /// Whether the instance has been counted as rate-limited. Each instance is counted only once.
    #[serde(rename = "is_held_back")]
    pub(super) was_rate_limited: bool,
    /// The receivers of the raise. The clear goes to the same receivers, even if a reload has changed the rule.
    #[serde(rename = "audience", default)]
    pub(super) receivers: Receivers,
    /// Whether `--never-act-on` applied to the raise. If so, no event of this instance goes to an action.
    #[serde(default)]
    pub(super) is_protected: bool,
    /// Whether the rule had the `capture` option at the time of the raise.
    #[serde(rename = "is_captured", default)]
    pub(super) has_pcap: bool,
    /// The `hold` and the `clear` that a route has set in place of the rule's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) hold_ns: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) clear_ns: Option<i64>,
    /// How bad the latest row is. See [`ranking`](super::ranking).
    #[serde(default, skip_serializing_if = "num_traits::Zero::is_zero")]
    pub(super) rank: f64,
    /// When provisional rows last satisfied the alert. An early raise has this time, and not that of its window.
    #[serde(skip)]
    pub(super) proven_at: Option<i64>,
    /// The hash of each part of the key. Only the raise needs the hashes, so they are not stored.
    #[serde(skip)]
    pub(super) key_part_hashes: Vec<u64>,
}

impl AlertInstance {
    /// Creates the instance for a key whose first row has this time.
    pub(super) fn first_seen_at(time: i64) -> AlertInstance {
        AlertInstance { last_seen_at: time, notified_at: time, ..AlertInstance::default() }
    }

    pub(super) fn is_raised(&self) -> bool {
        self.raised_at.is_some()
    }

    /// Returns whether the instance's raise was sent to any action.
    pub(super) fn has_reached_actions(&self) -> bool {
        self.is_raised() && !self.is_protected && self.receivers.can_act()
    }

    /// Returns whether the instance is raised and has not reached [`MAX_REMINDERS`] since its latest row.
    pub(super) fn sends_reminders(&self, remind_ns: i64) -> bool {
        self.is_raised() && self.notified_at.saturating_sub(self.last_seen_at) / remind_ns < MAX_REMINDERS
    }

    /// Returns the time of the next reminder, or [`END`] if there is none.
    pub(super) fn next_reminder_at(&self, remind_ns: i64) -> i64 {
        if self.sends_reminders(remind_ns) { self.notified_at.saturating_add(remind_ns) } else { END }
    }

    /// Returns the `id` field of the instance's events, which is 16 hexadecimal digits.
    ///
    /// The id depends only on the rule, the key and the time of the raise, so a replay produces the same ids.
    pub fn id(&self, rule_name: &str, key: &AlertKey) -> String {
        let seed = self.raised_at.unwrap_or(0) as u64;
        format!("{:016x}", hash_instance(seed, rule_name, key))
    }

    /// Creates an event for this instance.
    ///
    /// The event is a clear if there is a `clear_reason`. Otherwise, the event is the raise if `time` is the time of
    /// the raise, and a reminder if it is any other time.
    pub(super) fn event(
        &self,
        rule_name: &str,
        severity: usize,
        key: &AlertKey,
        time: i64,
        clear_reason: Option<ClearReason>,
    ) -> AlertEvent {
        let raised_at = self.raised_at.unwrap_or(time);
        let state = match clear_reason {
            Some(_) => CLEARED,
            None if time == raised_at => RAISED,
            None => ONGOING,
        };
        let id = self.id(rule_name, key);

        let mut attributes = vec![("state", FieldValue::Token(state.into())), ("id", FieldValue::Token(id.clone()))];
        if let Some(reason) = clear_reason {
            attributes.push(("reason", FieldValue::Token(reason.name().into())));
        }
        attributes.push(("raised_at", FieldValue::from_time(raised_at)));
        attributes.push(("window_end", FieldValue::from_time(self.last_seen_at)));
        if self.has_pcap {
            attributes.push(("capture", FieldValue::Token(format!("{id}.pcapng"))));
        }

        let mut event = AlertEvent {
            name: rule_name.into(),
            // A clear is never more severe than a notice.
            severity: if clear_reason.is_some() { severity.max(SEVERITY_NOTICE) } else { severity },
            raised_severity: clear_reason.map(|_| severity),
            time,
            attributes,
            row: self.row.clone(),
            receivers: self.receivers.clone(),
            // Unlike the id, the ordering key stays the same when the key is raised again, so a second raise cannot
            // overtake the first clear.
            ordering_key: ordering_key(rule_name, key),
            key: key.clone(),
            key_part_hashes: self.key_part_hashes.clone(),
        };
        if self.is_protected {
            event.withhold_actions();
        }
        event
    }
}

/// Returns the value by which an action recognises the messages that it must deliver in order.
pub(super) fn ordering_key(rule_name: &str, key: &AlertKey) -> u64 {
    hash_instance(0, rule_name, key)
}

/// Hashes a rule's name and a key. Ids and action spools depend on the result, so it must not change between releases.
fn hash_instance(seed: u64, rule_name: &str, key: &AlertKey) -> u64 {
    const SEPARATOR: u64 = 1;
    let mut state = hash::initial_state(seed);
    for part in std::iter::once(rule_name).chain(key.iter().map(String::as_str)) {
        state = hash::mix_bytes(state, part.as_bytes());
        state = hash::mix(state, SEPARATOR);
    }
    hash::finish(state)
}
