//! Formats an event as a syslog message.
//!
//! The receiver's URL chooses the header and the body, which together decide where the event's fields go:
//!
//! | Body | Header | The fields are |
//! |---|---|---|
//! | `text` | RFC 5424 | Structured data, followed by the event's text |
//! | `text` | RFC 3164 or local | A list of `name="value"` pairs |
//! | `json` | Any | The members of a JSON object |
//! | `cef` | Any | CEF extensions |

use syslog_fmt::v5424::{Config, Formatter, Msg};
use syslog_fmt::{Facility, Severity};

use super::cef;
use super::fields::{APP_NAME, fit_message, message_fields, sanitise_name};
use super::receiver::{BodyFormat, HeaderFormat, SyslogReceiver};
use crate::alert::event::AlertEvent;
use crate::alert::field_value::{FieldValue, NamedValue, escape_quotes};
use crate::sink::append;

/// The maximum length of a host name on Linux.
const MAX_HOSTNAME_BYTES: usize = 64;
/// The maximum value of RFC 5424's `sequenceId`, which then starts again at 1.
const MAX_SEQUENCE_ID: u64 = i32::MAX as u64;

/// The values of `--syslog-facility`.
pub const FACILITIES: [(&str, Facility); 14] = [
    ("user", Facility::User),
    ("daemon", Facility::Daemon),
    ("auth", Facility::Auth),
    ("authpriv", Facility::Authpriv),
    ("syslog", Facility::Syslog),
    ("ftp", Facility::Ftp),
    ("local0", Facility::Local0),
    ("local1", Facility::Local1),
    ("local2", Facility::Local2),
    ("local3", Facility::Local3),
    ("local4", Facility::Local4),
    ("local5", Facility::Local5),
    ("local6", Facility::Local6),
    ("local7", Facility::Local7),
];

/// Formats syslog messages, and holds the header values that are the same for every message of a run.
pub struct SyslogFormatter {
    facility: Facility,
    rfc5424: Formatter,
    /// The name of this host, or `-` if the name is not valid in a header.
    hostname: String,
    /// The SD-ID of the structured data element that holds the fields, such as `wireql@32473`.
    element_id: String,
}

impl SyslogFormatter {
    pub fn new(facility: Facility, enterprise_number: u32) -> SyslogFormatter {
        let hostname = gethostname::gethostname().into_string().ok().filter(|name| is_valid_hostname(name));
        let process_id = std::process::id().to_string();
        let config =
            Config { facility, hostname: hostname.as_deref(), app_name: Some(APP_NAME), proc_id: Some(&process_id) };
        SyslogFormatter {
            facility,
            rfc5424: config.into_formatter(),
            hostname: hostname.unwrap_or_else(|| "-".into()),
            element_id: format!("{APP_NAME}@{enterprise_number}"),
        }
    }

