//! `wireql fields`: the streams, fields and functions, from their definitions.

use super::{Failure, print};
use crate::output::append;
use crate::packet::{FIELDS, STREAMS};
use crate::plan::FUNCTIONS;

pub fn fields() -> Result<(), Failure> {
    let text = &mut String::from("Streams\n");
    for stream in &STREAMS {
        append!(text, "  {:<6}{}\n", stream.name, stream.doc);
    }
    text.push_str("\nFields, each NULL in a packet that lacks it\n");
    for field in &FIELDS {
        let aliases =
            if field.aliases.is_empty() { String::new() } else { format!(" (also {})", field.aliases.join(", ")) };
        append!(text, "  {:<17}{:<11}{}{aliases}\n", field.name, field.ty, field.doc);
    }
    text.push_str("\nFunctions\n");
    for function in &FUNCTIONS {
        append!(text, "  {:<34}{}\n", function.usage, function.doc);
    }
    print(text)
}
