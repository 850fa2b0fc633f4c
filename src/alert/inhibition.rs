//! The open keys of the alerts that one names in `unless`, laid out for asking whether any covers a key.

use std::collections::{BTreeSet, HashMap};

use super::rule::AlertKey;
use crate::types::{Type, address};

#[derive(Default)]
pub struct Inhibitions<'a> {
    /// By their first value.
    keys: HashMap<Option<&'a str>, Vec<&'a AlertKey>>,
    /// Those of the prefixes among their values.
    lengths: BTreeSet<u8>,
}

impl<'a> Inhibitions<'a> {
    pub fn of(keys: impl Iterator<Item = &'a AlertKey>) -> Inhibitions<'a> {
        let mut wider = Inhibitions::default();
        for key in keys {
            wider.keys.entry(key.first().map(String::as_str)).or_default().push(key);
            wider.lengths.extend(key.iter().filter_map(|value| value.rsplit_once('/')?.1.parse::<u8>().ok()));
        }
        wider
    }

    /// Whether some key's every value is one of this key's, or a prefix that holds one.
    pub fn covers(&self, key: &AlertKey) -> bool {
        let mut values = key.clone();
        for own in key.iter().filter(|_| !self.lengths.is_empty()).filter_map(|value| address::parse(value)) {
            let whole = || Some((address::to_ip(own.cell())?, u8::MAX));
            let Some((first, longest)) =
                (if own.ty == Type::Prefix { address::split_prefix(own.cell()) } else { whole() })
            else {
                continue;
            };
            let enclosing =
                |&length: &u8| address::with_prefix(first, length, |prefix| prefix.display(Type::Prefix).to_string());
            values.extend(self.lengths.range(..=longest).filter_map(enclosing));
        }
        let firsts = values.iter().map(|value| Some(value.as_str())).chain([None]);
        let mut alike = firsts.flat_map(|first| self.keys.get(&first).into_iter().flatten());
        alike.any(|wider| wider.iter().all(|value| values.contains(value)))
    }
}
