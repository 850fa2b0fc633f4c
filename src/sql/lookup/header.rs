//! Finds the header and the data rows of a delimited file.
//!
//! A file can have a title, a header, both or neither:
//!
//! ```text
//! Customers, as of March     a title, which is ignored
//!
//! Prefix;Name;Max PPS        the header, which names the columns Prefix, Name and Max_PPS
//! 10.1.0.0/16;Acme;50000     the first data row
//! ```
//!
//! A line that could be a row is never skipped without a warning.

use super::cell_text::{
    has_any_word, is_missing_value, is_same_name, looks_like_address, looks_like_number, looks_like_value, trim_blanks,
};
use super::records::{WHITESPACE, comment_text, detect_delimiter, for_each_record};
use super::schema::TableSchema;
use super::text_table::{Syntax, TextRows, TextTable};

/// The header is searched for in this many lines at the start of the file.
const HEADER_SAMPLE_LINES: usize = 2000;
/// A cell with more words than this suggests a title, not a column name.
const MAX_WORDS_IN_NAME: usize = 2;
/// In a file that has only text, these words show that the first line is a header.
const USUAL_NAMES: [&str; 22] = [
    "name",
    "names",
    "domain",
    "domains",
    "host",
    "hosts",
    "hostname",
    "fqdn",
    "sni",
    "qname",
    "url",
    "path",
    "value",
    "key",
    "country",
    "category",
    "description",
    "comment",
    "type",
    "id",
    "prefix",
    "address",
];
const HEADER_ADVICE: &str = "declare the table `WITH (header = true)` or `WITH (header = false)`";

/// A record near the start of the file, which can be a title, the header or data.
struct SampleRecord {
    line_number: u32,
    cells: Vec<String>,
}

/// The lines before the data.
#[derive(Default)]
struct Preamble {
    /// The column names, if there are any.
    header: Vec<String>,
    /// The last line that is not data.
    last_line: u32,
    warning: Option<String>,
}

impl Preamble {
    fn with_header(record: &SampleRecord) -> Preamble {
        Preamble { header: record.cells.clone(), last_line: record.line_number, warning: None }
    }
}

pub fn read_delimited(text: &str, schema: &TableSchema) -> Result<TextTable, String> {
    let delimiter = schema.format.delimiter.unwrap_or_else(|| detect_delimiter(text));
    let Preamble { mut header, last_line, warning } = find_preamble(&sample_records(text, delimiter), schema);

    let mut rows = TextRows::default();
    for_each_record(text, delimiter, |line_number, cells| {
        // The header occurs again in a file that was concatenated from several exports.
        let is_repeated_header = last_line > 0 && cells == header;
        if line_number > last_line && !is_repeated_header {
            rows.push(line_number, cells);
        }
    })?;
    if header.is_empty() && rows.max_width > 1 && schema.format.has_header != Some(false) {
        header = header_in_comment(text, &rows, delimiter, schema).unwrap_or_default();
    }

    let mut warnings = Vec::from_iter(warning);
    if schema.format.delimiter.is_none() && delimiter == WHITESPACE && header.is_empty() && schema.columns.len() > 1 {
        warnings.push("its columns were split at spaces; to confirm that, declare it `WITH (delimiter = ' ')`".into());
    }
    Ok(TextTable { header, rows, syntax: Syntax::Delimited(delimiter), warnings })
}

impl SampleRecord {
    fn has_cell(&self, predicate: impl Fn(&str) -> bool) -> bool {
        self.cells.iter().any(|cell| predicate(cell))
    }

    /// A record cannot be the header if it has a number, or a placeholder such as `n/a`.
    fn could_be_header(&self) -> bool {
        !self.has_cell(looks_like_number) && !self.has_cell(|cell| !cell.is_empty() && is_missing_value(cell))
    }

    /// In a table of one column, two words already count as a phrase.
    fn has_phrase(&self, data_width: usize) -> bool {
        self.has_cell(|cell| cell.split_whitespace().count() > data_width.min(MAX_WORDS_IN_NAME))
    }

