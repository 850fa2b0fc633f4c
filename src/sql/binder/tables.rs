//! The TABLE declarations of all the query files, and the expressions that search a table.
//!
//! A table is loaded when the queries are compiled. A search is an ordinary expression that holds a reference to the
//! table, so it runs in the low level and needs no stage. A search has two steps: one call finds the row number, and
//! further calls read the columns of that row.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::typing::{self, BindResult};
use super::unique_names::make_names_unique;
use crate::sql::logical::{Relation, SchemaColumn};
use crate::sql::lookup::{
    DomainIndex, FileTable, LookupIndex, LookupTable, PrefixTable, TableColumn, TableFormat, TableSchema,
};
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
    pub schema: TableSchema,
    /// The options for a file, which can come from another declaration of the same table.
    pub file_format: TableFormat,
    /// The path after FROM.
    pub file: Option<&'a Ident>,
    /// The text after DEFAULT.
    pub default_rows: Option<&'a str>,
}

/// Every declared table, in the order of the text.
#[derive(Default)]
pub struct TableCatalog {
    tables: Vec<Arc<LoadedTable>>,
    /// Whether some tables come from the run of an ad hoc query, so that a declaration needs no file.
    pub has_inherited_tables: bool,
}

/// A declared table with its rows.
pub struct LoadedTable {
    name: String,
    path: PathBuf,
    contents: Arc<LookupTable>,
    /// The indexes built so far. All searches of the same kind in the same column share an index.
    indexes: Mutex<HashMap<IndexKey, Arc<LookupIndex>>>,
    /// The indexes for `domain_suffix`, by column.
    domain_indexes: Mutex<HashMap<usize, Arc<DomainIndex>>>,
}

/// Identifies an index of a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct IndexKey {
    column: usize,
    /// Whether the index finds the longest prefix that contains an address, instead of an equal value.
    is_by_prefix: bool,
}

fn read_error(path: &Path, reason: &str) -> String {
    format!("cannot read the table {}: {reason}", path.display())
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
        let TableDeclaration { name, schema, file_format, file, default_rows } = declaration;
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
        } else if let Some(existing) = self.find(name).filter(|_| self.has_inherited_tables) {
            existing.path.clone()
        } else {
            return Err(Diagnostic::new(name.span, format!("the table `{}` has no file", name.text))
                .with_help(format!("add `FROM 'file.csv'`, or pass `--table {}=FILE`", name.text)));
        };

        if let Some(existing) = self.find(name) {
            // Each query file can declare the tables that it uses, so a repeated declaration is accepted if it matches
            // the first, or if it only supplies default rows.
            let mut column_pairs = schema.columns.iter().zip(&existing.contents.columns);
            let is_same = existing.path == path
                && column_pairs.all(|(column, existing)| column.name.eq_ignore_ascii_case(&existing.name));
            if is_same || default_rows.is_some() {
                return Ok(());
            }
            return Err(Diagnostic::new(name.span, format!("another table is already named `{}`", name.text)));
        }

        let loaded = match default_rows {
            Some(text) => LookupTable::parse(text, &schema),
            None => LookupTable::read(&path, &TableSchema { format: file_format, ..schema }),
        };
        let mut contents = loaded.map_err(|reason| {
            let message = read_error(&path, &reason);
            // If the fault is in the file, the declaration would only be a distraction.
            if path.is_file() {
                Diagnostic::without_span(message)
            } else {
                Diagnostic::new(file.unwrap_or(name).span, message)
            }
        })?;
        let names = make_names_unique(contents.columns.iter().map(|column| column.name.clone()).collect());
        for (column, name) in contents.columns.iter_mut().zip(names) {
            column.name = name;
        }
        self.add(FileTable { name: name.text.clone(), path, contents: Arc::new(contents) });
        Ok(())
    }

    pub fn add(&mut self, FileTable { name, path, contents }: FileTable) {
        self.tables.push(Arc::new(LoadedTable {
            name,
            path,
            contents,
            indexes: Mutex::default(),
            domain_indexes: Mutex::default(),
        }));
    }

    /// Returns the tables whose rows are not those of a DEFAULT clause.
    pub fn file_tables(&self) -> Vec<FileTable> {
        let from_files = self.tables.iter().filter(|table| table.path != Path::new(DEFAULT_ROWS_PATH));
        from_files
            .map(|table| FileTable {
                name: table.name.clone(),
                path: table.path.clone(),
                contents: table.contents.clone(),
            })
            .collect()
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

    /// Returns a table for lookups outside the queries, if it has been loaded from a file and has addresses.
    pub fn prefix_table(&self, name: &str) -> Option<PrefixTable> {
        let is_wanted = |table: &&Arc<LoadedTable>| {
            table.name.eq_ignore_ascii_case(name) && table.path != Path::new(DEFAULT_ROWS_PATH)
        };
        let table = self.tables.iter().find(is_wanted)?;
        let (column, columns) = (table.contents.address_column().ok()?, &table.contents.columns);
        let names = columns.iter().find(|column| column.name.eq_ignore_ascii_case("name"));
        Some(PrefixTable {
            index: table.index(column, Type::Address),
            prefixes: columns[column].values.clone(),
            excluded_rows: columns[column].excluded_rows.as_slice().into(),
            names: names.map(|column| column.values.clone()),
        })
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
            let domain_bytes: usize =
                table.domain_indexes.lock().unpoisoned().values().map(|index| index.bytes()).sum();
            table.contents.bytes() + index_bytes + domain_bytes
        };
        self.tables.iter().map(|table| (table.name.clone(), table_bytes(table))).collect()
    }

    /// Returns the guesses that were needed to read the files, and a warning for each file that has no rows. An empty file
    /// can be intended, but it can also be the result of a failed export.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for table in self.tables.iter().filter(|table| table.path != Path::new(DEFAULT_ROWS_PATH)) {
            let (name, path) = (&table.name, table.path.display());
            if table.contents.is_empty() {
                warnings.push(format!("the table `{name}` has no rows in {path}, so nothing matches it"));
            }
            warnings.extend(
                table.contents.warnings.iter().map(|warning| format!("the table `{name}` in {path}: {warning}")),
            );
        }
        warnings
    }
}

