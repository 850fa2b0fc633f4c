//! Parses expressions by precedence climbing.
//!
//! [`Precedence`] lists the operators. All binary operators associate to the left.

use super::ast::{Expr, ExprKind, FunctionCall, Ident};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::{Diagnostic, Span};
use super::lexer::TokenKind;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

/// The maximum depth of an expression. Every pass over the tree is recursive, so this limit prevents a stack overflow.
pub const MAX_PARSED_EXPR_DEPTH: usize = 200;

/// How tightly an operator binds, from the loosest to the tightest.
///
/// Unlike in C, the bitwise operators bind more tightly than the comparisons, so `flags & 2 = 2` needs no parentheses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// Lower than every operator.
    Lowest,
    Or,
    And,
    Not,
    /// `=`, `<>`, `<`, `<=`, `>`, `>=`, IS, IN, BETWEEN, LIKE and ILIKE.
    Comparison,
    /// `|`, and also the string concatenation `||`.
    BitOr,
    /// `^`.
    BitXor,
    /// `&`.
    BitAnd,
    /// `<<` and `>>`.
    Shift,
    /// `+` and `-`.
    Additive,
    /// `*`, `/` and `%`.
    Multiplicative,
    /// The prefix operators `-`, `+`, `~` and `!`.
    Unary,
    /// `::` and AT TIME ZONE.
    Postfix,
}

const ARITHMETIC_OPERATORS: [(Arithmetic, Precedence); 10] = [
    (Arithmetic::Or, Precedence::BitOr),
    (Arithmetic::Xor, Precedence::BitXor),
    (Arithmetic::And, Precedence::BitAnd),
    (Arithmetic::ShiftLeft, Precedence::Shift),
    (Arithmetic::ShiftRight, Precedence::Shift),
    (Arithmetic::Add, Precedence::Additive),
    (Arithmetic::Subtract, Precedence::Additive),
    (Arithmetic::Multiply, Precedence::Multiplicative),
    (Arithmetic::Divide, Precedence::Multiplicative),
    (Arithmetic::Remainder, Precedence::Multiplicative),
];

