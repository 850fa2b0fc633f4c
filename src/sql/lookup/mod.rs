//! The reference data that queries look values up in: TABLE files and GeoIP databases.
//!
//! A table file is usually a spreadsheet export or a list of prefixes, so the reader detects its format. Loading a
//! [`LookupTable`] has these steps:
//!
//! | File | Step |
//! |---|---|
//! | `records.rs` | Detects the delimiter, removes comments, and splits the text into records of cells. |
//! | `layout.rs` | Finds the header, and separates the data rows from any title above them. |
//! | `column_types.rs` | Infers the type of each column, and converts its cells. |
//! | `table.rs` | Runs these steps, and names the columns. |
//!
//! All the steps use `cell_text.rs` to recognise addresses, numbers and missing values.
//!
//! A [`LookupIndex`] finds the row for a key, by equality or by longest-prefix match. [`GeoIp`] reads databases in
//! MaxMind's format.

mod cell_text;
mod column_types;
mod geoip;
mod index;
mod layout;
mod records;
mod table;
#[cfg(test)]
mod tests;

pub use geoip::{GeoIp, GeoIpField};
pub use index::LookupIndex;
pub use table::LookupTable;