impl LoadedTable {
    /// The table as an input of FROM. The relation has a schema but no branches, because no rows flow from a table.
    pub fn relation(&self) -> Relation {
        let schema =
            self.contents.columns.iter().map(|column| SchemaColumn::new(column.name.clone(), column.values.ty));
        Relation { schema: schema.collect(), branches: Vec::new(), is_windowed: true }
    }

    /// Fails if the file has a value in `column` that could not be read.
    fn check_readable(&self, column: usize) -> Result<(), String> {
        self.contents.columns[column].error.as_ref().map_or(Ok(()), |reason| Err(read_error(&self.path, reason)))
    }

    /// Whether searching `column` for a value of type `key_type` is a longest-prefix match.
    fn is_prefix_search(&self, column: usize, key_type: Type) -> bool {
        key_type == Type::Address && self.contents.columns[column].values.ty == Type::Prefix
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
    pub fn find_row(&self, column: usize, key: Expr) -> BindResult {
        self.check_readable(column).map_err(Diagnostic::without_span)?;
        let index = self.index(column, key.ty());
        let name = format!("row of {}.{}", self.name, self.contents.columns[column].name);
        let matching_keys = index.matching_keys(key.ty());
        let search = ScalarCall::new(&name, move |arguments, out| index.find_rows(arguments[0], out));
        let search = search.with_matching_keys(matching_keys);
        Ok(Expr::call(search, vec![key], Type::Integer))
    }

    /// Fails if two rows have the same key in `key_column`, but differ in `column`. A join returns only one of them.
    fn check_unambiguous(&self, key_column: usize, key_type: Type, column: usize) -> Result<(), String> {
        let conflict = self.index(key_column, key_type).conflicting_lines[column];
        let Some([first, second]) = conflict.filter(|_| !self.contents.allows_duplicates) else { return Ok(()) };
        let LookupTable { columns, position_noun, .. } = &*self.contents;
        Err(format!(
            "{position_noun}s {first} and {second} of {} have the same {} but differ in {}; a join can match only one row of a \
             table, so remove one of them, or declare the table `WITH (duplicates = 'first')` or `'last'`",
            self.path.display(),
            columns[key_column].name,
            columns[column].name,
        ))
    }

    /// An expression for the value of `column` in the row that `row_number` selects. The expression is NULL where
    /// `row_number` is NULL. The row was found by searching `key_column` for a value of `key_type`.
    pub fn value_in_row(self: &Arc<Self>, column: usize, row_number: Expr, key_column: usize, key_type: Type) -> Expr {
        let error =
            self.check_readable(column).and_then(|()| self.check_unambiguous(key_column, key_type, column)).err();
        let table = Arc::clone(self);
        let name = format!("{}.{}", self.name, self.contents.columns[column].name);
        let fetch = ScalarCall::new(&name, move |arguments, out| {
            let row_numbers = arguments[0];
            let values = &table.contents.columns[column].values;
            if values.len() == 0 {
                return out.fill_constant(values.ty, ScalarRef::Null, row_numbers.len());
            }
            let rows: Vec<u32> = row_numbers.words.iter().map(|&row| row as u32).collect();
            out.append(values, &rows);
            out.propagate_nulls_from(row_numbers);
        });
        Expr::call(fetch.with_error(error), vec![row_number], self.contents.columns[column].values.ty)
    }

    /// Binds `domain_suffix(name, table.column)`. The result is the table's entry as it is written, so that it can be the key
    /// of a join with the table.
    pub fn bind_domain_suffix(&self, name: Expr, column_name: Option<&Ident>, span: Span) -> BindResult {
        let column = self.column_to_search(Type::String, column_name, span)?;
        self.check_readable(column).map_err(Diagnostic::without_span)?;
        let domains = self.contents.columns[column].values.clone();

        let index = match self.domain_indexes.lock().unpoisoned().entry(column) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let index = DomainIndex::new(&domains).map_err(|row| {
                    let text: String = domains.scalar(row).display(Type::String).to_string().chars().take(60).collect();
                    let (noun, line) = (self.contents.position_noun, self.contents.line_numbers[row]);
                    Diagnostic::without_span(read_error(
                        &self.path,
                        &format!("{noun} {line}: `{text}` is not a domain name"),
                    ))
                    .with_help("write one domain in each row, such as example.com, with xn-- for letters beyond ASCII")
                })?;
                entry.insert(Arc::new(index)).clone()
            }
        };

