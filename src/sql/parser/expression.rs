//! Parses expressions, by precedence climbing.

use super::ast::{Expr, ExprKind, Name};
use super::cursor::{Parsed, Parser};
use super::diagnostic::{Diagnostic, Span};
use super::lexer::Kind;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

/// How deep an expression may nest. Every pass over a tree recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 200;

// Binding powers, from loosest to tightest.
const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARE: u8 = 4;
const CONCAT: u8 = 5;
const UNARY: u8 = 11;

const ARITHMETIC: [(Arithmetic, u8); 10] = [
    (Arithmetic::Or, 5),
    (Arithmetic::Xor, 6),
    (Arithmetic::And, 7),
    (Arithmetic::ShiftLeft, 8),
    (Arithmetic::ShiftRight, 8),
    (Arithmetic::Add, 9),
    (Arithmetic::Subtract, 9),
    (Arithmetic::Multiply, 10),
    (Arithmetic::Divide, 10),
    (Arithmetic::Remainder, 10),
];

const COMPARISONS: [(&str, Comparison); 8] = [
    ("=", Comparison::Equal),
    ("==", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];

/// Parses a text that is one expression and nothing more.
pub fn parse_expression(text: &str, source: usize) -> Parsed<Expr> {
    let mut parser = Parser::new(text, source)?;
    let expr = parser.expression()?;
    if *parser.peek(0) == Kind::End { Ok(expr) } else { Err(parser.unexpected("the end of the value")) }
}

impl Parser<'_> {
    pub fn expression(&mut self) -> Parsed<Expr> {
        self.tighter_than(0)
    }

    /// An expression whose operators all bind tighter than `power`.
    fn tighter_than(&mut self, power: u8) -> Parsed<Expr> {
        let outer_depth = self.depth;
        self.descend()?;
        let mut left = self.operand()?;
        while self.infix_power() > power {
            // A chain such as `a + b + c` deepens the tree just as brackets do.
            self.descend()?;
            left = self.infix(left)?;
        }
        self.depth = outer_depth;
        Ok(left)
    }

    fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Diagnostic::at(self.span(), format!("this expression nests more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    fn finish(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: start.to(self.previous_span()) }
    }

    fn arithmetic(&self) -> Option<(Arithmetic, u8)> {
        ARITHMETIC.into_iter().find(|(op, _)| self.sees(op.symbol()))
    }

    fn comparison(&self) -> Option<Comparison> {
        COMPARISONS.into_iter().find(|(symbol, _)| self.sees(symbol)).map(|(_, op)| op)
    }

    /// The power of the operator at the cursor, or 0 if there is none.
    fn infix_power(&self) -> u8 {
        if self.sees("OR") {
            OR
        } else if self.sees("AND") {
            AND
        } else if self.comparison().is_some()
            || ["IS", "IN", "BETWEEN", "LIKE", "ILIKE", "NOT"].iter().any(|word| self.sees(word))
        {
            COMPARE
        } else if self.sees("||") {
            CONCAT
        } else {
            self.arithmetic().map_or(0, |(_, power)| power)
        }
    }

    fn infix(&mut self, left: Expr) -> Parsed<Expr> {
        let start = left.span;
        let kind = if self.sees("OR") {
            ExprKind::Or(self.chain(left, "OR", OR)?)
        } else if self.sees("AND") {
            ExprKind::And(self.chain(left, "AND", AND)?)
        } else if self.eat("||") {
            ExprKind::Concat(Box::new([left, self.tighter_than(CONCAT)?]))
        } else if let Some((op, power)) = self.arithmetic() {
            self.advance();
            ExprKind::Arithmetic(op, Box::new([left, self.tighter_than(power)?]))
        } else if let Some(op) = self.comparison() {
            self.advance();
            ExprKind::Compare(op, Box::new([left, self.tighter_than(COMPARE)?]))
        } else {
            return self.predicate(left);
        };
        Ok(self.finish(start, kind))
    }

    /// Reads `a OR b OR c` as one node, so that a long generated list does not nest.
    fn chain(&mut self, first: Expr, keyword: &str, power: u8) -> Parsed<Vec<Expr>> {
        let mut terms = vec![first];
        while self.eat(keyword) {
            terms.push(self.tighter_than(power)?);
        }
        Ok(terms)
    }

    /// IS, IN, BETWEEN or LIKE, each with an optional NOT.
    fn predicate(&mut self, left: Expr) -> Parsed<Expr> {
        let start = left.span;
        let is = self.eat("IS");
        let mut negated = self.eat("NOT");
        let kind = if is && self.eat("DISTINCT") {
            self.expect("FROM")?;
            negated = !negated;
            ExprKind::IsSame(Box::new([left, self.tighter_than(COMPARE)?]))
        } else if is && (self.sees("TRUE") || self.sees("FALSE")) {
            ExprKind::IsSame(Box::new([left, self.operand()?]))
        } else if is {
            self.expect("NULL")?;
            ExprKind::IsNull(Box::new(left))
        } else if self.eat("BETWEEN") {
            let low = self.tighter_than(COMPARE)?;
            self.expect("AND")?;
            ExprKind::Between(Box::new([left, low, self.tighter_than(COMPARE)?]))
        } else if self.eat("IN") {
            ExprKind::In(Box::new(left), self.members()?)
        } else if self.sees("LIKE") || self.sees("ILIKE") {
            let ignores_case = self.sees("ILIKE");
            self.advance();
            let mut parts = vec![left, self.tighter_than(COMPARE)?];
            parts.extend(self.eat("ESCAPE").then(|| self.operand()).transpose()?);
            ExprKind::Like { parts, ignores_case }
        } else {
            return Err(self.unexpected("IN, BETWEEN or LIKE"));
        };
        let expr = self.finish(start, kind);
        Ok(if negated { self.finish(start, ExprKind::Not(Box::new(expr))) } else { expr })
    }

    fn members(&mut self) -> Parsed<Vec<Expr>> {
        if self.eat("[") {
            let members = self.list(Self::expression)?;
            self.expect("]").map(|()| members)
        } else if self.sees("(") {
            self.bracketed(Self::expression)
        } else {
            Ok(vec![self.tighter_than(COMPARE)?])
        }
    }

    /// The arguments of `position(part IN text)`, with the text first.
    pub fn position(&mut self) -> Parsed<Vec<Expr>> {
        let part = self.tighter_than(COMPARE)?;
        self.expect("IN")?;
        Ok(vec![self.expression()?, part])
    }

    fn operand(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = if self.eat("NOT") {
            ExprKind::Not(Box::new(self.tighter_than(NOT)?))
        } else if self.eat("!") {
            ExprKind::Not(Box::new(self.tighter_than(UNARY)?))
        } else if self.eat("-") {
            ExprKind::Negate(Box::new(self.tighter_than(UNARY)?))
        } else if self.eat("~") {
            ExprKind::Complement(Box::new(self.tighter_than(UNARY)?))
        } else if self.eat("+") {
            self.tighter_than(UNARY)?.kind
        } else if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            inner.kind
        } else if let Some(kind) = self.constant() {
            self.advance();
            kind
        } else {
            self.reference()?
        };
        Ok(self.finish(start, kind))
    }

    fn constant(&self) -> Option<ExprKind> {
        Some(match self.peek(0) {
            Kind::Literal(value) => ExprKind::Literal(value.clone()),
            Kind::Param(name) => ExprKind::Param(Name { text: name.clone(), span: self.span() }),
            _ if self.sees("NULL") => ExprKind::Literal(Value::from_word(Type::Integer, None)),
            _ if self.sees("TRUE") => ExprKind::Literal(Value::boolean(true)),
            _ if self.sees("FALSE") => ExprKind::Literal(Value::boolean(false)),
            _ => return None,
        })
    }

    /// A column or a call.
    fn reference(&mut self) -> Parsed<ExprKind> {
        if self.sees("SELECT") {
            return Err(Diagnostic::at(self.span(), "a subquery can stand only in FROM or WITH")
                .help("join it on a window, or for a fixed list write `x IN table`"));
        } else if let Some(error) = self.unsupported().filter(|_| self.sees_at(1, "(") || self.sees_string(1)) {
            return Err(error);
        } else if let Some(kind) = self.special_form()? {
            return Ok(kind);
        }
        let name = self.name("an expression")?;
        if self.eat(".") {
            Ok(ExprKind::Column { input: Some(name), name: self.any_word("a column")? })
        } else if self.sees("(") || self.sees("[") {
            self.call(name)
        } else {
            Ok(ExprKind::Column { input: None, name })
        }
    }
}
