//! Plans a GROUP BY that uses Gigascope's sampling operator: SUPERGROUP, CLEANING_WHEN, CLEANING_BY or a superaggregate.

use super::aggregation::{GroupByClauses, aggregate_shape, group_columns, key_shapes, substitute_group_columns};
use super::panes::PaneLayout;
use crate::sql::binder::BoundSelect;
use crate::sql::logical::{
    AggregateCall, Branch, EdgeSpec, PlanGraph, Relation, SchemaColumn, StageOwner, WindowAssigner, placeholder,
};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{
    Cleaning, ColumnShape, Expr, ExprNode, GroupSample, KeyShape, Op, Operation, SampledAggregate, Trigger,
    position_or_push,
};
use crate::types::arithmetic::Arithmetic;
use crate::types::{Type, Value};

/// Returns the groups that pass HAVING, and rewrites the later clauses in `bound` to use the group columns.
/// `has_other_trigger` is set if the query has `early`, `fold`, WITH FILL or CLOSING_WHEN.
pub fn plan_group_sample(
    graph: &mut PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    bound: &mut BoundSelect,
    has_other_trigger: bool,
) -> Result<Relation, Diagnostic> {
    check_is_plain_group_by(rows, bound, has_other_trigger)?;
    substitute_group_columns(bound, owner.span)?;
    let (collected, Some(supergroups)) = (&bound.collected, &bound.supergroups) else { return Ok(rows.clone()) };

    // The supergroup's keys come first, because the stage is sharded by them.
    let supergroup_keys = Vec::from_iter(supergroups.keys.iter().map(|&index| &collected.group_keys[index].expr));
    let keys = Vec::from_iter(supergroup_keys.iter().copied().chain(collected.group_keys.iter().map(|key| &key.expr)));
    let layout = PaneLayout::for_temporal_key(graph, rows, &keys, &collected.aggregates, None)?;
    let supergroup_key_count = layout.key_columns[1..].iter().take_while(|key| supergroup_keys.contains(key)).count();

    // The rows of a stage are ordered by the time at which that stage emits them.
    let mut input_rows = rows.clone().with_window_end(None);
    let mut columns = layout.key_columns.clone();
    columns.push(input_rows.add_ordinal());
    let mut inputs = RowInputs { columns };
    let as_columns = |inputs: &mut RowInputs, call: &AggregateCall| SampledAggregate {
        aggregate: call.aggregate,
        arguments: call.arguments.iter().map(|argument| inputs.column_for(argument)).collect(),
    };
    let superaggregates = Vec::from_iter(collected.superaggregates.iter().map(|call| as_columns(&mut inputs, call)));
    let mut aggregates = Vec::new();
    for AggregateCall { aggregate, arguments } in &collected.aggregates {
        let arguments = arguments.iter().map(|argument| inputs.extract(argument)).collect();
        aggregates.push(SampledAggregate { aggregate: *aggregate, arguments });
    }
    let has_admission = !supergroups.admission.is_empty();
    let mut admission = has_admission.then(|| inputs.extract(&Expr::predicate(Op::And, supergroups.admission.clone())));
    let mut trigger = supergroups.cleaning_when.as_ref().map(|condition| inputs.extract(condition));
    let row_exprs =
        aggregates.iter_mut().flat_map(|call| &mut call.arguments).chain(&mut admission).chain(&mut trigger);
    row_exprs.for_each(|expr| *expr = inputs.number_superaggregates(expr, &collected.superaggregates));

    let input = EdgeSpec { rows: &input_rows, columns: inputs.columns, assigner: WindowAssigner::ByPane };
    let mut shapes = key_shapes(graph, &input, &collected.group_keys, &layout, false, &Trigger::WindowEnd);
    shapes.extend(collected.aggregates.iter().map(|call| describe(graph, rows, call, "")));
    let first_superaggregate = shapes.len();
    shapes.extend(collected.superaggregates.iter().map(|call| describe(graph, rows, call, "$")));
    shapes.push(ColumnShape::new("count_distinct$(*)".into(), KeyShape { ty: Type::Integer, bits: 32 }));

    let clauses = GroupByClauses::plain(&collected.group_keys, &collected.aggregates);
    let mut group_columns = group_columns(rows, &clauses, &bound.grouping_sets[0], &layout);
    group_columns.extend((first_superaggregate..shapes.len()).map(|index| Expr::column(index, shapes[index].key.ty)));
    let keeps =
        supergroups.cleaning_by.as_ref().map(|condition| condition.substitute(&|index| group_columns[index].clone()));

    let operation = Operation::GroupSample(GroupSample {
        supergroup_key_count,
        group_key_count: layout.key_columns.len() - 1 - supergroup_key_count,
        input_width: input.columns.len(),
        aggregates,
        superaggregates,
        admission,
        cleaning: trigger.zip(keeps).map(|(trigger, keeps)| Cleaning { trigger, keeps }),
    });
    let is_delayed = layout.output_window != layout.output_window.undelayed();
    let window_end =
        is_delayed.then(|| layout.window_end.with_arithmetic(Arithmetic::Add, Value::integer(0), Type::Integer));
    let stage = graph.add_stage(owner, operation, &[input], shapes, layout.output_window)?.with_window_end(window_end);

    let schema =
        group_columns.iter().map(|expr| SchemaColumn::new(graph.format_expr(&stage, expr), expr.ty())).collect();
    let mut groups = stage.project(schema, &group_columns);
    bound.having.iter().for_each(|condition| groups.add_filter(condition));
    Ok(groups)
}