        let call_name = format!("domain in {}.{}", self.name, self.contents.columns[column].name);
        let search = ScalarCall::new(&call_name, move |arguments, out| {
            let mut buffer = Vec::new();
            for row in 0..arguments[0].len() {
                let found = index.find(arguments[0].scalar(row).as_bytes(), &mut buffer);
                out.push(found.map_or(ScalarRef::Null, |found| domains.scalar(found as usize)));
            }
        });
        Ok(Expr::call(search, vec![name], Type::String))
    }

    /// Binds `value IN table.column`, or `value IN table` if `column_name` is `None`. The result is NULL if `value` is NULL.
    pub fn bind_in(&self, value: Expr, column_name: Option<&Ident>, span: Span) -> BindResult {
        if value.ty() == Type::Prefix {
            return Err(Diagnostic::new(span, "cannot search a table for a prefix")
                .with_help("search for an address instead; `network(...)` returns the first address of a prefix"));
        }
        let column = self.column_to_search(value.ty(), column_name, span)?;
        let is_found = typing::is_not_null(self.find_row(column, value.clone())?);
        Ok(typing::null_unless(typing::is_not_null(value), is_found))
    }

    /// Returns the named column or, without a name, the first column that can be searched for a value of `key_type`.
    fn column_to_search(&self, key_type: Type, column_name: Option<&Ident>, span: Span) -> Result<usize, Diagnostic> {
        let columns = &self.contents.columns;
        let searched = (0..columns.len())
            .filter(|&column| column_name.is_none_or(|name| name.matches(&columns[column].name)))
            .find(|&column| columns[column].values.ty == key_type || self.is_prefix_search(column, key_type));
        let Some(column) = searched else {
            let available: Vec<String> =
                columns.iter().map(|TableColumn { name, values, .. }| format!("{name} ({})", values.ty)).collect();
            let quoted_name = column_name.map_or(String::new(), |name| format!(" `{}`", name.text));
            let message = format!(
                "the table `{}` has no column{quoted_name} that can be searched for {}",
                self.name,
                key_type.with_article(),
            );
            let first = &columns[0].values;
            let example = (first.len() > 0 && self.path.is_file()).then(|| {
                let value: String = first.scalar(0).display(first.ty).to_string().chars().take(60).collect();
                format!(", and the first value in {} is `{value}`", self.path.display())
            });
            let help = format!("its columns are {}{}", available.join(", "), example.unwrap_or_default());
            return Err(Diagnostic::new(span, message).with_help(help));
        };
        Ok(column)
    }
}
