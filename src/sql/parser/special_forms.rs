//! Parses the expressions that start with a keyword (CASE, CAST, EXTRACT, TIMESTAMP and INTERVAL), and type names.

use super::ast::{CaseWhen, Expr, ExprKind, FunctionCall, Ident};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::TokenKind;
use crate::types::time::parse_duration;
use crate::types::{Type, Value};

/// The names of each type. The first is the GSQL name, and the others are aliases from SQL and Gigascope.
const TYPE_NAMES: [(Type, &[&str]); 8] = [
    (Type::Boolean, &["boolean", "bool"]),
    (Type::Integer, &["integer", "int", "bigint", "smallint", "uint", "ushort", "llong", "ullong"]),
    (Type::Float, &["float", "double", "real"]),
    (Type::String, &["string", "text", "varchar", "v_str"]),
    (Type::Address, &["address", "inet", "ip", "ipv6"]),
    (Type::Prefix, &["prefix", "cidr"]),
    (Type::Timestamp, &["timestamp"]),
    (Type::Duration, &["duration", "interval"]),
];

/// The units of an INTERVAL, each with the suffix that a duration literal uses. The units are matched against the end
/// of the text, so `millisecond` and `microsecond` must come before `second`.
const INTERVAL_UNITS: [(&str, &str); 6] =
    [("millisecond", "ms"), ("microsecond", "us"), ("second", "s"), ("minute", "m"), ("hour", "h"), ("day", "d")];

/// Returns the type that has this name or alias.
pub fn type_from_name(name: &Ident) -> Option<Type> {
    TYPE_NAMES.iter().find(|(_, aliases)| aliases.iter().any(|alias| name.matches(alias))).map(|(ty, _)| *ty)
}

/// Converts a text such as `5 minutes` or `5m` to nanoseconds.
pub fn parse_interval_ns(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let singular = text.trim_end_matches('s');
    for (unit, suffix) in INTERVAL_UNITS {
        if let Some(number) = singular.strip_suffix(unit) {
            return parse_duration(&format!("{}{suffix}", number.trim()));
        }
    }
    parse_duration(&text)
}

