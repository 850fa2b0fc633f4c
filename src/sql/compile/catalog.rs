//! The names of all the queries, and the dependencies between them.
//!
//! All the files share one namespace for queries and tables, in which case is ignored. A query can read another query
//! from any file, regardless of the order of their definitions. A *bare SELECT* is a query without a name.

use std::collections::HashMap;

use crate::packet::{FileSchema, Stream};
use crate::sql::binder::{Definitions, Globals, make_names_unique};
use crate::sql::parser::ast::{Ident, Query};
use crate::sql::parser::{Diagnostic, SourceKind, SourceText, Span};
use crate::sql::planner::external_inputs;

const MAX_QUERIES: usize = 2048;

/// An index into [`QueryCatalog::queries`].
pub type QueryId = usize;

/// The queries of all the files, with their names and dependencies.
pub struct QueryCatalog {
    /// The named queries in the order of the text, followed by the bare SELECTs. There is at least one query.
    pub queries: Vec<Query>,
    /// The name of each query. A bare SELECT is named after its file.
    pub names: Vec<String>,
    /// For each query, the other queries that it reads.
    dependencies: Vec<Vec<Dependency>>,
    id_by_lowercase_name: HashMap<String, QueryId>,
    table_names: Vec<String>,
    /// The name of each of [`CompileOptions::files`](super::CompileOptions::files).
    file_names: Vec<String>,
    definitions: Definitions,
    source_kinds: Vec<SourceKind>,
}

/// What a name in FROM refers to, if it is not a table or a WITH query.
pub enum NamedInput {
    Stream(&'static Stream),
    Query(QueryId),
    /// The history store or the file with this index.
    File(usize),
}

/// A reference to another query in a FROM clause.
struct Dependency {
    query: QueryId,
    span: Span,
}

impl QueryCatalog {
    /// Names the queries, and resolves the names of the streams and queries that they read.
    pub fn new(
        mut queries: Vec<Query>,
        sources: &[SourceText],
        globals: &Globals,
        files: &[FileSchema],
    ) -> Result<QueryCatalog, Diagnostic> {
        if queries.is_empty() {
            let origins: Vec<&str> = sources.iter().map(|source| source.origin.as_str()).collect();
            return Err(Diagnostic::without_span(format!("there is no query in {}", origins.join(", "))));
        }
        if let Some(query) = queries.get(MAX_QUERIES) {
            return Err(Diagnostic::new(query.select.span, format!("there may be at most {MAX_QUERIES} queries")));
        }

        // The named queries go first, so that a bare SELECT is renamed if its name collides. The sort is stable.
        queries.sort_by_key(|query| query.name.is_none());
        let table_names: Vec<String> = globals.tables.names().map(String::from).collect();
        let names = assign_names(&queries, &table_names, sources)?;
        let id_by_lowercase_name = names.iter().enumerate().map(|(id, name)| (name.to_ascii_lowercase(), id)).collect();

        let file_names = files.iter().map(|file| file.name.clone()).collect();
        let mut catalog = QueryCatalog {
            queries,
            names,
            dependencies: Vec::new(),
            id_by_lowercase_name,
            table_names,
            file_names,
            definitions: globals.definitions.clone(),
            source_kinds: globals.source_kinds.clone(),
        };
        catalog.dependencies = catalog.ids().map(|id| catalog.find_dependencies(id)).collect::<Result<_, _>>()?;
        Ok(catalog)
    }

    pub fn ids(&self) -> std::ops::Range<QueryId> {
        0..self.queries.len()
    }

    pub fn find(&self, name: &str) -> Option<QueryId> {
        self.id_by_lowercase_name.get(&name.to_ascii_lowercase()).copied()
    }

    /// The queries that `reader` reads directly.
    pub fn queries_read_by(&self, reader: QueryId) -> impl Iterator<Item = QueryId> {
        self.dependencies[reader].iter().map(|dependency| dependency.query)
    }

    fn is_table(&self, name: &Ident) -> bool {
        self.table_names.iter().any(|table| name.matches(table))
    }

    fn find_dependencies(&self, reader: QueryId) -> Result<Vec<Dependency>, Diagnostic> {
        let mut dependencies = Vec::new();
        for name in external_inputs(&self.queries[reader].select) {
            if !self.is_table(name)
                && let NamedInput::Query(query) = self.resolve(reader, name)?
            {
                dependencies.push(Dependency { query, span: name.span });
            }
        }
        Ok(dependencies)
    }

