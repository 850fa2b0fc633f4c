//! Tests the learned baselines and models, their evaluation, and the commands that save and show them.

mod baselines;
mod evaluation;
mod models;
mod saved_models;

use wireql::{Compiler, DataType, Engine, Row, Value};
use wireql_traffic::packets::{Random, SECOND};

/// Runs a query over the stream `events`, which has the float columns `x`, `y` and `z`. NaN stands for NULL.
fn run_events(query: &str, events: impl IntoIterator<Item = (i64, [f64; 3])>) -> Vec<Row> {
    let compiler = Compiler::new().input("events", &["x", "y", "z"].map(|name| (name, DataType::Float)));
    let queries = compiler.compile(query).unwrap_or_else(|error| panic!("{error}"));
    let mut engine = Engine::new(&queries);
    for (second, values) in events {
        engine.push_row("events", second * SECOND, &values.map(Value::Float)).unwrap();
    }
    engine.finish()
}

/// Returns one event a second, whose `x` and `y` are uniform from 0 to 1. `z_of` gets the second, `x` and `y`.
fn uniform_events(count: i64, z_of: impl Fn(i64, f64, f64) -> f64) -> Vec<(i64, [f64; 3])> {
    let mut random = Random(1);
    let event = |second| {
        let [x, y] = [0; 2].map(|_| random.below(10_000) as f64 / 10_000.0);
        (second, [x, y, z_of(second, x, y)])
    };
    (0..count).map(event).collect()
}