    /// Returns the message for one receiver, without the framing that a stream needs.
    pub(super) fn format(&self, event: &AlertEvent, receiver: &SyslogReceiver, sequence: u64) -> Vec<u8> {
        let max_bytes = receiver.max_bytes;
        let with_header = |body: &str| match receiver.header {
            HeaderFormat::Rfc5424 => self.rfc5424_message(event, None, sequence, body),
            header => self.bsd_header(event, header) + body,
        };
        let sequence_field = ("sequence".to_owned(), FieldValue::Number(sequence.to_string()));

        let message = match receiver.body {
            BodyFormat::Text if receiver.header == HeaderFormat::Rfc5424 => {
                let fields = message_fields(Vec::new(), event);
                fit_message(max_bytes, event, fields, |fields, text| {
                    self.rfc5424_message(event, Some(fields), sequence, text)
                })
            }
            BodyFormat::Text => {
                let mut leading = vec![("alert".into(), FieldValue::Token(sanitise_name(&event.name)))];
                // The default text only repeats the fields, so this format has a text only for a custom message.
                if event.row.custom_message.is_some() {
                    leading.push(("message".into(), FieldValue::Text(event.text(max_bytes / 4))));
                }
                leading.push(("event_time".into(), FieldValue::from_time(event.time)));
                leading.push(sequence_field);
                let fields = message_fields(leading, event);
                fit_message(max_bytes, event, fields, |fields, _| {
                    with_header("").trim_end().to_owned() + &format_pairs(fields)
                })
            }
            BodyFormat::Json => {
                // JSON has no limit on the name, but a very long name would leave no space in a small message.
                let is_name_too_long = with_header(&event.name).len() > max_bytes / 2;
                let name = if is_name_too_long { sanitise_name(&event.name) } else { event.name.clone() };
                let fields = message_fields(vec![sequence_field], event);
                fit_message(max_bytes, event, fields, |fields, text| {
                    with_header(&event.format_json(&name, fields, text))
                })
            }
            BodyFormat::Cef => {
                let fields = message_fields(vec![sequence_field], event);
                fit_message(max_bytes, event, fields, |fields, text| {
                    with_header(&cef::format_body(event, fields, text))
                })
            }
        };
        message.into_bytes()
    }

    /// Returns an RFC 5424 message. Its structured data has the `fields`, if any, and then the sequence number.
    fn rfc5424_message(&self, event: &AlertEvent, fields: Option<&[NamedValue]>, sequence: u64, body: &str) -> String {
        let severity = Severity::try_from(event.severity as u8).unwrap_or(Severity::Warning);
        let timestamp = FieldValue::from_time(event.time);
        let message_id = sanitise_name(&event.name);
        let sequence_id = sequence.saturating_sub(1) % MAX_SEQUENCE_ID + 1;
        let meta = [("sequenceId".to_owned(), FieldValue::Number(sequence_id.to_string()))];

        let mut elements = Vec::new();
        if let Some(fields) = fields {
            elements.push((self.element_id.as_str(), as_parameters(fields)));
        }
        elements.push(("meta", as_parameters(&meta)));

        // For Unicode text, the formatter would add a byte-order mark, which receivers log as a part of the message.
        let body = Msg::NonUnicodeBytes(body.as_bytes());
        let mut message = Vec::new();
        // Writing to a `Vec` cannot fail.
        let _ =
            self.rfc5424.write_with_data(&mut message, severity, timestamp.as_str(), body, Some(&message_id), elements);
        String::from_utf8_lossy(&message).into_owned()
    }

    /// Returns an RFC 3164 or syslog(3) header, such as `<132>Nov 14 22:17:02 sensor1 wireql[4242]: `.
    ///
    /// The header has the local time at which the message is formatted, without a year or a zone. The time of the
    /// event therefore goes in the body.
    fn bsd_header(&self, event: &AlertEvent, format: HeaderFormat) -> String {
        // The values of `Facility` are already shifted past the three bits of the severity.
        let priority = self.facility as usize | event.severity;
        let now = jiff::ZonedDateTime::now();
        let mut header = format!("<{priority}>{} ", now.strftime("%b %e %H:%M:%S"));
        if format == HeaderFormat::Rfc3164 {
            // RFC 3164 does not allow a domain in the host name.
            let short_hostname = self.hostname.split('.').next().unwrap_or_default();
            append!(&mut header, "{short_hostname} ");
        }
        append!(&mut header, "{APP_NAME}[{}]: ", std::process::id());
        header
    }
}

fn is_valid_hostname(name: &str) -> bool {
    (1..=MAX_HOSTNAME_BYTES).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Returns fields as the parameters of a structured data element.
fn as_parameters(fields: &[NamedValue]) -> impl Iterator<Item = (&str, &str)> {
    fields.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

/// Returns fields as `name="value"` pairs, each with a space before it.
fn format_pairs(fields: &[NamedValue]) -> String {
    fields.iter().map(|(name, value)| format!(" {name}=\"{}\"", escape_quotes(value.as_str()))).collect()
}
