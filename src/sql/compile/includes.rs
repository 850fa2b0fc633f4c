//! Loads the files that INCLUDE statements name, and puts the statements of all sources in order.
//!
//! A file is loaded once, however many files include it, and even if the command line names it too.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::sql::parser::ast::{Ident, Statement};
use crate::sql::parser::{self, Diagnostic, SourceKind, SourceText};

const MAX_INCLUDED_FILES: usize = 256;

/// Appends each file that the sources include, directly or indirectly, to `sources`, and records the inclusions.
///
/// The compiler refuses an INCLUDE that this function has not resolved, so untrusted text cannot read a file.
pub fn load_includes(sources: &mut Vec<SourceText>) -> Result<(), Diagnostic> {
    let max_sources = sources.len() + MAX_INCLUDED_FILES;
    let files = sources.iter().enumerate().filter(|(_, source)| source.kind == SourceKind::File);
    let mut index_by_path: HashMap<PathBuf, usize> =
        files.filter_map(|(index, source)| Some((Path::new(&source.origin).canonicalize().ok()?, index))).collect();

    let mut index = 0;
    while index < sources.len() {
        for statement in parser::parse(&sources[index].text, index)? {
            let Statement::Include(file) = statement else { continue };
            // A relative path starts at the directory of the including file.
            let path = Path::new(&sources[index].origin).parent().unwrap_or(Path::new("")).join(&file.text);
            let error =
                |reason: String| Diagnostic::new(file.span, format!("cannot include {}: {reason}", path.display()));
            let canonical_path = path.canonicalize().map_err(|reason| error(reason.to_string()))?;

            let included = *index_by_path.entry(canonical_path).or_insert(sources.len());
            if included == max_sources {
                return Err(error(format!("at most {MAX_INCLUDED_FILES} files can be included")));
            }
            if included == sources.len() {
                sources.push(SourceText::read(&path).map_err(|reason| error(reason.to_string()))?);
            }
            sources[index].includes.insert(file.span.start, included);
        }
        index += 1;
    }
    Ok(())
}

/// Returns the index of the source that an INCLUDE statement names.
pub fn included_source(sources: &[SourceText], file: &Ident) -> Result<usize, Diagnostic> {
    let included = sources[file.span.source_index].includes.get(&file.span.start);
    included.copied().ok_or_else(|| Diagnostic::new(file.span, "an ad hoc query cannot read a file"))
}

/// Parses all the sources. The statements of an included file come directly before the first INCLUDE that names it.
pub fn parse_in_order(sources: &[SourceText]) -> Result<Vec<Statement>, Diagnostic> {
    let mut statements = Vec::new();
    let mut is_parsed = vec![false; sources.len()];
    for root in 0..sources.len() {
        // Each entry has a source, the statement that included it, and its remaining statements.
        let mut stack = Vec::new();
        let mut enter = |index: usize, include: Option<Statement>| -> Result<_, Diagnostic> {
            let is_new = !std::mem::replace(&mut is_parsed[index], true);
            let own_statements = if is_new { parser::parse(&sources[index].text, index)? } else { Vec::new() };
            Ok((index, include, own_statements.into_iter()))
        };
        stack.push(enter(root, None)?);

        while let Some((_, _, remaining)) = stack.last_mut() {
            match remaining.next() {
                Some(Statement::Include(file)) => {
                    let included = included_source(sources, &file)?;
                    if stack.iter().any(|(index, ..)| *index == included) {
                        let message = format!("{} includes itself", sources[included].origin);
                        return Err(Diagnostic::new(file.span, message));
                    }
                    stack.push(enter(included, Some(Statement::Include(file)))?);
                }
                Some(statement) => statements.push(statement),
                None => statements.extend(stack.pop().and_then(|(_, include, _)| include)),
            }
        }
    }
    Ok(statements)
}
