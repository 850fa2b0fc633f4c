//! Parses Gigascope's own spellings into the tree that the usual ones give.

use super::ast::{Expr, ExprKind, Input, JoinKind, Name, Select, Statement};
use super::cursor::{Parsed, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::Kind;
use crate::types::{Type, Value, address};

const JOINS: [(&str, JoinKind); 5] = [
    ("INNER_JOIN", JoinKind::Inner),
    ("OUTER_JOIN", JoinKind::Full),
    ("LEFT_OUTER_JOIN", JoinKind::Left),
    ("RIGHT_OUTER_JOIN", JoinKind::Right),
    ("FILTER_JOIN", JoinKind::Filter),
];

impl Parser<'_> {
    pub fn sees_gigascope_join(&self) -> bool {
        JOINS.iter().any(|(word, _)| self.sees(word))
    }

    /// The DEFINE and PARAM blocks before a query. Gives the query's name, if they have one.
    pub fn gigascope_blocks(&mut self, statements: &mut Vec<Statement>) -> Parsed<Option<Name>> {
        self.defined.clear();
        while self.sees_at(1, "{") && (self.sees("DEFINE") || self.sees("PARAM")) {
            let is_param = self.sees("PARAM");
            self.take(2);
            while !self.eat("}") {
                let name = self.any_word("a name, or `}`")?;
                if is_param {
                    statements.push(Statement::TypedParam { name, ty: self.type_name()? });
                } else {
                    let value = match self.peek(0) {
                        Kind::Literal(value) if value.ty != Type::String => {
                            Name { text: value.to_string(), span: self.take(1) }
                        }
                        Kind::Literal(_) => self.string("a value")?,
                        _ => self.any_word("a value in quotes")?,
                    };
                    self.defined.push((name, value));
                }
                if !self.sees("}") {
                    self.expect(";")?;
                }
            }
        }
        let name = self.defined.iter().find(|(option, _)| option.is("query_name")).map(|(_, name)| name.clone());
        name.map(Name::checked).transpose()
    }

    /// `MERGE a.t : b.t FROM a, b`. Rows always leave in order of time, so SLACK has nothing to do.
    pub fn merge(&mut self) -> Parsed<Select> {
        let (span, mut merged_on) = (self.take(1), Vec::new());
        while merged_on.is_empty() || self.eat(":") {
            let first = self.name("a time column")?;
            merged_on.push(if self.eat(".") { self.name("a time column")? } else { first });
        }
        self.clause("SLACK")?;
        self.expect("FROM")?;
        let terms: Vec<Select> = self.list(Self::input)?.into_iter().map(Select::of_all).collect();
        if terms.len() != merged_on.len() {
            return Err(Diagnostic::at(
                span,
                "MERGE takes one time column for each input, as in `MERGE a.t : b.t FROM a, b`",
            ));
        }
        Ok(Select { span, ..Select::of_union(terms, merged_on) })
    }

    /// A kind of join, FROM, and WHERE, which is the join's own condition.
    pub fn gigascope_join(&mut self) -> Parsed<Option<(Vec<Input>, Option<Expr>)>> {
        let span = self.span();
        let Some((word, join)) = JOINS.into_iter().find(|(word, _)| self.eat(word)) else { return Ok(None) };
        let mut range = None;
        if join == JoinKind::Filter {
            self.expect("(")?;
            let first = self.name("a time column")?;
            let column = if self.eat(".") { self.name("a time column")? } else { first };
            self.expect(",")?;
            range = Some((column, self.expression()?));
            self.expect(")")?;
        }
        self.expect("FROM")?;
        let (mut inputs, condition) = (self.list(Self::input)?, self.clause("WHERE")?);
        match &mut inputs[..] {
            _ if join == JoinKind::Inner => return Ok(Some((inputs, condition))),
            [_, second] => {
                (second.join, second.on, second.range, second.filters_first) = (join, condition, range, true)
            }
            _ => return Err(Diagnostic::at(span, format!("{word} takes two inputs"))),
        }
        Ok(Some((inputs, None)))
    }

    /// `HEX'7f'`, `IP_VAL'10.0.0.1'` and their kin, or `#name` for a value from DEFINE.
    pub fn gigascope_literal(&mut self) -> Parsed<Option<ExprKind>> {
        let span = self.span();
        if self.eat("#") {
            let unknown =
                || Diagnostic::at(span, "`#` takes a name from this query's DEFINE").help("a comment starts with `--`");
            let name = self.any_word("a name").map_err(|_| unknown())?;
            let (_, value) = self.defined.iter().find(|(known, _)| name.is(&known.text)).ok_or_else(unknown)?;
            return Ok(Some(ExprKind::Literal(Value::string(&value.text))));
        }
        let is_hex = self.sees("HEX") || self.sees("LHEX");
        if !(is_hex || self.sees("IP_VAL") || self.sees("IPV6_VAL")) || !self.sees_string(1) {
            return Ok(None);
        }
        self.advance();
        let Name { text, span } = self.string("a value")?;
        let (value, wanted) = match is_hex {
            true => (
                u64::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(|n| Value::integer(n as i64)),
                "hexadecimal number of 64 bits",
            ),
            false => (address::parse(text.trim()), "valid address"),
        };
        value
            .map(|value| Some(ExprKind::Literal(value)))
            .ok_or_else(|| Diagnostic::at(span, format!("this is no {wanted}")))
    }
}
