//! Parses a TABLE statement.

use super::ast::{Ident, Statement};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::Diagnostic;
use crate::sql::lookup::{AddressLayout, ColumnSpec, ColumnType, KeptDuplicate, TableFormat, TableSchema};

/// Looks up a word among the names of some alternatives. `what` describes the word for the error.
fn find_by_name<T: Copy>(word: &Ident, alternatives: &[(&str, T)], what: &str) -> ParseResult<T> {
    alternatives.iter().find(|(name, _)| word.matches(name)).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = alternatives.iter().map(|&(name, _)| name).collect();
        Diagnostic::new(word.span, format!("`{}` is not {what}", word.text))
            .with_help(format!("use one of: {}", names.join(", ")))
    })
}

impl Parser<'_> {
    /// Parses `name [(columns)] [FROM 'file' | DEFAULT 'line', ...] [WITH (options)]` after TABLE.
    pub(super) fn parse_table(&mut self) -> ParseResult<Statement> {
        let name = self.parse_name("a table name")?;
        let columns =
            if self.peek_is("(") { self.parse_parenthesised_list(Self::parse_column_spec)? } else { Vec::new() };
        let (named, ordered): (Vec<_>, Vec<_>) = columns.into_iter().partition(|&(_, is_named)| is_named);
        let [named_columns, columns] = [named, ordered].map(|list| list.into_iter().map(|(spec, _)| spec).collect());
        let mut format = TableFormat::default();
        self.parse_table_options(&mut format)?;
        let mut file = None;
        let mut default_rows = None;
        if self.consume("FROM") {
            file = Some(self.parse_string("a file name in single quotes")?);
        } else if self.consume("DEFAULT") {
            let lines = self.parse_comma_separated(|parser| parser.parse_string("a table row in single quotes"))?;
            default_rows = Some(lines.into_iter().map(|line| line.text + "\n").collect());
        }
        self.parse_table_options(&mut format)?;
        Ok(Statement::Table { name, schema: TableSchema { columns, named_columns, format }, file, default_rows })
    }

    /// Parses `name [type] [OPTIONAL | NAMED]`, and also returns whether the column is NAMED.
    fn parse_column_spec(&mut self) -> ParseResult<(ColumnSpec, bool)> {
        let name = self.parse_name("a column name")?.text;
        let mut ty = None;
        if !self.peek_is_any(&[",", ")", "OPTIONAL", "NAMED"]) {
            ty = Some(find_by_name(
                &self.parse_name_or_keyword("a type, `,` or `)`")?,
                &ColumnType::NAMES,
                "a column type",
            )?);
        }
        let is_named = self.consume("NAMED");
        Ok((ColumnSpec { name, ty, is_optional: is_named || self.consume("OPTIONAL") }, is_named))
    }

    /// Parses `WITH (name = value, ...)`, if it comes next.
    fn parse_table_options(&mut self, format: &mut TableFormat) -> ParseResult<()> {
        if self.consume("WITH") {
            self.parse_parenthesised_list(|parser| parser.parse_table_option(format))?;
        }
        Ok(())
    }

    fn parse_table_option(&mut self, format: &mut TableFormat) -> ParseResult<()> {
        let option = self.parse_name_or_keyword("an option name")?;
        find_by_name(
            &option,
            &[("header", ()), ("delimiter", ()), ("layout", ()), ("duplicates", ())],
            "an option of a table",
        )?;
        self.expect("=")?;
        let value = if self.peek_nth_is_string(0) {
            self.parse_string("a value")?
        } else {
            self.parse_name_or_keyword("a value")?
        };
        if option.matches("header") {
            format.has_header = Some(find_by_name(&value, &[("true", true), ("false", false)], "a value of `header`")?);
        } else if option.matches("duplicates") {
            let choices = [("first", KeptDuplicate::First), ("last", KeptDuplicate::Last)];
            format.duplicates = Some(find_by_name(&value, &choices, "a value of `duplicates`")?);
        } else if option.matches("layout") {
            format.layout = Some(find_by_name(&value, &AddressLayout::NAMES, "a layout")?);
        } else {
            format.delimiter = Some(match value.text.as_bytes() {
                b"\\t" | b"tab" => '\t',
                &[byte] if byte == b' ' || byte == b'\t' || (byte.is_ascii_punctuation() && byte != b'"') => {
                    byte.into()
                }
                _ => return Err(Diagnostic::new(value.span, "a delimiter is one punctuation mark, ' ' or '\\t'")),
            });
        }
        Ok(())
    }
}
