//! Parses expressions, by precedence climbing.

use super::ast::{Expr, ExprKind, Name};
use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use super::{Diagnostic, Span};
use crate::data::arithmetic::{Arithmetic, Comparison};
use crate::data::{Type, Value};

/// How deep an expression may nest. Every pass over a tree recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 200;

// Binding powers, from loosest to tightest.
const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARE: u8 = 4;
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
        } else if self.comparison().is_some() || ["IS", "IN", "BETWEEN", "NOT"].iter().any(|word| self.sees(word)) {
            COMPARE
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

    /// IS NULL, IN or BETWEEN, each with an optional NOT.
    fn predicate(&mut self, left: Expr) -> Parsed<Expr> {
        let start = left.span;
        let is = self.eat("IS");
        let negated = self.eat("NOT");
        let kind = if is {
            self.expect("NULL")?;
            ExprKind::IsNull(Box::new(left))
        } else if self.eat("BETWEEN") {
            let low = self.tighter_than(COMPARE)?;
            self.expect("AND")?;
            ExprKind::Between(Box::new([left, low, self.tighter_than(COMPARE)?]))
        } else if self.eat("IN") {
            let members = if self.sees("(") { self.bracketed()? } else { vec![self.tighter_than(COMPARE)?] };
            ExprKind::In(Box::new(left), members)
        } else {
            return Err(self.unexpected("IN or BETWEEN"));
        };
        let expr = self.finish(start, kind);
        Ok(if negated { self.finish(start, ExprKind::Not(Box::new(expr))) } else { expr })
    }

    fn bracketed(&mut self) -> Parsed<Vec<Expr>> {
        self.expect("(")?;
        let list = self.list(Self::expression)?;
        self.expect(")")?;
        Ok(list)
    }

    fn operand(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = if self.eat("NOT") {
            ExprKind::Not(Box::new(self.tighter_than(NOT)?))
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
            _ if self.sees("TRUE") => ExprKind::Literal(Value::from_word(Type::Boolean, Some(1))),
            _ if self.sees("FALSE") => ExprKind::Literal(Value::from_word(Type::Boolean, Some(0))),
            _ => return None,
        })
    }

    /// A column or a call.
    fn reference(&mut self) -> Parsed<ExprKind> {
        if self.sees("DISTINCT") || (self.sees("CASE") && !self.sees_at(1, ",")) {
            return Err(self.unexpected("an expression"));
        }
        let name = self.name("an expression")?;
        if self.eat(".") {
            return Ok(ExprKind::Column { input: Some(name), name: self.name("a column")? });
        }
        if !self.eat("(") {
            return Ok(ExprKind::Column { input: None, name });
        }
        let arguments = if self.sees(")") {
            Vec::new()
        } else if self.eat("*") {
            vec![Expr { kind: ExprKind::Star, span: self.previous_span() }]
        } else {
            self.list(Self::expression)?
        };
        self.expect(")")?;
        Ok(ExprKind::Call(name, arguments))
    }
}
