//! Recognises addresses, numbers and missing values in the cells of a table file.
//!
//! The `looks_like_` functions are deliberately lenient. A mistyped address such as `10.0.0.300` must still count as an
//! address, so that it is reported as an error. Otherwise it could be taken for a header or make its column a string.

/// The spellings of a missing value, ignoring case. In a column of strings, only the empty cell is NULL.
const MISSING_VALUES: [&str; 7] = ["", "-", "n/a", "#n/a", "na", "null", "none"];

/// The characters other than whitespace that group digits and are never a decimal point, as in `1'000` and `1_000`.
const DIGIT_SEPARATORS: [char; 3] = ['\'', '_', '’'];

/// Removes whitespace from both ends, along with byte-order marks, zero-width spaces and DOS end-of-file markers.
pub fn trim_blanks(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

pub fn is_missing_value(text: &str) -> bool {
    MISSING_VALUES.iter().any(|spelling| text.eq_ignore_ascii_case(spelling))
}

/// Whether `text` appears to be meant as an address or a prefix. This includes invalid forms such as `10.0.0/8`,
/// `10.0.0.*` and `10.0.0.1-10.0.0.9`.
pub fn looks_like_address(text: &str) -> bool {
    let count = |wanted: u8| text.bytes().filter(|&byte| byte == wanted).count();
    let min_dots = if text.contains('/') { 2 } else { 3 };
    let is_like_ipv4 = text.starts_with(|c: char| c.is_ascii_digit()) && count(b'.') >= min_dots;
    let has_address_shape = is_like_ipv4 || text.contains("::") || count(b':') == 7;
    // Only the characters before a prefix length, a range or a trailing remark are checked.
    let address = text.split([' ', '/', '-']).next().unwrap_or_default();
    has_address_shape && address.bytes().all(|byte| byte.is_ascii_hexdigit() || b".:*xX".contains(&byte))
}

/// Whether `text` appears to be a number in any locale, such as `-1.5`, `1,000`, `1 000,5` or `1E+06`.
pub fn looks_like_number(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['-', '+', '.']);
    let is_number_char = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',') || is_digit_separator(c);
    unsigned.starts_with(|c: char| c.is_ascii_digit())
        && (unsigned.chars().all(is_number_char) || unsigned.parse::<f64>().is_ok())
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