fn check_is_plain_group_by(rows: &Relation, bound: &BoundSelect, has_other_trigger: bool) -> Result<(), Diagnostic> {
    let (collected, Some(supergroups)) = (&bound.collected, &bound.supergroups) else { return Ok(()) };
    let is_running =
        collected.aggregates.iter().chain(&collected.superaggregates).any(|call| call.aggregate.is_running);
    if has_other_trigger || is_running || collected.window.is_some() || bound.grouping_sets.len() != 1 {
        return Err(Diagnostic::new(
            supergroups.span,
            "the sampling operator needs a plain GROUP BY with a tumbling window",
        )
        .with_help("it cannot be combined with hop, session, rows, running, early, fold, WITH FILL or grouping sets"));
    }
    if !rows.reads_only_streams() && rows.branches.iter().any(Branch::reads_stream) {
        return Err(Diagnostic::new(
            supergroups.span,
            "the sampling operator cannot read a union of packets and groups",
        )
        .with_help("it takes its rows in order of arrival, and such a union has no single order"));
    }
    Ok(())
}

/// Returns the shape of an aggregate's column. `suffix` follows the function's name.
fn describe(graph: &PlanGraph, rows: &Relation, call: &AggregateCall, suffix: &str) -> ColumnShape {
    // An argument with a superaggregate has no expression over `rows`.
    if call.arguments.iter().any(placeholder::uses_superaggregate) {
        let key = KeyShape { ty: call.aggregate.result_type, bits: call.aggregate.result_type.typical_bits() };
        return ColumnShape::new(format!("{}(...)", call.aggregate.name), key);
    }
    let shape = aggregate_shape(graph, rows, call);
    ColumnShape { name: shape.name.replacen('(', &format!("{suffix}("), 1), ..shape }
}

/// The columns of the stage's input, while the row expressions are being built.
struct RowInputs {
    columns: Vec<Expr>,
}

impl RowInputs {
    fn column_for(&mut self, expr: &Expr) -> Expr {
        Expr::column(position_or_push(&mut self.columns, expr.clone()), expr.ty())
    }

    /// Replaces each part of `expr` that uses no superaggregate with an input column, which is computed for whole batches.
    fn extract(&mut self, expr: &Expr) -> Expr {
        match expr.node() {
            ExprNode::Constant(_) => expr.clone(),
            _ if !placeholder::uses_superaggregate(expr) => self.column_for(expr),
            ExprNode::Column(_) => expr.clone(),
            ExprNode::Apply(op, operands) => {
                Expr::apply(op.clone(), operands.iter().map(|operand| self.extract(operand)).collect(), expr.ty())
            }
        }
    }

    /// Replaces the placeholders of the superaggregates with the columns that follow the input's.
    fn number_superaggregates(&self, expr: &Expr, superaggregates: &[AggregateCall]) -> Expr {
        let width = self.columns.len();
        expr.substitute(&|column| match column.checked_sub(placeholder::FIRST_SUPERAGGREGATE) {
            Some(index) => Expr::column(width + index, superaggregates[index].aggregate.result_type),
            None if column == placeholder::GROUP_COUNT => Expr::column(width + superaggregates.len(), Type::Integer),
            None => Expr::column(column, self.columns[column].ty()),
        })
    }
}
