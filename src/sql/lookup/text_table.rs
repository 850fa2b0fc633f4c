//! A table file after it has been split into cells, but before the cells have types.

pub struct TextTable {
    /// The column names as the file spells them. Empty if the file has no header.
    pub header: Vec<String>,
    pub rows: TextRows,
    pub syntax: Syntax,
    /// The guesses that the user should confirm.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Delimited(char),
    JsonLines,
    /// One JSON value, whose rows are numbered instead of its lines.
    JsonDocument,
}

impl Syntax {
    /// The delimiter, which indicates the locale of the file's numbers.
    pub fn delimiter(self) -> char {
        if let Syntax::Delimited(delimiter) = self { delimiter } else { ',' }
    }

    /// The noun for what [`TextRows::line_numbers`] counts.
    pub fn position_noun(self) -> &'static str {
        if self == Syntax::JsonDocument { "item" } else { "line" }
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

    pub fn cell(&self, row: usize, column: usize) -> &str {
        if column >= self.width(row) {
            return "";
        }
        let index = self.first_cell_index(row) + column;
        let start = if index == 0 { 0 } else { self.cell_ends[index - 1] };
        &self.text[start as usize..self.cell_ends[index] as usize]
    }

    /// Returns a copy of the given rows, without the columns before `first_column`.
    pub fn select(&self, rows: impl Iterator<Item = usize>, first_column: usize) -> TextRows {
        let mut selected = TextRows::default();
        for row in rows {
            let cells: Vec<&str> = (first_column..self.width(row)).map(|column| self.cell(row, column)).collect();
            selected.push(self.line_numbers[row], &cells);
        }
        selected
    }

    fn first_cell_index(&self, row: usize) -> usize {
        if row == 0 { 0 } else { self.row_ends[row - 1] as usize }
    }

    pub fn push(&mut self, line_number: u32, cells: &[&str]) {
        for cell in cells {
            self.text += cell;
            self.cell_ends.push(self.text.len() as u32);
        }
        self.row_ends.push(self.cell_ends.len() as u32);
        self.line_numbers.push(line_number);
        self.max_width = self.max_width.max(cells.len());
    }
}
