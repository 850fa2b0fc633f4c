//! The TABLEs of a plan. Looking a row up in one is an expression, so it runs in the low level and needs no stage.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::clauses::made_unique;
use super::typing;
use crate::sql::logical::{Named, Relation};
use crate::sql::lookup::{LookupIndex, LookupTable};
use crate::sql::parser::ast::Name;
use crate::sql::parser::{Diagnostic, SourceText, Span};
use crate::sql::physical::Expr;
use crate::sql::scalar::ScalarCall;
use crate::threads::Unpoisoned;
use crate::types::{ScalarRef, Type};

/// In place of the path of a table that has its DEFAULT rows.
const BUILT_IN: &str = "<default>";

#[derive(Default)]
pub struct Tables(Vec<Arc<Loaded>>);

pub struct Loaded {
    pub name: String,
    pub path: PathBuf,
    table: LookupTable,
    /// By their column, and whether they match by prefix.
    indexes: Mutex<HashMap<(usize, bool), Arc<LookupIndex>>>,
}

impl Tables {
    pub fn declare(
        &mut self,
        (name, columns, file, default): (&Name, &[Name], Option<&Name>, Option<&str>),
        overrides: &[(String, String)],
        sources: &[SourceText],
    ) -> Result<(), Diagnostic> {
        // A file's name starts at the folder of the query file that gives it.
        let folder = Path::new(&sources[name.span.source].origin).parent().unwrap_or(Path::new(""));
        let given = overrides.iter().rfind(|(known, _)| name.is(known)).map(|(_, path)| PathBuf::from(path));
        let default = default.filter(|_| given.is_none());
        let path = given.or(file.map(|file| folder.join(&file.text))).or(default.map(|_| BUILT_IN.into())).ok_or_else(
            || {
                Diagnostic::at(name.span, format!("the table `{}` has no file", name.text))
                    .help(format!("add `FROM 'file.csv'`, or give `--table {}=FILE`", name.text))
            },
        )?;
        match self.find(name) {
            // Several files may each declare what they use.
            Some(known) if known.path == path && columns.iter().zip(&known.table.names).all(|(a, b)| a.is(b)) => {
                return Ok(());
            }
            Some(_) if default.is_some() => return Ok(()),
            Some(_) => {
                return Err(Diagnostic::at(name.span, format!("another table is already named `{}`", name.text)));
            }
            None => {}
        }
        let columns: Vec<String> = columns.iter().map(|column| column.text.clone()).collect();
        let mut table = default
            .map_or_else(|| LookupTable::read(&path, &columns), |text| LookupTable::parse(text, &columns))
            .map_err(|reason| {
                let error = Diagnostic::at(
                    file.unwrap_or(name).span,
                    format!("cannot read the table {}: {reason}", path.display()),
                );
                if default.is_some() || path.exists() {
                    error
                } else {
                    error.help("a table is a file of CSV, or with one prefix to a line")
                }
            })?;
        table.names = made_unique(table.names);
        self.0.push(Arc::new(Loaded { name: name.text.clone(), path, table, indexes: Mutex::default() }));
        Ok(())
    }

    /// Refuses an override that no file declares, which would otherwise change nothing in silence.
    pub fn check_declared(&self, overrides: &[(String, String)]) -> Result<(), Diagnostic> {
        let unknown = overrides.iter().find(|(given, _)| !self.names().any(|name| name.eq_ignore_ascii_case(given)));
        unknown.map_or(Ok(()), |(given, _)| {
            Err(Diagnostic::general(format!("--table {given}: no TABLE has that name")).suggest(given, self.names()))
        })
    }

    pub fn find(&self, name: &Name) -> Option<Arc<Loaded>> {
        self.0.iter().find(|table| name.is(&table.name)).cloned()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|table| table.name.as_str())
    }

    /// An empty file may be meant, but is also what a failed export leaves.
    pub fn warnings(&self) -> Vec<String> {
        let empty =
            self.0.iter().filter(|loaded| loaded.table.columns[0].len() == 0 && loaded.path != Path::new(BUILT_IN));
        empty
            .map(|loaded| {
                format!("the table `{}` has no rows in {}, so nothing matches it", loaded.name, loaded.path.display())
            })
            .collect()
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.iter().map(|table| table.path.clone()).collect()
    }
}

