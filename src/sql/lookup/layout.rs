//! Finds the header and the data rows of a table file.
//!
//! A file can have a title, a header, both or neither:
//!
//! ```text
//! Customers, as of March     a title, which is ignored
//!
//! Prefix;Name;Max PPS        the header, which names the columns Prefix, Name and Max_PPS
//! 10.1.0.0/16;Acme;50000     the first data row
//! ```

use super::cell_text::{is_missing_value, looks_like_address, looks_like_number, trim_blanks};
use super::records::{comment_text, detect_delimiter, for_each_record};

/// The header is searched for in this many lines at the start of the file.
const HEADER_SAMPLE_LINES: usize = 2000;

/// A cell with more words than this suggests a title, not a column name.
const MAX_WORDS_IN_NAME: usize = 2;

/// A table file after it has been split into cells, but before the cells have types.
pub struct TableLayout {
    /// The column names. Empty if the file has no header.
    pub header: Vec<String>,
    pub rows: TextRows,
    pub delimiter: char,
}

impl TableLayout {
    pub fn detect(text: &str) -> Result<TableLayout, String> {
        let delimiter = detect_delimiter(text);
        // Without a header, the default record has the line number 0, so every line is data.
        let header_record = find_header(&sample_records(text, delimiter)).cloned().unwrap_or_default();

        let mut rows = TextRows::default();
        for_each_record(text, delimiter, |line_number, cells| {
            // The header occurs again in a file that was concatenated from several exports.
            let is_repeated_header = cells == header_record.cells;
            if line_number > header_record.line_number && !is_repeated_header {
                rows.push(line_number, cells);
            }
        })?;

        let mut header = header_record.cells;
        if header.is_empty() && rows.max_width > 1 {
            header = header_in_comment(text, &rows, delimiter).unwrap_or_default();
        }
        Ok(TableLayout { header: header.iter().map(|cell| to_column_name(cell)).collect(), rows, delimiter })
    }
}

/// The cells of the data rows. All the cells share one string, because a table can have millions of them. The limit
/// on the size of a file keeps the offsets within 32 bits.
#[derive(Default)]
pub struct TextRows {
    /// The text of every cell, concatenated.
    text: String,
    /// For each cell, the offset in `text` at which it ends.
    cell_ends: Vec<u32>,
    /// For each row, the index in `cell_ends` after its last cell.
    row_ends: Vec<u32>,
    /// For each row, its line in the file.
    pub line_numbers: Vec<u32>,
    /// The number of cells in the widest row.
    pub max_width: usize,
}

impl TextRows {
    pub fn len(&self) -> usize {
        self.row_ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.row_ends.is_empty()
    }

    /// The number of cells in `row`, not counting empty cells at its end.
    pub fn width(&self, row: usize) -> usize {
        self.row_ends[row] as usize - self.first_cell_index(row)
    }

    /// The text of `column` in each row. The text is empty for a row that is too short to have this column.
    pub fn column_cells(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.len()).map(move |row| self.cell(row, column))
    }

    fn cell(&self, row: usize, column: usize) -> &str {
        if column >= self.width(row) {
            return "";
        }
        let index = self.first_cell_index(row) + column;
        let start = if index == 0 { 0 } else { self.cell_ends[index - 1] };
        &self.text[start as usize..self.cell_ends[index] as usize]
    }

    fn first_cell_index(&self, row: usize) -> usize {
        if row == 0 { 0 } else { self.row_ends[row - 1] as usize }
    }

    fn push(&mut self, line_number: u32, cells: &[&str]) {
        for cell in cells {
            self.text += cell;
            self.cell_ends.push(self.text.len() as u32);
        }
        self.row_ends.push(self.cell_ends.len() as u32);
        self.line_numbers.push(line_number);
        self.max_width = self.max_width.max(cells.len());
    }
}

/// A record near the start of the file, which can be a title, the header or data.
#[derive(Clone, Default)]
struct SampleRecord {
    line_number: u32,
    cells: Vec<String>,
}

impl SampleRecord {
    fn has_cell(&self, predicate: fn(&str) -> bool) -> bool {
        self.cells.iter().any(|cell| predicate(cell))
    }

    /// A record cannot be the header if it has a number, or a placeholder such as `n/a`.
    fn could_be_header(&self) -> bool {
        !self.has_cell(looks_like_number) && !self.has_cell(|cell| !cell.is_empty() && is_missing_value(cell))
    }

    /// A record can be a title if it is narrower than the data, if it contains a phrase, or if the next line holds no
    /// record. In a table of one column, two words already count as a phrase.
    fn could_be_title(&self, data_width: usize, all_records: &[SampleRecord]) -> bool {
        let max_words = data_width.min(MAX_WORDS_IN_NAME);
        let has_phrase = self.cells.iter().any(|cell| cell.split_whitespace().count() > max_words);
        self.cells.len() < data_width
            || has_phrase
            || !all_records.iter().any(|record| record.line_number == self.line_number + 1)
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

/// Returns the record that names the columns. The records before it are a title, and the records after it are data.
fn find_header(records: &[SampleRecord]) -> Option<&SampleRecord> {
    // The first record with an address is taken to be data. In a file without addresses, a number is used instead.
    let first_with = |predicate| records.iter().position(|record| record.has_cell(predicate));
    let Some(data_index) = first_with(looks_like_address).or_else(|| first_with(looks_like_number)) else {
        // The sample has only text, so the header is the first of the widest records.
        let max_width = records.iter().map(|record| record.cells.len()).max()?;
        return records.iter().find(|record| record.cells.len() == max_width);
    };
    let data_width = records[data_index].cells.len();
    let before_data = &records[..data_index];
    let candidates = || before_data.iter().filter(|record| record.could_be_header());

    // Data rows that have only text can come before that record, so prefer the earliest candidate that is not a title.
    if let Some(header) = candidates().find(|record| !record.could_be_title(data_width, records)) {
        return Some(header);
    }
    // Every candidate could be a title. Choose the one closest to the data that has enough cells, or at least two.
    candidates()
        .rfind(|record| record.cells.len() >= data_width)
        .or_else(|| candidates().rfind(|record| record.cells.len() > 1))
        // A title of one cell with no header below it is returned as the header, so that it is not read as data.
        .or_else(|| before_data.last().filter(|record| record.cells.len() == 1))
}

/// Reads a header that is written as a comment, as in `# prefix,name`. The comment must be the last one before the
/// first row, and must have a name for every column. `rows` must not be empty.
fn header_in_comment(text: &str, rows: &TextRows, delimiter: char) -> Option<Vec<String>> {
    let lines_before_data = rows.line_numbers[0] as usize - 1;
    let comment = text.lines().take(lines_before_data).filter_map(comment_text).last()?;
    let names: Vec<String> = comment.split(delimiter).map(|name| trim_blanks(name).into()).collect();
    (names.len() == rows.max_width).then_some(names)
}

/// Makes a header cell usable as a name in a query. For example, `Max PPS` becomes `Max_PPS`.
fn to_column_name(cell: &str) -> String {
    cell.replace(|c: char| c.is_whitespace() || c == '-' || c.is_control(), "_")
}