    /// Resolves a name in the FROM clause of `reader`. The name must refer to a stream or a query.
    ///
    /// The name of a table is an error, even if a stream has the same name.
    pub fn resolve(&self, reader: QueryId, name: &Ident) -> Result<NamedInput, Diagnostic> {
        let is_in_builtin_set = self.source_kinds[name.span.source_index] == SourceKind::BuiltinSet;
        let stream = self.definitions.find_stream(name, is_in_builtin_set);
        // A user's query or table that is named like a newer stream must not change what a built-in set reads.
        if let Some(stream) = stream.filter(|stream| is_in_builtin_set && stream.yields_to_queries()) {
            return Ok(NamedInput::Stream(stream));
        }

        let stream = stream.filter(|_| !self.is_table(name));
        let query = self.find(&name.text);
        let is_hidden =
            self.is_table(name) || query.is_some_and(|query| query != reader && self.queries[query].name.is_some());
        if let Some(file) = self.file_names.iter().position(|file| name.matches(file)).filter(|_| !is_hidden) {
            return Ok(NamedInput::File(file));
        }
        match (stream, query) {
            // The stream takes precedence in `QUERY dns: SELECT ... FROM DNS`, and over a bare SELECT in `dns.gsql`. In
            // any other case, the reference is ambiguous.
            (Some(stream), Some(query)) if query != reader && stream.yields_to_queries() => {
                Ok(NamedInput::Query(query))
            }
            (Some(_), Some(query)) if query != reader && self.queries[query].name.is_some() => {
                Err(Diagnostic::new(name.span, format!("`{}` is both a stream and a query", name.text))
                    .with_help("rename the query"))
            }
            (Some(stream), _) => Ok(NamedInput::Stream(stream)),
            (None, Some(query)) => Ok(NamedInput::Query(query)),
            (None, None) => {
                let streams: Vec<&str> = self.definitions.all_streams().map(|stream| stream.name).collect();
                let other_queries = self.names.iter().filter(|other| **other != self.names[reader]);
                let user_defined = other_queries.chain(&self.table_names).chain(&self.file_names).map(String::as_str);
                let help = if self.file_names.is_empty() {
                    format!("the streams are {}", streams.join(", "))
                } else {
                    format!("the streams are {}", self.file_names.join(", "))
                };
                Err(Diagnostic::new(name.span, format!("no stream or query is named `{}`", name.text))
                    .with_help(help)
                    .with_suggestion(&name.text, streams.iter().copied().chain(user_defined)))
            }
        }
    }

    /// Sorts the queries so that each comes after all the queries that it reads. Fails if there is a cycle.
    pub fn dependency_order(&self) -> Result<Vec<QueryId>, Diagnostic> {
        let mut order = Vec::new();
        let mut is_ordered = vec![false; self.queries.len()];
        for root in self.ids() {
            if is_ordered[root] {
                continue;
            }
            // This depth-first search keeps its own stack, because a chain of queries can be very long.
            let mut path = vec![root];
            while let Some(&query) = path.last() {
                let Some(next) = self.dependencies[query].iter().find(|dependency| !is_ordered[dependency.query])
                else {
                    is_ordered[query] = true;
                    order.push(query);
                    path.pop();
                    continue;
                };
                if let Some(cycle_start) = path.iter().position(|&earlier| earlier == next.query) {
                    let cycle: Vec<&str> =
                        path[cycle_start..].iter().chain([&next.query]).map(|&id| self.names[id].as_str()).collect();
                    return Err(
                        Diagnostic::new(next.span, "a query cannot read its own rows").with_help(cycle.join(" reads "))
                    );
                }
                path.push(next.query);
            }
        }
        Ok(order)
    }
}

/// Returns a unique name for each query. A bare SELECT gets a numbered name if its file's name is taken, but a
/// collision between explicit names is an error.
fn assign_names(queries: &[Query], table_names: &[String], sources: &[SourceText]) -> Result<Vec<String>, Diagnostic> {
    let mut all_names = table_names.to_vec();
    for query in queries {
        all_names.push(match &query.name {
            Some(name) => name.text.clone(),
            None => sources[query.select.span.source_index].default_query_name.clone(),
        });
    }
    let names = make_names_unique(all_names).split_off(table_names.len());

    for (query, assigned) in queries.iter().zip(&names) {
        if let Some(name) = &query.name
            && name.text != *assigned
        {
            return Err(Diagnostic::new(
                name.span,
                format!("another query or a table is already named `{}`", name.text),
            )
            .with_help(
                "all query files share one namespace; to replace a built-in set from `detectors`, \
                     give your file the same name as that set",
            ));
        }
    }
    Ok(names)
}