    fn is_followed_by_gap(&self, all_records: &[SampleRecord]) -> bool {
        !all_records.iter().any(|record| record.line_number == self.line_number + 1)
    }

    /// A record can be a title if it is narrower than the data, if it contains a phrase, or if the next line holds no
    /// record.
    fn could_be_title(&self, data_width: usize, all_records: &[SampleRecord]) -> bool {
        self.cells.len() < data_width || self.has_phrase(data_width) || self.is_followed_by_gap(all_records)
    }

    fn count_declared_names(&self, schema: &TableSchema) -> usize {
        schema.columns.iter().filter(|column| self.has_cell(|cell| is_same_name(cell, &column.name))).count()
    }
}

fn sample_records(text: &str, delimiter: char) -> Vec<SampleRecord> {
    let sample: String = text.split_inclusive('\n').take(HEADER_SAMPLE_LINES).collect();
    let mut records = Vec::new();
    // Errors are ignored, because the sample can end inside a quoted value. Reading the whole file reports real errors.
    let _ = for_each_record(&sample, delimiter, |line_number, cells| {
        records.push(SampleRecord { line_number, cells: cells.iter().map(|&cell| cell.into()).collect() });
    });
    records
}

fn find_preamble(records: &[SampleRecord], schema: &TableSchema) -> Preamble {
    let Some(first) = records.first().filter(|_| schema.format.has_header != Some(false)) else {
        return Preamble::default();
    };
    let preamble = match first_typed_record(records) {
        Some(data_index) => preamble_of_typed_rows(records, data_index, schema),
        None => preamble_of_text_rows(records, schema),
    };
    match schema.format.has_header {
        Some(true) if preamble.header.is_empty() || preamble.warning.is_some() => Preamble::with_header(first),
        _ => preamble,
    }
}

/// Returns the index of the first record with an address or, in a file without addresses, with a number. Returns `None` if
/// the rows are text, among which such a cell is the exception.
fn first_typed_record(records: &[SampleRecord]) -> Option<usize> {
    let first_with = |predicate: fn(&str) -> bool| records.iter().position(|record| record.has_cell(predicate));
    let data_index = first_with(looks_like_address).or_else(|| first_with(looks_like_number))?;
    let (before, data) = (&records[..data_index], &records[data_index]);

    let is_typed = |record: &&SampleRecord| record.has_cell(looks_like_address) || record.has_cell(looks_like_number);
    let is_word_list = data.cells.len() == 1 && 2 * records.iter().filter(is_typed).count() + 2 < records.len();
    let value_count = before.iter().filter(|record| record.has_cell(looks_like_value)).count();
    let starts_like_data =
        before.first().is_some_and(|first| {
            first.cells.iter().zip(&data.cells).any(|(a, b)| {
                looks_like_value(a) && looks_like_value(b) && !looks_like_address(b) && !looks_like_number(b)
            })
        });
    (!is_word_list && value_count < 2 && !starts_like_data).then_some(data_index)
}

