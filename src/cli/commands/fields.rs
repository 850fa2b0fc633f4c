//! `wireql fields`: lists the streams, fields and functions, from the definitions that the compiler uses.

use crate::cli::extensions;
use crate::cli::failure::Failure;
use crate::cli::stdout::print;
use crate::packet::FIELDS;
use crate::packet::schema::field::{self, Field};
use crate::sink::append;
use crate::sql;

const FIELD_NAMES_PER_LINE: usize = 10;
const NAMED_ONLY_HEADING: &str = "  SELECT * leaves out the fields below:\n";

pub fn fields() -> Result<(), Failure> {
    let mut text = String::new();
    append_streams(&mut text);
    append_packet_fields(&mut text);
    append_stream_fields(&mut text);
    append_functions(&mut text);
    print(text)
}

fn append_streams(text: &mut String) {
    text.push_str("Streams\n");
    for stream in extensions::installed().definitions.all_streams() {
        append!(text, "  {:<14} {}\n", stream.name, stream.doc);
    }
}

fn append_packet_fields(text: &mut String) {
    text.push_str("\nPacket fields (NULL if the packet does not have the field)\n");
    let (named_only, others): (Vec<usize>, Vec<usize>) =
        (0..FIELDS.len()).partition(|column| field::NAMED_ONLY.contains(column));
    others.into_iter().for_each(|column| append_field(text, &FIELDS[column]));
    text.push_str(NAMED_ONLY_HEADING);
    named_only.into_iter().for_each(|column| append_field(text, &FIELDS[column]));
}

/// Appends a section for each stream whose fields differ from a packet's.
fn append_stream_fields(text: &mut String) {
    for stream in extensions::installed().definitions.all_streams() {
        if stream.extra_columns().next().is_none() {
            continue;
        }
        let inherited = if stream.has_all_packet_fields() { "all packet fields" } else { "the time fields" };
        append!(text, "\nFields of {}, in addition to {inherited}\n", stream.name);

        // The packet fields have been described above, so only their names are repeated.
        let (packet_columns, record_columns): (Vec<_>, Vec<_>) =
            stream.extra_columns().partition(|&column| column < FIELDS.len());
        for columns in packet_columns.chunks(FIELD_NAMES_PER_LINE) {
            let names: Vec<&str> = columns.iter().map(|&column| FIELDS[column].name).collect();
            append!(text, "  {}\n", names.join(", "));
        }
        for columns in record_columns.chunk_by(|&a, &b| stream.is_named_only(a) == stream.is_named_only(b)) {
            if stream.is_named_only(columns[0]) {
                text.push_str(NAMED_ONLY_HEADING);
            }
            for field in columns.iter().filter_map(|&column| stream.field(column)) {
                append_field(text, field);
            }
        }
    }
}

fn append_functions(text: &mut String) {
    for section in sql::function_docs(&extensions::installed().definitions).chunk_by(|a, b| a.heading == b.heading) {
        append!(text, "\nFunctions: {}\n", section[0].heading);
        for function in section {
            append!(text, "  {:<46}  {}{}\n", function.usage, function.doc, format_aliases(&function.names[1..]));
        }
    }
}

fn append_field(text: &mut String, field: &Field) {
    append!(text, "  {:<22}{:<11}{}{}\n", field.name, field.ty, field.doc, format_aliases(field.aliases));
}

fn format_aliases(aliases: &[&str]) -> String {
    if aliases.is_empty() { String::new() } else { format!(" (also {})", aliases.join(", ")) }
}
