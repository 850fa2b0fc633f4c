//! Parses statements: PARAM, TABLE, QUERY, ALERT and a bare SELECT.

use super::ast::{Expr, Name, Query, Statement};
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
        let (is_alert, mut options) = (self.sees("ALERT"), Vec::new());
        if name.is_none() && self.eat("PARAM") {
            let (name, value) = self.assignment()?;
            return Ok(Statement::Param { name, value });
        } else if name.is_none() && self.eat("TABLE") {
            return self.table();
        } else if name.is_none() && (self.eat("QUERY") || self.eat("ALERT")) {
            name = Some(self.name("a name")?);
            if self.sees("(") {
                options = self.bracketed(Self::assignment)?;
            }
            self.expect(":")?;
        } else if !self.sees_select(0) {
            return Err(self.unexpected(if name.is_none() {
                "QUERY, ALERT, PARAM, TABLE or SELECT"
            } else {
                "SELECT or MERGE"
            }));
        }
        Ok(Statement::Query(Box::new(Query { name, is_alert, options, select: self.query()? })))
    }

    fn assignment(&mut self) -> Parsed<(Name, Expr)> {
        let name = self.any_word("a name")?;
        self.expect("=")?;
        Ok((name, self.expression()?))
    }

    fn table(&mut self) -> Parsed<Statement> {
        let (name, columns) = (self.name("a name")?, self.column_names()?);
        let file = self.eat("FROM").then(|| self.string("a file's name in quotes")).transpose()?;
        Ok(Statement::Table { name, columns, file })
    }
}
