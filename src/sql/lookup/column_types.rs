//! Infers the type of a table's column, and converts its cells to that type.
//!
//! The type follows the majority of the cells, and a cell that does not fit the type is an error. One mistyped address
//! is therefore reported, instead of turning the whole column into strings that no address would match.

use super::address_layout::{ColumnPair, Network, PairKind};
use super::cell_text::{
    EXCLUSION_MARK, RANGE_MARKS, has_any_word, is_digit_string, is_missing_value, looks_like_address,
    looks_like_number, normalise_number,
};
use super::schema::{AddressLayout, ColumnSpec, ColumnType};
use super::text_table::TextTable;
use crate::types::{Column, ScalarRef, Type, address, float_to_word, parse_boolean, quantity};

/// The type is inferred from this many cells at the top of the column, not counting missing values.
const SAMPLE_CELLS: usize = 1000;
/// An error message quotes at most this many characters of a cell.
const MAX_QUOTED_CHARS: usize = 60;
/// A float represents every integer whose magnitude is below this limit.
const EXACT_INTEGER_LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// The limit on the prefixes that ranges add. One IPv6 range can need 254.
const MAX_ADDED_PREFIXES: usize = 1 << 24;

/// Each prefix of a range is compared with every exclusion.
const MAX_EXCLUSIONS_FROM_RANGES: usize = 1000;

/// In a column whose name has one of these words, `10G` is a number and not a label.
const LIMIT_WORDS: [&str; 11] =
    ["max", "min", "limit", "threshold", "rate", "pps", "kpps", "bps", "kbps", "mbps", "gbps"];
/// In a column whose name has one of these words, `80,443` is a list and not a number.
const IDENTIFIER_WORDS: [&str; 10] =
    ["port", "ports", "asn", "asns", "origin", "origins", "id", "ids", "vlan", "vlans"];

#[derive(Default)]
pub struct ParsedColumn {
    pub values: Column,
    /// The file's row for each value, if ranges have made more values than rows.
    pub source_rows: Option<Vec<u32>>,
    /// The indexes of the prefixes that are excluded, in ascending order.
    pub excluded: Vec<u32>,
}

/// One column of a file, with what the declaration says about it.
pub struct ColumnReader<'a> {
    pub table: &'a TextTable,
    pub index: usize,
    pub spec: &'a ColumnSpec,
    /// Set if this column holds the addresses of a pair of columns.
    pub pair: Option<ColumnPair>,
}

