//! Reads numbers that have a multiplier or a unit, such as `50k`, `1G` and `2.5 Gbit/s`, as people write limits.
//!
//! The name of the parameter or column tells the unit of the result:
//!
//! | Name | Text | Value |
//! |---|---|---|
//! | `max_pps` | `50k` or `50 kpps` | 50,000 |
//! | `max_mbps` | `1G`, `1 Gbit/s` or `1k` | 1,000 |
//! | `max_mbps` | `512 kbps` | 0.512 |
//! | `max_pps` | `1 Gbit/s` | None |

use super::value::Value;

const MULTIPLIERS: [(char, f64); 4] = [('k', 1e3), ('m', 1e6), ('g', 1e9), ('t', 1e12)];
const BIT_UNITS: [&str; 6] = ["bps", "b/s", "bit/s", "bits/s", "bit", "bits"];
const PACKET_UNITS: [&str; 2] = ["pps", "p/s"];

/// Parses a number that has a suffix, for a value called `name`.
pub fn parse(text: &str, name: &str) -> Option<f64> {
    let (digits, suffix) = split_suffix(text)?;
    apply_suffix(digits.parse().ok()?, suffix, name)
}

/// Returns an integer if the number is whole and not too large for a float to be exact, and otherwise a float.
pub fn to_value(number: f64) -> Value {
    let is_whole = number.fract() == 0.0 && number.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    if is_whole { Value::integer(number as i64) } else { Value::float(number) }
}

/// Splits a text such as `2.5 Gbit/s` into its digits and its suffix. Returns `None` if it lacks either.
pub fn split_suffix(text: &str) -> Option<(&str, &str)> {
    let (digits, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    digits.ends_with(|c: char| c.is_ascii_digit() || c.is_whitespace()).then(|| (digits.trim_end(), suffix))
}

/// Returns `number` with `suffix` applied, for a value called `name`, or `None` if the suffix does not suit the name.
pub fn apply_suffix(number: f64, suffix: &str, name: &str) -> Option<f64> {
    let name = name.to_ascii_lowercase();
    let unit_of = |unit: &str| {
        let (before, _) = name.split_once(unit)?;
        let last_word = before.rsplit(|c: char| !c.is_ascii_alphabetic()).next()?;
        Some(MULTIPLIERS.iter().find(|(letter, _)| last_word.ends_with(*letter)).map_or(1.0, |&(_, factor)| factor))
    };
    let (bit_unit, packet_unit) = (unit_of("bps").or(unit_of("bit")), unit_of("pps"));

    let first = suffix.chars().next()?;
    let multiplier =
        MULTIPLIERS.iter().find(|(letter, _)| first.eq_ignore_ascii_case(letter)).map(|&(_, factor)| factor);
    let unit = &suffix[usize::from(multiplier.is_some())..];
    let is_among = |units: &[&str]| units.iter().any(|known| unit.eq_ignore_ascii_case(known));
    let is_suitable = match unit {
        // A lower-case `m` usually means minutes.
        "" => first != 'm' || bit_unit.or(packet_unit).is_some(),
        "Bps" | "B/s" => false,
        _ => (is_among(&BIT_UNITS) && packet_unit.is_none()) || (is_among(&PACKET_UNITS) && bit_unit.is_none()),
    };
    let (multiplier, name_unit) = (multiplier.unwrap_or(1.0), bit_unit.or(packet_unit).unwrap_or(1.0));
    // In megabits, `10k` means ten thousand of them.
    let divisor = if unit.is_empty() && multiplier == 1e3 && name_unit > 1e3 { 1.0 } else { name_unit };
    let value = number * multiplier / divisor;
    // A decimal fraction such as 1.1 has no exact binary form.
    is_suitable.then(|| if (value - value.round()).abs() <= value.abs() * 1e-12 { value.round() } else { value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_is_converted_to_the_unit_in_the_name() {
        for (name, text, expected) in [
            ("max_pps", "50k", Some(50_000.0)),
            ("max_pps", "1.1 Mpps", Some(1_100_000.0)),
            ("hosts", "1G", Some(1e9)),
            ("max_mbps", "1G", Some(1000.0)),
            ("Max Mbit/s", "500m", Some(500.0)),
            ("max_mbps", "10k", Some(10_000.0)),
            ("max_mbps", "512 kbit/s", Some(0.512)),
            ("gbps", "500M", Some(0.5)),
            ("max_pps", "1 Gbit/s", None),
            ("max_mbps", "1 MB/s", None),
            ("seconds", "5m", None),
            ("hosts", "5 é", None),
        ] {
            assert_eq!(parse(text, name), expected, "{name} = {text}");
        }
    }
}
