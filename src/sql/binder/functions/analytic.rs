//! The functions that only OVER can have.

use super::call::{CallBinder, MAX_FRAME_ROWS};
use super::{Function, function};
use crate::sql::binder::expression::Bound;
use crate::sql::binder::typing;
use crate::sql::physical::{Ewma, EwmaOutput, Expr, WindowFunctionKind};
use crate::types::{Type, word_to_float};

#[rustfmt::skip]
pub const ALL: &[Function] = &[
    function(&["row_number"], "row_number()", "The row's place in its partition, from 1", |s| plain(s, WindowFunctionKind::RowNumber, Type::Integer)),
    function(&["rank"], "rank()", "The place of its first peer", |s| plain(s, WindowFunctionKind::Rank, Type::Integer)),
    function(&["dense_rank"], "dense_rank()", "Likewise with no gaps", |s| plain(s, WindowFunctionKind::DenseRank, Type::Integer)),
    function(&["percent_rank"], "percent_rank()", "Its rank, scaled from 0 to 1", |s| plain(s, WindowFunctionKind::PercentRank, Type::Float)),
    function(&["cume_dist"], "cume_dist()", "The share of the rows up to its last peer", |s| plain(s, WindowFunctionKind::CumulativeShare, Type::Float)),
    function(&["ntile"], "ntile(n)", "Which of n equal parts it is in", |s| {
        let [parts] = s.arguments()?;
        s.analytic(WindowFunctionKind::Tile(s.whole(&parts, Type::Integer, 1..=MAX_FRAME_ROWS)?), Vec::new(), Type::Integer)
    }),
    function(&["lag"], "lag(x [, rows [, default]])", "x in an earlier row, by default the one before", |s| shift(s, -1)),
    function(&["lead"], "lead(x [, rows [, default]])", "x in a later row", |s| shift(s, 1)),
    function(&["first_value"], "first_value(x)", "x in the frame's first row", |s| edge(s, false)),
    function(&["last_value"], "last_value(x)", "x in the frame's last row", |s| edge(s, true)),
    function(&["ewma"], "ewma(x, span)", "The exponential average up to this row", |s| learned(s, EwmaOutput::Average)),
    function(&["baseline"], "baseline(x, span)", "The same before this row; NULL while it is warming up", |s| learned(s, EwmaOutput::Baseline)),
    function(&["zscore"], "zscore(x, span [, least_deviation])", "How many deviations x is above its baseline", |s| learned(s, EwmaOutput::Score(None))),
    function(&["warming_up"], "warming_up(x, span)", "Whether fewer than span values came before this row", |s| learned(s, EwmaOutput::IsWarmingUp)),
];

fn plain(site: &mut CallBinder, kind: WindowFunctionKind, result: Type) -> Bound {
    let [] = site.arguments()?;
    site.analytic(kind, Vec::new(), result)
}

fn shift(site: &mut CallBinder, direction: i64) -> Bound {
    let ([x], [rows, default]) = site.with_optional()?;
    let rows = site.whole(&rows.unwrap_or(Expr::integer(1)), Type::Integer, -MAX_FRAME_ROWS..=MAX_FRAME_ROWS)?;
    let default = default.unwrap_or(Expr::null(x.ty()));
    let pair = typing::unify(vec![(x, site.span), (default, site.span)], site.name())?;
    let result = pair[0].ty();
    site.analytic(WindowFunctionKind::Shift(direction * rows), pair, result)
}

pub fn edge(site: &mut CallBinder, is_last: bool) -> Bound {
    let ([x], frame) = (site.arguments()?, site.frame()?);
    site.analytic(WindowFunctionKind::Edge { is_last, frame }, vec![x.clone()], x.ty())
}

fn learned(site: &mut CallBinder, mut gives: EwmaOutput) -> Bound {
    let ([x, span], [least]) = site.with_optional()?;
    if let Some(least) = least {
        let least = site.typed(least, Type::Float)?.value().and_then(|value| value.word()).map(word_to_float);
        gives = EwmaOutput::Score(Some(
            least.filter(|&least| least >= 0.0 && gives == EwmaOutput::Score(None)).ok_or_else(|| site.usage())?,
        ));
    }
    // A fraction is the newest row's weight itself.
    let (alpha, rows) = match span.ty() {
        Type::Float if site.fraction(&span)? > 0.0 => {
            site.fraction(&span).map(|alpha| (alpha, (2.0 / alpha - 1.0).round() as u64))?
        }
        _ => site.whole(&span, Type::Integer, 1..=MAX_FRAME_ROWS).map(|rows| (2.0 / (rows + 1) as f64, rows as u64))?,
    };
    let result = if gives == EwmaOutput::IsWarmingUp { Type::Boolean } else { Type::Float };
    site.analytic(WindowFunctionKind::Learned(Ewma { gives, alpha, rows }), vec![site.number(x)?], result)
}
