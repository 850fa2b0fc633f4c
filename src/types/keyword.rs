//! Parses an option whose value is one of a fixed list of keywords.

/// Returns the value of the choice whose name is `word`, ignoring case.
pub fn find<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
}

/// Returns the names of the choices, separated by commas, for an error message.
pub fn names<T>(choices: &[(&str, T)]) -> String {
    choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}
