//! Splits the text of a table file into records of cells.
//!
//! The `csv` crate does the splitting. This module first detects the delimiter, and removes what the crate would
//! misread: comments, and spaces before an opening quote.

use super::cell_text::{RANGE_MARKS, looks_like_address, looks_like_number, trim_blanks};

/// The possible delimiters. If several are equally common in a file, the earliest in this list is chosen.
const DELIMITERS: [char; 4] = ['\t', ';', ',', '|'];
const DEFAULT_DELIMITER: char = ',';
/// This delimiter stands for any run of spaces and tabs.
pub const WHITESPACE: char = ' ';
/// The delimiter is detected from this many lines, not counting comments and blank lines.
const DELIMITER_SAMPLE_LINES: usize = 200;

/// A line that starts with one of these is a comment. The backticks are the fence of text pasted from Markdown.
const COMMENT_MARKERS: [&str; 5] = ["#", "//", "-- ", "; ", "```"];

pub const MAX_COLUMNS: usize = 256;

/// If the whole line is a comment, returns the text after the comment marker.
pub fn comment_text(line: &str) -> Option<&str> {
    let comment = COMMENT_MARKERS.iter().find_map(|marker| trim_blanks(line).strip_prefix(marker))?;
    // A row such as `#1 Pizza,192.0.2.0/24` starts with a name.
    let starts_with_rank = comment.split_once(' ').is_some_and(|(rank, _)| rank.parse::<u32>().is_ok());
    let is_row = starts_with_rank && comment.split(DELIMITERS).skip(1).map(trim_blanks).any(looks_like_address);
    (!is_row).then_some(comment)
}

/// Returns the part of a line that holds data. This is empty for a comment, and for Excel's `sep=;` line.
///
/// A `#` in the middle of a line starts a comment only after an address, or after a number and whitespace. In any other
/// cell it is data, as in `Acme #2`.
fn strip_comment(line: &str) -> &str {
    if comment_text(line).is_some() || line.starts_with("sep=") {
        return "";
    }
    let mut cell_start = 0;
    for cell in line.split(DELIMITERS) {
        if let Some((before_hash, after_hash)) = cell.split_once('#') {
            let is_set_apart =
                before_hash.ends_with(char::is_whitespace) && !after_hash.starts_with(|c: char| c.is_ascii_digit());
            let value = trim_blanks(before_hash);
            if looks_like_address(value) || (looks_like_number(value) && is_set_apart) {
                return &line[..cell_start + before_hash.trim_end().len()];
            }
        }
        cell_start += cell.len() + 1;
    }
    line
}

/// Returns the delimiter that occurs outside quotes in the most lines. That is whitespace if more lines have an address
/// that is followed by a space and another word.
pub fn detect_delimiter(text: &str) -> char {
    let data_lines = text.lines().map(strip_comment).map(trim_blanks).filter(|line| !line.is_empty());
    let sample: Vec<&str> = data_lines.take(DELIMITER_SAMPLE_LINES).collect();
    let mut best_delimiter = DEFAULT_DELIMITER;
    let mut best_count = 0;
    for delimiter in DELIMITERS {
        let count = sample.iter().filter(|line| contains_unquoted(line, delimiter)).count();
        if count > best_count {
            best_delimiter = delimiter;
            best_count = count;
        }
    }
    let starts_with_spaced_address = |line: &str| {
        let first_cell = line.split(DELIMITERS).next().unwrap_or_default();
        matches!(split_words(first_cell, false)[..], [address, _, ..] if looks_like_address(address))
    };
    let spaced_count = sample.iter().filter(|line| starts_with_spaced_address(line)).count();
    if spaced_count > best_count { WHITESPACE } else { best_delimiter }
}

/// Splits a line at whitespace outside quotes or, if it `is_aligned` in columns, only at tabs and at two or more spaces.
fn split_words(line: &str, is_aligned: bool) -> Vec<&str> {
    let line = trim_blanks(line);
    let mut words = Vec::new();
    let (mut start, mut is_in_quotes) = (0, false);
    for (offset, c) in line.char_indices() {
        is_in_quotes ^= c == '"';
        if is_in_quotes || !c.is_whitespace() || offset < start {
            continue;
        }
        let (word, rest) = (&line[start..offset], line[offset..].trim_start());
        let is_single_space = c == ' ' && rest.len() + 1 == line.len() - offset;
        // `10.0.0.1 - 10.0.0.9` and `10.0.0.0 / 8` are single values.
        let continues_address = looks_like_address(word)
            && (word.ends_with(RANGE_MARKS)
                || word.ends_with('/')
                || rest.starts_with('/')
                || rest.strip_prefix(RANGE_MARKS).is_some_and(|last| looks_like_address(last.trim_start())));
        if !(continues_address || (is_aligned && is_single_space)) {
            words.push(word);
            start = line.len() - rest.len();
        }
    }
    words.push(&line[start..]);
    words
}

