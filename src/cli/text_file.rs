//! Reads a query file or a config file.

use std::path::Path;

use super::failure::Failure;
use crate::sql::parser::SourceText;
use crate::storage::text_file::{self, TextError};

const MAX_FILE_MIB: u64 = 4;

/// Reads and decodes the file, and keeps its name for error messages.
pub fn read(path: &Path) -> Result<SourceText, Failure> {
    let text = text_file::read(path, MAX_FILE_MIB).map_err(|error| {
        // A binary file is most likely a capture file that was passed without `-r`.
        let hint = if matches!(error, TextError::Binary) { "; to read a capture file, put -r before it" } else { "" };
        Failure::usage(format_args!("cannot read {}: {error}{hint}", path.display()))
    })?;
    // The stem becomes the name of an unnamed query and appears in the output, so it must have no control characters.
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace(char::is_control, "_");
    Ok(SourceText { origin: path.display().to_string(), default_query_name: stem, text })
}
