//! Runs queries inside another program, over the frames of a capture file and over the program's own rows.
//!
//! ```sh
//! cargo run --example embedding -- demo.pcap
//! ```

use std::error::Error;

use wireql::{Compiler, DataType, Engine, Row, Value};

const SECOND: i64 = 1_000_000_000;

fn print(rows: Vec<Row>) {
    for row in rows {
        let values = Vec::from_iter(row.values().iter().map(Value::to_string));
        println!("{}: {} ({})", row.query(), values.join(" "), row.quality());
    }
}

/// Finds the busiest source of each minute.
fn query_frames(path: &str) -> Result<(), Box<dyn Error>> {
    let mut capture = pcap::Capture::from_file_with_precision(path, pcap::Precision::Nano)?;
    let queries = Compiler::new().link_type(capture.get_datalink().0.try_into()?).compile(
        "QUERY busiest: SELECT minute, srcIP, count(*) AS packets FROM IP
         GROUP BY tumble(1m) AS minute, srcIP ORDER BY packets DESC LIMIT 1",
    )?;
    let mut engine = Engine::new(&queries);
    loop {
        let packet = match capture.next_packet() {
            Err(pcap::Error::NoMorePackets) => break,
            result => result?,
        };
        // With nanosecond precision, libpcap puts the nanoseconds in `tv_usec`.
        let time_ns = packet.header.ts.tv_sec * SECOND + packet.header.ts.tv_usec;
        engine.push_frame(time_ns, packet.data, packet.header.len as usize)?;
    }
    print(engine.finish());
    Ok(())
}

/// Finds the users with several failed logins in a minute.
fn query_rows() -> Result<(), Box<dyn Error>> {
    let queries =
        Compiler::new().input("logins", &[("name", DataType::String), ("failed", DataType::Boolean)]).compile(
            "QUERY guessing: SELECT minute, name, count(*) AS failures FROM logins WHERE failed
         GROUP BY tumble(1m) AS minute, name HAVING failures >= 2",
        )?;
    let mut engine = Engine::new(&queries);
    for (second, name, failed) in [(1, "root", true), (2, "backup", false), (3, "root", true)] {
        engine.push_row("logins", second * SECOND, &[name.into(), Value::Boolean(failed)])?;
    }
    // No later row arrives to close the first minute, so the program advances the time itself.
    engine.advance_to(60 * SECOND)?;
    print(engine.take_rows());
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    query_frames(&std::env::args().nth(1).ok_or("usage: embedding CAPTURE")?)?;
    query_rows()
}
