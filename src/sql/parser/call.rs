//! Parses what looks like a call: functions, aggregates with FILTER and OVER, CASE, and casts.

use super::ast::{Bound, Call, Expr, ExprKind, Frame, Name, Over};
use super::cursor::{Parsed, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::Kind;
use crate::types::time::parse_duration;
use crate::types::{Type, Value};

/// Each type's names: ours, SQL's and Gigascope's.
const TYPES: [(Type, &[&str]); 8] = [
    (Type::Boolean, &["boolean", "bool"]),
    (Type::Integer, &["integer", "int", "bigint", "smallint", "uint", "ushort", "llong", "ullong"]),
    (Type::Float, &["float", "double", "real"]),
    (Type::String, &["string", "text", "varchar", "v_str"]),
    (Type::Address, &["address", "inet", "ip", "ipv6"]),
    (Type::Prefix, &["prefix", "cidr"]),
    (Type::Timestamp, &["timestamp"]),
    (Type::Duration, &["duration", "interval"]),
];

const UNITS: [(&str, &str); 6] =
    [("millisecond", "ms"), ("microsecond", "us"), ("second", "s"), ("minute", "m"), ("hour", "h"), ("day", "d")];

pub fn type_named(name: &Name) -> Option<Type> {
    TYPES.iter().find(|(_, names)| names.iter().any(|known| name.is(known))).map(|(ty, _)| *ty)
}

/// The nanoseconds in `5 minutes` or `5m`.
pub fn interval(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let spelled = UNITS
        .iter()
        .find_map(|(word, unit)| Some(format!("{}{unit}", text.trim_end_matches('s').strip_suffix(word)?.trim())));
    parse_duration(&spelled.unwrap_or(text))
}

impl Parser<'_> {
    pub fn type_name(&mut self) -> Parsed<Type> {
        let name = self.any_word("a type")?;
        self.eat("PRECISION");
        let names = TYPES.map(|(_, names)| names[0]);
        let unknown = || Diagnostic::at(name.span, format!("no type is named `{}`", name.text)).help(names.join(", "));
        type_named(&name).ok_or_else(|| unknown().suggest(&name.text, names))
    }

    /// What begins with a keyword that is a name anywhere else.
    pub fn special_form(&mut self) -> Parsed<Option<ExprKind>> {
        let is_call = self.sees_at(1, "(");
        let is_plain_name = [",", ")", ".", ";", "=", "FROM", "AS"].iter().any(|next| self.sees_at(1, next));
        Ok(Some(if self.sees("CASE") && !is_plain_name && *self.peek(1) != Kind::End {
            self.case()?
        } else if is_call && (self.sees("CAST") || self.sees("TRY_CAST")) {
            self.take(2);
            let value = self.expression()?;
            self.expect("AS")?;
            let ty = self.type_name()?;
            self.expect(")").map(|()| ExprKind::Cast(Box::new(value), ty))?
        } else if is_call && self.sees("EXTRACT") {
            self.take(2);
            let Name { text, span } = self.any_word("a part of a time, such as HOUR")?;
            self.expect("FROM")?;
            let arguments = vec![Expr { kind: ExprKind::Literal(Value::string(&text)), span }, self.expression()?];
            let name = Name { text: "date_part".into(), span };
            self.expect(")").map(|()| ExprKind::Call(Box::new(Call::plain(name, arguments))))?
        } else if self.sees("TIMESTAMP") && self.sees_string(1) {
            self.advance();
            let Name { text, span } = self.string("a time")?;
            ExprKind::Cast(Box::new(Expr { kind: ExprKind::Literal(Value::string(&text)), span }), Type::Timestamp)
        } else if self.sees("INTERVAL") && matches!(self.peek(1), Kind::Literal(_)) {
            self.interval()?
        } else {
            return self.gigascope_literal();
        }))
    }

    fn interval(&mut self) -> Parsed<ExprKind> {
        let span = self.take(1);
        let mut text = if let Kind::Literal(value) = self.peek(0) {
            value.cell().display(value.ty).to_string()
        } else {
            String::new()
        };
        self.advance();
        if text.parse::<f64>().is_ok() {
            text += &self.any_word("a unit, such as MINUTE")?.text;
        }
        let wrong = || {
            Diagnostic::at(span.to(self.previous_span()), "this is not an interval")
                .help("write `INTERVAL 5 MINUTE`, or just `5m`")
        };
        Ok(ExprKind::Literal(Value::duration(interval(&text).ok_or_else(wrong)?)))
    }

    fn case(&mut self) -> Parsed<ExprKind> {
        self.advance();
        let subject = (!self.sees("WHEN")).then(|| self.expression()).transpose()?.map(Box::new);
        let mut branches = Vec::new();
        while branches.is_empty() || self.sees("WHEN") {
            self.expect("WHEN")?;
            let when = self.expression()?;
            self.expect("THEN")?;
            branches.push([when, self.expression()?]);
        }
        let otherwise = self.clause("ELSE")?.map(Box::new);
        self.expect("END").map(|()| ExprKind::Case { subject, branches, otherwise })
    }

    /// The cursor is at the bracket after the name. Gigascope's predicates have square ones.
    pub fn call(&mut self, name: Name) -> Parsed<ExprKind> {
        let closing = if self.sees("[") { "]" } else { ")" };
        self.advance();
        let mut call = Call { is_distinct: self.eat("DISTINCT"), ..Call::plain(name, Vec::new()) };
        if self.eat("*") {
            call.arguments.push(Expr { kind: ExprKind::Star, span: self.previous_span() });
        } else if call.name.is("position") {
            call.arguments = self.position()?;
            call.name.text = "strpos".into();
        } else if call.is_distinct && self.after_brackets().is_some_and(|after| self.sees_at(after, ")")) {
            call.arguments = self.bracketed(Self::expression)?;
        } else if !self.sees(closing) {
            call.arguments = self.list(Self::expression)?;
        }
        if call.name.is("substring") {
            call.arguments.extend([self.clause("FROM")?, self.clause("FOR")?].into_iter().flatten());
        }
        call.order_by = self.by_clause("ORDER", Self::order_item)?;
        self.expect(closing)?;
        if self.sees("WITHIN") && self.sees_at(1, "GROUP") {
            self.take(2);
            self.expect("(")?;
            call.order_by = self.by_clause("ORDER", Self::order_item)?;
            self.expect(")")?;
        }
        if self.sees("FILTER") && self.sees_at(1, "(") {
            self.take(2);
            self.eat("WHERE");
            call.filter = Some(self.expression()?);
            self.expect(")")?;
        }
        if self.eat("OVER") {
            call.over = Some(if self.sees("(") {
                self.over()?
            } else {
                Over { base: Some(self.name("`(`")?), ..Over::default() }
            });
        }
        Ok(ExprKind::Call(Box::new(call)))
    }

    pub fn named_window(&mut self) -> Parsed<(Name, Over)> {
        let name = self.name("a name")?;
        self.expect("AS")?;
        Ok((name, self.over()?))
    }

    fn over(&mut self) -> Parsed<Over> {
        self.expect("(")?;
        let is_named = self.sees_name() && !["PARTITION", "ROWS", "RANGE"].iter().any(|word| self.sees(word));
        let base = is_named.then(|| self.name("a name")).transpose()?;
        let (partition_by, order_by) =
            (self.by_clause("PARTITION", Self::expression)?, self.by_clause("ORDER", Self::order_item)?);
        let (span, is_range, mut frame) = (self.span(), self.sees("RANGE"), None);
        if self.eat("ROWS") || self.eat("RANGE") {
            let is_between = self.eat("BETWEEN");
            let start = self.bound()?;
            let end = if is_between { self.expect("AND").and_then(|()| self.bound())? } else { Bound::Current };
            frame = Some(Frame { is_range, bounds: [start, end], span: span.to(self.previous_span()) });
        }
        self.expect(")").map(|()| Over { base, partition_by, order_by, frame })
    }

    fn bound(&mut self) -> Parsed<Bound> {
        if self.eat("CURRENT") {
            return self.expect("ROW").map(|()| Bound::Current);
        }
        let distance = (!self.eat("UNBOUNDED")).then(|| self.expression()).transpose()?.map(Box::new);
        if self.eat("PRECEDING") {
            Ok(Bound::Preceding(distance))
        } else if self.eat("FOLLOWING") {
            Ok(Bound::Following(distance))
        } else {
            Err(self.unexpected("PRECEDING or FOLLOWING"))
        }
    }
}
