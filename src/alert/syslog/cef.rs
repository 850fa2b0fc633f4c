//! The message body for `body=cef`: ArcSight's Common Event Format.
//!
//! ```text
//! CEF:0|wireql|wireql|0.1.0|flood|flood|5|rt=1700000120000 sequence=1 dst=192.0.2.7 msg=flood: destIP is 192.0.2.7.
//! ```

use super::fields::{APP_NAME, sanitise_name};
use crate::alert::event::AlertEvent;
use crate::alert::field_value::NamedValue;
use crate::sink::append;
use crate::types::time::MILLISECOND;

/// The CEF severity for each syslog severity. CEF counts the other way, with 10 as the most severe.
const CEF_SEVERITIES: [u8; 8] = [10, 9, 8, 7, 5, 3, 1, 0];

/// Returns the body of a message with these fields and this text.
pub fn format_body(event: &AlertEvent, fields: &[NamedValue], text: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let name = sanitise_name(&event.name).replace('\\', "\\\\").replace('|', "\\|");
    let severity = CEF_SEVERITIES[event.severity];
    let mut body = format!("CEF:0|{APP_NAME}|{APP_NAME}|{version}|{name}|{name}|{severity}|");
    append!(&mut body, "rt={}", event.time / MILLISECOND);

    let named_values = fields.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in named_values.chain([("", text)]) {
        let value = value.replace('\\', "\\\\").replace('=', "\\=");
        append!(&mut body, " {}={value}", extension_key(name));
    }
    body
}

/// Returns the CEF key for the name of a field. The event's text has the empty name.
fn extension_key(name: &str) -> String {
    let key = match name {
        "" => "msg",
        // Columns with these names would collide with the event's time and text.
        "rt" => "rt_2",
        "msg" => "msg_2",
        // CEF has standard keys for addresses and ports.
        "srcIP" => "src",
        "destIP" => "dst",
        "srcPort" => "spt",
        "destPort" => "dpt",
        other => other,
    };
    key.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
