//! Plans the stage that joins two parts of a FROM.

use std::collections::BTreeSet;

use super::graph::{Feed, Graph, Owner, WindowAssigner};
use super::relation::Relation;
use super::time_bound::{TimeBound, equality};
use crate::sql::binder::typing;
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Band, ColumnShape, Expr, JoinKind, JoinSpec, Op, Operation, Temporal, position_or_push};

/// Some of the inputs, joined. Its relation has an entry for every column of the query's inputs,
/// of which those in `owned` are real.
pub struct Part {
    pub rows: Relation,
    pub owned: BTreeSet<usize>,
}

impl Part {
    pub fn owns(&self, expr: &Expr) -> bool {
        expr.columns().iter().all(|column| self.owned.contains(column))
    }

    /// Takes over the conditions that need no other input.
    pub fn take_own(&mut self, conditions: &mut Vec<Expr>) {
        for condition in conditions.extract_if(.., |condition| self.owns(condition)).collect::<Vec<_>>() {
            self.rows.keep(&condition);
        }
    }
}

/// The equalities among the conditions become its key.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    mut sides: [Part; 2],
    kind: JoinKind,
    bound: TimeBound,
    mut conditions: Vec<Expr>,
    mut needed: BTreeSet<usize>,
) -> Result<Part, Diagnostic> {
    let mut keys = Vec::new();
    conditions.retain(|condition| equality([&sides[0], &sides[1]], condition).map(|key| keys.push(key)).is_none());
    needed.extend(conditions.iter().flat_map(Expr::columns));
    // A row with a NULL key matches nothing, so unless it is kept it need not travel.
    for side in (0..2).filter(|&side| !kind.keeps(side)) {
        keys.iter().for_each(|pair| sides[side].rows.keep(&typing::is_not_null(pair[side].clone())));
    }
    let (pane, values, band) = match bound {
        TimeBound::Equal { pair, .. } => (pair, None, None),
        TimeBound::Band { pair, least, most } => {
            let temporal = graph.closes(&sides[0].rows, &pair[0]);
            let [(left, width), (right, _)] = pair.clone().map(|value| temporal.pane_of(value));
            let kept_panes = [most, -least].map(|reach| (reach.max(0) + width - 1) / width);
            ([left, right], Some(pair), Some(Band { least, most, kept_panes }))
        }
    };
    let closes = [0, 1].map(|side| graph.closes(&sides[side].rows, &pane[side]));
    let closes = if closes.iter().any(Temporal::is_never) { Temporal::never() } else { closes[0].both(&closes[1]) };

    let names = sides[0].rows.names.clone();
    let mut exprs: Vec<Expr> = names.iter().map(|named| Expr::null(named.ty)).collect();
    let (mut feeds, mut shapes) = (Vec::new(), Vec::<ColumnShape>::new());
    for (side, part) in sides.iter().enumerate() {
        let columns = [&pane].into_iter().chain(&keys).chain(&values).map(|pair| pair[side].clone()).collect();
        let mut feed = Feed { rows: &part.rows, columns, filing: WindowAssigner::ByPane };
        for &index in part.owned.intersection(&needed) {
            exprs[index] = Expr::column(
                shapes.len() + position_or_push(&mut feed.columns, part.rows.column(index)),
                names[index].ty,
            );
        }
        let released = closes.plus(band.map_or(0, |band| -i128::from(band.kept_panes[side])));
        let shape = |(index, expr): (usize, &Expr)| ColumnShape {
            absent: kind.keeps(1 - side).then_some(side),
            ..graph.passed_through(&feed, index, expr.show(&|at| names[at].name.clone()), &released)
        };
        shapes.extend(feed.columns.iter().enumerate().map(shape));
        feeds.push(feed);
    }
    // An inner join's rows can be filtered on their way out.
    let decides_within = kind != JoinKind::Inner && !conditions.is_empty();
    let condition = decides_within
        .then(|| Expr::test(Op::And, std::mem::take(&mut conditions)).substitute(&|index| exprs[index].clone()));
    let keys = shapes[1..=keys.len()].iter().map(|shape| shape.key).collect();
    let joining = JoinSpec { kind, keys, band, condition, left_width: feeds[0].columns.len() };
    let stage = graph.add(owner, Operation::Join(joining), &feeds, shapes, closes)?;
    let is_windowed = band.is_none() || sides.iter().all(|part| part.rows.is_windowed);
    let mut joined = Part {
        rows: Relation { is_windowed, ..stage.project(names, &exprs) },
        owned: &sides[0].owned | &sides[1].owned,
    };
    joined.take_own(&mut conditions);
    Ok(joined)
}
