//! Converts a message to the body that a webhook's service expects.

use std::path::Path;

use minijinja::{AutoEscape, Environment};
use serde_json::{Map, Value, json};

use crate::alert::event::CLEARED;
use crate::storage::text_file;
use crate::types::time::{DAY, parse_timestamp, timestamp, wall_clock};

/// The member that is added to the message for a format, because the `severity` of a clear is not that of its raise.
pub const RAISED_SEVERITY: &str = "raised_severity";
/// Alertmanager resolves an alert by itself at its end time. wireql resolves it with the clear, so this is far away.
const ALERTMANAGER_LIFETIME_NS: i64 = 30 * DAY;
const MAX_PAGERDUTY_SUMMARY_CHARS: usize = 1024;
/// Slack allows 3,000 characters in a section.
const MAX_SLACK_SECTION_CHARS: usize = 2900;
const MAX_TEMPLATE_MIB: u64 = 1;
/// The number of instructions after which the rendering of a template is abandoned.
const TEMPLATE_FUEL: u64 = 1_000_000;
const TEMPLATE_NAME: &str = "body";
/// The members that a chat message does not list, because its text already has them.
const MEMBERS_IN_TEXT: [&str; 5] = ["alert", "message", "state", "quality", RAISED_SEVERITY];

type Message = Map<String, Value>;

#[derive(Default)]
pub enum WebhookFormat {
    /// The JSON that `--events` writes.
    #[default]
    Json,
    Alertmanager,
    Slack,
    /// The Events API v2.
    PagerDuty {
        routing_key: String,
    },
    /// An Adaptive Card, for a workflow's webhook.
    Teams,
    Template(Box<Environment<'static>>),
}

impl WebhookFormat {
    /// `key` is the value of `--webhook-key`.
    pub fn from_name(name: &str, key: Option<&str>) -> Result<WebhookFormat, String> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "json" => WebhookFormat::Json,
            "alertmanager" => WebhookFormat::Alertmanager,
            "slack" => WebhookFormat::Slack,
            "teams" => WebhookFormat::Teams,
            "pagerduty" => {
                let key = key.ok_or("the format pagerduty needs the integration key in --webhook-key")?;
                WebhookFormat::PagerDuty { routing_key: key.into() }
            }
            _ => return Err(format!("`{name}` is not a format; use json, alertmanager, slack, pagerduty or teams")),
        })
    }

    /// Reads a Jinja template. Its values are escaped for JSON, unless the file's name ends in `.html`, `.xml` or `.txt`.
    pub fn from_template(path: &Path) -> Result<WebhookFormat, String> {
        let error = |reason: String| format!("cannot use the template {}: {reason}", path.display());
        let source = text_file::read(path, MAX_TEMPLATE_MIB).map_err(|reason| error(reason.to_string()))?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(move |_| match extension.to_str() {
            Some("html" | "xml") => AutoEscape::Html,
            Some("txt") => AutoEscape::None,
            _ => AutoEscape::Json,
        });
        environment.set_fuel(Some(TEMPLATE_FUEL));
        environment.add_template_owned(TEMPLATE_NAME, source).map_err(|reason| error(reason.to_string()))?;
        Ok(WebhookFormat::Template(Box::new(environment)))
    }

    /// Converts the JSON of a message.
    pub fn render(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let parse = || serde_json::from_slice::<Message>(json).map_err(|error| error.to_string());
        let body = match self {
            WebhookFormat::Json => return Ok(json.into()),
            WebhookFormat::Alertmanager => alertmanager(&parse()?),
            WebhookFormat::Slack => slack(&parse()?),
            WebhookFormat::PagerDuty { routing_key } => pagerduty(&parse()?, routing_key),
            WebhookFormat::Teams => teams(&parse()?),
            WebhookFormat::Template(environment) => {
                let mut variables = parse()?;
                variables.insert("event".into(), variables.clone().into());
                let rendered = environment
                    .get_template(TEMPLATE_NAME)
                    .and_then(|template| template.render(minijinja::value::Serde(variables)));
                return rendered.map(String::into_bytes).map_err(|error| format!("its template failed: {error}"));
            }
        };
        Ok(body.to_string().into_bytes())
    }
}

