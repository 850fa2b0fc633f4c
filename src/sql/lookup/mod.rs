//! The reference data that queries look values up in: TABLE files and GeoIP databases.
//!
//! A table file is usually a spreadsheet export or a published list, so the reader detects whatever the table's
//! [`TableSchema`] does not state. Loading a [`LookupTable`] has these steps:
//!
//! | File | Step |
//! |---|---|
//! | `records.rs`, `header.rs` | Split delimited text into cells, and find its header. |
//! | `json.rs` | Flattens JSON into the same form, which is that of `text_table.rs`. |
//! | `address_layout.rs` | Recognises a network that is written in two columns. |
//! | `binding.rs` | Matches the declared columns with the file's columns. |
//! | `column_types.rs` | Infers the type of each column, and converts its cells. |
//! | `table.rs` | Runs these steps. |
//!
//! All the steps use `cell_text.rs` to recognise addresses, numbers and missing values.
//!
//! A [`LookupIndex`] finds the row for a key, by equality or by longest-prefix match. [`GeoIp`] reads databases in
//! MaxMind's format.

mod address_layout;
mod binding;
mod cell_text;
mod column_types;
mod domain_index;
mod geoip;
mod header;
mod index;
mod json;
mod prefix_table;
mod records;
mod schema;
mod table;
#[cfg(test)]
mod tests;
mod text_table;

pub use cell_text::is_missing_value;
pub use domain_index::DomainIndex;
pub use geoip::{GeoIp, GeoIpField};
pub use index::LookupIndex;
pub use prefix_table::PrefixTable;
pub use schema::{AddressLayout, ColumnSpec, ColumnType, KeptDuplicate, TableFormat, TableSchema};
pub use table::{FileTable, LookupTable, TableColumn};
