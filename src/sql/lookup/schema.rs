//! What a TABLE statement states about its file. Whatever it leaves out is detected.

use crate::types::Type;

#[derive(Clone, Debug, Default)]
pub struct TableSchema {
    /// If this is empty, the table has all the columns of the file.
    pub columns: Vec<ColumnSpec>,
    /// Further columns, which are optional and have no position. A name can be listed more than once.
    pub named_columns: Vec<ColumnSpec>,
    pub format: TableFormat,
}

#[derive(Clone, Debug)]
pub struct ColumnSpec {
    pub name: String,
    pub ty: Option<ColumnType>,
    /// Whether the file's header may lack the column, which is then NULL.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// Integers, or floats if any value has a fraction.
    Number,
    Exactly(Type),
}

impl ColumnType {
    pub const NAMES: [(&str, ColumnType); 9] = [
        ("prefix", ColumnType::Exactly(Type::Prefix)),
        ("address", ColumnType::Exactly(Type::Address)),
        ("number", ColumnType::Number),
        ("integer", ColumnType::Exactly(Type::Integer)),
        ("int", ColumnType::Exactly(Type::Integer)),
        ("float", ColumnType::Exactly(Type::Float)),
        ("boolean", ColumnType::Exactly(Type::Boolean)),
        ("string", ColumnType::Exactly(Type::String)),
        ("text", ColumnType::Exactly(Type::String)),
    ];
}

/// The options after WITH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableFormat {
    pub has_header: Option<bool>,
    /// A space stands for any run of spaces and tabs.
    pub delimiter: Option<char>,
    pub layout: Option<AddressLayout>,
    pub duplicates: Option<KeptDuplicate>,
}

/// Which of several rows with the same key a join matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeptDuplicate {
    First,
    Last,
}

/// The meaning of the column that follows the first column of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressLayout {
    /// The column holds the last address of a range.
    Range,
    /// The column holds a netmask or a prefix length.
    Mask,
    /// The column is unrelated.
    Columns,
}

impl AddressLayout {
    pub const NAMES: [(&str, AddressLayout); 3] =
        [("range", AddressLayout::Range), ("mask", AddressLayout::Mask), ("columns", AddressLayout::Columns)];
}
