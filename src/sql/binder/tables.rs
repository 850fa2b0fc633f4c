//! The TABLE declarations of all the query files, and the expressions that search a table.
//!
//! A table is loaded when the queries are compiled. A search is an ordinary expression that holds a reference to the
//! table, so it runs in the low level and needs no stage. A search has two steps: one call finds the row number, and
//! further calls read the columns of that row.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::typing::{self, BindResult};
use super::unique_names::make_names_unique;
use crate::sql::logical::{Relation, SchemaColumn};
use crate::sql::lookup::{LookupIndex, LookupTable};
use crate::sql::parser::ast::Ident;
use crate::sql::parser::{Diagnostic, SourceText, Span};
use crate::sql::physical::Expr;
use crate::sql::scalar::ScalarCall;
use crate::threads::Unpoisoned;
use crate::types::{ScalarRef, Type};

/// Stands for the path of a table whose rows come from its DEFAULT clause.
const DEFAULT_ROWS_PATH: &str = "<default>";

/// The parts of a TABLE statement.
pub struct TableDeclaration<'a> {
    pub name: &'a Ident,
    /// Column names that replace the names in the file's header.
    pub columns: &'a [Ident],
    /// The path after FROM.
    pub file: Option<&'a Ident>,
    /// The text after DEFAULT.
    pub default_rows: Option<&'a str>,
}

/// Every declared table, in the order of the text.
#[derive(Default)]
pub struct TableCatalog {
    tables: Vec<Arc<LoadedTable>>,
}

/// A declared table with its rows.
pub struct LoadedTable {
    name: String,
    path: PathBuf,
    contents: LookupTable,
    /// The indexes built so far. All searches of the same kind in the same column share an index.
    indexes: Mutex<HashMap<IndexKey, Arc<LookupIndex>>>,
}

/// Identifies an index of a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct IndexKey {
    column: usize,
    /// Whether the index finds the longest prefix that contains an address, instead of an equal value.
    is_by_prefix: bool,
}

impl TableCatalog {
    /// Declares a table and loads its rows. The last entry for its name in `overrides`, the `--table` flags, replaces
    /// both the file and the DEFAULT rows of the declaration.
    pub fn declare(
        &mut self,
        declaration: TableDeclaration,
        overrides: &[(String, String)],
        sources: &[SourceText],
    ) -> Result<(), Diagnostic> {
        let TableDeclaration { name, columns, file, default_rows } = declaration;
        let override_path =
            overrides.iter().rfind(|(table, _)| name.matches(table)).map(|(_, path)| PathBuf::from(path));
        let default_rows = default_rows.filter(|_| override_path.is_none());
        let path = if let Some(path) = override_path {
            path
        } else if let Some(file) = file {
            // A relative path starts at the directory of the query file.
            let directory = Path::new(&sources[name.span.source_index].origin).parent().unwrap_or(Path::new(""));
            directory.join(&file.text)
        } else if default_rows.is_some() {
            PathBuf::from(DEFAULT_ROWS_PATH)
        } else {
            return Err(Diagnostic::new(name.span, format!("the table `{}` has no file", name.text))
                .with_help(format!("add `FROM 'file.csv'`, or pass `--table {}=FILE`", name.text)));
        };

        if let Some(existing) = self.find(name) {
            // Each query file can declare the tables that it uses, so a repeated declaration is accepted if it matches
            // the first, or if it only supplies default rows.
            let is_same = existing.path == path
                && columns.iter().zip(&existing.contents.names).all(|(column, existing)| column.matches(existing));
            if is_same || default_rows.is_some() {
                return Ok(());
            }
            return Err(Diagnostic::new(name.span, format!("another table is already named `{}`", name.text)));
        }

        let column_names: Vec<String> = columns.iter().map(|column| column.text.clone()).collect();
        let loaded = match default_rows {
            Some(text) => LookupTable::parse(text, &column_names),
            None => LookupTable::read(&path, &column_names),
        };
        let mut contents = loaded.map_err(|reason| {
            let span = file.unwrap_or(name).span;
            let error = Diagnostic::new(span, format!("cannot read the table {}: {reason}", path.display()));
            if default_rows.is_some() || path.exists() {
                error
            } else {
                error.with_help("a table must be a CSV file, or a file with one prefix on each line")
            }
        })?;
        contents.names = make_names_unique(contents.names);
        self.tables.push(Arc::new(LoadedTable { name: name.text.clone(), path, contents, indexes: Mutex::default() }));
        Ok(())
    }

    /// Rejects a `--table` that no file declares, because a misspelt name would otherwise be ignored silently.
    pub fn check_overrides(&self, overrides: &[(String, String)]) -> Result<(), Diagnostic> {
        for (name, _) in overrides {
            if !self.names().any(|declared| declared.eq_ignore_ascii_case(name)) {
                let error = Diagnostic::without_span(format!("--table {name}: no TABLE has that name"));
                return Err(error.with_suggestion(name, self.names()));
            }
        }
        Ok(())
    }

    pub fn find(&self, name: &Ident) -> Option<Arc<LoadedTable>> {
        self.tables.iter().find(|table| name.matches(&table.name)).cloned()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(|table| table.name.as_str())
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.tables.iter().map(|table| table.path.clone()).collect()
    }

