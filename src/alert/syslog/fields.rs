//! Adapts the fields of an event to the limits of syslog, on their names and on the size of a message.

use crate::alert::event::AlertEvent;
use crate::alert::field_value::{FieldValue, NamedValue};
use crate::sql::binder::make_names_unique;

/// The name by which wireql identifies itself in every format.
pub const APP_NAME: &str = "wireql";
/// RFC 5424's limit on the length of a MSGID and of a parameter's name.
const MAX_NAME_BYTES: usize = 32;
/// The space that is reserved for the field `omitted_fields`.
const OMITTED_FIELDS_BYTES: usize = 24;

/// Converts a name to a form that RFC 5424 allows, and that is a single word in a `name="value"` list.
pub fn sanitise_name(name: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_graphic() && !matches!(c, '=' | ']' | '"');
    name.chars().map(|c| if is_allowed(c) { c } else { '_' }).take(MAX_NAME_BYTES).collect()
}

/// Returns the `leading` fields of a format followed by the event's fields, all with valid and distinct names.
pub fn message_fields(leading: Vec<NamedValue>, event: &AlertEvent) -> Vec<NamedValue> {
    let event_fields = event.fields().into_iter().map(|(name, value)| (sanitise_name(&name), value));
    let (names, values): (Vec<_>, Vec<_>) = leading.into_iter().chain(event_fields).unzip();
    make_names_unique(names).into_iter().map(shorten_before_suffix).zip(values).collect()
}

/// Shortens a name that has become too long through a suffix such as `_2`, and keeps the suffix.
fn shorten_before_suffix(name: String) -> String {
    match name.rsplit_once('_') {
        Some((stem, number)) if name.len() > MAX_NAME_BYTES => {
            let stem_len = MAX_NAME_BYTES - "_".len() - number.len();
            format!("{}_{number}", &stem[..stem_len])
        }
        _ => name,
    }
}

/// Renders a message of at most `max_bytes`. `render` writes a complete message from a list of fields and a text.
///
/// If the message is too long, the fields take priority over the text, because programs read the fields. A field that
/// does not fit is omitted, and never truncated. The text gets the remaining space.
pub fn fit_message(
    max_bytes: usize,
    event: &AlertEvent,
    fields: Vec<NamedValue>,
    render: impl Fn(&[NamedValue], &str) -> String,
) -> String {
    let complete = render(&fields, &event.text(max_bytes));
    if complete.len() <= max_bytes {
        return complete;
    }

    let shortest_text = event.text(0);
    let base_bytes = render(&[], &shortest_text).len();
    let mut free_bytes = max_bytes.saturating_sub(base_bytes + OMITTED_FIELDS_BYTES);
    let mut kept = Vec::new();
    let mut omitted: usize = 0;
    for field in fields {
        let field_bytes = render(std::slice::from_ref(&field), &shortest_text).len() - base_bytes;
        if field_bytes <= free_bytes {
            free_bytes -= field_bytes;
            kept.push(field);
        } else {
            omitted += 1;
        }
    }
    if omitted > 0 {
        kept.push(("omitted_fields".into(), FieldValue::Number(omitted.to_string())));
    }

    // Escaping can lengthen the text, so its limit is halved until the message fits.
    let mut max_text_bytes = free_bytes;
    loop {
        let message = render(&kept, &event.text(max_text_bytes));
        if message.len() <= max_bytes || max_text_bytes == 0 {
            return message;
        }
        max_text_bytes /= 2;
    }
}
