//! Reads a query file or a config file.

use std::path::Path;

use super::failure::Failure;
use crate::sql::parser::SourceText;
use crate::storage::text_file::TextError;

/// Reads and decodes the file, and keeps its name for error messages.
pub fn read(path: &Path) -> Result<SourceText, Failure> {
    SourceText::read(path).map_err(|error| {
        // A binary file is most likely a capture file that was passed without `-r`.
        let hint = if matches!(error, TextError::Binary) { "; to read a capture file, put -r before it" } else { "" };
        Failure::usage(format_args!("cannot read {}: {error}{hint}", path.display()))
    })
}
