//! A result row with typed values, as the library returns it and as a registered sink receives it.

use std::fmt;
use std::sync::Arc;

use super::value::{DataType, Value};
use crate::types::{self, Batch, Type};

/// How far a row's values can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quality {
    /// No input was sampled or lost.
    Exact,
    /// The row was computed from a sample or a summary.
    Estimated,
    /// Input was lost in a way that scaling cannot correct.
    LowerBound,
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quality = match self {
            Quality::Exact => types::Quality::Exact,
            Quality::Estimated => types::Quality::Estimated,
            Quality::LowerBound => types::Quality::LowerBound,
        };
        f.pad(quality.name())
    }
}

/// What all the rows of one query share.
#[derive(Debug, PartialEq)]
pub(crate) struct RowHeader {
    query: String,
    columns: Vec<(String, DataType)>,
}

impl RowHeader {
    pub fn new(query: &str, columns: &[(String, Type)]) -> Arc<RowHeader> {
        let columns = columns.iter().map(|(name, ty)| (name.clone(), DataType::from_type(*ty))).collect();
        Arc::new(RowHeader { query: query.into(), columns })
    }
}

/// One result row.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    header: Arc<RowHeader>,
    values: Vec<Value<'static>>,
    quality: Quality,
    id: Option<u64>,
}

impl Row {
    /// Copies a row of `batch`, which begins with the header's columns.
    pub(crate) fn new(header: &Arc<RowHeader>, batch: &Batch, index: usize, id: Option<u64>) -> Row {
        let columns = header.columns.iter().zip(&batch.columns);
        let values =
            columns.map(|((_, ty), column)| Value::from_scalar(ty.to_type(), column.scalar(index)).into_owned());
        let quality = match batch.completeness.quality {
            types::Quality::Exact => Quality::Exact,
            types::Quality::Estimated => Quality::Estimated,
            types::Quality::LowerBound => Quality::LowerBound,
        };
        Row { header: header.clone(), values: values.collect(), quality, id }
    }

    /// Returns the name of the query or the alert that the row belongs to.
    pub fn query(&self) -> &str {
        &self.header.query
    }

    /// Returns the name and the type of each column.
    pub fn columns(&self) -> &[(String, DataType)] {
        &self.header.columns
    }

    /// Returns the value of each column.
    pub fn values(&self) -> &[Value<'static>] {
        &self.values
    }

    /// Returns the value of the column with this name, ignoring case.
    pub fn get(&self, column: &str) -> Option<&Value<'static>> {
        self.values.get(self.columns().iter().position(|(name, _)| name.eq_ignore_ascii_case(column))?)
    }

    pub fn quality(&self) -> Quality {
        self.quality
    }

    /// On an aggregator of a cluster, returns the row's id. A row that is repeated after a restart has the same id.
    pub fn id(&self) -> Option<u64> {
        self.id
    }
}
