//! Parses the syntax that comes from Gigascope, and translates it to the same nodes as standard SQL.
//!
//! | Gigascope | Meaning |
//! |---|---|
//! | `DEFINE { query_name q; }` | `QUERY q:` |
//! | `PARAM { port uint; }` | A parameter with a type and no default |
//! | `MERGE a.t : b.t FROM a, b` | `SELECT * FROM a UNION ALL SELECT * FROM b` |
//! | `LEFT_OUTER_JOIN FROM a, b WHERE condition` | `FROM a LEFT JOIN b ON condition` |
//! | `HEX'7f'`, `IP_VAL'10.0.0.1'` | `0x7f`, `10.0.0.1` |
//! | `#name` | The value of `name` in the DEFINE block, as a string |

use super::ast::{ExprKind, FilterJoinRange, Ident, JoinKind, Select, Statement};
use super::cursor::{Definition, ParseResult, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::TokenKind;
use crate::types::{Type, Value, address};

const JOIN_KEYWORDS: [(&str, JoinKind); 5] = [
    ("INNER_JOIN", JoinKind::Inner),
    ("OUTER_JOIN", JoinKind::Full),
    ("LEFT_OUTER_JOIN", JoinKind::Left),
    ("RIGHT_OUTER_JOIN", JoinKind::Right),
    ("FILTER_JOIN", JoinKind::Filter),
];

impl Parser<'_> {
    /// Parses any DEFINE and PARAM blocks before a query, and appends the parameters to `statements`. Returns the
    /// `query_name` from DEFINE, if there is one.
    pub fn parse_gigascope_blocks(&mut self, statements: &mut Vec<Statement>) -> ParseResult<Option<Ident>> {
        self.definitions.clear();
        while self.peek_is_any(&["DEFINE", "PARAM"]) && self.peek_nth_is(1, "{") {
            let is_param_block = self.peek_is("PARAM");
            self.advance_by(2);
            while !self.consume("}") {
                let name = self.parse_name_or_keyword("a name or `}`")?;
                if is_param_block {
                    statements.push(Statement::TypedParam { name, ty: self.parse_type()? });
                } else {
                    let value = self.parse_definition_value()?;
                    self.definitions.push(Definition { name, value });
                }
                // The semicolon after the last entry is optional.
                if !self.peek_is("}") {
                    self.expect(";")?;
                }
            }
        }

        let Some(query_name) = self.defined_value("query_name") else { return Ok(None) };
        // The name can be written as a string, which the lexer has not checked.
        query_name.validate()?;
        Ok(Some(query_name.clone()))
    }

    /// Parses the value of a DEFINE entry, which can be any literal or word, and returns it as text.
    fn parse_definition_value(&mut self) -> ParseResult<Ident> {
        match self.peek() {
            TokenKind::Literal(value) if value.ty != Type::String => {
                Ok(Ident { text: value.to_string(), span: self.advance_by(1) })
            }
            TokenKind::Literal(_) => self.parse_string("a value"),
            _ => self.parse_name_or_keyword("a value in single quotes"),
        }
    }

    fn defined_value(&self, name: &str) -> Option<&Ident> {
        self.definitions.iter().find(|definition| definition.name.matches(name)).map(|definition| &definition.value)
    }

    /// Parses `MERGE a.t : b.t [SLACK n] FROM a, b`.
    pub fn parse_merge(&mut self) -> ParseResult<Select> {
        let span = self.advance_by(1);
        let mut time_columns = vec![self.parse_time_column()?];
        while self.consume(":") {
            time_columns.push(self.parse_time_column()?);
        }
        // SLACK is accepted and ignored, because rows are always emitted in time order.
        self.parse_optional_clause("SLACK")?;
        self.expect("FROM")?;
        let inputs = self.parse_comma_separated(Self::parse_from_item)?;
        if inputs.len() != time_columns.len() {
            let message = "MERGE takes one time column for each input, as in `MERGE a.t : b.t FROM a, b`";
            return Err(Diagnostic::new(span, message));
        }
        let terms = inputs.into_iter().map(Select::wildcard_from).collect();
        Ok(Select { span, ..Select::union_all(terms, time_columns) })
    }

    /// Parses `column` or `qualifier.column`, and discards the qualifier.
    fn parse_time_column(&mut self) -> ParseResult<Ident> {
        let first = self.parse_name("a time column")?;
        if self.consume(".") { self.parse_name("a time column") } else { Ok(first) }
    }

    pub fn peek_is_gigascope_join(&self) -> bool {
        self.peek_join_keyword().is_some()
    }

    fn peek_join_keyword(&self) -> Option<(&'static str, JoinKind)> {
        JOIN_KEYWORDS.into_iter().find(|(keyword, _)| self.peek_is(keyword))
    }

    /// Parses `join_keyword FROM inputs [WHERE condition]` into `select`.
    ///
    /// In this syntax, WHERE is the join condition. For every kind except an inner join, it therefore becomes ON.
    pub fn parse_gigascope_join(&mut self, select: &mut Select) -> ParseResult<()> {
        let Some((keyword, join_kind)) = self.peek_join_keyword() else { return Err(self.syntax_error("a join")) };
        let span = self.advance_by(1);
        let range = if join_kind == JoinKind::Filter { Some(self.parse_filter_join_range()?) } else { None };
        self.expect("FROM")?;
        select.from = self.parse_comma_separated(Self::parse_from_item)?;
        let condition = self.parse_optional_clause("WHERE")?;
        if join_kind == JoinKind::Inner {
            select.where_clause = condition;
            return Ok(());
        }

        let [_, right] = &mut select.from[..] else {
            return Err(Diagnostic::new(span, format!("{keyword} needs exactly two inputs in FROM")));
        };
        right.join_kind = join_kind;
        right.on = condition;
        right.filter_join_range = range;
        right.filters_before_join = true;
        Ok(())
    }

    /// Parses `(time_column, look_back)` after FILTER_JOIN.
    fn parse_filter_join_range(&mut self) -> ParseResult<FilterJoinRange> {
        self.expect("(")?;
        let time_column = self.parse_time_column()?;
        self.expect(",")?;
        let look_back = self.parse_expr()?;
        self.expect(")")?;
        Ok(FilterJoinRange { time_column, look_back })
    }

    /// Parses `#name`, `HEX'7f'`, `LHEX'7f'`, `IP_VAL'10.0.0.1'` or `IPV6_VAL'::1'`.
    pub fn parse_optional_gigascope_literal(&mut self) -> ParseResult<Option<ExprKind>> {
        let value = if self.peek_is("#") {
            self.parse_definition_reference()?
        } else if self.peek_is_any(&["HEX", "LHEX"]) && self.peek_nth_is_string(1) {
            self.parse_hex_literal()?
        } else if self.peek_is_any(&["IP_VAL", "IPV6_VAL"]) && self.peek_nth_is_string(1) {
            self.parse_address_literal()?
        } else {
            return Ok(None);
        };
        Ok(Some(ExprKind::Literal(value)))
    }

    /// Parses `#name`.
    fn parse_definition_reference(&mut self) -> ParseResult<Value> {
        let span = self.advance_by(1);
        if let Ok(name) = self.parse_name_or_keyword("a name")
            && let Some(value) = self.defined_value(&name.text)
        {
            return Ok(Value::string(&value.text));
        }
        // The most likely cause is a comment in the style of the shell.
        Err(Diagnostic::new(span, "`#` must be followed by a name from this query's DEFINE block")
            .with_help("a comment starts with `--`"))
    }

    /// Parses `HEX'7f'`. A value whose top bit is set becomes a negative integer.
    fn parse_hex_literal(&mut self) -> ParseResult<Value> {
        self.advance();
        let digits = self.parse_string("hexadecimal digits")?;
        match u64::from_str_radix(digits.text.trim_start_matches("0x"), 16) {
            Ok(bits) => Ok(Value::integer(bits as i64)),
            Err(_) => Err(Diagnostic::new(digits.span, "this is not a hexadecimal number that fits in 64 bits")),
        }
    }

    /// Parses `IP_VAL'10.0.0.1'`.
    fn parse_address_literal(&mut self) -> ParseResult<Value> {
        self.advance();
        let string = self.parse_string("an address")?;
        address::parse(string.text.trim()).ok_or_else(|| Diagnostic::new(string.span, "this is not a valid address"))
    }
}
