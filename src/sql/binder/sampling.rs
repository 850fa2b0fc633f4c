//! Binds the clauses of the two kinds of sampling: SAMPLE, and SUPERGROUP with CLEANING_WHEN and CLEANING_BY.

use super::expression::Binder;
use super::scope::Clause;
use super::typing;
use crate::sql::logical::placeholder;
use crate::sql::parser::ast::{ExprKind, Select};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::Expr;
use crate::types::Type;

const MAX_SAMPLE_ROWS: i64 = 10_000_000;

/// The SAMPLE clause.
pub struct BoundSample {
    pub size: usize,
    /// A float, if the clause has BY.
    pub weight: Option<Expr>,
    /// The expressions after PER.
    pub keys: Vec<Expr>,
}

impl BoundSample {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.weight.iter().chain(&self.keys)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.weight.iter_mut().chain(&mut self.keys)
    }
}

/// The parts of a query that make it use Gigascope's sampling operator.
pub struct BoundSupergroups {
    /// The first of those parts.
    pub span: Span,
    /// The keys after SUPERGROUP, as indexes of the group keys.
    pub keys: Vec<usize>,
    /// The terms of WHERE that use superaggregates.
    pub admission: Vec<Expr>,
    pub cleaning_when: Option<Expr>,
    pub cleaning_by: Option<Expr>,
}

pub fn bind_sample(binder: &mut Binder, select: &Select) -> Result<Option<BoundSample>, Diagnostic> {
    let Some(sample) = &select.sample else { return Ok(None) };
    let size = binder.evaluate_constant(&sample.size)?;
    let (Type::Integer, Some(size @ 1..=MAX_SAMPLE_ROWS)) = (size.ty, size.as_word()) else {
        return Err(Diagnostic::new(
            sample.size.span,
            format!("SAMPLE takes a number of rows from 1 to {MAX_SAMPLE_ROWS}"),
        ));
    };

    if select.is_distinct {
        return Err(Diagnostic::new(sample.size.span, "SAMPLE cannot be combined with SELECT DISTINCT")
            .with_help("list the columns in GROUP BY instead"));
    }
    let is_grouped = !select.group_by.is_empty() || !binder.collected.aggregates.is_empty();
    for key in &sample.keys {
        match &key.kind {
            ExprKind::Literal(_) => {
                return Err(Diagnostic::new(key.span, "a key of PER cannot be a constant or a position")
                    .with_help("write the column's name"));
            }
            ExprKind::Call(call) if is_grouped && call.name.matches("tumble") => {
                return Err(Diagnostic::new(key.span, "PER cannot define a window in a query that aggregates")
                    .with_help("put the window in GROUP BY; each of its windows gets its own sample"));
            }
            _ => {}
        }
    }

    let weight = sample.weight.as_ref().map(|weight| {
        let bound = binder.bind(weight, Clause::AfterSelect)?;
        let message = format!("the weight of SAMPLE must be a number, not {}", bound.ty().with_article());
        typing::try_coerce(bound, Type::Float).ok_or_else(|| Diagnostic::new(weight.span, message))
    });
    let weight = weight.transpose()?;
    // Without groups, PER can define a window, as GROUP BY does.
    let clause = if select.group_by.is_empty() { Clause::GroupBy } else { Clause::AfterSelect };
    let keys = binder.bind_list(&sample.keys, clause)?;
    if let Some(window) = binder.collected.window.as_ref().filter(|_| select.group_by.is_empty()) {
        return Err(
            Diagnostic::new(window.span, "PER cannot define this kind of window").with_help("write `PER tumble(1m)`")
        );
    }
    Ok(Some(BoundSample { size: size as usize, weight, keys }))
}

/// Checks that `sample_weight()` is used only with SAMPLE, and in none of the expressions that are computed `before` it.
pub fn check_sample_weight<'e>(
    binder: &Binder,
    has_sample: bool,
    mut before: impl Iterator<Item = &'e Expr>,
) -> Result<(), Diagnostic> {
    match binder.collected.sample_weight_span {
        Some(span) if !has_sample => {
            Err(Diagnostic::new(span, "sample_weight needs a SAMPLE clause in the same SELECT")
                .with_help("add `SAMPLE 1000`, or select the weight in the query that has the clause"))
        }
        Some(span) if before.any(|expr| expr.columns().contains(&placeholder::SAMPLE_WEIGHT)) => {
            Err(Diagnostic::new(span, "sample_weight can be used only in SELECT and ORDER BY, and outside OVER")
                .with_help("the other clauses are computed before the sample is taken"))
        }
        _ => Ok(()),
    }
}

/// Binds the clauses of the sampling operator. All other clauses must have been bound, because a superaggregate in any of
/// them also needs the operator.
pub fn bind_supergroups(
    binder: &mut Binder,
    select: &Select,
    admission: Vec<Expr>,
) -> Result<Option<BoundSupergroups>, Diagnostic> {
    let mut keys = Vec::new();
    for key in select.supergroup.iter().flat_map(|supergroup| &supergroup.keys) {
        let bound = binder.bind(key, Clause::Where)?;
        let index = binder.collected.group_keys.iter().position(|group_key| group_key.expr == bound);
        keys.push(index.ok_or_else(|| Diagnostic::new(key.span, "a key of SUPERGROUP must also be in GROUP BY"))?);
    }

    let (mut cleaning_when, mut cleaning_by) = (None, None);
    if let Some(cleaning) = &select.cleaning {
        cleaning_when = Some(binder.bind_condition(&cleaning.when, Clause::CleaningWhen)?);
        let keeps = binder.bind_condition(&cleaning.by, Clause::AfterSelect)?;
        if placeholder::uses_over_call(&keeps) {
            return Err(Diagnostic::new(
                cleaning.by.span,
                "CLEANING_BY cannot use OVER, because OVER is computed later",
            ));
        }
        cleaning_by = Some(keeps);
    }

    let span = (select.supergroup.as_ref().map(|supergroup| supergroup.span))
        .or(select.cleaning.as_ref().map(|cleaning| cleaning.when.span))
        .or(binder.collected.superaggregate_span);
    match span {
        Some(span) if select.group_by.is_empty() => Err(Diagnostic::new(span, "this needs a GROUP BY")
            .with_help("a supergroup is a set of groups, and the sampling operator keeps some of them")),
        _ => Ok(span.map(|span| BoundSupergroups { span, keys, admission, cleaning_when, cleaning_by })),
    }
}
