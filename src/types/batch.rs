//! A batch of rows, held as columns: the unit of all work and of all traffic between threads.

use super::column::Column;
use super::quality::Completeness;
use super::time::Interval;
use super::value::Type;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Batch {
    pub len: usize,
    pub columns: Vec<Column>,
    /// When the rows came to be: the times of its packets, or the closing of its window.
    pub times: Interval,
    /// How many rows each one stands for, under sampling.
    pub weight: u64,
    pub grade: Completeness,
    /// Its rows are what a combiner gives, and not what it takes.
    pub is_partial: bool,
}

impl Default for Batch {
    fn default() -> Self {
        Batch {
            len: 0,
            columns: Vec::new(),
            times: Interval::default(),
            weight: 1,
            grade: Completeness::EXACT,
            is_partial: false,
        }
    }
}

impl Batch {
    /// Empties the batch and gives it columns of these types, keeping its memory.
    pub fn reset(&mut self, types: impl ExactSizeIterator<Item = Type>) {
        self.columns.resize_with(types.len(), Column::default);
        self.columns.iter_mut().zip(types).for_each(|(column, ty)| column.reset(ty));
        (self.len, self.weight, self.grade, self.is_partial) = (0, 1, Completeness::EXACT, false);
    }

    /// Appends the given rows of `columns`. An empty batch takes on their types.
    pub fn append(&mut self, columns: &[&Column], rows: &[u32]) {
        if self.len == 0 {
            self.reset(columns.iter().map(|column| column.ty));
        }
        self.columns.iter_mut().zip(columns).for_each(|(column, source)| column.append(source, rows));
        self.len += rows.len();
    }

    /// Replaces the rows with the given rows of `columns`.
    pub fn gather(&mut self, columns: &[&Column], rows: &[u32]) {
        self.len = 0;
        self.append(columns, rows);
    }

    pub fn borrowed(&self) -> Vec<&Column> {
        self.columns.iter().collect()
    }

    /// The numbers of all its rows.
    pub fn rows(&self) -> Vec<u32> {
        (0..self.len as u32).collect()
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| size_of::<Column>() + column.bytes()).sum()
    }
}

/// Keeps the rows that pass. Unlike `retain` it does not branch on the answer, which is often random.
#[inline(always)]
pub fn keep_if(rows: &mut Vec<u32>, mut passes: impl FnMut(u32) -> bool) {
    let (list, mut kept) = (&mut rows[..], 0);
    for at in 0..list.len() {
        let row = list[at];
        list[kept] = row;
        kept += usize::from(passes(row));
    }
    rows.truncate(kept);
}
