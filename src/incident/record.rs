//! The state of one incident, and the events that describe it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, TrafficTotals};
use super::member::Member;
use super::mitigation_state::Mitigation;
use super::profile;
use super::rate_series::RateSeries;
use crate::alert::{AlertEvent, CLEARED, FieldValue, ONGOING, RAISED};
use crate::sql::physical::{ProtectedAddresses, Receivers, Routing, SEVERITY_NOTICE, SubjectRole, severity_name};
use crate::types::time::SECOND;
use crate::types::{Quality, hash};

/// The `alert` field of the events of an incident.
pub const INCIDENT_EVENT: &str = "wireql_incident";
/// The `kind` of an alert that does not say what sort of flood it has found.
const UNSPECIFIC_KIND: &str = "flood";
const MAX_LISTED_KINDS: usize = 5;
const MAX_LISTED_MITIGATIONS: usize = 3;
/// An incident remembers this many alerts that have cleared, by which later alerts are matched.
const MAX_CLEARED_MEMBERS: usize = 16;
/// The minimum time between two notifications, unless the incident closes.
const MIN_UPDATE_INTERVAL_NS: i64 = 5 * SECOND;
/// A peak that has grown by this factor is a material change.
const MATERIAL_GROWTH: f64 = 3.0;

/// What a notification has said. A new notification is due when this changes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Headline {
    kind: String,
    target: IpNet,
    severity: usize,
    /// The methods and the states of the mitigations.
    mitigation: Vec<String>,
    actions: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Notified {
    time: i64,
    headline: Headline,
    peak_packets: f64,
}

/// The serialised names are stored in `incidents.json`.
#[derive(Serialize, Deserialize)]
pub struct Incident {
    pub id: String,
    pub role: SubjectRole,
    /// The longest prefix that contains the targets of all the alerts so far.
    pub target: IpNet,
    pub opened_at: i64,
    /// The alerts that are open, by their ids.
    pub members: BTreeMap<String, Member>,
    cleared_members: Vec<Member>,
    pub totals: TrafficTotals,
    /// The most severe severity so far.
    severity: usize,
    kinds: Vec<String>,
    /// The name that the packets suggest, for an incident whose alerts do not name the attack.
    flood_name: Option<String>,
    /// The number of raises of each rule.
    alert_counts: BTreeMap<String, u64>,
    /// The description of the packets at the height of the attack.
    profile: Vec<(String, String)>,
    receivers: Option<Receivers>,
    /// Whether `--never-act-on` applied when the incident opened.
    is_protected: bool,
    notified: Option<Notified>,
    #[serde(skip)]
    pub evidence: Evidence,
    /// Whether the target is new or has widened, so that the evidence must be gathered again.
    #[serde(skip)]
    pub needs_evidence: bool,
}

/// The current state of an incident, for the console.
pub struct IncidentSnapshot {
    /// The event that an update would be now.
    pub status: AlertEvent,
    /// The open alerts, and those that have cleared recently.
    pub alert_ids: Vec<String>,
    pub rates: RateSeries,
}

/// Shows a prefix of one address as that address.
pub fn format_target(target: IpNet) -> String {
    if target.prefix_len() == target.max_prefix_len() { target.addr().to_string() } else { target.to_string() }
}

impl Incident {
    /// Creates the incident that `first` is about to join.
    pub fn new(first: &Member) -> Incident {
        Incident {
            id: format!("{:016x}", hash::finish(hash::mix_bytes(hash::initial_state(0), first.id.as_bytes()))),
            role: first.role,
            target: first.target,
            opened_at: first.raised_at,
            members: BTreeMap::new(),
            cleared_members: Vec::new(),
            totals: TrafficTotals::default(),
            severity: first.severity,
            kinds: Vec::new(),
            flood_name: None,
            alert_counts: BTreeMap::new(),
            profile: Vec::new(),
            receivers: None,
            is_protected: false,
            notified: None,
            evidence: Evidence::default(),
            needs_evidence: true,
        }
    }

    pub fn is_related_to(&self, alert: &Member) -> bool {
        self.members.values().chain(&self.cleared_members).any(|member| alert.is_related_to(member))
    }

    pub fn add(&mut self, alert: Member, routing: &Routing) {
        while !self.target.contains(&alert.target) {
            let Some(wider) = self.target.supernet() else { break };
            (self.target, self.needs_evidence) = (wider, true);
        }
        self.severity = self.severity.min(alert.severity);
        if !self.kinds.contains(&alert.kind) {
            // An alert about a whole subnet names the attack best.
            let is_about_subnet = alert.target.prefix_len() < alert.target.max_prefix_len();
            self.kinds.insert(if is_about_subnet { 0 } else { self.kinds.len() }, alert.kind.clone());
            self.kinds.truncate(MAX_LISTED_KINDS);
        }
        *self.alert_counts.entry(alert.name.clone()).or_default() += 1;
        let receivers =
            routing.receivers(&routing.matching(&routing.incident_routes, alert.route_query()), &Receivers::default());
        self.receivers.get_or_insert_with(|| receivers.clone()).add(&receivers);
        self.members.insert(alert.id.clone(), alert);
    }

