//! The texts that are compiled together.

use std::collections::BTreeMap;
use std::path::Path;

use crate::storage::text_file::{self, TextError};

const MAX_FILE_MIB: u64 = 4;

/// Where a source text comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    /// The text's origin is the path of its file.
    File,
    BuiltinSet,
    /// The command line, the console or a program has supplied the text.
    Text,
}

/// The contents of a query file, or other text that an error can point into.
pub struct SourceText {
    /// The name that error messages show: a path, or a placeholder such as `<query>`.
    pub origin: String,
    /// The name that a bare SELECT in this text gets. For a file, this is the file name without its extension.
    pub default_query_name: String,
    pub text: String,
    pub kind: SourceKind,
    /// The index of the source that each INCLUDE names, by the position of its file name in `text`.
    pub includes: BTreeMap<usize, usize>,
}

impl SourceText {
    pub fn new(origin: &str, default_query_name: &str, text: &str) -> SourceText {
        SourceText {
            origin: origin.into(),
            default_query_name: default_query_name.into(),
            text: text.into(),
            kind: SourceKind::Text,
            includes: BTreeMap::new(),
        }
    }

    /// Reads and decodes a file.
    pub fn read(path: &Path) -> Result<SourceText, TextError> {
        let text = text_file::read(path, MAX_FILE_MIB)?;
        // The stem becomes the name of an unnamed query and appears in the output, so it must have no control characters.
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace(char::is_control, "_");
        Ok(SourceText { kind: SourceKind::File, ..SourceText::new(&path.display().to_string(), &stem, &text) })
    }
}