impl Parser<'_> {
    pub fn parse_type(&mut self) -> ParseResult<Type> {
        let name = self.parse_name_or_keyword("a type")?;
        // The second word of DOUBLE PRECISION.
        self.consume("PRECISION");
        type_from_name(&name).ok_or_else(|| {
            let main_names = TYPE_NAMES.map(|(_, aliases)| aliases[0]);
            Diagnostic::new(name.span, format!("no type is named `{}`", name.text))
                .with_help(format!("the types are {}", main_names.join(", ")))
                .with_suggestion(&name.text, main_names)
        })
    }

    /// Parses a special form if one starts here. None of the keywords is reserved, so the token after the keyword
    /// decides. For example, `timestamp` is a column unless a string follows it.
    pub fn parse_optional_special_form(&mut self) -> ParseResult<Option<ExprKind>> {
        let kind = if self.peek_is_case_expression() {
            self.parse_case()?
        } else if self.consume_sequence(&["CAST", "("]) || self.consume_sequence(&["TRY_CAST", "("]) {
            self.parse_cast()?
        } else if self.consume_sequence(&["EXTRACT", "("]) {
            self.parse_extract()?
        } else if self.peek_is("TIMESTAMP") && self.peek_nth_is_string(1) {
            self.parse_timestamp_literal()?
        } else if self.peek_is("INTERVAL")
            && let TokenKind::Literal(amount) = self.peek_nth(1)
        {
            self.parse_interval_literal(amount.clone())?
        } else {
            return self.parse_optional_gigascope_literal();
        };
        Ok(Some(kind))
    }

    /// Whether the current token is the keyword CASE, and not a column that is named `case`.
    fn peek_is_case_expression(&self) -> bool {
        self.peek_is("CASE")
            && !self.peek_nth_is_any(1, &[",", ")", ".", ";", "=", "FROM", "AS"])
            && *self.peek_nth(1) != TokenKind::End
    }

    /// Parses `CASE [operand] WHEN x THEN y ... [ELSE z] END`.
    fn parse_case(&mut self) -> ParseResult<ExprKind> {
        self.advance();
        let operand = if self.peek_is("WHEN") { None } else { Some(Box::new(self.parse_expr()?)) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.peek_is("WHEN") {
            self.expect("WHEN")?;
            let condition = self.parse_expr()?;
            self.expect("THEN")?;
            let result = self.parse_expr()?;
            branches.push(CaseWhen { condition, result });
        }
        let else_result = self.parse_optional_clause("ELSE")?.map(Box::new);
        self.expect("END")?;
        Ok(ExprKind::Case { operand, branches, else_result })
    }

    /// Parses `value AS type)` after `CAST(`. TRY_CAST is the same, because every cast returns NULL on failure.
    fn parse_cast(&mut self) -> ParseResult<ExprKind> {
        let value = self.parse_expr()?;
        self.expect("AS")?;
        let ty = self.parse_type()?;
        self.expect(")")?;
        Ok(ExprKind::Cast(Box::new(value), ty))
    }

    /// Parses `part FROM time)` after `EXTRACT(`, and translates it to `date_part('part', time)`.
    fn parse_extract(&mut self) -> ParseResult<ExprKind> {
        let part = self.parse_name_or_keyword("a date or time part, such as HOUR")?;
        self.expect("FROM")?;
        let time = self.parse_expr()?;
        self.expect(")")?;
        let name = Ident { text: "date_part".into(), span: part.span };
        Ok(ExprKind::Call(Box::new(FunctionCall::new(name, vec![string_literal(&part), time]))))
    }

    /// Parses `TIMESTAMP 'text'`, and translates it to `CAST('text' AS timestamp)`.
    fn parse_timestamp_literal(&mut self) -> ParseResult<ExprKind> {
        self.advance();
        let string = self.parse_string("a time")?;
        Ok(ExprKind::Cast(Box::new(string_literal(&string)), Type::Timestamp))
    }

    /// Consumes a term such as `- INTERVAL '1 month'` or `+ INTERVAL 2 YEAR`, and returns its signed number of months.
    /// Months have no fixed length, so such an interval is not a duration.
    pub fn consume_months_term(&mut self) -> Option<i64> {
        let sign = if self.peek_is("-") { -1 } else { 1 };
        let TokenKind::Literal(amount) = self.peek_nth(2) else { return None };
        if !self.peek_is_any(&["+", "-"]) || !self.peek_nth_is(1, "INTERVAL") {
            return None;
        }
        let amount = amount.as_scalar().display(amount.ty).to_string();
        let (text, tokens) = match self.peek_nth(3) {
            TokenKind::Word(unit) if amount.parse::<i32>().is_ok() => (amount + unit, 4),
            _ => (amount, 3),
        };
        let text = text.trim().to_ascii_lowercase();
        let months = [("month", 1), ("quarter", 3), ("year", 12)].into_iter().find_map(|(unit, months)| {
            Some(months * i64::from(text.trim_end_matches('s').strip_suffix(unit)?.trim().parse::<i32>().ok()?))
        })?;
        self.advance_by(tokens);
        Some(sign * months)
    }

    /// Parses `INTERVAL 5 MINUTE`, `INTERVAL '5' MINUTE`, `INTERVAL '5 minutes'` or `INTERVAL 5m`. `amount` is the
    /// value of the literal after the keyword.
    fn parse_interval_literal(&mut self, amount: Value) -> ParseResult<ExprKind> {
        let start = self.advance_by(2);
        let mut text = amount.as_scalar().display(amount.ty).to_string();
        let needs_unit = text.parse::<f64>().is_ok();
        if needs_unit {
            text += &self.parse_name_or_keyword("a unit, such as MINUTE")?.text;
        }
        match parse_interval_ns(&text) {
            Some(ns) => Ok(ExprKind::Literal(Value::duration(ns))),
            None => Err(Diagnostic::new(self.span_since(start), "this is not a valid interval")
                .with_help("write a number and a unit, as in `INTERVAL 5 MINUTE`, or a duration such as `5m`")),
        }
    }
}

fn string_literal(string: &Ident) -> Expr {
    Expr { kind: ExprKind::Literal(Value::string(&string.text)), span: string.span }
}
