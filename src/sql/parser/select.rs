//! Parses a query: WITH, SELECT with its clauses, and UNION.

use super::ast::{Aliased, Common, Expr, GroupItem, Input, Name, OrderItem, Reads, Select, SelectItem};
use super::cursor::{Parsed, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::Kind;

/// How deep queries may stand within each other. Planning recurses, so this bounds the stack.
const MAX_NESTING: usize = 64;
pub const MAX_GROUPING_SETS: usize = 256;

impl Parser<'_> {
    pub fn sees_select(&self, ahead: usize) -> bool {
        let ahead = (ahead..ahead + MAX_NESTING).find(|&at| !self.sees_at(at, "(")).unwrap_or(ahead);
        ["SELECT", "WITH", "MERGE"].iter().any(|word| self.sees_at(ahead, word))
    }

    fn nest(&mut self) -> Parsed<()> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(Diagnostic::at(self.span(), format!("queries nest more than {MAX_NESTING} deep here")));
        }
        Ok(())
    }

    pub fn query(&mut self) -> Parsed<Select> {
        let outer_nesting = self.nesting;
        self.nest()?;
        let with = if self.eat("WITH") { self.list(Self::common)? } else { Vec::new() };
        let is_bracketed = self.sees("(");
        let mut terms = vec![self.term()?];
        while self.eat("UNION") {
            let is_distinct = self.eat("DISTINCT") || !self.eat("ALL");
            terms.push(self.term()?);
            if is_distinct {
                self.nest()?;
                terms = vec![Select { is_distinct, ..Select::of_union(terms, Vec::new()) }];
            }
        }
        let (order_by, limit) = (self.by_clause("ORDER", Self::order_item)?, self.clause("LIMIT")?);
        if limit.is_some() && self.sees("OFFSET") {
            return Err(Diagnostic::at(self.span(), "OFFSET is not supported")
                .help("write `QUALIFY row_number() OVER (...) > n`"));
        }
        self.nesting = outer_nesting;
        // What stands in brackets has its own ORDER BY, LIMIT and WITH.
        let has_more = !with.is_empty() || !order_by.is_empty() || limit.is_some();
        Ok(match terms.pop_if(|_| !(is_bracketed && has_more)) {
            Some(only) if terms.is_empty() && is_bracketed => only,
            Some(only) if terms.is_empty() => Select { with, order_by, limit, ..only },
            last => Select {
                with,
                order_by,
                limit,
                ..Select::of_union(terms.into_iter().chain(last).collect(), Vec::new())
            },
        })
    }

    fn common(&mut self) -> Parsed<Common> {
        if self.sees("RECURSIVE") && !self.sees_at(1, "AS") {
            return Err(Diagnostic::at(self.span(), "WITH RECURSIVE is not supported")
                .help("OVER and running() carry values from window to window"));
        }
        let (name, columns) = (self.name("a name")?, self.column_names()?);
        self.expect("AS")?;
        Ok(Common { name, columns, select: self.subquery()? })
    }

    pub fn subquery(&mut self) -> Parsed<Select> {
        self.expect("(")?;
        let select = self.query()?;
        self.expect(")").map(|()| select)
    }

    /// The names in brackets that may follow that of a table or a subquery.
    pub fn column_names(&mut self) -> Parsed<Vec<Name>> {
        if self.sees("(") { self.bracketed(|parser| parser.name("a column's name")) } else { Ok(Vec::new()) }
    }

    fn term(&mut self) -> Parsed<Select> {
        if self.sees("(") {
            return self.subquery();
        } else if self.sees("MERGE") {
            return self.merge();
        }
        let span = self.span();
        self.expect("SELECT")?;
        let is_distinct = self.eat("DISTINCT");
        let items = self.list(Self::select_item)?;
        let (from, condition) = self.inputs_and_where()?;
        let group_by = self.by_clause("GROUP", Self::group_item)?;
        let fill = (self.sees("WITH") && self.sees_at(1, "FILL")).then(|| self.take(2));
        let (having, closing_when) = (self.clause("HAVING")?, self.clause("CLOSING_WHEN")?);
        let windows = if self.eat("WINDOW") { self.list(Self::named_window)? } else { Vec::new() };
        let qualify = self.clause("QUALIFY")?;
        Ok(Select {
            span,
            is_distinct,
            items,
            from,
            condition,
            group_by,
            fill,
            having,
            closing_when,
            windows,
            qualify,
            ..Select::default()
        })
    }

    pub fn clause(&mut self, keyword: &str) -> Parsed<Option<Expr>> {
        self.eat(keyword).then(|| self.expression()).transpose()
    }

    pub fn by_clause<T>(&mut self, keyword: &str, one: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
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

    fn group_item(&mut self) -> Parsed<GroupItem> {
        let span = self.span();
        let too_many = || Diagnostic::at(span, format!("a query may have at most {MAX_GROUPING_SETS} grouping sets"));
        let is = |word: &str| self.sees(word) && self.sees_at(1, "(");
        let (is_rollup, is_cube) = (is("ROLLUP"), is("CUBE"));
        let words = if self.sees("GROUPING") && self.sees_at(1, "SETS") {
            2
        } else {
            usize::from(is_rollup || is_cube || is("GROUPING_SETS"))
        };
        if words == 0 {
            return self.group_unit().map(|keys| GroupItem { sets: vec![(0..keys.len()).collect()], keys });
        }
        self.take(words);
        let (mut keys, mut units) = (Vec::new(), Vec::new());
        for unit in self.bracketed(Self::group_unit)? {
            units.push((keys.len()..keys.len() + unit.len()).collect::<Vec<_>>());
            keys.extend(unit);
        }
        let sets: Vec<Vec<usize>> = match units.len() {
            MAX_GROUPING_SETS.. => return Err(too_many()),
            count if is_cube && count > MAX_GROUPING_SETS.ilog2() as usize => return Err(too_many()),
            count if is_cube => {
                let chosen = |bits: usize| {
                    (0..count).filter(|at| bits >> at & 1 == 1).flat_map(|at| units[at].clone()).collect()
                };
                (0..1 << count).rev().map(chosen).collect()
            }
            count if is_rollup => (0..=count).rev().map(|kept| units[..kept].concat()).collect(),
            _ => units,
        };
        Ok(GroupItem { keys, sets })
    }

    /// A key, or in brackets any number of keys that come and go together.
    fn group_unit(&mut self) -> Parsed<Vec<Aliased>> {
        if self.sees("(") && self.sees_at(1, ")") {
            self.take(2);
            return Ok(Vec::new());
        }
        let ends_unit = |after: usize| {
            [",", ")", ";", "HAVING", "ORDER", "LIMIT"].iter().any(|next| self.sees_at(after, next))
                || *self.peek(after) == Kind::End
        };
        if self.after_brackets().is_some_and(ends_unit) {
            self.bracketed(Self::aliased)
        } else {
            Ok(vec![self.aliased()?])
        }
    }

    pub fn order_item(&mut self) -> Parsed<OrderItem> {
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

impl Select {
    /// `SELECT *` of all the terms' rows.
    pub fn of_union(terms: Vec<Select>, merged_on: Vec<Name>) -> Select {
        let span = terms.first().map(|term| term.span).unwrap_or_default();
        Select::of_all(Input::new(Reads::Union { terms, merged_on }, Name { text: "the union".into(), span }))
    }

    pub fn of_all(input: Input) -> Select {
        let span = input.qualifier.span;
        Select { span, items: vec![SelectItem::All { input: None, span }], from: vec![input], ..Select::default() }
    }
}
