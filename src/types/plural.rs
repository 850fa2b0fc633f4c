//! Counts with their noun, for messages.

/// As in `1 packet` and `1,200 packets`.
pub fn plural(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
