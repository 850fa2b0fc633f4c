//! Gives a column its type by what most of its cells look like, and refuses a cell that does not fit.

use super::layout::Rows;
use crate::types::{Column, ScalarRef, Type, address, float_to_word, parse_truth};

/// What people write for no value. In a column of text, only the empty cell is NULL.
const MISSING: [&str; 7] = ["", "-", "n/a", "#n/a", "na", "null", "none"];
/// The type follows from this many cells.
const SAMPLE_CELLS: usize = 1000;

/// Whether it is meant for an address or a prefix, valid or not.
pub fn looks_like_address(text: &str) -> bool {
    let count = |mark: u8| text.bytes().filter(|&byte| byte == mark).count();
    let is_dotted =
        text.starts_with(|c: char| c.is_ascii_digit()) && count(b'.') >= 3 - usize::from(text.contains('/'));
    let first = text.split([' ', '/', '-']).next().unwrap_or_default();
    (is_dotted || text.contains("::") || count(b':') == 7)
        && first.bytes().all(|b| b.is_ascii_hexdigit() || b".:*xX".contains(&b))
}

pub fn is_number_like(text: &str) -> bool {
    let digits = text.trim_start_matches(['-', '+', '.']);
    let is_exponent = |digits: &str| digits.parse::<f64>().is_ok();
    digits.starts_with(|c: char| c.is_ascii_digit())
        && (digits.chars().all(|c| c.is_ascii_digit() || ".,'_’".contains(c) || c.is_whitespace())
            || is_exponent(digits))
}

pub fn is_missing(text: &str) -> bool {
    text.len() <= 4 && MISSING.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A number with any grouping taken out and with a decimal point. The error is why it cannot be read.
fn plain_number(text: &str, delimiter: char) -> Result<String, String> {
    let text = text.replace(|c: char| "'_’".contains(c) || c.is_whitespace(), "");
    let Some(last) = text.rfind(['.', ',']) else { return Ok(text) };
    let (mark, whole, rest) = (&text[last..=last], &text[..last], &text[last + 1..]);
    let is_grouped = |digits: &str, mark: &str| digits.split(mark).skip(1).all(|group| group.len() == 3);
    let unsigned = whole.trim_start_matches(['-', '+']);
    let could_group = rest.len() == 3 && (1..=3).contains(&unsigned.len()) && !unsigned.starts_with('0');
    // Semicolons come from the countries that write a decimal comma.
    let is_usual_point = mark == "." && delimiter != ';';
    let other = if mark == "." { "," } else { "." };
    match (whole.contains(mark), whole.contains(other)) {
        (true, false) if is_grouped(&text, mark) => Ok(text.replace(mark, "")),
        (false, true) if is_grouped(whole, other) => Ok(format!("{}.{rest}", whole.replace(other, ""))),
        (false, false) if could_group && mark == "," && delimiter == ',' => Ok(format!("{whole}{rest}")),
        (false, false) if could_group && !is_usual_point => {
            Err(format!("could be {whole}{rest} or a fraction; write it without the `{mark}`, or with another digit"))
        }
        (false, false) => Ok(format!("{whole}.{rest}")),
        _ => Err("is not a number".into()),
    }
}

pub fn column(rows: &Rows, at: usize, name: Option<&String>, delimiter: char) -> Result<Column, String> {
    let cells = || (0..rows.lines.len()).map(|row| rows.cell(row, at));
    let sample: Vec<&str> = cells().filter(|text| !is_missing(text)).take(SAMPLE_CELLS).collect();
    let mostly = |test: fn(&str) -> bool| sample.iter().filter(|text| test(text)).count() * 2 >= sample.len().max(1);
    // With no rows, a first column is still one that addresses can be looked up in.
    let ty = if mostly(looks_like_address) || (at == 0 && rows.lines.is_empty()) {
        if cells().any(|text| text.contains('/') && !is_missing(text)) || sample.is_empty() {
            Type::Prefix
        } else {
            Type::Address
        }
    } else if mostly(is_number_like) {
        Type::Float
    } else if mostly(|text| parse_truth(text).is_some()) {
        Type::Boolean
    } else if sample.is_empty() {
        Type::Integer
    } else {
        Type::String
    };
    let (mut column, mut integers) = (Column::new(ty), Some(Column::new(Type::Integer)).filter(|_| ty == Type::Float));
    for (text, line) in cells().zip(&rows.lines) {
        push(text, delimiter, &mut column, &mut integers).map_err(|why| {
            let place = name.map_or(String::new(), |name| format!(", column {name}"));
            format!(
                "line {line}{place}: `{}` {why}",
                ScalarRef::Long(text.as_bytes()).display(Type::String).to_string().chars().take(60).collect::<String>()
            )
        })?;
    }
    Ok(integers.unwrap_or(column))
}

/// A number goes into `integers` too, for as long as all are whole.
fn push(text: &str, delimiter: char, column: &mut Column, integers: &mut Option<Column>) -> Result<(), String> {
    if text.is_empty() || (column.ty != Type::String && is_missing(text)) {
        integers.iter_mut().chain([column]).for_each(|column| column.push(ScalarRef::Null));
        return Ok(());
    }
    match column.ty {
        Type::Address | Type::Prefix => {
            let value = address::parse(text)
                .or_else(|| address::parse(&text.split('/').map(str::trim).collect::<Vec<_>>().join("/")));
            let value = value.ok_or("is not an address or a prefix, as 192.0.2.1 and 2001:db8::/32 are")?;
            if value.ty == column.ty {
                column.push(value.cell())
            } else {
                address::push_as_prefix(value.cell(), column)
            }
        }
        Type::Float => {
            let plain = plain_number(text, delimiter)?;
            let float = plain
                .parse()
                .ok()
                .filter(|x: &f64| x.is_finite())
                .ok_or("is not a number, as the rest of its column is")?;
            column.push(float_to_word(float).map_or(ScalarRef::Null, ScalarRef::Word));
            // A spreadsheet may write 1000 as 1000.0 or 1E+03.
            let whole =
                plain.parse().ok().or((float.fract() == 0.0 && float.abs() < 2f64.powi(53)).then_some(float as i64));
            *integers = integers.take().filter(|_| whole.is_some());
            integers.iter_mut().for_each(|integers| integers.push(ScalarRef::Word(whole.unwrap_or(0))));
        }
        Type::Boolean => {
            column.push(ScalarRef::Word(parse_truth(text).ok_or("is not true or false, as the rest of its column is")?))
        }
        _ => column.push(ScalarRef::Long(text.as_bytes())),
    }
    Ok(())
}
