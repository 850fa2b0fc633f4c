//! The text of an alert: RFC 5424 for the network, and the form of syslog(3) for the local socket.

use syslog_fmt::v5424::{Config, Formatter, Msg};
use syslog_fmt::{Facility, Severity};

use super::event::{Event, escaped};
use crate::data::time;
use crate::output::append;
use crate::plan::made_unique;

const APP_NAME: &str = "wireql";
/// What RFC 5424 says every receiver should take.
const MAX_BYTES: usize = 2048;
/// RFC 5424's limit on a MSGID and on a parameter's name.
const MAX_NAME_BYTES: usize = 32;
/// Room kept for saying that parts were left out.
const OMISSION_BYTES: usize = 64;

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
pub struct Style {
    facility: Facility,
    formatter: Formatter,
    element_id: String,
}

/// A name that RFC 5424 allows, and that reads as one word in the local form.
fn token(name: &str) -> String {
    let allowed = |c: char| if c.is_ascii_graphic() && !matches!(c, '=' | ']' | '"') { c } else { '_' };
    name.chars().map(allowed).take(MAX_NAME_BYTES).collect()
}

/// An event's fields, each as a name and a text.
fn parameters(event: &Event) -> Vec<(String, String)> {
    let (names, values): (Vec<_>, Vec<_>) =
        event.fields().map(|(name, value)| (token(name), value.text().to_owned())).unzip();
    // A name that was cut may have met another; the number that parts them must fit too.
    let fit = |name: String| match name.rsplit_once('_').filter(|_| name.len() > MAX_NAME_BYTES) {
        Some((stem, number)) => format!("{}_{number}", &stem[..MAX_NAME_BYTES - 1 - number.len()]),
        None => name,
    };
    made_unique(names).into_iter().map(fit).zip(values).collect()
}

/// Keeps, in order, the parameters that fit in `room` bytes, and counts the others in a last one.
fn fit(mut parameters: Vec<(String, String)>, mut room: usize) -> Vec<(String, String)> {
    let all = parameters.len();
    parameters.retain(|(name, value)| {
        let bytes = name.len() + " =\"\"".len() + value.len() + value.matches(['"', '\\', ']']).count();
        room.checked_sub(bytes).map(|left| room = left).is_some()
    });
    let omitted = all - parameters.len();
    parameters.extend((omitted > 0).then(|| ("omitted_fields".into(), omitted.to_string())));
    parameters
}

impl Style {
    pub fn new(facility: Facility, enterprise_number: u32) -> Style {
        let hostname = gethostname::gethostname().into_string().ok();
        let is_valid = |name: &&str| (1..=255).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_graphic());
        let (hostname, process) = (hostname.as_deref().filter(is_valid), std::process::id().to_string());
        let formatter =
            Config { facility, hostname, app_name: Some(APP_NAME), proc_id: Some(&process) }.into_formatter();
        Style { facility, formatter, element_id: format!("{APP_NAME}@{enterprise_number}") }
    }

    pub(super) fn rfc_5424(&self, event: &Event) -> Vec<u8> {
        let severity = Severity::try_from(event.severity as u8).unwrap_or(Severity::Warning);
        let (timestamp, id) = (format!("{:.6}", time::timestamp(event.time)), token(&event.name));
        let write = |parameters: &[(String, String)], text: &str| {
            let element =
                (self.element_id.as_str(), parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
            // As bytes, the text gets no byte-order mark, which receivers would log as part of it.
            let (mut message, text) = (Vec::new(), Msg::NonUnicodeBytes(text.as_bytes()));
            let _ =
                self.formatter.write_with_data(&mut message, severity, timestamp.as_str(), text, Some(&id), [element]);
            message
        };
        // The fields have first call on the room, since they are what a program reads.
        let room = MAX_BYTES - OMISSION_BYTES;
        let parameters = fit(parameters(event), room - write(&[], &event.sentence(0)).len());
        write(&parameters, &event.sentence(room.saturating_sub(write(&parameters, "").len())))
    }

    /// journald does not parse RFC 5424 on this socket, so the fields and the event's time go in the text.
    pub(super) fn local(&self, event: &Event) -> Vec<u8> {
        let (priority, now) = (self.facility as usize | event.severity, jiff::ZonedDateTime::now());
        let mut text = format!("<{priority}>{} {APP_NAME}[{}]: ", now.strftime("%b %e %H:%M:%S"), std::process::id());
        append!(
            &mut text,
            "alert=\"{}\" event_time=\"{:.6}\"",
            escaped(&token(&event.name)),
            time::timestamp(event.time)
        );
        for (name, value) in fit(parameters(event), MAX_BYTES - OMISSION_BYTES - text.len()) {
            append!(&mut text, " {name}=\"{}\"", escaped(&value));
        }
        text.into_bytes()
    }
}
