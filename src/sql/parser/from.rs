//! Parses the FROM clause and its joins.

use super::ast::{FromItem, Ident, JoinKind, TableFactor};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::Diagnostic;

const OUTER_JOINS: [(&str, JoinKind); 3] =
    [("LEFT", JoinKind::Left), ("RIGHT", JoinKind::Right), ("FULL", JoinKind::Full)];

impl Parser<'_> {
    /// Parses FROM. Joins associate to the left, so the result is a flat list.
    pub fn parse_from(&mut self) -> ParseResult<Vec<FromItem>> {
        self.expect("FROM")?;
        let mut items = vec![self.parse_from_item()?];
        loop {
            if self.consume(",") {
                items.push(self.parse_from_item()?);
            } else if self.consume("CROSS") {
                self.expect("JOIN")?;
                items.push(self.parse_from_item()?);
            } else if let Some(join_kind) = self.consume_join_kind() {
                items.push(self.parse_join(join_kind)?);
            } else {
                return Ok(items);
            }
        }
    }

    /// If a join with a condition starts here, consumes any keywords before JOIN and returns the kind of join.
    fn consume_join_kind(&mut self) -> Option<JoinKind> {
        for (keyword, join_kind) in OUTER_JOINS {
            if self.consume(keyword) {
                self.consume("OUTER");
                return Some(join_kind);
            }
        }
        (self.consume("INNER") || self.peek_is("JOIN")).then_some(JoinKind::Inner)
    }

    /// Parses `JOIN item ON condition` or `JOIN item USING (columns)`.
    fn parse_join(&mut self, join_kind: JoinKind) -> ParseResult<FromItem> {
        self.expect("JOIN")?;
        let mut item = self.parse_from_item()?;
        item.join_kind = join_kind;
        if self.consume("USING") {
            item.using = self.parse_column_names()?;
        } else {
            self.expect("ON")?;
            item.on = Some(self.parse_expr()?);
        }
        Ok(item)
    }

    /// Parses a stream, query, table or subquery, followed by an optional `[AS] alias [(columns)]`.
    pub fn parse_from_item(&mut self) -> ParseResult<FromItem> {
        let mut item = if self.peek_is("(") { self.parse_derived_table()? } else { self.parse_named_input()? };
        if let Some(alias) = self.parse_optional_alias()? {
            item.qualifier = alias;
            item.column_aliases = self.parse_optional_column_names()?;
        }
        Ok(item)
    }

    /// Parses a subquery in FROM. Its default qualifier includes its byte offset, so that two subqueries without
    /// aliases have different names.
    fn parse_derived_table(&mut self) -> ParseResult<FromItem> {
        let span = self.current_span();
        let subquery = self.parse_subquery()?;
        let qualifier = Ident { text: format!("the subquery at {}", span.start), span };
        Ok(FromItem::new(TableFactor::Subquery(Box::new(subquery)), qualifier))
    }

    /// Parses `name` or `interface.stream`.
    fn parse_named_input(&mut self) -> ParseResult<FromItem> {
        // Gigascope also has `[interface_set].stream` and `host.interface.stream`.
        if self.peek_is("[") || (self.peek_nth_is(1, ".") && self.peek_nth_is(3, ".")) {
            return Err(Diagnostic::new(self.current_span(), "interface sets and hosts are not supported")
                .with_help("pass -i for each interface; `FROM TCP` reads them all, and `FROM eth0.TCP` reads one"));
        }
        let mut name = self.parse_name("a stream or query")?;
        let mut interface = None;
        if self.consume(".") {
            interface = Some(name);
            name = self.parse_name("a stream name")?;
        }
        Ok(FromItem::new(TableFactor::Named { interface, name: name.clone() }, name))
    }
}