impl Loaded {
    pub fn relation(&self) -> Relation {
        let names =
            self.table.names.iter().zip(&self.table.columns).map(|(name, column)| Named::new(name.clone(), column.ty));
        Relation { names: names.collect(), branches: Vec::new(), is_windowed: true }
    }

    fn index(&self, column: usize, value: &Expr) -> Arc<LookupIndex> {
        let is_by_prefix = (value.ty(), self.table.columns[column].ty) == (Type::Address, Type::Prefix);
        let mut indexes = self.indexes.lock().unpoisoned();
        indexes
            .entry((column, is_by_prefix))
            .or_insert_with(|| Arc::new(LookupIndex::new(&self.table, column, is_by_prefix)))
            .clone()
    }

    /// The number of the row whose `column` equals the value or is its longest prefix, or else NULL.
    fn row(&self, column: usize, value: Expr) -> Expr {
        let index = self.index(column, &value);
        let name = format!("row of {}.{}", self.name, self.table.names[column]);
        Expr::call(
            ScalarCall::new(&name, move |values, out| index.find_all(values[0], out)),
            vec![value],
            Type::Integer,
        )
    }

    /// The same for a join, which can take only one row.
    pub fn only_row(&self, column: usize, value: Expr, span: Span) -> Result<Expr, Diagnostic> {
        if let Some([first, second]) = self.index(column, &value).conflict {
            let (path, name) = (self.path.display(), &self.table.names[column]);
            return Err(Diagnostic::at(
                span,
                format!("lines {first} and {second} of {path} have the same {name}, and differ"),
            )
            .help("a join takes one row of a table, so keep one of them"));
        }
        Ok(self.row(column, value))
    }

    /// A column's value in the row with that number.
    pub fn cell(self: &Arc<Self>, column: usize, row: Expr) -> Expr {
        let (own, name) = (self.clone(), format!("{}.{}", self.name, self.table.names[column]));
        let fetch = ScalarCall::new(&name, move |rows, out| {
            let (rows, values) = (rows[0], &own.table.columns[column]);
            if values.len() == 0 {
                return out.repeat(values.ty, ScalarRef::Null, rows.len());
            }
            out.append(values, &Vec::from_iter(rows.words.iter().map(|&row| row as u32)));
            out.take_nulls_of(rows);
        });
        Expr::call(fetch, vec![row], self.table.columns[column].ty)
    }

    /// `value IN table`, which is the first column that the value can be in, or `value IN table.column`.
    pub fn holds(&self, value: Expr, column: Option<&Name>, span: Span) -> Result<Expr, Diagnostic> {
        if value.ty() == Type::Prefix {
            return Err(Diagnostic::at(span, "a table is searched for an address, and this is a prefix")
                .help("take its first address with `network(...)`"));
        }
        let LookupTable { names, columns, .. } = &self.table;
        let suits =
            |&at: &usize| columns[at].ty == value.ty() || (value.ty(), columns[at].ty) == (Type::Address, Type::Prefix);
        let found = (0..names.len()).filter(|&at| column.is_none_or(|name| name.is(&names[at]))).find(suits);
        let at = found.ok_or_else(|| {
            let all: Vec<String> =
                names.iter().zip(columns).map(|(name, column)| format!("{name} ({})", column.ty)).collect();
            let which = column.map_or(String::new(), |name| format!(" `{}`", name.text));
            Diagnostic::at(
                span,
                format!("the table `{}` has no column{which} that {} can be in", self.name, value.ty().described()),
            )
            .help(format!("it has {}", all.join(", ")))
        })?;
        let is_found = typing::is_not_null(self.row(at, value.clone()));
        Ok(typing::only_if(typing::is_not_null(value), is_found))
    }
}
