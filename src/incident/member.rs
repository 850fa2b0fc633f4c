//! An alert as a member of an incident.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::alert::AlertEvent;
use crate::sql::physical::{MessagePart, Output, RouteQuery, SubjectRole};
use crate::types::address;
use crate::types::protocol_names::Registry;

/// A raised alert that is about an address. The serialised names are stored in `incidents.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub name: String,
    pub severity: usize,
    pub raised_at: i64,
    pub target: IpNet,
    pub role: SubjectRole,
    pub is_declared_victim: bool,
    pub kind: String,
}

impl Member {
    /// Returns `None` if the raised alert has no subject. `output` is the alert's definition.
    pub fn from_raise(event: &AlertEvent, output: &Output) -> Option<Member> {
        let subject = output.subject.as_ref()?;
        Some(Member {
            id: event.attribute("id")?.into(),
            name: event.name.clone(),
            severity: event.severity,
            raised_at: event.time,
            target: event.row.target(subject)?,
            role: subject.role,
            is_declared_victim: subject.is_declared_victim,
            kind: if output.kind.is_empty() { event.name.replace('_', " ") } else { fill_kind(&output.kind, event) },
        })
    }

    pub fn route_query(&self) -> RouteQuery<'_> {
        RouteQuery { name: &self.name, severity: self.severity, target: Some(self.target) }
    }

    /// Whether two alerts are about the same attack.
    ///
    /// That is so if one target contains the other. It is also so if the same rule has raised two neighbouring victims, which
    /// is how an attack on a subnet begins before any alert about the subnet.
    pub fn is_related_to(&self, other: &Member) -> bool {
        let is_host = self.target.prefix_len() == self.target.max_prefix_len();
        let neighbourhood =
            if is_host { address::subnet(self.target, 24, 48) } else { address::subnet(self.target, 20, 44) };
        let is_neighbour =
            self.role == SubjectRole::Victim && self.name == other.name && neighbourhood.contains(&other.target);
        let overlaps = self.target.contains(&other.target) || other.target.contains(&self.target);
        self.role == other.role && (overlaps || is_neighbour)
    }
}

/// Fills in the `kind` option. A port is shown as the name of its service, so `{srcPort} reflection` gives `NTP reflection`.
fn fill_kind(template: &[MessagePart], event: &AlertEvent) -> String {
    let fill = |part: &MessagePart| match part {
        MessagePart::Text(text) => text.clone(),
        MessagePart::Column(index) => event.row.columns.get(*index).map_or(String::new(), |(name, value)| {
            let is_port = name.to_ascii_lowercase().ends_with("port");
            let registry = Registry::for_column(name).or(is_port.then_some(Registry::UdpServices));
            registry
                .zip(value.as_str().parse().ok())
                .map_or_else(|| value.to_display_string(), |(registry, number)| registry.name(number))
        }),
    };
    template.iter().map(fill).collect()
}
