//! `wireql fields`: the streams, fields and functions, from their definitions.

use crate::cli::{Failure, print};
use crate::packet::schema::field::{self, Field};
use crate::packet::{FIELDS, STREAMS};
use crate::sink::append;
use crate::sql;

pub fn fields() -> Result<(), Failure> {
    let text = &mut String::from("Streams\n");
    for stream in &STREAMS {
        append!(text, "  {:<9}{}\n", stream.name, stream.doc);
    }
    text.push_str("\nFields, each NULL in a packet that lacks it\n");
    FIELDS.iter().for_each(|field| describe(field, text));
    for stream in STREAMS.iter().filter(|stream| stream.own_columns().next().is_some()) {
        let (shared, own): (Vec<_>, Vec<_>) = stream.own_columns().partition(|&at| at < FIELDS.len());
        append!(
            text,
            "\nFields of {}, beside {}\n",
            stream.name,
            if stream.has_all_fields() { "all of those" } else { "the times" }
        );
        for shared in shared.chunks(10) {
            append!(text, "  {}\n", shared.iter().map(|&at| FIELDS[at].name).collect::<Vec<_>>().join(", "));
        }
        own.into_iter().filter_map(field::get).for_each(|field| describe(field, text));
    }
    for functions in sql::functions().chunk_by(|a, b| a.heading == b.heading) {
        append!(text, "\nFunctions: {}\n", functions[0].heading);
        for function in functions {
            append!(text, "  {:<46}  {}{}\n", function.usage, function.doc, also(&function.names[1..]));
        }
    }
    print(text)
}

fn describe(field: &Field, text: &mut String) {
    append!(text, "  {:<21}{:<11}{}{}\n", field.name, field.ty, field.doc, also(field.aliases));
}

fn also(aliases: &[&str]) -> String {
    if aliases.is_empty() { String::new() } else { format!(" (also {})", aliases.join(", ")) }
}
