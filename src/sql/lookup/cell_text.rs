//! Recognises addresses, numbers and missing values in the cells of a table file.
//!
//! The `looks_like_` functions are deliberately lenient. A mistyped address such as `10.0.0.300` must still count as an
//! address, so that it is reported as an error. Otherwise it could be taken for a header or make its column a string.

use crate::types::parse_boolean;

/// The spellings of a missing value, ignoring case. In a column of strings, only the empty cell is NULL.
const MISSING_VALUES: [&str; 7] = ["", "-", "n/a", "#n/a", "na", "null", "none"];

/// The characters other than whitespace that group digits and are never a decimal point, as in `1'000` and `1_000`.
const DIGIT_SEPARATORS: [char; 3] = ['\'', '_', '’'];

/// The characters between the first and the last address of a range.
pub const RANGE_MARKS: [char; 2] = ['-', '–'];
/// An address or a prefix that follows this character is excluded from the table.
pub const EXCLUSION_MARK: char = '!';

/// Removes whitespace from both ends, along with byte-order marks, zero-width spaces and DOS end-of-file markers.
pub fn trim_blanks(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

pub fn is_missing_value(text: &str) -> bool {
    MISSING_VALUES.iter().any(|spelling| text.eq_ignore_ascii_case(spelling))
}

/// Whether `text` appears to be meant as an address or a prefix. This includes invalid forms such as `10.0.0/8`,
/// `10.0.0.*` and `10.0.0.1-10.0`.
pub fn looks_like_address(text: &str) -> bool {
    let text = text.strip_prefix(EXCLUSION_MARK).map_or(text, str::trim_start);
    let count = |wanted: u8| text.bytes().filter(|&byte| byte == wanted).count();
    let min_dots = if text.contains('/') { 2 } else { 3 };
    let is_like_ipv4 = text.starts_with(|c: char| c.is_ascii_digit()) && count(b'.') >= min_dots;
    let has_address_shape = is_like_ipv4 || text.contains("::") || matches!(count(b':'), 7 | 14);
    // Only the characters before a prefix length, a range or a trailing remark are checked.
    let address = text.split([' ', '/', '-', '–']).next().unwrap_or_default();
    // A number such as 1.000.000.000 has the same shape.
    let is_grouped_number = !text.contains('/') && text.contains(".000");
    has_address_shape
        && !is_grouped_number
        && address.bytes().all(|byte| byte.is_ascii_hexdigit() || b".:*xX".contains(&byte))
}

/// Whether `text` appears to be a number in any locale, such as `-1.5`, `1,000`, `1 000,5` or `1E+06`.
pub fn looks_like_number(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['-', '+', '.']);
    let is_number_char = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',') || is_digit_separator(c);
    unsigned.starts_with(|c: char| c.is_ascii_digit())
        && (unsigned.chars().all(is_number_char) || unsigned.parse::<f64>().is_ok())
}

/// Whether `text` appears to be a number, but would lose something if it were read as one. Examples are the lists
/// `64496_64497` and `64496,64497`, and the codes `007` and `+4930123456`.
pub fn is_digit_string(text: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let whole_part = text.split(['.', ',']).next().unwrap_or_default();
    // Digits are grouped in threes or, in India, in twos before the last three.
    let mut groups = whole_part.rsplit(is_digit_separator);
    let has_odd_groups = whole_part.contains(is_digit_separator)
        && (groups.next().is_some_and(|last| last.len() != 3)
            || groups.any(|group| group.trim_start_matches(['-', '+']).len() > 3));
    let is_comma_list = text.split_once(',').is_some_and(|(first, rest)| {
        is_digits(first)
            && ((rest.contains(',') && !text.contains('.') && !has_groups_of_three(text, ","))
                || (is_digits(rest) && rest.len().min(first.len()) >= 4)
                || rest.starts_with(' '))
    });
    let is_code = (is_digits(text) && (text.parse::<i64>().is_err() || (text.len() > 1 && text.starts_with('0'))))
        || text.strip_prefix('+').is_some_and(|digits| is_digits(digits) && digits.len() >= 8);
    looks_like_number(text) && (has_odd_groups || is_comma_list || is_code)
}