    /// Returns the memory of each table and its indexes, by the table's name.
    pub fn memory_bytes(&self) -> BTreeMap<String, usize> {
        let table_bytes = |table: &LoadedTable| {
            let index_bytes: usize = table.indexes.lock().unpoisoned().values().map(|index| index.bytes()).sum();
            table.contents.bytes() + index_bytes
        };
        self.tables.iter().map(|table| (table.name.clone(), table_bytes(table))).collect()
    }

    /// Returns a warning for each table whose file has no rows. An empty file can be intended, but it can also be the
    /// result of a failed export.
    pub fn empty_file_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for table in &self.tables {
            if table.contents.columns[0].len() == 0 && table.path != Path::new(DEFAULT_ROWS_PATH) {
                let path = table.path.display();
                warnings.push(format!("the table `{}` has no rows in {path}, so nothing matches it", table.name));
            }
        }
        warnings
    }
}

impl LoadedTable {
    /// The table as an input of FROM. The relation has a schema but no branches, because no rows flow from a table.
    pub fn relation(&self) -> Relation {
        let LookupTable { names, columns, .. } = &self.contents;
        let schema = names.iter().zip(columns).map(|(name, column)| SchemaColumn::new(name.clone(), column.ty));
        Relation { schema: schema.collect(), branches: Vec::new(), is_windowed: true }
    }

    /// Whether searching `column` for a value of type `key_type` is a longest-prefix match.
    fn is_prefix_search(&self, column: usize, key_type: Type) -> bool {
        key_type == Type::Address && self.contents.columns[column].ty == Type::Prefix
    }

    /// The index for searching `column` for values of type `key_type`. The index is built on first use.
    fn index(&self, column: usize, key_type: Type) -> Arc<LookupIndex> {
        let is_by_prefix = self.is_prefix_search(column, key_type);
        let mut indexes = self.indexes.lock().unpoisoned();
        indexes
            .entry(IndexKey { column, is_by_prefix })
            .or_insert_with(|| Arc::new(LookupIndex::new(&self.contents, column, is_by_prefix)))
            .clone()
    }

    /// An expression for the number of the row in which `column` equals `key`, or is the longest prefix that contains
    /// `key`. The expression is NULL if no row matches.
    fn find_row(&self, column: usize, key: Expr) -> Expr {
        let index = self.index(column, key.ty());
        let name = format!("row of {}.{}", self.name, self.contents.names[column]);
        let matching_keys = index.matching_keys(key.ty());
        let search = ScalarCall::new(&name, move |arguments, out| index.find_rows(arguments[0], out));
        let search = search.with_matching_keys(matching_keys);
        Expr::call(search, vec![key], Type::Integer)
    }

    /// Like [`Self::find_row`], but fails if two different rows have the same key. A join needs this check, because it
    /// returns only one row of the table for each input row.
    pub fn find_unique_row(&self, column: usize, key: Expr, span: Span) -> BindResult {
        if let Some([first_line, second_line]) = self.index(column, key.ty()).conflicting_lines {
            let message = format!(
                "lines {first_line} and {second_line} of {} have the same {} but differ in other columns",
                self.path.display(),
                self.contents.names[column],
            );
            return Err(Diagnostic::new(span, message)
                .with_help("a join can match only one row of a table, so remove one of these lines"));
        }
        Ok(self.find_row(column, key))
    }

    /// An expression for the value of `column` in the row that `row_number` selects. The expression is NULL where
    /// `row_number` is NULL.
    pub fn value_in_row(self: &Arc<Self>, column: usize, row_number: Expr) -> Expr {
        let table = Arc::clone(self);
        let name = format!("{}.{}", self.name, self.contents.names[column]);
        let fetch = ScalarCall::new(&name, move |arguments, out| {
            let row_numbers = arguments[0];
            let values = &table.contents.columns[column];
            if values.len() == 0 {
                return out.fill_constant(values.ty, ScalarRef::Null, row_numbers.len());
            }
            let rows: Vec<u32> = row_numbers.words.iter().map(|&row| row as u32).collect();
            out.append(values, &rows);
            out.propagate_nulls_from(row_numbers);
        });
        Expr::call(fetch, vec![row_number], self.contents.columns[column].ty)
    }

    /// Binds `value IN table.column`. For `value IN table`, `column_name` is `None`, and the first column of a suitable
    /// type is searched. The result is NULL if `value` is NULL.
    pub fn bind_in(&self, value: Expr, column_name: Option<&Ident>, span: Span) -> BindResult {
        if value.ty() == Type::Prefix {
            return Err(Diagnostic::new(span, "cannot search a table for a prefix")
                .with_help("search for an address instead; `network(...)` returns the first address of a prefix"));
        }
        let LookupTable { names, columns, .. } = &self.contents;
        let searched = (0..names.len())
            .filter(|&column| column_name.is_none_or(|name| name.matches(&names[column])))
            .find(|&column| columns[column].ty == value.ty() || self.is_prefix_search(column, value.ty()));
        let Some(column) = searched else {
            let available: Vec<String> =
                names.iter().zip(columns).map(|(name, column)| format!("{name} ({})", column.ty)).collect();
            let quoted_name = column_name.map_or(String::new(), |name| format!(" `{}`", name.text));
            let message = format!(
                "the table `{}` has no column{quoted_name} that can be searched for {}",
                self.name,
                value.ty().with_article(),
            );
            return Err(Diagnostic::new(span, message).with_help(format!("its columns are {}", available.join(", "))));
        };
        let is_found = typing::is_not_null(self.find_row(column, value.clone()));
        Ok(typing::null_unless(typing::is_not_null(value), is_found))
    }
}
