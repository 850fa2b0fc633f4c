//! Tests the sampling operators, the Bloom filters and the graph synopses against plain implementations and stated errors.

mod bloom;
mod graphs;
mod group_sampling;
mod row_sampling;

use wireql::{Compiler, DataType, Engine, Row, Value};

/// Runs a query over the stream `events`, which has the integer columns `a` and `b`. Each event is `(time_ns, a, b)`.
fn run_events(query: &str, seed: u64, events: impl IntoIterator<Item = (i64, i64, i64)>) -> Vec<Row> {
    let compiler = Compiler::new().seed(seed).input("events", &[("a", DataType::Integer), ("b", DataType::Integer)]);
    let queries = compiler.compile(query).unwrap_or_else(|error| panic!("{error}"));
    let mut engine = Engine::new(&queries);
    for (time_ns, a, b) in events {
        engine.push_row("events", time_ns, &[Value::Integer(a), Value::Integer(b)]).unwrap();
    }
    engine.finish()
}
