//! The errors of the library.

use std::ops::Range;

use crate::extension::DataType;
use crate::sql::parser::{Diagnostic, SourceText};

/// Why queries could not be compiled. `Display` shows the error as the command does, with the line of the query.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rendered}")]
pub struct CompileError {
    message: String,
    span: Option<Range<usize>>,
    rendered: String,
}

impl CompileError {
    pub(super) fn new(diagnostic: &Diagnostic, sources: &[SourceText]) -> CompileError {
        let span = diagnostic.span.filter(|span| span.source_index == 0).map(|span| span.start..span.end);
        CompileError { message: diagnostic.message.clone(), span, rendered: diagnostic.render(sources, false) }
    }

    /// Returns the cause in one line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns the bytes of the query text that the error points to, if it points into that text.
    pub fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }
}

/// Why an [`Engine`](crate::Engine) has refused some input. The engine is unchanged, and accepts further input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    #[error("the time {0} is not between 1970 and 2106, in nanoseconds since 1970")]
    TimeOutOfRange(i64),
    #[error("the frame has {0} bytes, and the limit is 16 MiB")]
    FrameTooLong(usize),
    #[error("no input is named `{0}`")]
    UnknownInput(String),
    #[error("the row has {found} values, but its input has {expected} columns")]
    WrongValueCount { expected: usize, found: usize },
    #[error("the column `{column}` has the type {expected}")]
    WrongType { column: String, expected: DataType },
    #[error("the engine has finished")]
    Finished,
}