    /// Returns whether the alert was a member.
    pub fn remove(&mut self, alert_id: &str) -> bool {
        let Some(member) = self.members.remove(alert_id) else { return false };
        self.cleared_members.push(member);
        if self.cleared_members.len() > MAX_CLEARED_MEMBERS {
            self.cleared_members.remove(0);
        }
        true
    }

    pub fn has_been_notified(&self) -> bool {
        self.notified.is_some()
    }

    /// Describes the recent packets, if they are those of the attack and not of the calm after it.
    pub fn update_profile(&mut self, routing: &Routing) {
        let TrafficTotals { current, peak, .. } = self.totals;
        let samples = self.evidence.recent_samples();
        if samples.clone().next().is_some() && (self.profile.is_empty() || current.packets >= peak.packets / 2.0) {
            self.profile = profile::describe(samples.clone(), self.role, routing);
            self.flood_name = profile::name_flood(samples).or(self.flood_name.take());
        }
    }

    pub fn kind(&self) -> String {
        let specific: Vec<&str> =
            self.kinds.iter().map(String::as_str).filter(|&kind| kind != UNSPECIFIC_KIND).collect();
        if specific.is_empty() {
            self.flood_name.as_deref().unwrap_or(UNSPECIFIC_KIND).into()
        } else {
            specific.join(", ")
        }
    }

    fn headline(&self, mitigations: &[&Mitigation]) -> Headline {
        let mut mitigation: Vec<String> =
            mitigations.iter().map(|it| format!("{:?} {}", it.method(), it.state.name())).collect();
        mitigation.sort();
        mitigation.dedup();
        let actions = self.receivers.iter().flat_map(|receivers| receivers.actions.clone()).collect();
        Headline { kind: self.kind(), target: self.target, severity: self.severity, mitigation, actions }
    }

    /// Whether the incident has changed materially since its last notification.
    pub fn has_news(&self, mitigations: &[&Mitigation]) -> bool {
        self.notified.as_ref().is_none_or(|notified| {
            // The first second of an attack is only a part of a second, so growth soon after it is no news.
            let has_grown = self.totals.peak.packets > MATERIAL_GROWTH * notified.peak_packets.max(1.0)
                && self.totals.seen.is_some_and(|(_, last)| last * SECOND > notified.time + MIN_UPDATE_INTERVAL_NS);
            notified.headline != self.headline(mitigations) || has_grown
        })
    }

    /// Returns the event that opens or updates the incident, if one is due.
    pub fn notify(
        &mut self,
        now: i64,
        mitigations: &[&Mitigation],
        routing: &Routing,
        protected: &ProtectedAddresses,
    ) -> Option<AlertEvent> {
        if let Some(notified) = &mut self.notified
            && (notified.time..notified.time + MIN_UPDATE_INTERVAL_NS).contains(&now)
        {
            if notified.time <= self.opened_at + MIN_UPDATE_INTERVAL_NS {
                notified.peak_packets = self.totals.peak.packets;
            }
            return None;
        }
        if !self.has_news(mitigations) {
            return None;
        }
        let is_protected = protected.overlaps(&self.target.to_string()) == Some(true);
        self.is_protected |= is_protected && self.notified.is_none();
        let state = if self.notified.is_none() { RAISED } else { ONGOING };
        let mut event = self.event(state, now, mitigations, routing);
        if (is_protected || self.is_protected) && event.receivers.can_act() {
            event.withhold_actions();
        }
        let notified =
            Notified { time: now, headline: self.headline(mitigations), peak_packets: self.totals.peak.packets };
        if let Some(previous) =
            self.notified.replace(notified).filter(|previous| previous.headline.severity != self.severity)
        {
            event
                .attributes
                .push(("previous_severity", FieldValue::Token(severity_name(previous.headline.severity).into())));
        }
        Some(event)
    }

    /// Returns the event that closes the incident. `successor` is the id of the incident that it has been merged into.
    pub fn close(&self, now: i64, successor: Option<&str>, routing: &Routing) -> AlertEvent {
        let mut event = self.event(CLEARED, now, &[], routing);
        event.raised_severity = self.notified.as_ref().map(|notified| notified.headline.severity);
        event.severity = self.severity.max(SEVERITY_NOTICE);
        event
            .attributes
            .push(("reason", FieldValue::Token(if successor.is_some() { "merged" } else { "quiet" }.into())));
        event.attributes.extend(successor.map(|id| ("merged_into", FieldValue::Token(id.into()))));
        if self.is_protected && event.receivers.can_act() {
            event.withhold_actions();
        }
        event
    }

