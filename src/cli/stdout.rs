//! Writes the output of the commands that print text rather than rows.

use std::fmt::Display;
use std::io::{self, Write};

use super::failure::Failure;

/// Writes `text` to standard output and flushes it. A closed pipe, as with `wireql fields | head`, is not an error.
pub fn print(text: impl Display) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::runtime(format_args!("cannot write: {error}")))
        }
        _ => Ok(()),
    }
}
