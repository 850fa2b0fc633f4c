//! The default rule for merging a flag with its config key: a flag that was given overrides the key.

use std::mem;

/// The type of a field of `Options`. The empty value of each such type means that the flag was not given.
pub trait FlagValue {
    /// Returns whether the flag was given on the command line.
    fn is_given(&self) -> bool;
}

/// A flag that takes one value.
impl<T> FlagValue for Option<T> {
    fn is_given(&self) -> bool {
        self.is_some()
    }
}

/// A flag that may be repeated. Its values replace the complete list in the config file.
impl<T> FlagValue for Vec<T> {
    fn is_given(&self) -> bool {
        !self.is_empty()
    }
}

/// A flag that takes no value. Such a flag can turn an option on, but cannot turn it off.
impl FlagValue for bool {
    fn is_given(&self) -> bool {
        *self
    }
}

/// Moves the value from the config file into `flag`, unless the flag was given.
///
/// `Options` uses this strategy instead of the defaults of `merge2`, which would silently ignore the config key of a
/// `bool` option.
pub fn prefer_flag<T: FlagValue>(flag: &mut T, config_key: &mut T) {
    if !flag.is_given() {
        mem::swap(flag, config_key);
    }
}
