//! Compares registered aggregates with the built-in aggregates that compute the same results.
//!
//! Each pair of queries runs in turns over the same frames, and the best time of each is reported.

use std::time::{Duration, Instant};

use wireql::{
    Aggregate, Arguments, Compiler, DataType, Engine, Extensions, FixedAggregate, InvalidState, Queries, Row,
    Signature, Value,
};
use wireql_traffic::packets::{Packet, Random, SECOND, START, host};

const FRAME_COUNT: i64 = 2_000_000;
const ROUNDS: usize = 15;

struct Sum;

impl FixedAggregate<1> for Sum {
    const STATE_VERSION: u32 = 1;
    const USES_WEIGHTS: bool = true;

    fn update(&self, [sum]: &mut [i64; 1], arguments: Arguments, weight: u64) {
        *sum = sum.saturating_add(arguments.integer(0).saturating_mul(weight as i64));
    }

    fn merge(&self, [sum]: &mut [i64; 1], [other]: [i64; 1]) {
        *sum = sum.saturating_add(other);
    }

    fn finish(&self, [sum]: [i64; 1]) -> Value<'static> {
        Value::Integer(sum)
    }
}

struct CountDistinct;

impl Aggregate for CountDistinct {
    type State = ahash::AHashSet<i64>;
    const STATE_VERSION: u32 = 1;

    fn update(&self, values: &mut Self::State, arguments: Arguments, _weight: u64) {
        values.insert(arguments.integer(0));
    }

    fn save(&self, values: &Self::State, out: &mut Vec<u8>) {
        values.iter().for_each(|value| out.extend(value.to_le_bytes()));
    }

    fn merge(&self, values: &mut Self::State, saved: &[u8]) -> Result<(), InvalidState> {
        let (words, []) = saved.as_chunks() else { return Err(InvalidState) };
        values.extend(words.iter().map(|word| i64::from_le_bytes(*word)));
        Ok(())
    }

    fn finish(&self, values: &Self::State) -> Value<'static> {
        Value::Integer(values.len() as i64)
    }

    fn heap_bytes(values: &Self::State) -> usize {
        values.capacity() * 11
    }
}

/// Returns 20 seconds of frames, each with its time, from sources with a skewed distribution.
fn generate_frames(source_count: u64) -> Vec<(i64, Vec<u8>)> {
    let mut random = Random(1);
    let frame = |number| {
        let max_source = random.below(source_count) + 1;
        let packet = Packet::tcp(0, host(random.below(max_source) as u32), host(1));
        let packet = Packet { ports: (random.below(200) as u16, 443), ..packet };
        (START + number * 20 * SECOND / FRAME_COUNT, packet.frame())
    };
    (0..FRAME_COUNT).map(frame).collect()
}

fn run(queries: &Queries, frames: &[(i64, Vec<u8>)]) -> (Duration, Vec<Row>) {
    let start = Instant::now();
    let mut engine = Engine::new(queries);
    for (time_ns, frame) in frames {
        engine.push_frame(*time_ns, frame, frame.len()).unwrap();
    }
    let rows = engine.finish();
    (start.elapsed(), rows)
}

fn main() {
    let signature = |name| Signature::new(name, DataType::Integer).parameter("x", DataType::Integer);
    let mut extensions = Extensions::new();
    extensions.add_fixed_aggregate(signature("user_sum"), Sum).unwrap();
    extensions.add_aggregate(signature("user_distinct"), CountDistinct).unwrap();
    let compile = |call: &str| {
        let text = format!("SELECT t, srcIP, {call} AS n FROM TCP GROUP BY tumble(10s) AS t, srcIP");
        Compiler::new().extensions(&extensions).compile(&text).unwrap()
    };

    for source_count in [100, 50_000] {
        let frames = generate_frames(source_count);
        for calls in [["sum(len)", "user_sum(len)"], ["count(DISTINCT srcPort)", "user_distinct(srcPort)"]] {
            let queries = calls.map(compile);
            let mut best = [Duration::MAX; 2];
            for _ in 0..ROUNDS {
                let [built_in, registered] = queries.each_ref().map(|queries| run(queries, &frames));
                assert!(built_in.1 == registered.1, "{calls:?} have different results");
                best = [best[0].min(built_in.0), best[1].min(registered.0)];
            }
            let [built_in_ns, registered_ns] = best.map(|time| time.as_nanos() as f64 / FRAME_COUNT as f64);
            println!(
                "{source_count} sources: {} {built_in_ns:.1} ns a frame, {} {registered_ns:.1} ns, ratio {:.2}",
                calls[0],
                calls[1],
                registered_ns / built_in_ns
            );
        }
    }
}
