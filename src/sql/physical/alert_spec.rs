//! What an ALERT's options ask for: its sentence, and with a key its life cycle.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::key_lineage::KeyLineage;
use super::operation::{Grouping, Operation, Trigger};
use super::plan::{Origin, Plan, Target};
use super::temporal::Temporal;
use crate::sql::parser::ast::Name;
use crate::sql::parser::{Diagnostic, Span};
use crate::types::Type;
use crate::types::time::{END, SECOND};

/// The name in `to` that stands for every `--syslog` receiver.
pub const SYSLOG: &str = "syslog";

/// An alert's options, with the names of columns and alerts still as written.
#[derive(Clone, Default)]
pub struct AlertOptions {
    pub key: Option<Vec<Name>>,
    pub unless: Vec<Name>,
    pub message: Option<Name>,
    pub to: Option<Vec<Name>>,
    /// The most packets to save of each raised key, and where that is asked.
    pub capture: Option<(usize, Span)>,
    pub timing: Timing,
}

/// Who is told of an alert. The default is syslog alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receivers {
    pub skips_syslog: bool,
    /// The names of webhooks and programs.
    pub actions: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// How many windows in a row a key must be in before it is raised.
    pub after: u64,
    pub clear_ns: i64,
    pub hold_ns: i64,
    pub life_ns: i64,
    pub remind_ns: i64,
    /// The most keys that are raised in a minute.
    pub cap: u64,
}

impl Default for Timing {
    fn default() -> Timing {
        Timing { after: 1, clear_ns: 60 * SECOND, hold_ns: 0, life_ns: END, remind_ns: 600 * SECOND, cap: 100 }
    }
}

#[derive(Clone)]
pub struct LifeCycle {
    /// The places of the key's columns.
    pub key: Vec<usize>,
    pub timing: Timing,
    /// The names of the wider alerts that keep this one quiet.
    pub unless: Vec<String>,
    pub captured_packets: Option<usize>,
    /// Which packets those are.
    pub trails: Vec<KeyLineage>,
}

/// A part of a sentence.
#[derive(Clone)]
pub enum MessagePart {
    Text(String),
    Column(usize),
}

/// When an output can give rows.
pub struct Cadence {
    pub windows: Temporal,
    /// A key that goes on is in every window. Packets and sessions come when they come.
    pub is_regular: bool,
}

fn place_of(name: &Name, columns: &[(String, Type)]) -> Result<usize, Diagnostic> {
    let names = || columns.iter().map(|(column, _)| column.as_str());
    names().position(|column| name.is(column)).ok_or_else(|| {
        Diagnostic::at(name.span, format!("this alert selects no column named `{}`", name.text))
            .help(format!("it has {}", names().collect::<Vec<_>>().join(", ")))
            .suggest(&name.text, names())
    })
}

impl AlertOptions {
    pub fn life_cycle(&self, columns: &[(String, Type)]) -> Result<Option<LifeCycle>, Diagnostic> {
        let Some(key) = &self.key else { return Ok(None) };
        let key = key.iter().map(|name| place_of(name, columns)).collect::<Result<_, _>>()?;
        Ok(Some(LifeCycle {
            key,
            timing: self.timing,
            unless: self.unless.iter().map(|name| name.text.clone()).collect(),
            captured_packets: None,
            trails: Vec::new(),
        }))
    }

    pub fn audience(&self) -> Receivers {
        let Some(names) = &self.to else { return Receivers::default() };
        let actions = names.iter().filter(|name| !name.is(SYSLOG)).map(|name| name.text.to_ascii_lowercase());
        Receivers {
            skips_syslog: !names.iter().any(|name| name.is(SYSLOG)),
            actions: BTreeSet::from_iter(actions).into_iter().collect(),
        }
    }

    /// `{name}` stands for a column, and `{{` for a brace.
    pub fn sentence(&self, columns: &[(String, Type)]) -> Result<Vec<MessagePart>, Diagnostic> {
        let Some(Name { text, span }) = &self.message else { return Ok(Vec::new()) };
        if text.contains(char::is_control) {
            return Err(Diagnostic::at(*span, "a message is one line of printable text"));
        }
        let (mut pieces, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            pieces.push(MessagePart::Text(before.replace("}}", "}")));
            if let Some(after) = after.strip_prefix('{') {
                pieces.push(MessagePart::Text("{".into()));
                rest = after;
                continue;
            }
            let unclosed =
                || Diagnostic::at(*span, "a `{` in this message is not closed").help("write `{{` for a brace");
            let (name, after) = after.split_once('}').ok_or_else(unclosed)?;
            pieces.push(MessagePart::Column(place_of(&Name { text: name.trim().into(), span: *span }, columns)?));
            rest = after;
        }
        pieces.push(MessagePart::Text(rest.replace("}}", "}")));
        Ok(pieces)
    }
}

impl Plan {
    /// Of a union, that of the branch with the longest windows.
    pub fn cadence(&self, target: Target) -> Cadence {
        let of_packets = || Cadence { windows: Temporal::time(SECOND), is_regular: false };
        let of_origin = |origin: Origin| {
            let Some((number, stage)) = origin.stage().map(|number| (number, &self.stages[number])) else {
                return of_packets();
            };
            let (windows, is_regular) = match &stage.operation {
                Operation::Top { .. } if !stage.closes.is_never() => {
                    return self.cadence(Target::Stage { stage: number, side: 0 });
                }
                Operation::Aggregate(Grouping { life: Trigger::Early { window, .. }, .. }) if !window.is_never() => {
                    (window, true)
                }
                Operation::Aggregate(grouping) => {
                    (&stage.closes, matches!(grouping.life, Trigger::Window | Trigger::Running { .. }))
                }
                _ => (&stage.closes, !stage.is_of_packets),
            };
            Cadence { windows: windows.clone(), is_regular }
        };
        let origins: BTreeMap<_, _> = self
            .edges
            .iter()
            .filter(|edge| edge.target == target)
            .map(|edge| (edge.origin.stage(), edge.origin))
            .collect();
        origins.into_values().map(of_origin).max_by_key(|cadence| cadence.windows.length()).unwrap_or_else(of_packets)
    }
}
