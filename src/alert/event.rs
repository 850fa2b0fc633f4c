//! One thing to tell: a row of an alert, a step in its life, or news of the monitor.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::sink::{OutputRow, append};
use crate::sql::binder::made_unique;
use crate::sql::physical::{MessagePart, ProtectedAddresses, Receivers, SEVERITIES};
use crate::types::{Quality, ScalarRef, Type, time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldValue {
    Null,
    /// A number or a truth value, as JSON has it.
    Number(String),
    /// An address, a time or the like, which needs no quotes.
    Word(String),
    Text(String),
}

/// What one row showed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub columns: Vec<(String, FieldValue)>,
    /// Its name, unless it is exact.
    pub quality: Option<String>,
    /// From the alert's `message`.
    pub sentence: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_sensors: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct AlertEvent {
    pub name: String,
    pub severity: usize,
    pub time: i64,
    /// What is said of the alert itself, such as its `state`.
    pub facts: Vec<(&'static str, FieldValue)>,
    pub evidence: Evidence,
    pub audience: Receivers,
    /// The same for all events that must reach an action in order.
    pub subject: u64,
    pub key: Vec<String>,
    /// The marks of its key's parts, by which its packets are found.
    pub key_marks: Vec<u64>,
}

impl FieldValue {
    pub fn of(ty: Type, cell: ScalarRef) -> FieldValue {
        let text = cell.display(ty).to_string();
        match (ty, cell) {
            (_, ScalarRef::Null) => FieldValue::Null,
            (Type::Boolean | Type::Integer | Type::Float, _) => FieldValue::Number(text),
            (Type::String, _) => FieldValue::Text(text),
            _ => FieldValue::Word(text),
        }
    }

    pub fn time(ns: i64) -> FieldValue {
        FieldValue::Word(format!("{:.6}", time::timestamp(ns)))
    }

    /// NULL is empty.
    pub fn text(&self) -> &str {
        match self {
            FieldValue::Null => "",
            FieldValue::Number(text) | FieldValue::Word(text) | FieldValue::Text(text) => text,
        }
    }

    /// Text from a packet is in quotes, so that it cannot pass for part of a sentence.
    pub fn in_words(&self) -> String {
        match self {
            FieldValue::Null => "NULL".into(),
            FieldValue::Text(text) => format!("\"{}\"", escaped(text)),
            FieldValue::Number(text) => text.strip_suffix(".0").unwrap_or(text).into(),
            FieldValue::Word(text) => text.clone(),
        }
    }

    pub fn json(&self) -> Value {
        match self {
            FieldValue::Null => Value::Null,
            FieldValue::Number(text) => text.parse().unwrap_or_default(),
            other => other.text().into(),
        }
    }
}

pub fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"")
}

impl Evidence {
    /// Whether the addresses in a key touch one never to act on; or if it has none, those of the whole row.
    pub fn is_protected(&self, key: &[String], protected: &ProtectedAddresses) -> bool {
        let of_key = key.iter().filter_map(|value| protected.meets(value)).max();
        of_key.unwrap_or_else(|| self.columns.iter().any(|(_, value)| protected.meets(value.text()) == Some(true)))
    }

    pub fn of(row: OutputRow) -> Evidence {
        let columns: Vec<_> = row.cells().map(|(name, ty, cell)| (name.to_owned(), FieldValue::of(ty, cell))).collect();
        let piece = |piece: &MessagePart| match piece {
            MessagePart::Text(text) => text.clone(),
            MessagePart::Column(at) => columns[*at].1.in_words(),
        };
        let sentence = Some(&row.output.sentence)
            .filter(|pieces| !pieces.is_empty())
            .map(|pieces| pieces.iter().map(piece).collect());
        let quality = Some(row.batch.grade.quality).filter(|&quality| quality != Quality::Exact);
        let missing_sensors = row.note.map_or(Vec::new(), |note| note.missing.clone());
        Evidence { columns, quality: quality.map(|quality| quality.name().into()), sentence, missing_sensors }
    }
}

