//! A batch of rows, stored as columns. Operators process batches, and threads exchange them.
//!
//! A subset of a batch's rows is passed around as a list of `u32` row indexes, so that a filter does not have to copy
//! the columns.

use super::column::Column;
use super::quality::Completeness;
use super::time::Interval;
use super::value::Type;

/// Some rows, and the metadata that applies to all of them.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Batch {
    /// The number of rows. It is stored separately because a batch may have no columns.
    pub len: usize,
    pub columns: Vec<Column>,
    /// The event time of the rows. For rows from packets, this covers the packets' timestamps. For the results of a
    /// window, this is the window's last nanosecond.
    pub times: Interval,
    /// The number of original rows that each row represents. It is N in a sample of 1 in N, and otherwise 1.
    pub weight: u64,
    pub completeness: Completeness,
    /// Whether the rows have already been pre-aggregated, and so are partial results and not raw input.
    pub is_partial: bool,
}

impl Default for Batch {
    fn default() -> Self {
        Batch {
            len: 0,
            columns: Vec::new(),
            times: Interval::default(),
            weight: 1,
            completeness: Completeness::EXACT,
            is_partial: false,
        }
    }
}

impl Batch {
    /// Empties the batch and gives it columns of these types, reusing its buffers. All metadata except `times` returns
    /// to its default.
    pub fn reset(&mut self, types: impl ExactSizeIterator<Item = Type>) {
        self.columns.resize_with(types.len(), Column::default);
        for (column, ty) in self.columns.iter_mut().zip(types) {
            column.reset(ty);
        }
        self.len = 0;
        self.weight = 1;
        self.completeness = Completeness::EXACT;
        self.is_partial = false;
    }

    /// Appends the given rows of `sources`. An empty batch is first [reset](Self::reset) to the types of `sources`.
    pub fn append(&mut self, sources: &[&Column], rows: &[u32]) {
        if self.len == 0 {
            self.reset(sources.iter().map(|source| source.ty));
        }
        // An operator may leave a column empty if nothing reads it.
        for (column, source) in self.columns.iter_mut().zip(sources).filter(|(_, source)| source.len() > 0) {
            column.append(source, rows);
        }
        self.len += rows.len();
    }

    /// Resets the batch, and fills it with the given rows of `sources`.
    pub fn gather(&mut self, sources: &[&Column], rows: &[u32]) {
        self.len = 0;
        self.append(sources, rows);
    }

    /// Returns a reference to each column, which is the form in which kernels and operators take their input.
    pub fn column_refs(&self) -> Vec<&Column> {
        self.columns.iter().collect()
    }

    /// Returns the indexes of all rows.
    pub fn all_rows(&self) -> Vec<u32> {
        (0..self.len as u32).collect()
    }

    /// Returns the memory that the columns occupy, including their unused capacity.
    pub fn allocated_bytes(&self) -> usize {
        self.columns.iter().map(|column| size_of::<Column>() + column.allocated_bytes()).sum()
    }
}

/// Keeps the row indexes for which `predicate` is true, in their original order.
///
/// Unlike [`Vec::retain`], this does not branch on the predicate's result, which is often unpredictable.
#[inline(always)]
pub fn keep_if<T: Copy>(rows: &mut Vec<T>, mut predicate: impl FnMut(T) -> bool) {
    let slice = &mut rows[..];
    let mut kept = 0;
    for index in 0..slice.len() {
        let row = slice[index];
        // Every row is written. A rejected row does not advance `kept`, so the next row overwrites it.
        slice[kept] = row;
        kept += usize::from(predicate(row));
    }
    rows.truncate(kept);
}
