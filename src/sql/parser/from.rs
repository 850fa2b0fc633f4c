//! Parses FROM, with its joins, and WHERE.

use super::ast::{Expr, Input, JoinKind, Name, Reads};
use super::cursor::{Parsed, Parser};
use super::diagnostic::Diagnostic;

impl Parser<'_> {
    pub fn inputs_and_where(&mut self) -> Parsed<(Vec<Input>, Option<Expr>)> {
        if let Some(parsed) = self.gigascope_join()? {
            return Ok(parsed);
        }
        self.expect("FROM")?;
        let mut inputs = vec![self.input()?];
        loop {
            let is_cross = self.sees("CROSS");
            let join = [("LEFT", JoinKind::Left), ("RIGHT", JoinKind::Right), ("FULL", JoinKind::Full)]
                .into_iter()
                .find(|(word, _)| self.eat(word));
            if join.is_some() {
                self.eat("OUTER");
            } else if self.eat(",") {
                inputs.push(self.input()?);
                continue;
            } else if !(self.eat("INNER") || self.eat("CROSS") || self.sees("JOIN")) {
                return Ok((inputs, self.clause("WHERE")?));
            }
            self.expect("JOIN")?;
            let mut input = Input { join: join.map_or(JoinKind::Inner, |(_, kind)| kind), ..self.input()? };
            if !is_cross && self.eat("USING") {
                input.using = self.bracketed(|parser| parser.name("a column's name"))?;
            } else if !is_cross {
                self.expect("ON")?;
                input.on = Some(self.expression()?);
            }
            inputs.push(input);
        }
    }

    pub fn input(&mut self) -> Parsed<Input> {
        let span = self.span();
        let (reads, own_name) = if self.sees("(") {
            (
                Reads::Subquery(Box::new(self.subquery()?)),
                Name { text: format!("the subquery at {}", span.start), span },
            )
        } else if self.sees("[") || (self.sees_at(1, ".") && self.sees_at(3, ".")) {
            return Err(Diagnostic::at(span, "interface sets and hosts are not supported")
                .help("give -i for each interface, and write `FROM TCP` or `FROM eth0.TCP`"));
        } else {
            let mut name = self.name("a stream or query")?;
            let interface = self
                .eat(".")
                .then(|| self.name("a stream"))
                .transpose()?
                .map(|stream| std::mem::replace(&mut name, stream));
            (Reads::Named { interface, name: name.clone() }, name)
        };
        let alias = self.alias()?;
        let columns = if alias.is_some() { self.column_names()? } else { Vec::new() };
        Ok(Input { columns, ..Input::new(reads, alias.unwrap_or(own_name)) })
    }
}