impl AlertEvent {
    /// Something that the monitor has to say itself.
    pub fn news(
        name: &str,
        severity: usize,
        time: i64,
        columns: Vec<(&str, FieldValue)>,
        sentence: Option<String>,
    ) -> AlertEvent {
        let columns = columns.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let evidence = Evidence { columns, sentence, ..Evidence::default() };
        AlertEvent { name: name.into(), severity, time, evidence, ..AlertEvent::default() }
    }

    pub fn fact(&self, name: &str) -> Option<&str> {
        self.facts.iter().find(|(own, _)| *own == name).map(|(_, fact)| fact.text())
    }

    pub fn state(&self) -> Option<&str> {
        self.fact("state")
    }

    /// Takes its actions away, and says so to syslog.
    pub fn withhold(&mut self) {
        let actions = std::mem::take(&mut self.audience).actions;
        self.facts.push(("withheld", FieldValue::Word(actions.join(","))));
    }

    /// The facts, the quality if it is not exact, and the columns.
    pub fn fields(&self) -> impl Iterator<Item = (&str, FieldValue)> {
        let quality = self.evidence.quality.iter().map(|quality| ("quality", FieldValue::Word(quality.clone())));
        let columns = self.evidence.columns.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let missing = Some(&self.evidence.missing_sensors).filter(|names| !names.is_empty());
        let missing = missing.map(|names| ("missing_sensors", FieldValue::Word(names.join(","))));
        self.facts.iter().cloned().chain(quality).chain(missing).chain(columns)
    }

    /// It in words, in about `room` bytes.
    pub fn sentence(&self, room: usize) -> String {
        let name: String = self.name.chars().take(32).collect();
        let mut text = match self.state() {
            None => format!("{name}:"),
            Some("cleared") => format!("{name} cleared; last seen:"),
            Some(state) => format!("{name} {state}:"),
        };
        match &self.evidence.sentence {
            Some(own) if text.len() + own.len() < room => append!(&mut text, " {}", own.trim_end_matches('.')),
            _ => {
                for (at, (name, value)) in self.evidence.columns.iter().enumerate() {
                    let value = value.in_words();
                    if text.len() + name.len() + value.len() + " is , ".len() > room {
                        text.push_str(" and more");
                        break;
                    }
                    append!(&mut text, "{} {name} is {value}", if at == 0 { "" } else { "," });
                }
            }
        }
        text + match self.evidence.quality.as_deref() {
            None => ".",
            Some(quality) if quality == Quality::Estimated.name() => " (estimated from a sample or a summary).",
            Some(_) => " (a lower bound: some packets are missing).",
        }
    }

    /// One flat object, in which a column whose name is taken gets a number.
    pub fn json(&self) -> String {
        self.json_of(
            &self.name,
            &self.fields().map(|(name, value)| (name.into(), value)).collect::<Vec<_>>(),
            &self.sentence(usize::MAX),
        )
    }

    pub fn json_of(&self, name: &str, fields: &[(String, FieldValue)], sentence: &str) -> String {
        let head = [
            ("alert", FieldValue::Text(name.into())),
            ("time", FieldValue::time(self.time)),
            ("severity", FieldValue::Word(SEVERITIES[self.severity][0].into())),
            ("message", FieldValue::Text(sentence.into())),
        ];
        let (names, values): (Vec<String>, Vec<_>) =
            head.into_iter().map(|(name, value)| (name.into(), value)).chain(fields.iter().cloned()).unzip();
        let member = |(name, value): (String, FieldValue)| {
            let object = Value::Object(Map::from_iter([(name, value.json())])).to_string();
            object[1..object.len() - 1].to_owned()
        };
        format!("{{{}}}", made_unique(names).into_iter().zip(values).map(member).collect::<Vec<_>>().join(","))
    }
}
