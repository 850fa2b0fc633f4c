//! Accounts for the memory that compiling the queries allocates: the compiled patterns and the computed strings.
//!
//! A few kilobytes of GSQL can describe gigabytes of either. Compilation therefore fails as soon as they exceed their
//! share of the memory limit.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Expr, MemoryLimit};
use crate::sql::scalar::pattern::{self, Regex};
use crate::types::ScalarRef;

/// The range of the size of a pattern's search cache. A search is correct with any size, and slower with a small one.
const MIN_CACHE_BYTES: usize = 8 << 10;
const MAX_CACHE_BYTES: usize = 2 << 20;
/// A pattern's caches get at most the unused part of the budget divided by this number.
const UNUSED_BYTES_PER_CACHE_BYTE: usize = 256;
/// A shorter computed string is not counted, because the size of the query text bounds the total of such strings.
const MIN_COUNTED_STRING_BYTES: usize = 1024;

#[derive(Default)]
pub struct CompileMemory {
    limit: MemoryLimit,
    used_bytes: Cell<usize>,
    /// The compiled patterns by their text and options. A pattern that occurs twice is compiled once.
    patterns: RefCell<HashMap<(String, String), Arc<Regex>>>,
}

impl CompileMemory {
    pub fn new(limit: MemoryLimit) -> CompileMemory {
        CompileMemory { limit, ..CompileMemory::default() }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.get()
    }

    /// Compiles a regular expression. `options` has a letter for each flag, such as `i` to ignore case.
    pub fn compile_regex(&self, text: &str, options: &str, span: Span) -> Result<Arc<Regex>, Diagnostic> {
        let key = (text.to_owned(), options.to_owned());
        if let Some(regex) = self.patterns.borrow().get(&key) {
            return Ok(regex.clone());
        }
        // Large caches use only the first half of the budget, so that they leave room for many more patterns.
        let unused_bytes = (self.budget_bytes() / 2).saturating_sub(self.used_bytes());
        let cache_bytes =
            (unused_bytes / UNUSED_BYTES_PER_CACHE_BYTE / self.limit.workers).clamp(MIN_CACHE_BYTES, MAX_CACHE_BYTES);
        let regex = pattern::compile(text, options, cache_bytes)
            .map_err(|reason| Diagnostic::new(span, format!("this pattern is invalid: {reason}")))?;
        // Each worker has a cache for each direction of search, and state in proportion to the size of the pattern.
        let worker_bytes = 2 * cache_bytes + regex.memory_usage();
        self.add(regex.memory_usage() + self.limit.workers * worker_bytes, span)?;
        Ok(self.patterns.borrow_mut().entry(key).or_insert(Arc::new(regex)).clone())
    }

    /// Counts the result of a function if it is a long constant string.
    pub fn count_computed_string(&self, expr: &Expr, span: Span) -> Result<(), Diagnostic> {
        match expr.as_constant().map(|value| value.as_scalar()) {
            Some(ScalarRef::Bytes(bytes)) if bytes.len() >= MIN_COUNTED_STRING_BYTES => self.add(bytes.len(), span),
            _ => Ok(()),
        }
    }

    fn budget_bytes(&self) -> usize {
        self.limit.bytes / 2
    }

    fn add(&self, bytes: usize, span: Span) -> Result<(), Diagnostic> {
        self.used_bytes.set(self.used_bytes() + bytes);
        if self.used_bytes() <= self.budget_bytes() {
            return Ok(());
        }
        let message = format!("the patterns and constant strings up to here need more than half of {}", self.limit);
        Err(Diagnostic::new(span, message)
            .with_help(format!("use fewer or smaller patterns and strings, or raise {}", self.limit.flag)))
    }
}
