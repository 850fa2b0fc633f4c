//! Parses statements: PARAM, TABLE, QUERY, ALERT and a bare SELECT.

use super::ast::{Clearing, Expr, ExprKind, Name, Query, Select, Statement};
use super::cursor::{Parsed, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::Kind;
use crate::types::{Type, Value};

/// The statements of the text of source number `source`.
pub fn parse(text: &str, source: usize) -> Parsed<Vec<Statement>> {
    let mut parser = Parser::new(text, source)?;
    let mut statements = Vec::new();
    while *parser.peek(0) != Kind::End {
        if parser.eat(";") {
            continue;
        }
        let defined_name = parser.gigascope_blocks(&mut statements)?;
        if defined_name.is_none() && (parser.sees(";") || *parser.peek(0) == Kind::End) {
            continue;
        }
        statements.push(parser.statement(defined_name)?);
        if *parser.peek(0) != Kind::End && !parser.eat(";") {
            return Err(parser.unexpected("`;` or the next clause"));
        }
    }
    Ok(statements)
}

impl Parser<'_> {
    /// `name` is what a DEFINE block has called the query that must follow it.
    fn statement(&mut self, mut name: Option<Name>) -> Parsed<Statement> {
        let (is_alert, mut options, first) = (self.sees("ALERT"), Vec::new(), self.span());
        if name.is_none() && self.eat("PARAM") {
            let (name, value) = self.assignment()?;
            return Ok(Statement::Param { name, value });
        } else if name.is_none() && self.eat("TABLE") {
            return self.table();
        } else if name.is_none() && (self.eat("QUERY") || self.eat("ALERT")) {
            name = Some(self.name("a name")?);
            if self.sees("(") {
                options = self.bracketed(Self::option)?;
            }
            self.expect(":")?;
        } else if !self.sees_select(0) {
            return Err(self.unexpected(if name.is_none() {
                "QUERY, ALERT, PARAM, TABLE or SELECT"
            } else {
                "SELECT or MERGE"
            }));
        }
        let select = self.query()?;
        let clearing = (self.sees("CLEAR") && self.sees_at(1, "WHEN")).then(|| self.clearing(&select)).transpose()?;
        Ok(Statement::Query(Box::new(Query {
            name,
            is_alert,
            options,
            select,
            clearing,
            span: first.to(self.previous_span()),
        })))
    }

    fn option(&mut self) -> Parsed<(Name, Vec<Expr>)> {
        let name = self.any_word("a name")?;
        self.expect("=")?;
        let takes_list = ["key", "to", "unless"].iter().any(|known| name.is(known));
        if takes_list && self.sees("(") && self.sees_at(1, ")") {
            self.take(2);
            return Ok((name, Vec::new()));
        }
        Ok((
            name,
            if takes_list && self.sees("(") { self.bracketed(Self::expression)? } else { vec![self.expression()?] },
        ))
    }

    fn clearing(&mut self, select: &Select) -> Parsed<Clearing> {
        let (span, condition) = (self.take(2), self.expression()?);
        let at = |kind| Expr { kind, span: condition.span };
        let truth = at(ExprKind::Literal(Value::from_word(Type::Boolean, Some(1))));
        let fails = at(ExprKind::Not(Box::new(at(ExprKind::IsSame(Box::new([condition.clone(), truth]))))));
        let mut unclear = Select { order_by: Vec::new(), limit: None, ..select.clone() };
        let of_rows = unclear.condition.as_mut().filter(|_| select.from.len() == 1 && select.group_by.is_empty());
        let replaced = unclear.qualify.as_mut().or(unclear.having.as_mut()).or(of_rows).ok_or_else(|| {
            Diagnostic::at(span, "CLEAR WHEN takes the place of the condition that raises the alert, and there is none")
                .help("that is its QUALIFY, its HAVING, or the WHERE of a query with one input and no GROUP BY")
        })?;
        *replaced = fails;
        Ok(Clearing { span, unclear, period: self.clause("FOR")? })
    }

    fn assignment(&mut self) -> Parsed<(Name, Expr)> {
        let name = self.any_word("a name")?;
        self.expect("=")?;
        Ok((name, self.expression()?))
    }

    fn table(&mut self) -> Parsed<Statement> {
        let (name, columns) = (self.name("a name")?, self.column_names()?);
        let file = self.eat("FROM").then(|| self.string("a file's name in quotes")).transpose()?;
        let has_default = file.is_none() && self.eat("DEFAULT");
        let lines =
            has_default.then(|| self.list(|parser| parser.string("a line of the table, in quotes"))).transpose()?;
        let default = lines.map(|lines| lines.into_iter().map(|line| line.text + "\n").collect());
        Ok(Statement::Table { name, columns, file, default })
    }
}
