//! Reads a query file or a settings file.

use std::path::Path;

use super::Failure;
use crate::sql::parser::SourceText;
use crate::storage::text_file::{self, TextError};

const MAX_MIB: u64 = 4;

pub fn read(path: &Path) -> Result<SourceText, Failure> {
    let text = text_file::read(path, MAX_MIB).map_err(|error| {
        let hint = if matches!(error, TextError::Binary) { "; a capture goes after -r" } else { "" };
        Failure::usage(format_args!("cannot read {}: {error}{hint}", path.display()))
    })?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace(char::is_control, "_");
    Ok(SourceText { origin: path.display().to_string(), stem, text })
}