impl ColumnReader<'_> {
    fn values(&self) -> impl Iterator<Item = &str> {
        self.table.rows.column_cells(self.index).filter(|text| !is_missing_value(text))
    }

    /// Returns the declared type, or else the first type that fits at least half of the sampled cells.
    pub fn column_type(&self) -> ColumnType {
        if let Some(declared) = self.spec.ty {
            return declared;
        }
        let sample: Vec<&str> = self.values().take(SAMPLE_CELLS).collect();
        if sample.is_empty() {
            // The first column of an empty table holds prefixes, so that `srcIP IN table` still compiles.
            let is_key = self.index == 0 && self.table.rows.is_empty();
            return ColumnType::Exactly(if is_key { Type::Prefix } else { Type::Integer });
        }

        let at_least_half =
            |predicate: &dyn Fn(&str) -> bool| sample.iter().filter(|text| predicate(text)).count() * 2 >= sample.len();
        let is_limit = has_any_word(&self.spec.name, &LIMIT_WORDS);
        let is_identifier = has_any_word(&self.spec.name, &IDENTIFIER_WORDS);
        let is_quantity = |text: &str| is_limit && self.parse_quantity(text).is_some();
        let is_text =
            |text: &str| is_digit_string(text) || (is_identifier && text.contains(',') && looks_like_number(text));
        if at_least_half(&looks_like_address) {
            let is_network = |text: &str| text.contains(['/', ' ', EXCLUSION_MARK]) || text.contains(RANGE_MARKS);
            ColumnType::Exactly(if self.pair.is_some() || self.values().any(is_network) {
                Type::Prefix
            } else {
                Type::Address
            })
        } else if at_least_half(&|text| looks_like_number(text) || is_quantity(text))
            && (is_limit || !self.values().any(is_text))
        {
            ColumnType::Number
        } else if at_least_half(&|text| parse_boolean(text).is_some()) {
            ColumnType::Exactly(Type::Boolean)
        } else {
            ColumnType::Exactly(Type::String)
        }
    }

    /// Converts the cells. Unless `may_add_rows` is set, a range must be a single prefix.
    pub fn parse(&self, ty: ColumnType, may_add_rows: bool) -> Result<ParsedColumn, String> {
        let mut parsed = match ty {
            ColumnType::Exactly(Type::Prefix) => self.parse_networks(may_add_rows)?,
            ColumnType::Number | ColumnType::Exactly(Type::Integer | Type::Float) => {
                ParsedColumn { values: self.parse_numbers(ty)?, ..ParsedColumn::default() }
            }
            ColumnType::Exactly(ty) => ParsedColumn { values: self.parse_plain(ty)?, ..ParsedColumn::default() },
        };
        parsed.values.words.shrink_to_fit();
        parsed.values.nulls.shrink_to_fit();
        parsed.values.heap.shrink_to_fit();
        Ok(parsed)
    }

    /// Returns an error about a cell. `problem` is worded to follow the quoted `text`.
    fn error(&self, row: usize, text: &str, problem: &str) -> String {
        let position = format!("{} {}", self.table.syntax.position_noun(), self.table.rows.line_numbers[row]);
        let column = if self.spec.name.is_empty() { String::new() } else { format!(", column {}", self.spec.name) };
        let escaped = ScalarRef::Bytes(text.as_bytes()).display(Type::String).to_string();
        format!("{position}{column}: `{}` {problem}", escaped.chars().take(MAX_QUOTED_CHARS).collect::<String>())
    }

    /// Like [`Self::error`], for a cell that does not have the column's type.
    fn type_error(&self, row: usize, text: &str, problem: &str) -> String {
        let name = if self.spec.name.is_empty() { "NAME" } else { &self.spec.name };
        // Nobody means the addresses in the first column to be text.
        let may_be_text = self.spec.ty.is_none() && !(self.index == 0 && self.values().any(looks_like_address));
        let advice = if may_be_text {
            format!("; if the column holds text, declare it as `{name} string`")
        } else {
            String::new()
        };
        self.error(row, text, &format!("{problem}{advice}"))
    }

    fn parse_plain(&self, ty: Type) -> Result<Column, String> {
        let mut column = Column::new(ty);
        for (row, text) in self.table.rows.column_cells(self.index).enumerate() {
            match ty {
                Type::String if !text.is_empty() => column.push(ScalarRef::Bytes(text.as_bytes())),
                _ if is_missing_value(text) => column.push(ScalarRef::Null),
                Type::Boolean => {
                    let word = parse_boolean(text).ok_or_else(|| self.type_error(row, text, "is not true or false"))?;
                    column.push(ScalarRef::Inline(word));
                }
                _ => {
                    let problem = "is not an address, such as 192.0.2.1 or 2001:db8::1";
                    address::push(Some(text.parse().map_err(|_| self.type_error(row, text, problem))?), &mut column);
                }
            }
        }
        Ok(column)
    }

    /// In a column of prefixes, a plain address becomes a /32 or a /128, and a range becomes as many prefixes as it needs.
    fn parse_networks(&self, may_add_rows: bool) -> Result<ParsedColumn, String> {
        let rows = &self.table.rows;
        let mut parsed = ParsedColumn { values: Column::new(Type::Prefix), ..ParsedColumn::default() };
        let excluded_cells = rows
            .column_cells(self.index)
            .enumerate()
            .filter_map(|(row, cell)| Some((row, cell.strip_prefix(EXCLUSION_MARK)?)));
        let exclusions: Vec<Network> = excluded_cells
            .filter_map(|(row, text)| self.parse_network(row, text.trim_start()).ok())
            .take(MAX_EXCLUSIONS_FROM_RANGES + 1)
            .collect();
        for (row, cell) in rows.column_cells(self.index).enumerate() {
            let first_value = parsed.values.len();
            if is_missing_value(cell) {
                parsed.values.push(ScalarRef::Null);
            } else {
                let text = cell.strip_prefix(EXCLUSION_MARK).map_or(cell, str::trim_start);
                let network = self.parse_network(row, text)?;
                let is_range = network.prefixes().nth(1).is_some();
                if is_range && exclusions.len() > MAX_EXCLUSIONS_FROM_RANGES {
                    return Err(self.error(
                        row,
                        cell,
                        &format!("is a range, in a table of over {MAX_EXCLUSIONS_FROM_RANGES} exclusions"),
                    ));
                }
                for (index, (address, length)) in (first_value as u32..).zip(network.prefixes()) {
                    address::with_prefix(address, length, |prefix| parsed.values.push(prefix));
                    // A range is not as specific as the prefixes into which it is split.
                    let cuts_range =
                        |exclusion: &Network| exclusion.covers(address, length) && !exclusion.contains(network);
                    parsed.excluded.extend(
                        (text.len() < cell.len() || (is_range && exclusions.iter().any(cuts_range))).then_some(index),
                    );
                }
            }
            if parsed.values.len() > row + 1 {
                if !may_add_rows || parsed.values.len() > rows.len() + MAX_ADDED_PREFIXES {
                    let problem = format!(
                        "is a range; only one column can hold ranges, which may add up to {MAX_ADDED_PREFIXES} prefixes"
                    );
                    return Err(self.error(row, cell, &problem));
                }
                parsed
                    .source_rows
                    .get_or_insert_with(|| (0..row as u32).collect())
                    .resize(parsed.values.len(), row as u32);
            }
        }
        if !parsed.excluded.is_empty() && parsed.excluded.len() == parsed.values.len() {
            let problem = "excludes addresses, but no row includes any; to include all others, add 0.0.0.0/0 and ::/0";
            return Err(self.error(0, rows.cell(0, self.index), problem));
        }
        Ok(parsed)
    }

    fn parse_network(&self, row: usize, text: &str) -> Result<Network, String> {
        let Some(ColumnPair { second_column, kind, .. }) = self.pair else {
            let problem =
                "is not an address, a prefix or a range, such as 192.0.2.1, 2001:db8::/32 or 192.0.2.1-192.0.2.9";
            return Network::parse(text).ok_or_else(|| self.type_error(row, text, problem));
        };
        let second = self.table.rows.cell(row, second_column);
        let ambiguity = |meaning: &str, layout: &str, header: &str| {
            format!(
                "could be {meaning}, or two separate values; declare the table `WITH (layout = '{layout}')` or \
                 `WITH (layout = 'columns')`, or add a header such as `{header}`"
            )
        };
        let problem = match kind {
            PairKind::Ambiguous(AddressLayout::Range) => ambiguity("a range", "range", "first,last"),
            PairKind::Ambiguous(_) => ambiguity("a network and its length", "mask", "network,length"),
            _ if let Some(network) = Network::parse_pair(text, second, kind) => return Ok(network),
            PairKind::Range => "is not a range from a first address to a last address".into(),
            _ => "is not an address with a netmask or a prefix length".into(),
        };
        Err(self.error(row, &format!("{text} {second}"), &problem))
    }

    /// The delimiter of the locale in which a number is read. Packet rates have no fractions, so `50,000` is fifty thousand in
    /// any file, and `50.000` is in doubt in any file.
    fn number_locale(&self, text: &str) -> char {
        match has_any_word(&self.spec.name, &["pps"]) {
            true if text.contains(',') => ',',
            true => ';',
            false => self.table.syntax.delimiter(),
        }
    }

    /// Parses a number with a suffix, such as `50k`.
    fn parse_quantity(&self, text: &str) -> Option<f64> {
        let (digits, suffix) = quantity::split_suffix(text).filter(|(digits, _)| looks_like_number(digits))?;
        let number = normalise_number(digits, self.table.syntax.delimiter()).ok()?.parse().ok()?;
        quantity::apply_suffix(number, suffix, &self.spec.name)
    }

    /// Returns a column of integers if `ty` allows that and all the values are whole, and otherwise a column of floats.
    fn parse_numbers(&self, ty: ColumnType) -> Result<Column, String> {
        let mut floats = Column::new(Type::Float);
        // The integers are parsed separately, because a float cannot represent every 64-bit integer.
        let mut integers = (ty != ColumnType::Exactly(Type::Float)).then(|| Column::new(Type::Integer));
        for (row, text) in self.table.rows.column_cells(self.index).enumerate() {
            let number = (!is_missing_value(text)).then(|| self.parse_number(row, text)).transpose()?;
            floats.push(number.and_then(|(float, _)| float_to_word(float)).map_or(ScalarRef::Null, ScalarRef::Inline));
            match (&mut integers, number) {
                (Some(integers), None) => integers.push(ScalarRef::Null),
                (Some(integers), Some((_, Some(integer)))) => integers.push(ScalarRef::Inline(integer)),
                _ if ty == ColumnType::Exactly(Type::Integer) => {
                    return Err(self.error(row, text, "is not a whole number"));
                }
                _ => integers = None,
            }
        }
        Ok(integers.unwrap_or(floats))
    }

    /// Returns a cell's value, and the same value as an integer if it is one.
    fn parse_number(&self, row: usize, text: &str) -> Result<(f64, Option<i64>), String> {
        let not_a_number = || self.type_error(row, text, "is not a number, but this column holds numbers");
        let normalised = match self.parse_quantity(text) {
            Some(value) => value.to_string(),
            None if is_digit_string(text) && !text.bytes().all(|byte| byte.is_ascii_digit()) => {
                return Err(not_a_number());
            }
            None => {
                normalise_number(text, self.number_locale(text)).map_err(|problem| self.error(row, text, &problem))?
            }
        };
        let float = normalised.parse::<f64>().ok().filter(|float| float.is_finite()).ok_or_else(not_a_number)?;
        // A spreadsheet can write the integer 1000 as `1000.0` or `1E+03`.
        let is_exact_integer = float.fract() == 0.0 && float.abs() < EXACT_INTEGER_LIMIT;
        Ok((float, normalised.parse().ok().or(is_exact_integer.then_some(float as i64))))
    }
}
