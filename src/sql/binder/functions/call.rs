//! One call while it is being bound: its arguments, and the ways in which it can enter the query.

use super::Function;
use crate::sql::binder::expression::{Binder, Bound, Clause, stand_in};
use crate::sql::binder::typing;
use crate::sql::logical::{AggregateCall, OverCall};
use crate::sql::parser::ast::{self, Call};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Aggregate, AggregateKind, Expr, WindowFrame, WindowFunctionKind, position_or_push};
use crate::types::{Type, word_to_float};

/// The most rows that a frame or a `lag` may reach back or ahead.
pub const MAX_FRAME_ROWS: i64 = 1_000_000;

pub struct CallBinder<'s, 'a> {
    pub binder: &'s mut Binder<'a>,
    pub call: &'s Call,
    pub function: &'static Function,
    pub span: Span,
    /// The clause in which its arguments are bound.
    pub clause: Clause,
    pub has_used_order: bool,
    pub has_used_distinct: bool,
}

impl<'s, 'a: 's> CallBinder<'s, 'a> {
    pub fn name(&self) -> &'static str {
        self.function.names[0]
    }

    pub fn usage(&self) -> Diagnostic {
        Diagnostic::at(self.span, format!("wrong arguments to {}", self.name()))
            .help(format!("write {}", self.function.usage))
    }

    /// From `least` to `most` of them, each with its place.
    pub fn placed(&mut self, least: usize, most: usize) -> Result<Vec<(Expr, Span)>, Diagnostic> {
        let is_right = (least..=most).contains(&self.call.arguments.len());
        if is_right { self.binder.all(&self.call.arguments, self.clause) } else { Err(self.usage()) }
    }

    /// `N` arguments, and then up to `M` more.
    pub fn with_optional<const N: usize, const M: usize>(
        &mut self,
    ) -> Result<([Expr; N], [Option<Expr>; M]), Diagnostic> {
        let all = self.placed(N, N + M)?;
        Ok((
            std::array::from_fn(|at| all[at].0.clone()),
            std::array::from_fn(|at| all.get(N + at).map(|(expr, _)| expr.clone())),
        ))
    }

    pub fn arguments<const N: usize>(&mut self) -> Result<[Expr; N], Diagnostic> {
        self.with_optional::<N, 0>().map(|(arguments, _)| arguments)
    }

    pub fn needs(&self, wanted: &str, found: &Expr) -> Diagnostic {
        Diagnostic::at(self.span, format!("{} needs {wanted}, not {}", self.name(), found.ty().described()))
    }

    pub fn typed(&self, expr: Expr, ty: Type) -> Bound {
        typing::fit(expr.clone(), ty).ok_or_else(|| self.needs(&ty.described(), &expr))
    }

    pub fn number(&self, expr: Expr) -> Bound {
        if expr.ty().is_number() { Ok(expr) } else { Err(self.needs("a number", &expr)) }
    }

    /// A constant of this type within these bounds.
    pub fn whole(&self, expr: &Expr, ty: Type, range: std::ops::RangeInclusive<i64>) -> Result<i64, Diagnostic> {
        let wanted = || match ty {
            Type::Duration => "a constant duration such as 10s, of at most 366d".into(),
            _ => format!("a constant from {} to {}", range.start(), range.end()),
        };
        let found = expr.whole().filter(|n| expr.ty() == ty && range.contains(n));
        found.ok_or_else(|| self.usage().help(format!("write {}, with {}", self.function.usage, wanted())))
    }

    pub fn fraction(&self, expr: &Expr) -> Result<f64, Diagnostic> {
        let value = typing::fit(expr.clone(), Type::Float).and_then(|expr| expr.value()?.word()).map(word_to_float);
        let help = || format!("write {}, with a constant from 0 to 1", self.function.usage);
        value.filter(|x| (0.0..=1.0).contains(x)).ok_or_else(|| self.usage().help(help()))
    }

    pub fn text(&self, expr: &Expr) -> Result<String, Diagnostic> {
        let text = expr.value().and_then(|value| value.text()).map(String::from);
        text.ok_or_else(|| self.usage().help(format!("write {}, with text in quotes", self.function.usage)))
    }

    /// The one key of its own ORDER BY or WITHIN GROUP, and whether that descends.
    pub fn ordered_by(&mut self) -> Result<Option<(Expr, bool)>, Diagnostic> {
        let [only] = &self.call.order_by[..] else { return Ok(None) };
        self.has_used_order = true;
        Ok(Some((self.binder.bind(&only.expr, self.clause)?, only.descending)))
    }

    pub fn is_distinct(&mut self) -> bool {
        self.has_used_distinct = true;
        self.call.is_distinct
    }

    pub fn check_all_used(&self) -> Result<(), Diagnostic> {
        let unused = match self.call {
            Call { is_distinct: true, .. } if !self.has_used_distinct => "DISTINCT",
            Call { order_by, .. } if !order_by.is_empty() && !self.has_used_order => "this ORDER BY",
            _ => return Ok(()),
        };
        Err(Diagnostic::at(self.span, format!("{} does not take {unused}", self.name())))
    }

    /// Refuses a call that speaks of a group where there is none.
    pub fn of_group(&mut self) -> Result<(), Diagnostic> {
        if !matches!(self.clause, Clause::Select | Clause::AfterSelect) {
            let error = Diagnostic::at(self.span, format!("{} cannot be used here", self.name()));
            return Err(error.help("it speaks of a group, so it belongs in SELECT or HAVING, outside any aggregate"));
        }
        self.binder.gathered.needs_groups = Some(self.span);
        Ok(())
    }

    /// Enters it as an aggregate, of the group or with OVER of a frame.
    pub fn aggregate(&mut self, mut kind: AggregateKind, mut arguments: Vec<Expr>, result: Type) -> Bound {
        if let Some(filter) = &self.call.filter {
            // A row that the filter turns away has NULL for its first argument.
            let passes = self.binder.condition(filter, self.clause)?;
            if kind == AggregateKind::Rows {
                (kind, arguments) = (AggregateKind::Count, vec![Expr::integer(1)]);
            }
            arguments[0] = typing::only_if(passes, arguments[0].clone());
        }
        let argument = arguments.first().map_or(Type::Integer, Expr::ty);
        let aggregate = Aggregate {
            name: self.name(),
            kind,
            argument,
            result,
            is_running: self.binder.is_running,
            is_natural: false,
        };
        if self.call.over.is_some() {
            let frame = self.frame()?;
            return self.analytic(WindowFunctionKind::Framed(aggregate, frame), arguments, result);
        }
        let place = position_or_push(&mut self.binder.gathered.aggregates, AggregateCall { aggregate, arguments });
        Ok(Expr::column(stand_in::AGGREGATES + place, result))
    }

    /// Its OVER, and then the named windows that that builds on.
    fn overs(&self) -> Result<Vec<&'s ast::Over>, Diagnostic> {
        let (mut overs, mut named): (Vec<&ast::Over>, _) = (self.call.over.iter().collect(), self.binder.named_windows);
        while let Some(name) = overs.last().and_then(|over| over.base.as_ref()) {
            let at = named.iter().rposition(|(known, _)| name.is(&known.text));
            let at = at.ok_or_else(|| Diagnostic::at(name.span, format!("WINDOW defines no `{}`", name.text)))?;
            overs.push(&named[at].1);
            named = &named[..at];
        }
        Ok(overs)
    }

    fn order(&mut self) -> Result<Vec<(Expr, bool, bool)>, Diagnostic> {
        let items = self
            .overs()?
            .into_iter()
            .map(|over| &over.order_by[..])
            .find(|items| !items.is_empty())
            .unwrap_or_default();
        items
            .iter()
            .map(|item| Ok((self.binder.bind(&item.expr, self.clause)?, item.descending, item.nulls_first)))
            .collect()
    }

    /// Without one, it reaches from the partition's start to the row's last peer.
    pub fn frame(&mut self) -> Result<WindowFrame, Diagnostic> {
        let order = self.order()?;
        let Some(frame) = self.overs()?.into_iter().find_map(|over| over.frame.as_ref()) else {
            return Ok(WindowFrame { is_range: true, bounds: [None, (!order.is_empty()).then_some(0)] });
        };
        let error = |message: &str| Diagnostic::at(frame.span, message);
        let distance = |expr: &ast::Expr| {
            let value = self.binder.globals.constant(expr)?;
            let (ty, most) = match (frame.is_range, &order[..]) {
                (false, _) => (Type::Integer, MAX_FRAME_ROWS),
                (true, [(key, ..)]) if key.ty() == Type::Integer => (Type::Integer, i64::MAX),
                (true, [(key, ..)]) if matches!(key.ty(), Type::Timestamp | Type::Duration) => {
                    (Type::Duration, i64::MAX)
                }
                _ => return Err(error("RANGE with a distance needs an ORDER BY of one integer or timestamp")),
            };
            let wanted = if frame.is_range {
                format!("{} that is not negative", ty.described())
            } else {
                format!("0 to {most} rows")
            };
            value
                .word()
                .filter(|n| value.ty == ty && (0..=most).contains(n))
                .ok_or_else(|| Diagnostic::at(expr.span, format!("expected {wanted}")))
        };
        let bound = |end: usize| match (&frame.bounds[end], end) {
            (ast::Bound::Current, _) => Ok(Some(0)),
            (ast::Bound::Preceding(None), 0) | (ast::Bound::Following(None), 1) => Ok(None),
            (ast::Bound::Preceding(Some(expr)), _) => distance(expr).map(|n| Some(-n)),
            (ast::Bound::Following(Some(expr)), _) => distance(expr).map(Some),
            _ => Err(error("this frame ends before it begins")),
        };
        match [bound(0)?, bound(1)?] {
            [Some(start), Some(end)] if start > end => Err(error("this frame ends before it begins")),
            bounds => Ok(WindowFrame { is_range: frame.is_range, bounds }),
        }
    }

    pub fn analytic(&mut self, kind: WindowFunctionKind, arguments: Vec<Expr>, result: Type) -> Bound {
        let keys = self
            .overs()?
            .into_iter()
            .map(|over| &over.partition_by[..])
            .find(|keys| !keys.is_empty())
            .unwrap_or_default();
        let partition = self.binder.all(keys, self.clause)?.into_iter().map(|(key, _)| key).collect();
        let call = OverCall { name: self.name(), kind, result, arguments, partition, order: self.order()? };
        if call.exprs().flat_map(Expr::columns).any(|index| index >= stand_in::OVERS) {
            return Err(super::nested_over(self.span));
        } else if call.order.is_empty() && matches!(kind, WindowFunctionKind::Learned(_)) {
            return Err(Diagnostic::at(self.span, format!("{} needs an order to learn in", self.name()))
                .help("add `ORDER BY tb` to its OVER"));
        }
        Ok(Expr::column(stand_in::OVERS + position_or_push(&mut self.binder.gathered.overs, call), result))
    }
}
