//! Plans the stage that joins two streams.
//!
//! Each side sends the stage these columns:
//!
//! | Position | Contents |
//! |---|---|
//! | 0 | The pane, which comes from the join's [`TimeBound`]. |
//! | Next | The keys: one for each remaining equality between the two sides. |
//! | Next | For a band join only, the value that the band applies to. |
//! | The rest | Any other columns that are needed after the join. |
//!
//! The stage emits all the left side's columns, followed by all the right side's columns.

use std::collections::BTreeSet;

use super::joined_inputs::{JoinedInputs, as_join_equality};
use super::time_bound::{TimeBound, find_time_bound, missing_time_bound_error};
use crate::sql::binder::{FromInput, typing};
use crate::sql::logical::{EdgeSpec, LEFT, PlanGraph, RIGHT, Relation, StageOwner, WindowAssigner};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Band, ColumnShape, Expr, JoinKind, JoinSpec, Op, Operation, Temporal, position_or_push};

/// The columns by which a join matches rows in time. Each array has the left and the right side's expression.
struct JoinPanes {
    panes: [Expr; 2],
    /// For a band join, the values whose difference must be within `band`.
    band_values: Option<[Expr; 2]>,
    band: Option<Band>,
}

/// Joins two sides on `conditions`. `needed` lists the columns that are used after the join.
///
/// `inputs` has the first input of the left side, for error messages, and the input on the right side, which determines
/// the kind of join.
pub fn plan_join(
    graph: &mut PlanGraph,
    owner: StageOwner,
    mut sides: [JoinedInputs; 2],
    inputs: [&FromInput; 2],
    mut conditions: Vec<Expr>,
    mut needed: BTreeSet<usize>,
) -> Result<JoinedInputs, Diagnostic> {
    let kind = inputs[RIGHT].syntax.join_kind;
    // In SQL, an ON condition cannot remove rows from the preserved side of an outer join. Gigascope's joins differ.
    for side in [LEFT, RIGHT] {
        if !kind.keeps_unmatched(side) || inputs[RIGHT].syntax.filters_before_join {
            sides[side].push_down(&mut conditions);
        }
    }

    let Some(time_bound) = find_time_bound(graph, sides.each_ref(), &conditions) else {
        let names = inputs.map(|input| &input.syntax.qualifier);
        return Err(missing_time_bound_error(graph, names, sides.each_ref(), &conditions));
    };
    // Rows match only within a pane, so the equality that defines the panes does not need to be tested.
    if let TimeBound::Equal { condition_index: Some(index), .. } = time_bound {
        conditions.remove(index);
    }

    let mut keys: Vec<[Expr; 2]> = Vec::new();
    let mut residual: Vec<Expr> = Vec::new();
    for condition in conditions {
        match as_join_equality(sides.each_ref(), &condition) {
            Some(key) => keys.push(key),
            None => residual.push(condition),
        }
    }
    needed.extend(residual.iter().flat_map(Expr::columns));

    // A row with a NULL key matches nothing, so it is dropped before the join unless its side is preserved.
    for side in [LEFT, RIGHT] {
        if !kind.keeps_unmatched(side) {
            for key in &keys {
                sides[side].rows.add_filter(&typing::is_not_null(key[side].clone()));
            }
        }
    }

    let panes = JoinPanes::new(graph, &sides[LEFT].rows, time_bound);
    add_join_stage(graph, owner, &sides, JoinClauses { kind, panes, keys, residual }, &needed)
}

impl JoinPanes {
    fn new(graph: &PlanGraph, left_rows: &Relation, time_bound: TimeBound) -> JoinPanes {
        match time_bound {
            TimeBound::Equal { times, .. } => JoinPanes { panes: times, band_values: None, band: None },
            TimeBound::Band { times, min, max } => {
                let temporal = graph.close_schedule(left_rows, &times[LEFT]);
                let pane_width = temporal.pane_width();
                let left_pane = temporal.pane_expr(times[LEFT].clone());
                let right_pane = temporal.pane_expr(times[RIGHT].clone());
                // A left row can match right rows up to `max` later, and a right row can match left rows up to `-min`
                // later. Each side keeps its rows for that distance, rounded up to whole panes.
                let retained_panes = [max, -min].map(|distance| (distance.max(0) + pane_width - 1) / pane_width);
                let band = Band { min_difference: min, max_difference: max, retained_panes };
                JoinPanes { panes: [left_pane, right_pane], band_values: Some(times), band: Some(band) }
            }
        }
    }