/// Finds the header among the records before `data_index`. The records before the header are a title.
fn preamble_of_typed_rows(records: &[SampleRecord], data_index: usize, schema: &TableSchema) -> Preamble {
    let (before_data, data_width) = (&records[..data_index], records[data_index].cells.len());
    let candidates = || before_data.iter().filter(|record| record.could_be_header());
    let by_declared_names = before_data.iter().rev().max_by_key(|record| record.count_declared_names(schema));
    let header = (by_declared_names
        .filter(|record| record.count_declared_names(schema) > 0 && record.cells.len() >= data_width.min(2)))
    // Data rows that have only text can come first, so prefer the earliest candidate that is not a title.
    .or_else(|| candidates().find(|record| !record.could_be_title(data_width, records)))
    // Every candidate could be a title. Choose the one closest to the data that has enough cells, or at least two.
    .or_else(|| candidates().rfind(|record| record.cells.len() >= data_width))
    .or_else(|| candidates().rfind(|record| record.cells.len() > 1));
    let mut preamble = match (header, before_data.last()) {
        (Some(header), _) => Preamble::with_header(header),
        (None, Some(title)) if title.cells.len() == 1 => {
            Preamble { last_line: title.line_number, ..Preamble::default() }
        }
        (None, _) => return Preamble::default(),
    };

    let has_addresses = records[data_index].has_cell(looks_like_address);
    let could_be_row = |record: &&SampleRecord| {
        let is_header = header.is_some_and(|header| header.line_number == record.line_number);
        let is_set_apart = record.has_phrase(1) || record.is_followed_by_gap(records);
        record.line_number <= preamble.last_line
            && record.count_declared_names(schema) == 0
            && (record.has_cell(looks_like_value) || !(has_addresses || is_header || is_set_apart || header.is_some()))
    };
    preamble.warning = before_data.iter().find(could_be_row).map(|record| {
        format!(
            "line {} was taken for a title or a header, and not for a row; to be sure, {HEADER_ADVICE}",
            record.line_number
        )
    });
    preamble
}

/// Decides whether a file whose rows are text starts with a header. In doubt, the line is kept as a row.
fn preamble_of_text_rows(records: &[SampleRecord], schema: &TableSchema) -> Preamble {
    let is_list = 2 * records.iter().filter(|record| record.cells.len() == 1).count() > records.len();
    let is_title = |record: &&SampleRecord| {
        record.cells.len() == 1
            && !record.has_cell(looks_like_value)
            && (!is_list || (record.has_phrase(1) && record.is_followed_by_gap(records)))
    };
    let (first, later) = match &records[records.iter().take_while(is_title).count()..] {
        [first, later @ ..] => (first, later),
        [] => return Preamble::default(),
    };
    if first.count_declared_names(schema) > 0 {
        return Preamble::with_header(first);
    }
    if first.has_cell(looks_like_value) || !first.could_be_header() {
        return Preamble::default();
    }

    // In a list of domain names, the one name without a dot can be `localhost`.
    let has_values_below = |column: usize| {
        let is_value = |cell: &String| looks_like_value(cell) || looks_like_number(cell);
        2 * later.iter().filter(|record| record.cells.get(column).is_some_and(is_value)).count() > later.len()
    };
    let has_usual_name = first.has_cell(|cell| has_any_word(cell, &USUAL_NAMES) && !(is_list && cell.contains('-')));
    if has_usual_name || (!is_list && (0..first.cells.len()).any(has_values_below)) {
        return Preamble::with_header(first);
    }
    if is_list && !schema.columns.is_empty() {
        return Preamble::default();
    }
    Preamble {
        // The queries may refer to the columns by the names on this line.
        header: if schema.columns.is_empty() { first.cells.clone() } else { Vec::new() },
        last_line: 0,
        warning: Some(format!("line {} could be a header, but was kept as a row; {HEADER_ADVICE}", first.line_number)),
    }
}

/// Reads a header that is written as a comment, as in `# prefix,name`. The comment must be the last one before the first
/// row, and must have a name for every column or several of the declared names. `rows` must not be empty.
fn header_in_comment(text: &str, rows: &TextRows, delimiter: char, schema: &TableSchema) -> Option<Vec<String>> {
    let lines_before_data = rows.line_numbers[0] as usize - 1;
    let comment = text.lines().take(lines_before_data).filter_map(comment_text).last()?;
    let names = comment.split(delimiter).map(trim_blanks).filter(|name| delimiter != WHITESPACE || !name.is_empty());
    let record = SampleRecord { line_number: 0, cells: names.map(String::from).collect() };
    let has_declared_names = record.count_declared_names(schema) > 1;
    // Any sentence could have the right number of words.
    let has_all_names = record.cells.len() == rows.max_width && delimiter != WHITESPACE;
    (has_declared_names || has_all_names).then_some(record.cells)
}
