//! Finds the rows in a file as people save it, among its title, comments and blank lines.

use super::column_types::{is_missing, is_number_like, looks_like_address};

const DELIMITERS: [char; 4] = ['\t', ';', ',', '|'];
/// The delimiter and the header are looked for in this many lines.
const SAMPLE_LINES: usize = 200;
const MAX_COLUMNS: usize = 256;

pub struct Layout {
    pub header: Vec<String>,
    pub rows: Rows,
    pub delimiter: char,
}

/// The text of every cell, trimmed, with none of the empty ones at the end of a row.
#[derive(Default)]
pub struct Rows {
    text: String,
    cell_ends: Vec<usize>,
    row_ends: Vec<usize>,
    pub lines: Vec<u32>,
    pub width: usize,
}

impl Rows {
    fn first_cell(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |before| self.row_ends[before])
    }

    pub fn cells_in(&self, row: usize) -> usize {
        self.row_ends[row] - self.first_cell(row)
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        let at = self.first_cell(row) + column;
        if column >= self.cells_in(row) {
            return "";
        }
        &self.text[at.checked_sub(1).map_or(0, |before| self.cell_ends[before])..self.cell_ends[at]]
    }

    fn push(&mut self, line: u32, cells: &[impl AsRef<str>]) {
        for cell in cells {
            self.text += cell.as_ref();
            self.cell_ends.push(self.text.len());
        }
        self.row_ends.push(self.cell_ends.len());
        self.lines.push(line);
        self.width = self.width.max(cells.len());
    }
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

fn comment(line: &str) -> Option<&str> {
    ["#", "//", "-- ", "; ", "```"].iter().find_map(|mark| trimmed(line).strip_prefix(mark))
}

/// A line without its comment. Only an address or a number can have one after it: a name may hold a `#`.
fn content(line: &str) -> &str {
    let mut start = 0;
    let remark = line.split(DELIMITERS).find_map(|cell| {
        let own_start = start;
        start += cell.len() + 1;
        let before = cell.split_once('#')?.0;
        let is_value = looks_like_address(trimmed(before))
            || (is_number_like(trimmed(before)) && before.ends_with(char::is_whitespace));
        is_value.then(|| &line[..own_start + before.trim_end().len()])
    });
    if comment(line).is_some() || line.starts_with("sep=") { "" } else { remark.unwrap_or(line) }
}

/// The one that the most lines have, outside quotes.
fn delimiter(text: &str) -> char {
    let sample = || text.lines().map(content).filter(|line| !trimmed(line).is_empty()).take(SAMPLE_LINES);
    let has = |line: &str, delimiter: char| trimmed(line).split('"').step_by(2).any(|part| part.contains(delimiter));
    let lines_with = |delimiter: &char| sample().filter(|line| has(line, *delimiter)).count();
    DELIMITERS.into_iter().rev().max_by_key(lines_with).filter(|best| lines_with(best) > 0).unwrap_or(',')
}

/// Passes on each record that is not blank, with its line.
fn records(text: &str, delimiter: char, mut take: impl FnMut(u32, &[&str])) -> Result<(), String> {
    // Comments become blank, and the reader would count no blank line, so each gets a space.
    let mut plain = String::with_capacity(text.len() + 1);
    let mut is_quoted = false;
    for line in text.lines() {
        let line = if is_quoted { line } else { content(line) };
        let mut rest = line;
        // A quote opens a value only at its start, so stray spaces before one must go.
        while let Some((before, after)) = rest.split_once('"') {
            let kept = before.trim_end_matches(' ');
            let opens = !is_quoted && (kept.ends_with(delimiter) || (kept.is_empty() && rest.len() == line.len()));
            let is_doubled = !is_quoted && before.is_empty() && plain.ends_with('"');
            plain += if opens { kept } else { before };
            plain.push('"');
            (is_quoted, rest) = (opens || is_doubled, after);
        }
        plain += rest;
        plain += if is_quoted { "\n" } else { " \n" };
    }
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter as u8)
        .from_reader(plain.as_bytes());
    let (mut record, mut line) = (csv::StringRecord::new(), 0);
    while reader.read_record(&mut record).map_err(|error| error.to_string())? {
        line = record.position().map_or(0, |position| position.line() as u32);
        let mut cells: Vec<&str> = record.iter().map(trimmed).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if cells.len() > MAX_COLUMNS {
            return Err(format!("line {line} has more than {MAX_COLUMNS} values"));
        } else if !cells.is_empty() {
            take(line, &cells);
        }
    }
    if is_quoted { Err(format!("line {line} has a quote that is never closed")) } else { Ok(()) }
}

pub fn of(text: &str) -> Result<Layout, String> {
    let delimiter = delimiter(text);
    let sample: String = text.split_inclusive('\n').take(10 * SAMPLE_LINES).collect();
    let mut leading: Vec<(u32, Vec<String>)> = Vec::new();
    // The sample may end inside a quote.
    let _ = records(&sample, delimiter, |line, cells| {
        leading.push((line, cells.iter().map(|&cell| cell.into()).collect()))
    });
    let (header_line, mut header) = header(&leading).cloned().unwrap_or_default();

    let mut rows = Rows::default();
    records(text, delimiter, |line, cells| {
        // Files that were joined repeat their header.
        if line > header_line && cells != header {
            rows.push(line, cells);
        }
    })?;
    if header.is_empty() && rows.width > 1 {
        let before = text.lines().take(rows.lines[0] as usize - 1).filter_map(comment).last();
        let names: Vec<String> =
            before.into_iter().flat_map(|line| line.split(delimiter)).map(|name| trimmed(name).into()).collect();
        header = if names.len() == rows.width { names } else { Vec::new() };
    }
    // `Max PPS` is the column `max_pps`.
    let as_name = |name: &String| {
        name.split(|c: char| c.is_whitespace() || c == '-' || c.is_control()).collect::<Vec<_>>().join("_")
    };
    Ok(Layout { header: header.iter().map(as_name).collect(), rows, delimiter })
}

/// The record of names before the data. What comes before it is a title.
fn header(records: &[(u32, Vec<String>)]) -> Option<&(u32, Vec<String>)> {
    let has = |cells: &[String], test: fn(&str) -> bool| cells.iter().any(|cell| test(cell));
    let first_with = |test| records.iter().position(|(_, cells)| has(cells, test));
    let (before, width) = match first_with(looks_like_address).or(first_with(is_number_like)) {
        Some(first) => (&records[..first], records[first].1.len()),
        // With only text, the first of the widest is the header.
        None => return records.iter().rev().max_by_key(|(_, cells)| cells.len()),
    };
    let names = || {
        before.iter().rev().filter(|(_, cells)| {
            !has(cells, is_number_like) && !has(cells, |cell| !cell.is_empty() && is_missing(cell))
        })
    };
    // Rows of text may come before the first number, so the first record that cannot be a title is the header.
    let is_title = |(line, cells): &(u32, Vec<String>)| {
        let is_phrase = cells.iter().any(|cell| cell.split_whitespace().count() > width.min(2));
        cells.len() < width || is_phrase || !records.iter().any(|(next, _)| *next == line + 1)
    };
    if let Some(first) = names().rev().find(|record| !is_title(record)) {
        return Some(first);
    }
    let as_wide =
        names().find(|(_, cells)| cells.len() >= width).or_else(|| names().find(|(_, cells)| cells.len() > 1));
    // A title with no header under it takes the header's place, and gives no names.
    as_wide.or(before.last().filter(|(_, cells)| cells.len() == 1))
}
