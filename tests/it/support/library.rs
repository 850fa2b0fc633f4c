//! Runs queries through the library, which is much faster than a process when a test needs many seeds.

use wireql::{Engine, Queries, Row, Value};
use wireql_traffic::packets::Packet;

pub fn run_packets(queries: &Queries, packets: &[Packet]) -> Vec<Row> {
    let mut engine = Engine::new(queries);
    for packet in packets {
        let frame = packet.frame();
        engine.push_frame(packet.time, &frame, frame.len()).unwrap();
    }
    engine.finish()
}

/// Returns each row's values, separated by commas. NULL is empty, as in CSV.
pub fn lines(rows: &[Row]) -> Vec<String> {
    let text = |value: &Value| if *value == Value::Null { String::new() } else { value.to_string() };
    rows.iter().map(|row| Vec::from_iter(row.values().iter().map(text)).join(",")).collect()
}

/// Returns the value of an integer or a float column.
pub fn number(row: &Row, column: &str) -> f64 {
    match row.get(column) {
        Some(Value::Integer(integer)) => *integer as f64,
        Some(Value::Float(float)) => *float,
        other => panic!("{column} is {other:?}"),
    }
}