    /// When each pane has closed on both sides.
    fn close_schedule(&self, graph: &PlanGraph, sides: &[JoinedInputs; 2]) -> Temporal {
        let [left, right] = [LEFT, RIGHT].map(|side| graph.close_schedule(&sides[side].rows, &self.panes[side]));
        if left.is_whole_input() || right.is_whole_input() { Temporal::whole_input() } else { left.both(&right) }
    }
}

/// A join's conditions, grouped by how the stage applies them.
struct JoinClauses {
    kind: JoinKind,
    panes: JoinPanes,
    /// The left and the right expression of each equality.
    keys: Vec<[Expr; 2]>,
    /// The other conditions, which are tested on each pair of rows with equal keys.
    residual: Vec<Expr>,
}

/// Adds the join's stage, and returns its rows. A column that is not in `needed` is NULL in the result.
fn add_join_stage(
    graph: &mut PlanGraph,
    owner: StageOwner,
    sides: &[JoinedInputs; 2],
    clauses: JoinClauses,
    needed: &BTreeSet<usize>,
) -> Result<JoinedInputs, Diagnostic> {
    let JoinClauses { kind, panes, keys, mut residual } = clauses;
    let output_window = panes.close_schedule(graph, sides);
    let schema = sides[LEFT].rows.schema.clone();

    // For each column of the query's inputs, the stage's output column that holds it, or NULL if it is not needed.
    let mut results: Vec<Expr> = schema.iter().map(|column| Expr::null(column.ty)).collect();
    let mut stage_inputs = Vec::new();
    let mut shapes: Vec<ColumnShape> = Vec::new();
    for (side, side_inputs) in sides.iter().enumerate() {
        let mut columns = vec![panes.panes[side].clone()];
        columns.extend(keys.iter().chain(&panes.band_values).map(|pair| pair[side].clone()));
        let first_output_column = shapes.len();
        for &index in side_inputs.columns.intersection(needed) {
            let position = position_or_push(&mut columns, side_inputs.rows.column(index));
            results[index] = Expr::column(first_output_column + position, schema[index].ty);
        }
        let stage_input = EdgeSpec { rows: &side_inputs.rows, columns, assigner: WindowAssigner::ByPane };

        // In a band join, a row can appear in the output for as long as its side keeps it.
        let retained_panes = panes.band.map_or(0, |band| band.retained_panes[side]);
        let release_schedule = output_window.plus(-i128::from(retained_panes));
        let other_side = 1 - side;
        let optional_side = kind.keeps_unmatched(other_side).then_some(side);
        for (position, expr) in stage_input.columns.iter().enumerate() {
            let name = expr.to_gsql(&|index| schema[index].name.clone());
            let shape = graph.pass_through_shape(&stage_input, position, name, &release_schedule);
            shapes.push(ColumnShape { optional_side, ..shape });
        }
        stage_inputs.push(stage_input);
    }

    // An inner join's residual conditions can filter its output. Any other join must test them inside the stage,
    // because they decide whether a row counts as matched.
    let condition = if kind == JoinKind::Inner || residual.is_empty() {
        None
    } else {
        Some(Expr::predicate(Op::And, std::mem::take(&mut residual)).substitute(&|index| results[index].clone()))
    };
    let spec = JoinSpec {
        kind,
        keys: shapes[1..=keys.len()].iter().map(|shape| shape.key).collect(),
        band: panes.band,
        condition,
        left_width: stage_inputs[LEFT].columns.len(),
    };
    let stage = graph.add_stage(owner, Operation::Join(spec), &stage_inputs, shapes, output_window)?;

    // The panes of a band join are internal, so its output has windows only if both its inputs have windows.
    let is_windowed = panes.band.is_none() || sides.iter().all(|side| side.rows.is_windowed);
    let mut joined = JoinedInputs {
        rows: Relation { is_windowed, ..stage.project(schema, &results) },
        columns: &sides[LEFT].columns | &sides[RIGHT].columns,
    };
    joined.push_down(&mut residual);
    Ok(joined)
}
