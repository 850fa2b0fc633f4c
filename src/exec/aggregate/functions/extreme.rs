//! `arg_min`, `arg_max` and their relatives, and `min` and `max` of the types that may hold bytes.

use super::heap::{Arguments, HeapAggregate, SingleValue};
use crate::exec::aggregate::state_arena::HeapState;
use crate::sql::physical::AggregateKind;
use crate::types::{Column, ScalarRef};

/// The most extreme key so far and the value that came with it, encoded one after the other. This is also the saved
/// form. The buffer is empty until the first row.
pub struct KeyAndValue(Vec<u8>);

impl HeapState for KeyAndValue {
    fn owned_bytes(&self) -> usize {
        self.0.capacity()
    }
}

fn decode(encoded: &[u8]) -> Arguments<'_> {
    let mut scalars = ScalarRef::decode_all(encoded);
    std::array::from_fn(|_| scalars.next().unwrap_or(ScalarRef::Null))
}

pub struct Extreme {
    is_maximum: bool,
    /// Whether the result is the value that came with the key, and not the key itself.
    returns_value: bool,
}

impl Extreme {
    pub fn new(kind: AggregateKind) -> Extreme {
        Extreme {
            is_maximum: matches!(kind, AggregateKind::Max | AggregateKind::ArgMinMax { is_max: true }),
            returns_value: matches!(kind, AggregateKind::ArgMinMax { .. }),
        }
    }
}

impl HeapAggregate for Extreme {
    type State = KeyAndValue;

    fn new_state(&self) -> KeyAndValue {
        KeyAndValue(Vec::new())
    }

    /// Among equal keys the smallest value wins, so the result does not depend on the order of the rows.
    #[inline]
    fn update(&self, KeyAndValue(encoded): &mut KeyAndValue, [key, value]: Arguments, _weight: u64) {
        let [stored_key, stored_value] = decode(encoded);
        // `Less` means that the new key is the better one.
        let key_order = if self.is_maximum { stored_key.cmp(&key) } else { key.cmp(&stored_key) };
        if encoded.is_empty() || key_order.then(value.cmp(&stored_value)).is_lt() {
            encoded.clear();
            key.encode(encoded);
            value.encode(encoded);
        }
    }

    fn merge(&self, state: &mut KeyAndValue, saved: &[u8]) {
        self.update(state, decode(saved), 1);
    }

    fn save(&self, KeyAndValue(encoded): &KeyAndValue, out: &mut Vec<u8>) {
        out.extend(encoded);
    }

    fn finish(&self, KeyAndValue(encoded): &KeyAndValue, _value_count: u64, out: &mut Column) {
        let [key, value] = decode(encoded);
        out.push(if self.returns_value { value } else { key });
    }

    fn single_value(&self) -> Option<&dyn SingleValue> {
        (!self.returns_value).then_some(self)
    }
}

/// The minimum or the maximum of IPv4 addresses or prefixes needs no heap state.
impl SingleValue for Extreme {
    fn combine(&self, stored: i64, value: i64) -> Option<i64> {
        Some(if self.is_maximum { stored.max(value) } else { stored.min(value) })
    }

    fn read_saved(&self, saved: &[u8]) -> Option<i64> {
        decode(saved)[0].as_word()
    }

    fn save(&self, value: i64, out: &mut Vec<u8>) {
        ScalarRef::Inline(value).encode(out);
        ScalarRef::Null.encode(out);
    }

    fn finish(&self, value: i64) -> i64 {
        value
    }
}
