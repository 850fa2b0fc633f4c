//! Parses statements: PARAM, QUERY, ALERT and SELECT with its clauses.

use super::Diagnostic;
use super::ast::{Aliased, Expr, Input, Name, OrderItem, Query, Select, SelectItem, Statement};
use super::lexer::Kind;
use super::parser::{Parsed, Parser};

/// The statements of the text of source number `source`.
pub fn parse(text: &str, source: usize) -> Parsed<Vec<Statement>> {
    let mut parser = Parser::new(text, source)?;
    let mut statements = Vec::new();
    while *parser.peek(0) != Kind::End {
        if parser.eat(";") {
            continue;
        }
        statements.push(parser.statement()?);
        if *parser.peek(0) != Kind::End && !parser.eat(";") {
            return Err(parser.unexpected("`;` or the next clause"));
        }
    }
    Ok(statements)
}

impl Parser<'_> {
    fn statement(&mut self) -> Parsed<Statement> {
        if self.eat("PARAM") {
            let (name, value) = self.assignment()?;
            return Ok(Statement::Param { name, value });
        }
        let is_alert = self.sees("ALERT");
        let (mut name, mut options) = (None, Vec::new());
        if self.eat("QUERY") || self.eat("ALERT") {
            name = Some(self.name("a name")?);
            if self.eat("(") {
                options = self.list(Self::assignment)?;
                self.expect(")")?;
            }
            self.expect(":")?;
        } else if !self.sees("SELECT") {
            return Err(self.unexpected("QUERY, ALERT, PARAM or SELECT"));
        }
        Ok(Statement::Query(Box::new(Query { name, is_alert, options, select: self.select()? })))
    }

    fn assignment(&mut self) -> Parsed<(Name, Expr)> {
        let name = self.any_word("a name")?;
        self.expect("=")?;
        Ok((name, self.expression()?))
    }

    fn select(&mut self) -> Parsed<Select> {
        let span = self.span();
        self.expect("SELECT")?;
        let items = self.list(Self::select_item)?;
        self.expect("FROM")?;
        let (from, mut conditions) = self.from()?;
        conditions.extend(self.clause("WHERE")?);
        let group_by = self.by_clause("GROUP", Self::aliased)?;
        let having = self.clause("HAVING")?;
        let order_by = self.by_clause("ORDER", Self::order_item)?;
        let limit = self.clause("LIMIT")?;
        Ok(Select { span, items, from, conditions, group_by, having, order_by, limit })
    }

    fn clause(&mut self, keyword: &str) -> Parsed<Option<Expr>> {
        self.eat(keyword).then(|| self.expression()).transpose()
    }

    fn by_clause<T>(&mut self, keyword: &str, one: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        if !self.eat(keyword) {
            return Ok(Vec::new());
        }
        self.expect("BY")?;
        self.list(one)
    }

    fn select_item(&mut self) -> Parsed<SelectItem> {
        let span = self.span();
        let mut input = None;
        if self.sees_at(1, ".") && self.sees_at(2, "*") {
            input = Some(self.name("a name")?);
            self.advance();
        }
        if self.eat("*") {
            return Ok(SelectItem::All { input, span: span.to(self.previous_span()) });
        }
        self.aliased().map(SelectItem::One)
    }

    fn aliased(&mut self) -> Parsed<Aliased> {
        Ok(Aliased { expr: self.expression()?, alias: self.alias()? })
    }

    /// The inputs, and the conditions of their ON clauses.
    fn from(&mut self) -> Parsed<(Vec<Input>, Vec<Expr>)> {
        let (mut inputs, mut conditions) = (vec![self.input()?], Vec::new());
        loop {
            if self.eat(",") {
                inputs.push(self.input()?);
            } else if self.eat("INNER") || self.sees("JOIN") {
                self.expect("JOIN")?;
                inputs.push(self.input()?);
                self.expect("ON")?;
                conditions.push(self.expression()?);
            } else {
                return Ok((inputs, conditions));
            }
        }
    }

    fn input(&mut self) -> Parsed<Input> {
        if self.sees("(") {
            return Err(Diagnostic::at(self.span(), "a subquery in FROM is not supported")
                .help("give it a name, as in `QUERY part: SELECT ...;`, and read `FROM part`"));
        }
        Ok(Input { name: self.name("a stream or query")?, alias: self.alias()? })
    }

    fn order_item(&mut self) -> Parsed<OrderItem> {
        let expr = self.expression()?;
        let descending = !self.eat("ASC") && self.eat("DESC");
        let mut nulls_first = false;
        if self.eat("NULLS") {
            nulls_first = self.eat("FIRST");
            if !nulls_first && !self.eat("LAST") {
                return Err(self.unexpected("FIRST or LAST"));
            }
        }
        Ok(OrderItem { expr, descending, nulls_first })
    }
}
