//! Parses function calls, including the modifiers of aggregates and the windows of OVER and the WINDOW clause.

use super::ast::{Expr, ExprKind, FunctionCall, Ident, NamedWindow, WindowFrame, WindowFrameBound, WindowSpec};
use super::cursor::{ParseResult, Parser};

impl Parser<'_> {
    /// Parses the rest of a call after its name. The current token is `(`, or `[` as in Gigascope's predicates.
    pub fn parse_function_call(&mut self, name: Ident) -> ParseResult<ExprKind> {
        let closing_bracket = if self.peek_is("[") { "]" } else { ")" };
        self.advance();
        let mut call = FunctionCall::new(name, Vec::new());
        call.is_distinct = self.consume("DISTINCT");
        self.parse_arguments(&mut call, closing_bracket)?;
        call.order_by = self.parse_optional_order_by()?;
        self.expect(closing_bracket)?;

        if self.consume_sequence(&["WITHIN", "GROUP"]) {
            self.expect("(")?;
            call.order_by = self.parse_optional_order_by()?;
            self.expect(")")?;
        }
        if self.consume_sequence(&["FILTER", "("]) {
            self.consume("WHERE");
            call.filter = Some(self.parse_expr()?);
            self.expect(")")?;
        }
        if self.consume("OVER") {
            call.over = Some(self.parse_over()?);
        }
        Ok(ExprKind::Call(Box::new(call)))
    }

    /// Parses the arguments into `call`. SQL's keyword arguments are translated to ordinary arguments.
    fn parse_arguments(&mut self, call: &mut FunctionCall, closing_bracket: &str) -> ParseResult<()> {
        if self.consume("*") {
            call.arguments.push(Expr { kind: ExprKind::Wildcard, span: self.previous_span() });
        } else if call.name.matches("position") {
            // `position(part IN text)` is `strpos(text, part)`.
            let part = self.parse_comparison_operand()?;
            self.expect("IN")?;
            let text = self.parse_expr()?;
            call.name.text = "strpos".into();
            call.arguments = vec![text, part];
        } else if call.is_distinct && self.offset_after_parentheses().is_some_and(|n| self.peek_nth_is(n, ")")) {
            // `count(DISTINCT (a, b))` is `count(DISTINCT a, b)`.
            call.arguments = self.parse_parenthesised_list(Self::parse_expr)?;
        } else if !self.peek_is(closing_bracket) {
            call.arguments = self.parse_comma_separated(Self::parse_expr)?;
        }
        if call.name.matches("substring") {
            // `substring(text FROM start FOR length)` is `substring(text, start, length)`.
            call.arguments.extend(self.parse_optional_clause("FROM")?);
            call.arguments.extend(self.parse_optional_clause("FOR")?);
        }
        Ok(())
    }

    /// Parses what follows OVER: a window in parentheses, or the name of a window.
    fn parse_over(&mut self) -> ParseResult<WindowSpec> {
        if self.peek_is("(") {
            return self.parse_window_spec();
        }
        Ok(WindowSpec { base_window: Some(self.parse_name("`(` or a window name")?), ..WindowSpec::default() })
    }

    /// Parses `name AS (window)` in the WINDOW clause.
    pub fn parse_named_window(&mut self) -> ParseResult<NamedWindow> {
        let name = self.parse_name("a window name")?;
        self.expect("AS")?;
        Ok(NamedWindow { name, window: self.parse_window_spec()? })
    }

    /// Parses `([base_window] [PARTITION BY ...] [ORDER BY ...] [frame])`.
    fn parse_window_spec(&mut self) -> ParseResult<WindowSpec> {
        self.expect("(")?;
        let has_base_window = self.peek_is_name() && !self.peek_is_any(&["PARTITION", "ROWS", "RANGE"]);
        let base_window = if has_base_window { Some(self.parse_name("a window name")?) } else { None };
        let partition_by = self.parse_optional_by_clause("PARTITION", Self::parse_expr)?;
        let order_by = self.parse_optional_order_by()?;
        let frame = self.parse_optional_window_frame()?;
        self.expect(")")?;
        Ok(WindowSpec { base_window, partition_by, order_by, frame })
    }

    /// Parses `ROWS BETWEEN start AND end`, or `ROWS start`, which ends at the current row. RANGE can replace ROWS.
    fn parse_optional_window_frame(&mut self) -> ParseResult<Option<WindowFrame>> {
        if !self.peek_is_any(&["ROWS", "RANGE"]) {
            return Ok(None);
        }
        let is_range = self.peek_is("RANGE");
        let keyword_span = self.advance_by(1);
        let has_end_bound = self.consume("BETWEEN");
        let start_bound = self.parse_window_frame_bound()?;
        let end_bound = if has_end_bound {
            self.expect("AND")?;
            self.parse_window_frame_bound()?
        } else {
            WindowFrameBound::CurrentRow
        };
        Ok(Some(WindowFrame { is_range, start_bound, end_bound, span: self.span_since(keyword_span) }))
    }

    /// Parses `CURRENT ROW`, or a distance or UNBOUNDED followed by PRECEDING or FOLLOWING.
    fn parse_window_frame_bound(&mut self) -> ParseResult<WindowFrameBound> {
        if self.consume("CURRENT") {
            self.expect("ROW")?;
            return Ok(WindowFrameBound::CurrentRow);
        }
        let distance = if self.consume("UNBOUNDED") { None } else { Some(Box::new(self.parse_expr()?)) };
        if self.consume("PRECEDING") {
            Ok(WindowFrameBound::Preceding(distance))
        } else if self.consume("FOLLOWING") {
            Ok(WindowFrameBound::Following(distance))
        } else {
            Err(self.syntax_error("PRECEDING or FOLLOWING"))
        }
    }
}
