//! The text of a syslog message: its header, its body, and how it is made to fit.

use syslog_fmt::v5424::{Config, Formatter, Msg};
use syslog_fmt::{Facility, Severity};

use super::receiver::{BodyFormat, HeaderFormat, SyslogReceiver};
use crate::alert::event::{AlertEvent, FieldValue, escaped};
use crate::sink::append;
use crate::sql::binder::made_unique;
use crate::types::time;

const APP_NAME: &str = "wireql";
/// Linux allows no longer name.
const MAX_HOST_BYTES: usize = 64;
/// After this, RFC 5424's `sequenceId` starts again at 1.
const MAX_SEQUENCE: u64 = i32::MAX as u64;
/// RFC 5424's limit on a MSGID and on a parameter's name.
const MAX_NAME_BYTES: usize = 32;
/// Room kept for saying that parts were left out.
const OMISSION_BYTES: usize = 24;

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

/// What all of one run's messages have in common.
pub struct MessageStyle {
    facility: Facility,
    formatter: Formatter,
    hostname: String,
    element_id: String,
}

/// A name that RFC 5424 allows, and that reads as one word in the local form.
fn token(name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_graphic() && !matches!(c, '=' | ']' | '"') { c } else { '_' };
    name.chars().map(allowed).take(MAX_NAME_BYTES).collect()
}

type StructuredData = Vec<(String, FieldValue)>;

/// An event's fields under names that every format allows, after some that the format adds.
fn fields(first: StructuredData, event: &AlertEvent) -> StructuredData {
    let all = first.into_iter().chain(event.fields().map(|(name, value)| (token(name), value)));
    let (names, values): (Vec<_>, Vec<_>) = all.unzip();
    // A name that was cut may have met another; the number that parts them must fit too.
    let fit = |name: String| match name.rsplit_once('_').filter(|_| name.len() > MAX_NAME_BYTES) {
        Some((stem, number)) => format!("{}_{number}", &stem[..MAX_NAME_BYTES - 1 - number.len()]),
        None => name,
    };
    made_unique(names).into_iter().map(fit).zip(values).collect()
}

/// Writes as much as fits. The fields have first call on the room, since they are what a program reads: any that
/// does not fit is left out whole, and counted. Then the sentence is shortened.
fn within(
    most: usize,
    event: &AlertEvent,
    all: StructuredData,
    write: impl Fn(&[(String, FieldValue)], &str) -> String,
) -> String {
    let whole = write(&all, &event.sentence(most));
    if whole.len() <= most {
        return whole;
    }
    let (count, shortest) = (all.len(), event.sentence(0));
    let bare = write(&[], &shortest).len();
    let (mut kept, mut room) = (all, most.saturating_sub(bare + OMISSION_BYTES));
    kept.retain(|field| {
        room.checked_sub(write(std::slice::from_ref(field), &shortest).len() - bare).map(|left| room = left).is_some()
    });
    kept.extend(
        Some(count - kept.len())
            .filter(|&omitted| omitted > 0)
            .map(|omitted| ("omitted_fields".into(), FieldValue::Number(omitted.to_string()))),
    );
    // Escaping may lengthen the sentence, so it is tried at ever less of the room.
    let rooms = std::iter::successors(Some(room), |room| (*room > 0).then_some(room / 2));
    rooms
        .map(|room| write(&kept, &event.sentence(room)))
        .find(|text| text.len() <= most)
        .unwrap_or_else(|| write(&kept, &shortest))
}

/// ArcSight's Common Event Format, with its own names for the addresses and ports.
fn cef(event: &AlertEvent, fields: &[(String, FieldValue)], sentence: &str) -> String {
    const SEVERITY: [u8; 8] = [10, 9, 8, 7, 5, 3, 1, 0];
    // The sentence has no name, and two names are the format's own.
    const NAMES: [(&str, &str); 7] = [
        ("rt", "rt_2"),
        ("msg", "msg_2"),
        ("", "msg"),
        ("srcIP", "src"),
        ("destIP", "dst"),
        ("srcPort", "spt"),
        ("destPort", "dpt"),
    ];
    let name = token(&event.name).replace('\\', "\\\\").replace('|', "\\|");
    let mut text = format!(
        "CEF:0|{APP_NAME}|{APP_NAME}|{}|{name}|{name}|{}|",
        env!("CARGO_PKG_VERSION"),
        SEVERITY[event.severity]
    );
    append!(&mut text, "rt={}", event.time / time::MILLISECOND);
    for (name, value) in fields.iter().map(|(name, value)| (name.as_str(), value.text())).chain([("", sentence)]) {
        let name = NAMES
            .iter()
            .find(|(own, _)| *own == name)
            .map_or(name, |(_, known)| known)
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        append!(&mut text, " {name}={}", value.replace('\\', "\\\\").replace('=', "\\="));
    }
    text
}