const COMPARISON_OPERATORS: [(&str, Comparison); 8] = [
    ("=", Comparison::Equal),
    ("==", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];

/// The keywords that start a predicate when they follow an operand. NOT is the start of NOT IN, NOT LIKE and so on.
const PREDICATE_KEYWORDS: [&str; 6] = ["IS", "IN", "BETWEEN", "LIKE", "ILIKE", "NOT"];

/// Parses a text that consists of exactly one expression, such as the value of a `--param` flag.
pub fn parse_expression(text: &str, source_index: usize) -> ParseResult<Expr> {
    let mut parser = Parser::new(text, source_index)?;
    let expr = parser.parse_expr()?;
    if parser.is_at_end() { Ok(expr) } else { Err(parser.syntax_error("the end of the value")) }
}

impl Parser<'_> {
    pub fn parse_expr(&mut self) -> ParseResult<Expr> {
        self.parse_subexpr(Precedence::Lowest)
    }

    /// Parses an operand of a comparison or a predicate. Parsing stops before a keyword such as IN or AND.
    pub fn parse_comparison_operand(&mut self) -> ParseResult<Expr> {
        self.parse_subexpr(Precedence::Comparison)
    }

    /// Parses an expression, and stops at the first operator that does not bind more tightly than `outer`.
    ///
    /// For example, the right operand of the first `+` in `a + b * c + d` is parsed with `Additive`. That call consumes
    /// `b * c`, and leaves `+ d` to the loop of its caller.
    fn parse_subexpr(&mut self, outer: Precedence) -> ParseResult<Expr> {
        let outer_depth = self.expression_depth;
        self.increase_expression_depth()?;
        let mut left = self.parse_prefix()?;
        while self.peek_infix_precedence() > outer {
            // A chain such as `a + b + c` makes the tree deeper, even though the parser does not recurse for it.
            self.increase_expression_depth()?;
            left = self.parse_infix(left)?;
        }
        self.expression_depth = outer_depth;
        Ok(left)
    }

    fn increase_expression_depth(&mut self) -> ParseResult<()> {
        self.expression_depth += 1;
        if self.expression_depth > MAX_PARSED_EXPR_DEPTH {
            let message = format!("this expression nests more than {MAX_PARSED_EXPR_DEPTH} deep");
            let help = "each pair of parentheses adds a level, and so does each operator in a chain such as a + b + c";
            return Err(Diagnostic::new(self.current_span(), message).with_help(help));
        }
        Ok(())
    }

    /// An expression that extends from `start` to the last token that was consumed.
    fn finish_expr(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: self.span_since(start) }
    }

    fn peek_arithmetic_operator(&self) -> Option<(Arithmetic, Precedence)> {
        ARITHMETIC_OPERATORS.into_iter().find(|(operator, _)| self.peek_is(operator.symbol()))
    }

    fn peek_comparison_operator(&self) -> Option<Comparison> {
        COMPARISON_OPERATORS.into_iter().find(|(symbol, _)| self.peek_is(symbol)).map(|(_, operator)| operator)
    }

    /// The precedence of the current token, or `Lowest` if the token is not an infix operator.
    fn peek_infix_precedence(&self) -> Precedence {
        if self.peek_is("::") || self.peek_is_sequence(&["AT", "TIME", "ZONE"]) {
            Precedence::Postfix
        } else if self.peek_is("OR") {
            Precedence::Or
        } else if self.peek_is("AND") {
            Precedence::And
        } else if self.peek_comparison_operator().is_some() || self.peek_is_any(&PREDICATE_KEYWORDS) {
            Precedence::Comparison
        } else if self.peek_is("||") {
            Precedence::BitOr
        } else {
            self.peek_arithmetic_operator().map_or(Precedence::Lowest, |(_, precedence)| precedence)
        }
    }

    /// Parses the infix operator at the current token, and its right operand.
    fn parse_infix(&mut self, left: Expr) -> ParseResult<Expr> {
        let start = left.span;
        let kind = if self.peek_is("OR") {
            ExprKind::Or(self.parse_logical_chain(left, "OR", Precedence::Or)?)
        } else if self.peek_is("AND") {
            ExprKind::And(self.parse_logical_chain(left, "AND", Precedence::And)?)
        } else if self.consume("::") {
            ExprKind::Cast(Box::new(left), self.parse_type()?)
        } else if self.consume_sequence(&["AT", "TIME", "ZONE"]) {
            let name = Ident { text: "timezone".into(), span: self.previous_span() };
            ExprKind::Call(Box::new(FunctionCall::new(name, vec![self.parse_subexpr(Precedence::Postfix)?, left])))
        } else if let Some(months) = self.consume_months_term() {
            let (name, span) = ("add_months".into(), self.previous_span());
            let months = Expr { kind: ExprKind::Literal(Value::integer(months)), span };
            ExprKind::Call(Box::new(FunctionCall::new(Ident { text: name, span }, vec![left, months])))
        } else if self.consume("||") {
            ExprKind::Concat(Box::new([left, self.parse_subexpr(Precedence::BitOr)?]))
        } else if let Some((operator, precedence)) = self.peek_arithmetic_operator() {
            self.advance();
            ExprKind::Arithmetic(operator, Box::new([left, self.parse_subexpr(precedence)?]))
        } else if let Some(operator) = self.peek_comparison_operator() {
            self.advance();
            ExprKind::Compare(operator, Box::new([left, self.parse_comparison_operand()?]))
        } else {
            return self.parse_predicate(left);
        };
        Ok(self.finish_expr(start, kind))
    }

    /// Parses `a OR b OR c` into one flat list, so that a long generated condition does not reach the depth limit.
    fn parse_logical_chain(&mut self, first: Expr, keyword: &str, precedence: Precedence) -> ParseResult<Vec<Expr>> {
        let mut terms = vec![first];
        while self.consume(keyword) {
            terms.push(self.parse_subexpr(precedence)?);
        }
        Ok(terms)
    }

    /// Parses `IS [NOT] ...`, `[NOT] BETWEEN ...`, `[NOT] IN ...` or `[NOT] LIKE ...` after the operand `left`.
    fn parse_predicate(&mut self, left: Expr) -> ParseResult<Expr> {
        let start = left.span;
        let starts_with_is = self.consume("IS");
        let mut is_negated = self.consume("NOT");
        let kind = if starts_with_is {
            if self.consume("DISTINCT") {
                self.expect("FROM")?;
                // The tree has a node only for IS NOT DISTINCT FROM, so IS DISTINCT FROM is the negated form.
                is_negated = !is_negated;
                ExprKind::IsNotDistinctFrom(Box::new([left, self.parse_comparison_operand()?]))
            } else if self.peek_is_any(&["TRUE", "FALSE"]) {
                ExprKind::IsNotDistinctFrom(Box::new([left, self.parse_prefix()?]))
            } else {
                self.expect("NULL")?;
                ExprKind::IsNull(Box::new(left))
            }
        } else if self.consume("BETWEEN") {
            let low = self.parse_comparison_operand()?;
            self.expect("AND")?;
            let high = self.parse_comparison_operand()?;
            ExprKind::Between(Box::new([left, low, high]))
        } else if self.consume("IN") {
            ExprKind::InList(Box::new(left), self.parse_in_list()?)
        } else if self.peek_is_any(&["LIKE", "ILIKE"]) {
            self.parse_like(left)?
        } else {
            return Err(self.syntax_error("IN, BETWEEN or LIKE"));
        };
        let predicate = self.finish_expr(start, kind);
        Ok(if is_negated { self.finish_expr(start, ExprKind::Not(Box::new(predicate))) } else { predicate })
    }

    /// Parses what follows IN: `(a, b)`, Gigascope's `[a, b]`, or a single member such as a prefix or a table.
    fn parse_in_list(&mut self) -> ParseResult<Vec<Expr>> {
        if self.consume("[") {
            let members = self.parse_comma_separated(Self::parse_expr)?;
            self.expect("]")?;
            Ok(members)
        } else if self.peek_is("(") {
            self.parse_parenthesised_list(Self::parse_expr)
        } else {
            Ok(vec![self.parse_comparison_operand()?])
        }
    }

    /// Parses `LIKE pattern [ESCAPE character]`, or the same with ILIKE.
    fn parse_like(&mut self, left: Expr) -> ParseResult<ExprKind> {
        let ignores_case = self.peek_is("ILIKE");
        self.advance();
        let mut operands = vec![left, self.parse_comparison_operand()?];
        if self.consume("ESCAPE") {
            operands.push(self.parse_prefix()?);
        }
        Ok(ExprKind::Like { operands, ignores_case })
    }

    /// Parses a prefix operator with its operand, an expression in parentheses, or a primary expression.
    fn parse_prefix(&mut self) -> ParseResult<Expr> {
        let start = self.current_span();
        let kind = if self.consume("NOT") {
            ExprKind::Not(Box::new(self.parse_subexpr(Precedence::Not)?))
        } else if self.consume("!") {
            ExprKind::Not(Box::new(self.parse_subexpr(Precedence::Unary)?))
        } else if self.consume("-") {
            ExprKind::Negate(Box::new(self.parse_subexpr(Precedence::Unary)?))
        } else if self.consume("~") {
            ExprKind::BitwiseNot(Box::new(self.parse_subexpr(Precedence::Unary)?))
        } else if self.consume("+") {
            self.parse_subexpr(Precedence::Unary)?.kind
        } else if self.consume("(") {
            let inner = self.parse_expr()?;
            self.expect(")")?;
            inner.kind
        } else if let Some(constant) = self.peek_constant() {
            self.advance();
            constant
        } else {
            self.parse_column_or_call()?
        };
        Ok(self.finish_expr(start, kind))
    }

    /// If the current token is a literal or a parameter, returns its node.
    fn peek_constant(&self) -> Option<ExprKind> {
        Some(match self.peek() {
            TokenKind::Literal(value) => ExprKind::Literal(value.clone()),
            TokenKind::Param(name) => ExprKind::Param(Ident { text: name.clone(), span: self.current_span() }),
            // Every value has a type, so NULL starts as an integer. The binder converts it to the type that is needed.
            _ if self.peek_is("NULL") => ExprKind::Literal(Value::from_word(Type::Integer, None)),
            _ if self.peek_is("TRUE") => ExprKind::Literal(Value::boolean(true)),
            _ if self.peek_is("FALSE") => ExprKind::Literal(Value::boolean(false)),
            _ => return None,
        })
    }

    /// Parses a column, a function call or a special form such as CASE.
    fn parse_column_or_call(&mut self) -> ParseResult<ExprKind> {
        if self.peek_is("SELECT") {
            return Err(Diagnostic::new(self.current_span(), "a subquery is allowed only in FROM or WITH").with_help(
                "JOIN the subquery on its window; to test against a fixed list, use a TABLE, as in `x IN name`",
            ));
        }
        // An unsupported keyword is a valid column name, unless it is used as in `EXISTS (...)` or `TIMEVAL'1.5'`.
        if (self.peek_nth_is(1, "(") || self.peek_nth_is_string(1))
            && let Some(error) = self.unsupported_keyword_error()
        {
            return Err(error);
        }
        if let Some(special_form) = self.parse_optional_special_form()? {
            return Ok(special_form);
        }

        let name = self.parse_name("an expression")?;
        if self.consume(".") {
            Ok(ExprKind::Column { qualifier: Some(name), name: self.parse_name_or_keyword("a column name")? })
        } else if self.peek_is_any(&["(", "["]) {
            self.parse_function_call(name)
        } else {
            Ok(ExprKind::Column { qualifier: None, name })
        }
    }
}