    pub fn snapshot(&self, now: i64, mitigations: &[&Mitigation], routing: &Routing) -> IncidentSnapshot {
        IncidentSnapshot {
            status: self.event(ONGOING, now, mitigations, routing),
            alert_ids: self.members.values().chain(&self.cleared_members).map(|member| member.id.clone()).collect(),
            rates: self.evidence.rates(),
        }
    }

    fn event(&self, state: &str, now: i64, mitigations: &[&Mitigation], routing: &Routing) -> AlertEvent {
        let text = |value: Option<String>| value.map_or(FieldValue::Null, FieldValue::Text);
        let customer = routing.customer(self.target);
        let direction = match (self.role, routing.is_home(self.target)) {
            (SubjectRole::Victim, None | Some(true)) | (SubjectRole::Source, Some(false)) => Some("incoming"),
            (SubjectRole::Source, None) => None,
            _ => Some("outgoing"),
        };
        let mut columns = vec![
            ("kind", FieldValue::Text(self.kind())),
            ("target", FieldValue::Token(format_target(self.target))),
            ("role", FieldValue::Token(if self.role == SubjectRole::Victim { "victim" } else { "source" }.into())),
            ("direction", direction.map_or(FieldValue::Null, |direction| FieldValue::Token(direction.into()))),
            ("customer", text(customer.clone())),
        ];
        let TrafficTotals { current, peak, total, seen } = self.totals;
        let count = |value: f64| FieldValue::Number(format!("{value:.0}"));
        let mbps = |bytes: f64| FieldValue::Number(format!("{:.1}", bytes * 8.0 / 1e6));
        if let Some((first, last)) = seen {
            columns.extend([
                ("pps", count(current.packets)),
                ("mbps", mbps(current.bytes)),
                ("peak_pps", count(peak.packets)),
                ("peak_mbps", mbps(peak.bytes)),
                ("packets", count(total.packets)),
                ("bytes", count(total.bytes)),
                ("first_seen", FieldValue::from_time(first * SECOND)),
                ("last_seen", FieldValue::from_time((last + 1) * SECOND)),
            ]);
        }
        let mitigation = summarise(mitigations);
        columns.push(("mitigation", text(mitigation.clone())));
        columns.extend(self.profile.iter().map(|(name, value)| (name.as_str(), FieldValue::Token(value.clone()))));
        let counts = self
            .alert_counts
            .iter()
            .map(|(name, &count)| if count > 1 { format!("{name} ({count})") } else { name.clone() });
        columns.push(("alerts", FieldValue::Text(Vec::from_iter(counts).join(", "))));

        let mut message = self.title(customer);
        if seen.is_some() {
            message +=
                &format!(", peaking at {:.0} packets and {:.1} Mbit a second", peak.packets, peak.bytes * 8.0 / 1e6);
        }
        message.extend(mitigation.map(|mitigation| format!("; {mitigation}")));
        let mut event = AlertEvent::system_event(INCIDENT_EVENT, self.severity, now, columns, Some(message));
        event.row.quality = seen.map(|_| Quality::Estimated.name().into());
        event.attributes = vec![
            ("state", FieldValue::Token(state.into())),
            ("id", FieldValue::Token(self.id.clone())),
            ("raised_at", FieldValue::from_time(self.opened_at)),
        ];
        event.receivers = self.receivers.clone().unwrap_or_default();
        event.ordering_key = u64::from_str_radix(&self.id, 16).unwrap_or(0);
        event.key = vec![format_target(self.target)];
        event
    }

    /// Returns a phrase such as `NTP reflection against 192.0.2.7 ("Shop")`.
    pub fn title(&self, customer: Option<String>) -> String {
        let preposition = if self.role == SubjectRole::Victim { "against" } else { "from" };
        let customer =
            customer.map(|name| format!(" ({})", FieldValue::Text(name).to_display_string())).unwrap_or_default();
        format!("{} {preposition} {}{customer}", self.kind(), format_target(self.target))
    }
}

fn summarise(mitigations: &[&Mitigation]) -> Option<String> {
    let mut listed: Vec<String> = mitigations.iter().take(MAX_LISTED_MITIGATIONS).map(|it| it.to_string()).collect();
    listed.extend(
        (mitigations.len() > listed.len()).then(|| format!("and {} more", mitigations.len() - MAX_LISTED_MITIGATIONS)),
    );
    (!listed.is_empty()).then(|| listed.join("; "))
}