/// Returns a member as text, which is empty if the member is missing or null.
fn text(message: &Message, name: &str) -> String {
    match message.get(name) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

fn is_clear(message: &Message) -> bool {
    text(message, "state") == CLEARED
}

fn severity(message: &Message) -> String {
    text(message, if message.contains_key(RAISED_SEVERITY) { RAISED_SEVERITY } else { "severity" })
}

/// The names and the values of the members that a chat message lists.
fn details(message: &Message) -> impl Iterator<Item = (&String, String)> {
    let names = message.keys().filter(|name| !MEMBERS_IN_TEXT.contains(&name.as_str()));
    names.map(|name| (name, text(message, name))).filter(|(_, value)| !value.is_empty())
}

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// An alert is identified by its labels, so only what never changes is a label. Everything else is an annotation.
fn alertmanager(message: &Message) -> Value {
    // Older releases of Alertmanager accept only such names.
    let to_label = |name: &str| {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("_{name}") }
    };
    let mut annotations: Message = details(message).map(|(name, value)| (to_label(name), value.into())).collect();
    annotations.insert("summary".into(), text(message, "message").into());
    let time = text(message, "time");
    let starts_at = if message.contains_key("raised_at") { text(message, "raised_at") } else { time.clone() };
    // A message without an id has no clear, so each is an alert of its own, which Alertmanager resolves after its own timeout.
    let has_id = message.contains_key("id");
    let id = if has_id {
        text(message, "id")
    } else {
        format!("{:08x}", crc32fast::hash(text(message, "message").as_bytes()))
    };
    let alert = |severity: String, is_resolved: bool| {
        let labels = json!({ "alertname": message["alert"], "severity": severity, "instance": host_name(), "id": id });
        let mut alert = json!({ "labels": labels, "annotations": annotations, "startsAt": starts_at });
        let latest = parse_timestamp(&time).max(parse_timestamp(&starts_at)).unwrap_or(0);
        let ends_at = if is_resolved { latest } else { wall_clock() + ALERTMANAGER_LIFETIME_NS };
        if has_id {
            alert["endsAt"] = timestamp(ends_at).to_string().into();
        }
        alert
    };
    let superseded = message.contains_key("previous_severity").then(|| alert(text(message, "previous_severity"), true));
    superseded.into_iter().chain([alert(severity(message), is_clear(message))]).collect()
}

/// All text is sent as `plain_text` or escaped, so that text from a packet cannot become a link or a mention.
fn slack(message: &Message) -> Value {
    let section = |text: String| {
        let text: String = text.chars().take(MAX_SLACK_SECTION_CHARS).collect();
        json!({ "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } })
    };
    let escape = |text: String| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let lines: Vec<String> = details(message).map(|(name, value)| format!("{name}: {value}")).collect();
    let blocks = [section(text(message, "message")), section(lines.join("\n"))];
    json!({ "text": escape(text(message, "message")), "mrkdwn": false, "blocks": blocks })
}

fn pagerduty(message: &Message, routing_key: &str) -> Value {
    let severity = match severity(message).as_str() {
        "emergency" | "alert" | "critical" => "critical",
        "error" => "error",
        "warning" => "warning",
        _ => "info",
    };
    let summary: String = text(message, "message").chars().take(MAX_PAGERDUTY_SUMMARY_CHARS).collect();
    let mut event = json!({
        "routing_key": routing_key,
        "event_action": if is_clear(message) { "resolve" } else { "trigger" },
        "payload": {
            "summary": summary,
            "source": host_name(),
            "severity": severity,
            "timestamp": message["time"],
            "class": message["alert"],
            "custom_details": message,
        },
    });
    if let Some(id) = message.get("id") {
        event["dedup_key"] = id.clone();
    }
    event
}

/// A `TextRun` is used throughout, because the other text elements interpret Markdown.
fn teams(message: &Message) -> Value {
    let run = |text: String, weight: &str| json!({ "type": "TextRun", "text": text, "weight": weight });
    let heading = json!({ "type": "RichTextBlock", "inlines": [run(text(message, "message"), "Bolder")] });
    let line = |(name, value): (&String, String)| json!({ "type": "RichTextBlock", "spacing": "None", "inlines": [run(format!("{name}: "), "Bolder"), run(value, "Default")] });
    let body: Vec<Value> = [heading].into_iter().chain(details(message).map(line)).collect();
    let card = json!({ "type": "AdaptiveCard", "version": "1.2", "body": body });
    json!({ "type": "message", "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }] })
}
