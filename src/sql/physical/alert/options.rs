//! The options of an ALERT statement, and their resolution against the columns that the alert selects.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::life_cycle::{AlertTiming, LifeCycle};
use super::subject::{AlertSubject, SubjectRole};
use crate::sql::parser::ast::Ident;
use crate::sql::parser::{Diagnostic, Span};
use crate::types::Type;

/// The name in the `to` option that stands for every `--syslog` receiver.
pub const SYSLOG_RECEIVER: &str = "syslog";

/// The options of an alert, with the names of columns and of other alerts not yet resolved.
///
/// Each field except `timing` is named after its option in GSQL.
#[derive(Clone, Default)]
pub struct AlertOptions {
    /// The columns that identify an incident. An alert without this option has no life cycle.
    pub key: Option<Vec<Ident>>,
    /// The alerts that inhibit this alert.
    pub unless: Vec<Ident>,
    /// The template of the alert's message, with its location in the query.
    pub message: Option<Ident>,
    /// The template of the name of the attack, for incidents.
    pub kind: Option<Ident>,
    /// The `victim` or the `source` option.
    pub subject: Option<(SubjectRole, Ident)>,
    /// The receivers of the alert. Without this option, the alert goes only to syslog.
    pub to: Option<Vec<Ident>>,
    pub capture: Option<PcapOption>,
    pub timing: AlertTiming,
}

/// The `capture` option of an alert, which saves the packets of each raised key to a pcap file.
#[derive(Clone, Copy)]
pub struct PcapOption {
    /// The maximum number of packets to save for each raised key.
    pub max_packets: usize,
    /// The location of the option in the query, for error messages.
    pub span: Span,
}

/// The receivers that are notified of an alert. The default is syslog alone.
///
/// This type is saved with open alerts, so the names and the order of its fields are part of a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receivers {
    pub skips_syslog: bool,
    /// The names of webhooks and programs, in lower case, sorted and without duplicates.
    pub actions: Vec<String>,
    /// Those of the `actions` that `--never-act-on` does not apply to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify_only: Vec<String>,
}

impl Receivers {
    /// Creates the receivers that a `to` list names.
    pub fn from_names<'a>(names: impl Iterator<Item = &'a str>) -> Receivers {
        let mut actions: BTreeSet<String> = names.map(str::to_ascii_lowercase).collect();
        let skips_syslog = !actions.remove(SYSLOG_RECEIVER);
        Receivers { skips_syslog, actions: actions.into_iter().collect(), notify_only: Vec::new() }
    }

    /// Whether any of the actions does more than notify.
    pub fn can_act(&self) -> bool {
        self.actions.len() > self.notify_only.len()
    }

    pub fn add(&mut self, other: &Receivers) {
        self.skips_syslog &= other.skips_syslog;
        for (names, more) in [(&mut self.actions, &other.actions), (&mut self.notify_only, &other.notify_only)] {
            *names = BTreeSet::from_iter(names.iter().chain(more).cloned()).into_iter().collect();
        }
    }
}

/// A part of the template of an alert's message.
#[derive(Clone)]
pub enum MessagePart {
    Text(String),
    /// The value of the output's column with this index.
    Column(usize),
}

impl AlertOptions {
    /// Builds the alert's life cycle, given the columns that it selects. Returns `None` if the alert has no `key`.
    ///
    /// The fields for the alert pcap are left empty, because they can be computed only from the finished graph.
    pub fn life_cycle(&self, columns: &[(String, Type)]) -> Result<Option<LifeCycle>, Diagnostic> {
        let Some(key_names) = &self.key else { return Ok(None) };
        let key_columns = key_names.iter().map(|name| find_column(name, columns)).collect::<Result<_, _>>()?;
        Ok(Some(LifeCycle {
            key_columns,
            timing: self.timing,
            inhibited_by: self.unless.iter().map(|name| name.text.clone()).collect(),
            max_pcap_packets: None,
            captures_by_default: self.capture.is_some(),
            key_lineages: Vec::new(),
            rank_column: None,
        }))
    }

    /// Returns the receivers that the `to` option names.
    pub fn receivers(&self) -> Receivers {
        let Some(names) = &self.to else { return Receivers::default() };
        Receivers::from_names(names.iter().map(|name| name.text.as_str()))
    }

    /// Returns the column that the alert is about. Without the `victim` or `source` option, that is the first address or
    /// prefix in the key or, if there is no key, in the row. Its role is guessed from its name.
    pub fn subject(&self, columns: &[(String, Type)]) -> Result<Option<AlertSubject>, Diagnostic> {
        let is_address = |&index: &usize| matches!(columns[index].1, Type::Address | Type::Prefix);
        if let Some((role, name)) = &self.subject {
            let index = Some(find_column(name, columns)?).filter(is_address);
            let index = index.ok_or_else(|| Diagnostic::new(name.span, "this column is not an address or a prefix"))?;
            let is_declared_victim = *role == SubjectRole::Victim;
            return Ok(Some(AlertSubject { column: columns[index].0.clone(), role: *role, is_declared_victim }));
        }
        let candidates =
            self.life_cycle(columns)?.map_or_else(|| (0..columns.len()).collect(), |rule| rule.key_columns);
        Ok(candidates.into_iter().find(is_address).map(|index| {
            let column = columns[index].0.clone();
            let is_source = ["src", "source"].iter().any(|word| column.to_ascii_lowercase().starts_with(word));
            let role = if is_source { SubjectRole::Source } else { SubjectRole::Victim };
            AlertSubject { column, role, is_declared_victim: false }
        }))
    }

    /// Parses the `message` or the `kind` option, given the columns that the alert selects. Without the option, the result is
    /// empty.
    ///
    /// In the template, `{name}` stands for the value of a column, and `{{` and `}}` stand for literal braces.
    pub fn parse_template(
        template: Option<&Ident>,
        columns: &[(String, Type)],
    ) -> Result<Vec<MessagePart>, Diagnostic> {
        let Some(template) = template else { return Ok(Vec::new()) };
        let span = template.span;
        if template.text.contains(char::is_control) {
            return Err(Diagnostic::new(span, "a message must be one line of printable text"));
        }
        let literal = |text: &str| MessagePart::Text(text.replace("}}", "}"));

        let mut parts = Vec::new();
        let mut rest = template.text.as_str();
        while let Some((before_brace, after_brace)) = rest.split_once('{') {
            parts.push(literal(before_brace));
            if let Some(after_escape) = after_brace.strip_prefix('{') {
                parts.push(MessagePart::Text("{".into()));
                rest = after_escape;
            } else if let Some((name, after_placeholder)) = after_brace.split_once('}') {
                let name = Ident { text: name.trim().into(), span };
                parts.push(MessagePart::Column(find_column(&name, columns)?));
                rest = after_placeholder;
            } else {
                return Err(
                    Diagnostic::new(span, "a `{` in this message is not closed").with_help("write `{{` for a brace")
                );
            }
        }
        parts.push(literal(rest));
        Ok(parts)
    }
}

/// Returns the index of the selected column that has this name.
fn find_column(name: &Ident, columns: &[(String, Type)]) -> Result<usize, Diagnostic> {
    let column_names = || columns.iter().map(|(column_name, _)| column_name.as_str());
    column_names().position(|column_name| name.matches(column_name)).ok_or_else(|| {
        Diagnostic::new(name.span, format!("this alert selects no column named `{}`", name.text))
            .with_help(format!("its columns are {}", column_names().collect::<Vec<_>>().join(", ")))
            .with_suggestion(&name.text, column_names())
    })
}