/// Whether `text` appears to be a domain name, a URL, a path, an email address or a boolean, and so not a column name.
pub fn looks_like_value(text: &str) -> bool {
    let is_domain = text
        .trim_end_matches('.')
        .rsplit_once('.')
        .is_some_and(|(name, top_level)| !name.is_empty() && top_level.len() >= 2);
    let has_value_shape =
        is_domain || text.contains('@') || text.starts_with(['/', '.', '*']) || parse_boolean(text).is_some();
    has_value_shape && !text.contains(char::is_whitespace)
}

/// The words of a column name in lower case. For example, `Max PPS`, `max_pps` and `maxPps` all have `max` and `pps`.
pub fn name_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Whether two column names differ only in case, spaces and punctuation.
pub fn is_same_name(a: &str, b: &str) -> bool {
    name_words(a).concat() == name_words(b).concat()
}

pub fn has_any_word(name: &str, words: &[&str]) -> bool {
    name_words(name).iter().any(|word| words.contains(&word.as_str()))
}

fn is_digit_separator(c: char) -> bool {
    DIGIT_SEPARATORS.contains(&c) || c.is_whitespace()
}

/// Rewrites a number without thousands separators, and with `.` as its decimal point.
///
/// Either `.` or `,` can be the decimal point or the thousands separator, depending on the locale. The error describes
/// the problem, and is worded to follow the quoted cell.
///
/// | Text | Result | Reason |
/// |---|---|---|
/// | `1.000.000` | `1000000` | A mark that is repeated separates thousands. |
/// | `1.000,5` | `1000.5` | If both marks occur, the last is the decimal point. |
/// | `0,25` | `0.25` | The digits cannot be groups of thousands. |
/// | `1,000` | `1000` if the delimiter is `,`, and otherwise an error | The digits could be either. |
/// | `1.000` | An error if the delimiter is `;`, and otherwise `1.000` | The digits could be either. |
pub fn normalise_number(text: &str, delimiter: char) -> Result<String, String> {
    let text = text.replace(is_digit_separator, "");
    let Some(mark_offset) = text.rfind(['.', ',']) else { return Ok(text) };
    let mark = &text[mark_offset..=mark_offset];
    let other_mark = if mark == "." { "," } else { "." };
    let before = &text[..mark_offset];
    let after = &text[mark_offset + 1..];

    match (before.contains(mark), before.contains(other_mark)) {
        (true, false) if has_groups_of_three(&text, mark) => Ok(text.replace(mark, "")),
        (false, true) if has_groups_of_three(before, other_mark) => {
            Ok(format!("{}.{after}", before.replace(other_mark, "")))
        }
        (false, false) => {
            let leading_digits = before.trim_start_matches(['-', '+']);
            let could_be_thousands =
                after.len() == 3 && (1..=3).contains(&leading_digits.len()) && !leading_digits.starts_with('0');
            // Spreadsheets use `;` as the delimiter in the locales that have a decimal comma.
            let is_usual_decimal_point = mark == "." && delimiter != ';';
            if !could_be_thousands || is_usual_decimal_point {
                Ok(format!("{before}.{after}"))
            } else if mark == "," && delimiter == ',' {
                Ok(format!("{before}{after}"))
            } else {
                Err(format!(
                    "could be {before}{after} or a fraction; \
                     write {before}{after} for the whole number, or {before}{mark}{after}0 for the fraction"
                ))
            }
        }
        _ => Err("is not a number".into()),
    }
}

/// Whether exactly three characters follow each `separator`.
fn has_groups_of_three(digits: &str, separator: &str) -> bool {
    digits.split(separator).skip(1).all(|group| group.len() == 3)
}
