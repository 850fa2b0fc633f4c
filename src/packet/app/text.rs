//! Appends the text fields of messages to columns.

use crate::types::{Column, ScalarRef};

/// Appends a string, or NULL for `None`.
pub fn push_text(text: Option<&[u8]>, column: &mut Column) {
    column.push(text.map_or(ScalarRef::Null, ScalarRef::Bytes));
}

/// The root name `.` keeps its dot.
fn without_final_dot(name: &[u8]) -> &[u8] {
    name.strip_suffix(b".").filter(|name| !name.is_empty()).unwrap_or(name)
}

/// Returns a host name in lower case and without its final dot.
pub fn normalise_host_name(name: &[u8]) -> Vec<u8> {
    without_final_dot(name).to_ascii_lowercase()
}

/// Appends a host name without its final dot, followed by `suffix`, all in lower case.
pub fn push_host_name(name: &[u8], suffix: &[u8], column: &mut Column) {
    let name = without_final_dot(name);
    let heap_start = column.heap.len();
    if suffix.is_empty() {
        column.push(ScalarRef::Bytes(name));
    } else {
        column.push(ScalarRef::Bytes(&[name, suffix].concat()));
    }
    // Converting the column's copy in place avoids a temporary string.
    column.heap[heap_start..].make_ascii_lowercase();
}
