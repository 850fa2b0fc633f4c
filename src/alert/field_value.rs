//! The value of one field of an alert, already formatted as text.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::{ScalarRef, Type, time};

/// A field's name and value.
pub type NamedValue = (String, FieldValue);

/// A formatted value. The variant decides whether the value is quoted in JSON and in the text of an alert.
///
/// The serialised variant names are stored in `alerts.json` and in the cluster log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldValue {
    Null,
    /// A number or a boolean, in JSON syntax. The value is never quoted.
    Number(String),
    /// A value that wireql formatted itself, such as an address or a timestamp. The value is quoted only in JSON.
    #[serde(rename = "word")]
    Token(String),
    /// Arbitrary text, which may come from a packet. The value is always quoted.
    Text(String),
}

impl FieldValue {
    pub fn from_scalar(ty: Type, scalar: ScalarRef) -> FieldValue {
        let text = scalar.display(ty).to_string();
        match (ty, scalar) {
            (_, ScalarRef::Null) => FieldValue::Null,
            (Type::Boolean | Type::Integer | Type::Float, _) => FieldValue::Number(text),
            (Type::String, _) => FieldValue::Text(text),
            _ => FieldValue::Token(text),
        }
    }

    /// Formats a time as in RFC 3339, with microseconds.
    pub fn from_time(time_ns: i64) -> FieldValue {
        FieldValue::Token(format!("{:.6}", time::timestamp(time_ns)))
    }

    /// Returns the value without quotes or escapes. NULL is the empty string.
    pub fn as_str(&self) -> &str {
        match self {
            FieldValue::Null => "",
            FieldValue::Number(text) | FieldValue::Token(text) | FieldValue::Text(text) => text,
        }
    }

    /// Returns the value as it appears in the text of an alert.
    ///
    /// Text is quoted, so that the content of a packet cannot be mistaken for a part of the surrounding sentence.
    pub fn to_display_string(&self) -> String {
        match self {
            FieldValue::Null => "NULL".into(),
            FieldValue::Text(text) => format!("\"{}\"", escape_quotes(text)),
            FieldValue::Number(text) => text.strip_suffix(".0").unwrap_or(text).into(),
            FieldValue::Token(text) => text.clone(),
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            FieldValue::Null => Value::Null,
            FieldValue::Number(text) => text.parse().unwrap_or_default(),
            FieldValue::Token(text) | FieldValue::Text(text) => text.as_str().into(),
        }
    }
}

/// Escapes backslashes and double quotes, so that `text` can be put between double quotes.
pub fn escape_quotes(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}
