//! Builds the `wireql` command with a sink that writes each row as a line of `name="value"` pairs.
//!
//! ```sh
//! cargo run --example sink -- run top_talkers -r demo.pcap --sink logfmt:rows.log
//! ```

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use wireql::{Extensions, RegistrationError, Row, Sink};

struct LogfmtSink(BufWriter<File>);

impl Sink for LogfmtSink {
    fn write(&mut self, rows: &[Row]) -> io::Result<()> {
        for row in rows {
            write!(self.0, "query={} quality={}", row.query(), row.quality())?;
            for ((name, _), value) in row.columns().iter().zip(row.values()) {
                // The debug format adds quotes and escapes, so text from a packet cannot forge a pair.
                write!(self.0, " {name}={:?}", value.to_string())?;
            }
            writeln!(self.0)?;
        }
        self.0.flush()
    }
}

fn main() -> Result<ExitCode, RegistrationError> {
    let mut extensions = Extensions::new();
    extensions.add_sink("logfmt", |path| Ok(LogfmtSink(BufWriter::new(File::create(path)?))))?;
    Ok(wireql::main_with(extensions))
}
