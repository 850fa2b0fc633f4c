//! Builds the `wireql` command with an aggregate of each kind: `distinct_ttls` has a fixed state, and `longest_run` has a
//! state that grows.
//!
//! ```sh
//! cargo run --example aggregate -- query -r demo.pcap \
//!     "SELECT t, destIP, distinct_ttls(ttl), longest_run(srcPort) FROM TCP GROUP BY tumble(1m) AS t, destIP"
//! ```

use std::collections::HashSet;
use std::process::ExitCode;

use wireql::{
    Aggregate, Arguments, DataType, Extensions, FixedAggregate, InvalidState, RegistrationError, Signature, Value,
};

/// Counts the distinct TTLs, with one bit for each of the 256 values.
struct DistinctTtls;

impl FixedAggregate<4> for DistinctTtls {
    const STATE_VERSION: u32 = 1;

    fn update(&self, bits: &mut [i64; 4], arguments: Arguments, _weight: u64) {
        if let Ok(ttl) = u8::try_from(arguments.integer(0)) {
            bits[usize::from(ttl / 64)] |= 1 << (ttl % 64);
        }
    }

    fn merge(&self, bits: &mut [i64; 4], other: [i64; 4]) {
        bits.iter_mut().zip(other).for_each(|(word, other)| *word |= other);
    }

    fn finish(&self, bits: [i64; 4]) -> Value<'static> {
        Value::Integer(bits.iter().map(|word| i64::from(word.count_ones())).sum())
    }
}

/// Finds the length of the longest run of consecutive values. A long run of ports is the mark of a sequential scan.
struct LongestRun;

impl Aggregate for LongestRun {
    type State = HashSet<i64>;
    const STATE_VERSION: u32 = 1;

    fn update(&self, values: &mut HashSet<i64>, arguments: Arguments, _weight: u64) {
        values.insert(arguments.integer(0));
    }

    fn save(&self, values: &HashSet<i64>, out: &mut Vec<u8>) {
        out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn merge(&self, values: &mut HashSet<i64>, saved: &[u8]) -> Result<(), InvalidState> {
        let (words, []) = saved.as_chunks() else { return Err(InvalidState) };
        values.extend(words.iter().map(|word| i64::from_le_bytes(*word)));
        Ok(())
    }

    fn finish(&self, values: &HashSet<i64>) -> Value<'static> {
        let mut sorted = Vec::from_iter(values.iter().copied());
        sorted.sort_unstable();
        Value::Integer(sorted.chunk_by(|a, b| a + 1 == *b).map(|run| run.len() as i64).max().unwrap_or(0))
    }

    fn heap_bytes(values: &HashSet<i64>) -> usize {
        // A slot has a value and a control byte, and an eighth of the slots is kept empty.
        values.capacity() * 11
    }
}

fn main() -> Result<ExitCode, RegistrationError> {
    let signature = |name| Signature::new(name, DataType::Integer).parameter("x", DataType::Integer);
    let mut extensions = Extensions::new();
    extensions.add_fixed_aggregate(signature("distinct_ttls"), DistinctTtls)?;
    extensions.add_aggregate(signature("longest_run"), LongestRun)?;
    Ok(wireql::main_with(extensions))
}
