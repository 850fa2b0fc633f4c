//! The description of a file's columns that wireql stores in the footer. The serialised names must not change.

use serde::{Deserialize, Serialize};

use crate::types::Type;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnLayout {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
}

impl ColumnLayout {
    pub fn new(name: &str, ty: Type) -> ColumnLayout {
        ColumnLayout { name: name.into(), ty }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileLayout {
    pub version: u64,
    pub columns: Vec<ColumnLayout>,
    /// The name of the column that has each row's time, if there is one.
    pub time_column: Option<String>,
    /// Every row's time is a multiple of this length.
    pub period_ns: i64,
}

impl FileLayout {
    pub const VERSION: u64 = 1;
    pub(super) const METADATA_KEY: &str = "wireql";

    pub fn new(columns: Vec<ColumnLayout>, time_column: Option<String>, period_ns: i64) -> FileLayout {
        FileLayout { version: FileLayout::VERSION, columns, time_column, period_ns }
    }
}