impl MessageStyle {
    pub fn new(facility: Facility, enterprise_number: u32) -> MessageStyle {
        let is_valid =
            |name: &String| (1..=MAX_HOST_BYTES).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_graphic());
        let (hostname, process) =
            (gethostname::gethostname().into_string().ok().filter(is_valid), std::process::id().to_string());
        let formatter =
            Config { facility, hostname: hostname.as_deref(), app_name: Some(APP_NAME), proc_id: Some(&process) }
                .into_formatter();
        MessageStyle {
            facility,
            formatter,
            hostname: hostname.unwrap_or_else(|| "-".into()),
            element_id: format!("{APP_NAME}@{enterprise_number}"),
        }
    }

    pub fn write(&self, event: &AlertEvent, receiver: &SyslogReceiver, sequence: u64) -> Vec<u8> {
        let (most, has_elements) =
            (receiver.most_bytes, receiver.header == HeaderFormat::Rfc5424 && receiver.body == BodyFormat::Text);
        let headed = |text: &str| match receiver.header {
            HeaderFormat::Rfc5424 => self.rfc_5424(event, None, sequence, text),
            header => self.bsd_header(event, header) + text,
        };
        let mut first = vec![("sequence".to_owned(), FieldValue::Number(sequence.to_string()))];
        let text = match receiver.body {
            _ if has_elements => within(most, event, fields(Vec::new(), event), |fields, sentence| {
                self.rfc_5424(event, Some(fields), sequence, sentence)
            }),
            BodyFormat::Json => {
                // A long name would leave no room under the least size.
                let name = if headed(&event.name).len() > most / 2 { &token(&event.name) } else { &event.name };
                within(most, event, fields(first, event), |fields, sentence| {
                    headed(&event.json_of(name, fields, sentence))
                })
            }
            BodyFormat::Cef => {
                within(most, event, fields(first, event), |fields, sentence| headed(&cef(event, fields, sentence)))
            }
            BodyFormat::Text => {
                first.splice(
                    ..0,
                    [
                        ("alert".into(), FieldValue::Word(token(&event.name))),
                        ("event_time".into(), FieldValue::time(event.time)),
                    ],
                );
                if event.evidence.sentence.is_some() {
                    first.insert(1, ("message".into(), FieldValue::Text(event.sentence(most / 4))));
                }
                let pair = |(name, value): &(String, FieldValue)| format!(" {name}=\"{}\"", escaped(value.text()));
                within(most, event, fields(first, event), |fields, _| {
                    headed("").trim_end().to_owned() + &fields.iter().map(pair).collect::<String>()
                })
            }
        };
        text.into_bytes()
    }

    fn rfc_5424(
        &self,
        event: &AlertEvent,
        fields: Option<&[(String, FieldValue)]>,
        sequence: u64,
        text: &str,
    ) -> String {
        let severity = Severity::try_from(event.severity as u8).unwrap_or(Severity::Warning);
        let (timestamp, id) = (FieldValue::time(event.time), token(&event.name));
        let number =
            [("sequenceId".to_owned(), FieldValue::Number(((sequence.max(1) - 1) % MAX_SEQUENCE + 1).to_string()))];
        let elements =
            fields.map(|fields| (self.element_id.as_str(), fields)).into_iter().chain([("meta", &number[..])]);
        let elements =
            elements.map(|(id, fields)| (id, fields.iter().map(|(name, value)| (name.as_str(), value.text()))));
        // As bytes, the text gets no byte-order mark, which receivers would log as part of it.
        let (mut message, text) = (Vec::new(), Msg::NonUnicodeBytes(text.as_bytes()));
        let _ = self.formatter.write_with_data(&mut message, severity, timestamp.text(), text, Some(&id), elements);
        String::from_utf8_lossy(&message).into_owned()
    }

    /// It has the time of sending, with no year or zone, so the event's goes in the body.
    fn bsd_header(&self, event: &AlertEvent, header: HeaderFormat) -> String {
        let (priority, now) = (self.facility as usize | event.severity, jiff::ZonedDateTime::now());
        let host = self
            .hostname
            .split('.')
            .next()
            .filter(|_| header == HeaderFormat::Rfc3164)
            .map_or(String::new(), |host| format!("{host} "));
        format!("<{priority}>{} {host}{APP_NAME}[{}]: ", now.strftime("%b %e %H:%M:%S"), std::process::id())
    }
}
