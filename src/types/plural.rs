//! Formats a count with its noun, for messages.

/// Returns, for example, `1 packet` or `1,200 packets`. The noun must form its plural with a plain `s`.
pub fn plural(count: u64, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{} {noun}{suffix}", indicatif::HumanCount(count))
}
