//! Parses the statements of a file: PARAM, TABLE, INCLUDE, CREATE FUNCTION, QUERY, ALERT, STORE and a bare SELECT.

use super::ast::{ClearWhen, Expr, ExprKind, FunctionDefinition, Ident, OptionAssignment, Query, Select, Statement};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::Diagnostic;
use crate::types::Value;

/// The options whose value can be a list in parentheses. For any other option, a parenthesis starts an expression.
const LIST_OPTIONS: [&str; 5] = ["key", "to", "unless", "fold", "labels"];

const MAX_FUNCTION_PARAMETERS: usize = 32;

/// Parses all the statements of a source text. `source_index` is stored in each span, to identify the text.
pub fn parse(text: &str, source_index: usize) -> ParseResult<Vec<Statement>> {
    let mut parser = Parser::new(text, source_index)?;
    let mut statements = Vec::new();
    while !parser.is_at_end() {
        if parser.consume(";") {
            continue;
        }
        let statement = match parser.parse_gigascope_blocks(&mut statements)? {
            Some(query_name) => parser.parse_defined_query(query_name)?,
            // A block that does not name a query can stand alone.
            None if parser.peek_is(";") || parser.is_at_end() => continue,
            None => parser.parse_statement()?,
        };
        statements.push(statement);
        if !parser.is_at_end() && !parser.consume(";") {
            return Err(parser.syntax_error("`;` or the next clause"));
        }
    }
    Ok(statements)
}