/// Replaces the whitespace between the cells of each line with one tab.
fn spaces_to_tabs(text: &str) -> String {
    let data_lines = || text.lines().map(strip_comment).map(trim_blanks);
    let sample = || data_lines().filter(|line| !line.is_empty()).take(DELIMITER_SAMPLE_LINES);
    // The longest values of aligned columns may be separated by one space, so every line must have a wider gap.
    let is_aligned = sample().all(|line| line.contains("  "));
    data_lines().map(|line| split_words(line, is_aligned).join("\t") + "\n").collect()
}

fn contains_unquoted(line: &str, delimiter: char) -> bool {
    // When a line is split at its quotes, every second piece is outside them.
    line.split('"').step_by(2).any(|unquoted| unquoted.contains(delimiter))
}

/// Calls `visit` with the line number and the cells of each record that is not blank.
///
/// The cells are trimmed, and empty cells at the end of a record are dropped. A record spans several lines if a quoted
/// value contains a line break.
pub fn for_each_record(text: &str, delimiter: char, mut visit: impl FnMut(u32, &[&str])) -> Result<(), String> {
    if delimiter == WHITESPACE {
        return for_each_record(&spaces_to_tabs(text), '\t', visit);
    }
    let cleaned = CleanedCsv::new(text, delimiter);
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter as u8)
        .from_reader(cleaned.text.as_bytes());
    let mut record = csv::StringRecord::new();
    let mut line_number = 0;
    while reader.read_record(&mut record).map_err(|error| error.to_string())? {
        line_number = record.position().map_or(0, |position| position.line() as u32);
        let mut cells: Vec<&str> = record.iter().map(trim_blanks).collect();
        while cells.last().is_some_and(|cell| cell.is_empty()) {
            cells.pop();
        }
        if cells.len() > MAX_COLUMNS {
            return Err(format!(
                "line {line_number} has more than {MAX_COLUMNS} values, which is the limit for a table"
            ));
        }
        if !cells.is_empty() {
            visit(line_number, &cells);
        }
    }
    if cleaned.is_in_quotes {
        // The open quote extends to the end of the file, so it is in the last record.
        return Err(format!("line {line_number} has a quote that is never closed"));
    }
    Ok(())
}

/// A copy of a table file that the `csv` crate reads correctly. The copy has the same line numbers as the file.
struct CleanedCsv {
    text: String,
    /// Whether `text` ends inside a quoted value.
    is_in_quotes: bool,
}

impl CleanedCsv {
    fn new(file_text: &str, delimiter: char) -> CleanedCsv {
        let mut cleaned = CleanedCsv { text: String::with_capacity(file_text.len() + 1), is_in_quotes: false };
        for line in file_text.lines() {
            cleaned.push_line(line, delimiter);
        }
        cleaned
    }

    fn push_line(&mut self, line: &str, delimiter: char) {
        let mut remaining = if self.is_in_quotes { line } else { strip_comment(line) };
        let mut is_first_quote = true;
        while let Some((before_quote, after_quote)) = remaining.split_once('"') {
            // The crate recognises an opening quote only as the first character of a cell, so spaces before it are
            // removed.
            let without_spaces = before_quote.trim_end_matches(' ');
            let starts_cell = without_spaces.ends_with(delimiter) || (without_spaces.is_empty() && is_first_quote);
            let opens_value = !self.is_in_quotes && starts_cell;
            // In the escaped quote `""`, the first quote appears to close the value, and the second reopens it.
            let reopens_value = !self.is_in_quotes && before_quote.is_empty() && self.text.ends_with('"');

            self.text += if opens_value { without_spaces } else { before_quote };
            self.text.push('"');
            self.is_in_quotes = opens_value || reopens_value;
            is_first_quote = false;
            remaining = after_quote;
        }
        self.text += remaining;
        // The crate skips empty lines, and then reports the wrong line number for the next record. A trailing space
        // keeps every line from being empty, and is trimmed from the last cell later.
        self.text += if self.is_in_quotes { "\n" } else { " \n" };
    }
}
