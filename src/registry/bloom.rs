//! The aggregate `bloom` and its membership test `bloom_contains`.

use super::{Extensions, RegistrationError};
use crate::extension::{Aggregate, Arguments, DataType, InvalidState, Signature, Value};
use crate::sketch::BloomFilter;

pub fn register(extensions: &mut Extensions) -> Result<(), RegistrationError> {
    extensions.add_aggregate(
        Signature::new("bloom", DataType::Binary)
            .any_parameter("x")
            .constant("capacity", 1..=BloomFilter::MAX_CAPACITY as i64)
            .description("Bloom filter for up to capacity distinct values. If x is such a filter, merges the filters"),
        Bloom,
    )?;
    extensions.add_function(
        Signature::new("bloom_contains", DataType::Boolean)
            .parameter("f", DataType::Binary)
            .any_parameter("x")
            .description(
                "True if x was added to the Bloom filter f, and for 0.1% of the other values if f is at its capacity",
            ),
        |arguments| {
            BloomFilter::encoded_contains(arguments.bytes(0), arguments.hash(1)).map_or(Value::Null, Value::Boolean)
        },
    )
}

struct Bloom;

#[derive(Default)]
struct BloomState {
    /// `None` until the first row or partial state supplies the capacity.
    filter: Option<BloomFilter>,
    /// Whether an argument was binary, but was not a filter of the same capacity.
    has_foreign_filter: bool,
}

impl Aggregate for Bloom {
    type State = BloomState;
    const STATE_VERSION: u32 = 1;

    fn update(&self, state: &mut BloomState, arguments: Arguments, _weight: u64) {
        let filter = state.filter.get_or_insert_with(|| BloomFilter::new(arguments.integer(1) as usize));
        match arguments.get(0) {
            Value::Binary(other) => state.has_foreign_filter |= filter.merge_encoded(&other).is_none(),
            _ => filter.insert(arguments.hash(0)),
        }
    }

    /// A state that has had a foreign filter is saved as no bytes, which cannot be merged.
    fn save(&self, state: &BloomState, out: &mut Vec<u8>) {
        if let Some(filter) = state.filter.as_ref().filter(|_| !state.has_foreign_filter) {
            filter.encode(out);
        }
    }

    fn merge(&self, state: &mut BloomState, saved: &[u8]) -> Result<(), InvalidState> {
        let capacity = BloomFilter::encoded_capacity(saved).ok_or(InvalidState)?;
        state.filter.get_or_insert_with(|| BloomFilter::new(capacity)).merge_encoded(saved).ok_or(InvalidState)
    }

    fn finish(&self, state: &BloomState) -> Value<'static> {
        let mut encoded = Vec::new();
        self.save(state, &mut encoded);
        if encoded.is_empty() { Value::Null } else { Value::Binary(encoded.into()) }
    }

    fn heap_bytes(state: &BloomState) -> usize {
        state.filter.as_ref().map_or(0, BloomFilter::allocated_bytes)
    }
}