impl Parser<'_> {
    fn parse_statement(&mut self) -> ParseResult<Statement> {
        if self.consume("PARAM") {
            self.parse_param()
        } else if self.consume("TABLE") {
            self.parse_table()
        } else if self.consume("INCLUDE") {
            self.parse_string("a file name in single quotes").map(Statement::Include)
        } else if self.peek_is("CREATE") {
            self.parse_function()
        } else if self.peek_is_any(&["QUERY", "ALERT", "STORE"]) {
            Ok(Statement::Query(Box::new(self.parse_named_query()?)))
        } else if self.peek_is_query() {
            Ok(Statement::Query(Box::new(self.parse_query_body()?)))
        } else {
            Err(self.syntax_error("QUERY, ALERT, STORE, PARAM, TABLE, INCLUDE, CREATE FUNCTION or SELECT"))
        }
    }

    /// Parses `name = value` after PARAM.
    fn parse_param(&mut self) -> ParseResult<Statement> {
        let name = self.parse_name_or_keyword("a parameter name")?;
        self.expect("=")?;
        Ok(Statement::Param { name, value: self.parse_expr()? })
    }

    /// Parses `CREATE FUNCTION name(parameters) AS body`.
    fn parse_function(&mut self) -> ParseResult<Statement> {
        let start = self.advance_by(1);
        self.expect("FUNCTION")?;
        let name = self.parse_name("a function name")?;
        let parameters = if self.consume_sequence(&["(", ")"]) {
            Vec::new()
        } else {
            self.parse_parenthesised_list(|parser| parser.parse_name("a parameter name"))?
        };
        if let Some(excess) = parameters.get(MAX_FUNCTION_PARAMETERS) {
            let message = format!("a function can have at most {MAX_FUNCTION_PARAMETERS} parameters");
            return Err(Diagnostic::new(excess.span, message));
        }
        for (index, parameter) in parameters.iter().enumerate() {
            if parameters[..index].iter().any(|earlier| earlier.matches(&parameter.text)) {
                return Err(Diagnostic::new(parameter.span, format!("two parameters are named `{}`", parameter.text)));
            }
        }
        self.expect("AS")?;
        let body = self.parse_expr()?;
        Ok(Statement::Function(FunctionDefinition { name, parameters, body, span: self.span_since(start) }))
    }

    /// Parses `QUERY name [(options)]: query`, or the same with ALERT or STORE.
    fn parse_named_query(&mut self) -> ParseResult<Query> {
        let (is_alert, is_store) = (self.peek_is("ALERT"), self.peek_is("STORE"));
        let start = self.advance_by(1);
        let name = self.parse_name(if is_alert { "an alert name" } else { "a query name" })?;
        let options = if self.peek_is("(") { self.parse_parenthesised_list(Self::parse_option)? } else { Vec::new() };
        self.expect(":")?;
        let body = self.parse_query_body()?;
        Ok(Query { name: Some(name), is_alert, is_store, options, span: self.span_since(start), ..body })
    }

    /// Parses the query that must follow a DEFINE block with a `query_name`.
    fn parse_defined_query(&mut self, name: Ident) -> ParseResult<Statement> {
        if !self.peek_is_query() {
            return Err(self.syntax_error("SELECT or MERGE"));
        }
        Ok(Statement::Query(Box::new(Query { name: Some(name), ..self.parse_query_body()? })))
    }

    /// Parses a query and its optional CLEAR WHEN clause. The result has no name and no options.
    fn parse_query_body(&mut self) -> ParseResult<Query> {
        let start = self.current_span();
        let select = self.parse_query()?;
        let clear_when = self.parse_optional_clear_when(&select)?;
        let span = self.span_since(start);
        Ok(Query { name: None, is_alert: false, is_store: false, options: Vec::new(), select, clear_when, span })
    }

    /// Parses `name = value` or `name = (value, ...)`.
    fn parse_option(&mut self) -> ParseResult<OptionAssignment> {
        let name = self.parse_name_or_keyword("an option name")?;
        self.expect("=")?;
        let is_list = LIST_OPTIONS.iter().any(|option| name.matches(option)) && self.peek_is("(");
        let values = if !is_list {
            vec![self.parse_expr()?]
        } else if self.consume_sequence(&["(", ")"]) {
            Vec::new()
        } else {
            self.parse_parenthesised_list(Self::parse_expr)?
        };
        Ok(OptionAssignment { name, values })
    }

    /// Parses `CLEAR WHEN condition [FOR period]` after the query `select`.
    fn parse_optional_clear_when(&mut self, select: &Select) -> ParseResult<Option<ClearWhen>> {
        if !self.peek_is_sequence(&["CLEAR", "WHEN"]) {
            return Ok(None);
        }
        let span = self.advance_by(2);
        let clear_condition = self.parse_expr()?;

        // ORDER BY, LIMIT and SAMPLE are dropped, so that a key does not clear merely because other keys outrank it.
        let mut not_cleared = Select { order_by: Vec::new(), limit: None, sample: None, ..select.clone() };
        let Some(condition) = raising_condition(&mut not_cleared) else {
            let message = "CLEAR WHEN needs a condition that raises the alert, but this query has none";
            let help = "add HAVING or QUALIFY; a query with one input and no GROUP BY can also use WHERE";
            return Err(Diagnostic::new(span, message).with_help(help));
        };
        *condition = is_not_true(clear_condition);
        Ok(Some(ClearWhen { span, not_cleared, period: self.parse_optional_clause("FOR")? }))
    }
}

/// The condition that decides whether an alert is raised. This is QUALIFY, or otherwise HAVING, or otherwise the WHERE
/// of a query that has one input and no GROUP BY.
fn raising_condition(select: &mut Select) -> Option<&mut Expr> {
    let is_simple_filter = select.from.len() == 1 && select.group_by.is_empty();
    let where_clause = select.where_clause.as_mut().filter(|_| is_simple_filter);
    select.qualify.as_mut().or(select.having.as_mut()).or(where_clause)
}

/// Builds `condition IS NOT TRUE`, which holds if the condition is false or NULL.
fn is_not_true(condition: Expr) -> Expr {
    let span = condition.span;
    let true_literal = Expr { kind: ExprKind::Literal(Value::boolean(true)), span };
    let is_true = Expr { kind: ExprKind::IsNotDistinctFrom(Box::new([condition, true_literal])), span };
    Expr { kind: ExprKind::Not(Box::new(is_true)), span }
}
