//! Parses a query: WITH, SELECT and its clauses, UNION, ORDER BY and LIMIT.

use super::ast::{Cleaning, Cte, Expr, ExprWithAlias, Ident, OrderByExpr, Sample, Select, SelectItem, Supergroup};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::Diagnostic;

/// The maximum depth of nested queries. The planner is recursive, so this limit prevents a stack overflow.
const MAX_QUERY_DEPTH: usize = 64;

impl Parser<'_> {
    /// Whether a query starts at the current token, possibly inside parentheses.
    pub fn peek_is_query(&self) -> bool {
        let after_parentheses = (0..MAX_QUERY_DEPTH).find(|&n| !self.peek_nth_is(n, "(")).unwrap_or(0);
        self.peek_nth_is_any(after_parentheses, &["SELECT", "WITH", "MERGE"])
    }

    /// Parses `[WITH ...] term [UNION term ...] [ORDER BY ...] [LIMIT n]`.
    pub fn parse_query(&mut self) -> ParseResult<Select> {
        let outer_depth = self.query_depth;
        self.increase_query_depth()?;
        let with = if self.consume("WITH") { self.parse_comma_separated(Self::parse_cte)? } else { Vec::new() };
        let is_parenthesised = self.peek_is("(");
        let mut terms = self.parse_union_terms()?;
        let order_by = self.parse_optional_order_by()?;
        let limit = self.parse_optional_clause("LIMIT")?;
        if limit.is_some() && self.peek_is("OFFSET") {
            return Err(Diagnostic::new(self.current_span(), "OFFSET is not supported")
                .with_help("to skip the first n rows, write `QUALIFY row_number() OVER (...) > n`"));
        }
        self.query_depth = outer_depth;

        // A query in parentheses can have its own WITH, ORDER BY and LIMIT. Clauses outside the parentheses must not
        // overwrite them, so the query is wrapped in a union of one term.
        let has_outer_clauses = !with.is_empty() || !order_by.is_empty() || limit.is_some();
        let body = if terms.len() > 1 || (is_parenthesised && has_outer_clauses) {
            Select::union_all(terms, Vec::new())
        } else {
            terms.remove(0)
        };
        Ok(if has_outer_clauses { Select { with, order_by, limit, ..body } } else { body })
    }

    /// Parses `(query)`.
    pub fn parse_subquery(&mut self) -> ParseResult<Select> {
        self.expect("(")?;
        let select = self.parse_query()?;
        self.expect(")")?;
        Ok(select)
    }

    fn increase_query_depth(&mut self) -> ParseResult<()> {
        self.query_depth += 1;
        if self.query_depth > MAX_QUERY_DEPTH {
            let message = format!("queries are nested more than {MAX_QUERY_DEPTH} levels deep here");
            return Err(Diagnostic::new(self.current_span(), message));
        }
        Ok(())
    }

    /// Parses `name [(columns)] AS (query)` in a WITH clause.
    fn parse_cte(&mut self) -> ParseResult<Cte> {
        // In `WITH recursive AS (...)`, the word is the query's name.
        if self.peek_is("RECURSIVE") && !self.peek_nth_is(1, "AS") {
            return Err(Diagnostic::new(self.current_span(), "WITH RECURSIVE is not supported")
                .with_help("to carry a value from one window to the next, use OVER or running()"));
        }
        let name = self.parse_name("a query name")?;
        let columns = self.parse_optional_column_names()?;
        self.expect("AS")?;
        Ok(Cte { name, columns, select: self.parse_subquery()? })
    }

    /// Parses one or more terms that are separated by UNION, and returns the terms of the equivalent UNION ALL.
    ///
    /// A UNION without ALL removes the duplicates from all the terms up to that point, so those terms are folded into a
    /// single SELECT DISTINCT. For example, `a UNION b UNION ALL c` has two terms: the distinct rows of `a` and `b`,
    /// and `c`.
    fn parse_union_terms(&mut self) -> ParseResult<Vec<Select>> {
        let mut terms = vec![self.parse_term()?];
        while self.consume("UNION") {
            let is_distinct = self.consume("DISTINCT") || !self.consume("ALL");
            terms.push(self.parse_term()?);
            if is_distinct {
                self.increase_query_depth()?;
                terms = vec![Select { is_distinct, ..Select::union_all(terms, Vec::new()) }];
            }
        }
        Ok(terms)
    }

    fn parse_term(&mut self) -> ParseResult<Select> {
        if self.peek_is("(") {
            self.parse_subquery()
        } else if self.peek_is("MERGE") {
            self.parse_merge()
        } else {
            self.parse_select()
        }
    }

    /// Parses the clauses from SELECT to SAMPLE. ORDER BY and LIMIT are left to `parse_query`, because they apply to a
    /// whole union.
    fn parse_select(&mut self) -> ParseResult<Select> {
        let mut select = Select { span: self.current_span(), ..Select::default() };
        self.expect("SELECT")?;
        select.is_distinct = self.consume("DISTINCT");
        select.projection = self.parse_comma_separated(Self::parse_select_item)?;
        if self.peek_is_gigascope_join() {
            self.parse_gigascope_join(&mut select)?;
        } else {
            select.from = self.parse_from()?;
            select.where_clause = self.parse_optional_clause("WHERE")?;
        }
        select.group_by = self.parse_optional_by_clause("GROUP", Self::parse_group_by_item)?;
        if self.peek_is_sequence(&["WITH", "FILL"]) {
            select.with_fill = Some(self.advance_by(2));
        }
        select.supergroup = self.parse_optional_supergroup()?;
        // The papers on Gigascope put HAVING before the cleaning clauses, although it is applied after them.
        select.cleaning = self.parse_optional_cleaning()?;
        select.having = self.parse_optional_clause("HAVING")?;
        if select.cleaning.is_none() {
            select.cleaning = self.parse_optional_cleaning()?;
        }
        select.closing_when = self.parse_optional_clause("CLOSING_WHEN")?;
        if self.consume("WINDOW") {
            select.named_windows = self.parse_comma_separated(Self::parse_named_window)?;
        }
        select.qualify = self.parse_optional_clause("QUALIFY")?;
        select.sample = self.parse_optional_sample()?;
        Ok(select)
    }

    /// Parses `SUPERGROUP [BY] (ALL | key, ...)`.
    fn parse_optional_supergroup(&mut self) -> ParseResult<Option<Supergroup>> {
        let span = self.current_span();
        if !self.consume("SUPERGROUP") {
            return Ok(None);
        }
        self.consume("BY");
        let keys = if self.consume("ALL") { Vec::new() } else { self.parse_comma_separated(Self::parse_expr)? };
        Ok(Some(Supergroup { span, keys }))
    }

    /// Parses `CLEANING_WHEN condition CLEANING_BY condition`.
    fn parse_optional_cleaning(&mut self) -> ParseResult<Option<Box<Cleaning>>> {
        if !self.peek_is_any(&["CLEANING_WHEN", "CLEANING_BY"]) {
            return Ok(None);
        }
        self.expect("CLEANING_WHEN")?;
        let when = self.parse_expr()?;
        self.expect("CLEANING_BY")?;
        Ok(Some(Box::new(Cleaning { when, by: self.parse_expr()? })))
    }

    /// Parses `SAMPLE size [BY weight] [PER key, ...]`.
    fn parse_optional_sample(&mut self) -> ParseResult<Option<Box<Sample>>> {
        let Some(size) = self.parse_optional_clause("SAMPLE")? else { return Ok(None) };
        let weight = self.parse_optional_clause("BY")?;
        let keys = if self.consume("PER") { self.parse_comma_separated(Self::parse_expr)? } else { Vec::new() };
        Ok(Some(Box::new(Sample { size, weight, keys })))
    }

    /// Parses `*`, `qualifier.*` or `expr [AS alias]`.
    fn parse_select_item(&mut self) -> ParseResult<SelectItem> {
        let start = self.current_span();
        let mut qualifier = None;
        if self.peek_nth_is(1, ".") && self.peek_nth_is(2, "*") {
            qualifier = Some(self.parse_name("a name")?);
            self.expect(".")?;
        }
        if self.consume("*") {
            return Ok(SelectItem::Wildcard { qualifier, span: self.span_since(start) });
        }
        self.parse_expr_with_alias().map(SelectItem::Expr)
    }

    pub fn parse_expr_with_alias(&mut self) -> ParseResult<ExprWithAlias> {
        let expr = self.parse_expr()?;
        let alias = self.parse_optional_alias()?;
        Ok(ExprWithAlias { expr, alias })
    }

    /// Parses `(column, ...)`.
    pub fn parse_column_names(&mut self) -> ParseResult<Vec<Ident>> {
        self.parse_parenthesised_list(|parser| parser.parse_name("a column name"))
    }

    pub fn parse_optional_column_names(&mut self) -> ParseResult<Vec<Ident>> {
        if self.peek_is("(") { self.parse_column_names() } else { Ok(Vec::new()) }
    }

    /// Parses `keyword expr`, as in `HAVING n > 10`.
    pub fn parse_optional_clause(&mut self, keyword: &str) -> ParseResult<Option<Expr>> {
        if self.consume(keyword) { self.parse_expr().map(Some) } else { Ok(None) }
    }

    /// Parses `keyword BY item, ...`, as in `GROUP BY tb, srcIP`.
    pub fn parse_optional_by_clause<T>(
        &mut self,
        keyword: &str,
        parse_item: fn(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        if !self.consume(keyword) {
            return Ok(Vec::new());
        }
        self.expect("BY")?;
        self.parse_comma_separated(parse_item)
    }

    pub fn parse_optional_order_by(&mut self) -> ParseResult<Vec<OrderByExpr>> {
        self.parse_optional_by_clause("ORDER", Self::parse_order_by_expr)
    }

    /// Parses `expr [ASC | DESC] [NULLS FIRST | NULLS LAST]`.
    fn parse_order_by_expr(&mut self) -> ParseResult<OrderByExpr> {
        let expr = self.parse_expr()?;
        let descending = !self.consume("ASC") && self.consume("DESC");
        let mut nulls_first = false;
        if self.consume("NULLS") {
            nulls_first = self.consume("FIRST");
            if !nulls_first && !self.consume("LAST") {
                return Err(self.syntax_error("FIRST or LAST"));
            }
        }
        Ok(OrderByExpr { expr, descending, nulls_first })
    }
}
