//! Pushes what the readers of a stage need down into the stage, so that it neither keeps rows nor computes columns that
//! no reader would use.
//!
//! - `CONN` tracks only the protocols, ports and addresses that some reader's filter can accept, and writes only the
//!   columns that some reader reads. It takes each packet's data length only if a reader needs the TCP health.
//! - A condition on one side of an inner join is applied before the join.
//! - `HAVING max(x) > 1000` becomes `WHERE x > 1000`, if the maximum is the only aggregate.
//!
//! The last two rules are applied only if the plan cannot be reloaded. After a reload that lowers a threshold, the
//! stage would otherwise lack rows of its open windows that the new threshold accepts.

use crate::packet::schema::{TCP_HEALTH, field, record_field};
use crate::sql::physical::{
    AggregateKind, Edge, Expr, ExprNode, Grouping, JoinKind, JoinSpec, Op, Operation, Stage, Target, Trigger,
    connection_output_fields, position_or_push,
};
use crate::types::arithmetic::Comparison;

/// The fields of `CONN` start at this column of the connection stage's results.
const FIRST_CONNECTION_FIELD: usize = 2;
const TCP: i64 = 6;
const UDP: i64 = 17;
/// Larger conditions are not pushed down, because each push can multiply their size.
const MAX_PUSHED_SIZE: usize = 256;

/// Sets [`Stage::read_columns`] and [`Edge::pushed_filter`].
pub fn push_down(stages: &mut [Stage], edges: &mut [Edge], may_be_reloaded: bool) {
    // A stage comes before its readers, so in reverse order a condition can pass through several stages.
    for (stage_index, stage) in stages.iter_mut().enumerate().rev() {
        let readers: Vec<&Edge> = edges.iter().filter(|edge| edge.origin.stage() == Some(stage_index)).collect();
        stage.read_columns =
            readers.iter().flat_map(|edge| edge.filter.iter().chain(&edge.columns)).flat_map(Expr::columns).collect();
        let filters: Vec<Vec<Expr>> = readers
            .iter()
            .map(|edge| edge.filter.iter().chain(&edge.pushed_filter).flat_map(Expr::conjuncts).collect())
            .collect();

        for edge in edges.iter_mut() {
            let Target::Stage { stage: target, side } = edge.target else { continue };
            let may_push = !may_be_reloaded && edge.origin.stage().is_some();
            let alternatives: Vec<Vec<Expr>> = match &stage.operation {
                _ if target != stage_index => continue,
                Operation::Connections(_) => filters.iter().flat_map(|filter| packet_conditions(filter)).collect(),
                Operation::Join(join) if may_push => {
                    filters.iter().map(|filter| side_conditions(join, side, filter, edge)).collect()
                }
                Operation::Aggregate(grouping) if may_push => {
                    filters.iter().map(|filter| extreme_conditions(grouping, filter, edge)).collect()
                }
                _ => continue,
            };
            edge.pushed_filter = any_of(alternatives);
            if reads_tcp_health(stage) {
                edge.columns.push(Expr::column(field::DATA_LENGTH, field::type_of(field::DATA_LENGTH)));
            }
        }
    }
}

fn reads_tcp_health(stage: &Stage) -> bool {
    let mut fields = (FIRST_CONNECTION_FIELD..).zip(connection_output_fields());
    matches!(stage.operation, Operation::Connections(_))
        && fields.any(|(column, field)| TCP_HEALTH.contains(&field) && stage.read_columns.contains(&column))
}

/// Returns a filter that passes the rows that pass any of the given filters. The filter is empty, and so passes all
/// rows, if it would be large.
fn any_of(filters: Vec<Vec<Expr>>) -> Vec<Expr> {
    let mut distinct = Vec::new();
    for filter in filters {
        position_or_push(&mut distinct, filter);
    }
    // A filter with more conditions than another filter passes no further rows.
    let is_implied = |filter: &Vec<Expr>| {
        distinct.iter().any(|other| other.len() < filter.len() && other.iter().all(|term| filter.contains(term)))
    };
    let mut needed: Vec<Vec<Expr>> = distinct.iter().filter(|filter| !is_implied(filter)).cloned().collect();
    let size = needed.iter().flatten().map(Expr::size).fold(0, usize::saturating_add);
    match needed.len() {
        _ if size > MAX_PUSHED_SIZE => Vec::new(),
        0 | 1 => needed.pop().unwrap_or_default(),
        _ => vec![Expr::predicate(
            Op::Or,
            needed.into_iter().map(|filter| Expr::predicate(Op::And, filter)).collect::<Vec<_>>(),
        )],
    }
}

/// Returns whether an expression depends on nothing but the values of its columns. With `allows_calls` unset, it must
/// not call a function either, because a function may search a table that a reload replaces.
fn is_function_of_columns(expr: &Expr, allows_calls: bool) -> bool {
    match expr.node() {
        ExprNode::Apply(Op::Quality | Op::SampleRate | Op::WindowEnd | Op::ObservedSeconds, _) => false,
        ExprNode::Apply(Op::Call(_), _) if !allows_calls => false,
        ExprNode::Apply(_, operands) => operands.iter().all(|operand| is_function_of_columns(operand, allows_calls)),
        _ => true,
    }
}

/// Returns alternative filters on packets, one of which every packet passes whose connection can pass `filter`.
fn packet_conditions(filter: &[Expr]) -> Vec<Vec<Expr>> {
    let fields: Vec<usize> = connection_output_fields().collect();
    let field_of =
        |column: usize| column.checked_sub(FIRST_CONNECTION_FIELD).map_or(field::UNUSED, |index| fields[index]);
    let packet_field = |index: usize| Expr::column(index, field::type_of(index));
    let conditions: Vec<&Expr> = filter.iter().filter(|condition| is_function_of_columns(condition, false)).collect();

    let accepts = |protocol: i64| {
        let known_value = |column: usize| match field_of(column) {
            field::PROTOCOL => Expr::integer(protocol),
            index @ (record_field::SRC_FLAGS | record_field::DEST_FLAGS | record_field::HANDSHAKE)
                if protocol == UDP =>
            {
                Expr::null(field::type_of(index))
            }
            index if protocol == UDP && TCP_HEALTH.contains(&index) => Expr::null(field::type_of(index)),
            index => packet_field(index),
        };
        conditions.iter().all(|condition| condition.substitute(&known_value).may_be_true())
    };
    let only_protocol = match (accepts(TCP), accepts(UDP)) {
        (true, false) => Some(TCP),
        (false, true) => Some(UDP),
        _ => None,
    };
    let protocol_condition = only_protocol.map(|protocol| {
        Expr::predicate(Op::Compare(Comparison::Equal), [packet_field(field::PROTOCOL), Expr::integer(protocol)])
    });

    // A packet may travel in either direction, so each condition on the endpoints is also tried with them swapped.
    let endpoint_fields =
        [field::SOURCE_ADDRESS, field::DESTINATION_ADDRESS, field::SOURCE_PORT, field::DESTINATION_PORT];
    let position_of = |column: usize| endpoint_fields.iter().position(|&index| index == field_of(column));
    let for_direction = |swap: usize| {
        let reads_only_endpoints =
            |condition: &&&Expr| condition.columns().into_iter().all(|column| position_of(column).is_some());
        let endpoint_field = |column: usize| packet_field(endpoint_fields[position_of(column).unwrap_or(0) ^ swap]);
        let endpoint_conditions =
            conditions.iter().filter(reads_only_endpoints).map(|condition| condition.substitute(&endpoint_field));
        protocol_condition.iter().cloned().chain(endpoint_conditions).collect()
    };
    vec![for_direction(0), for_direction(1)]
}

/// Returns the conditions of `filter` that read only one side of an inner join, over the origin of that side's `edge`.
fn side_conditions(join: &JoinSpec, side: usize, filter: &[Expr], edge: &Edge) -> Vec<Expr> {
    let first_column = side * join.left_width;
    let is_on_side = |column: usize| (first_column..first_column + edge.columns.len()).contains(&column);
    let is_pushable = |condition: &&Expr| {
        join.kind == JoinKind::Inner
            && is_function_of_columns(condition, true)
            && condition.columns().into_iter().all(is_on_side)
    };
    filter
        .iter()
        .filter(is_pushable)
        .map(|condition| condition.substitute(&|column| edge.columns[column - first_column].clone()))
        .collect()
}

/// Returns the conditions of `filter` that a lone maximum or minimum passes only if one of its input values does, over
/// the origin of `edge`. The other input values cannot change a result that passes.
fn extreme_conditions(grouping: &Grouping, filter: &[Expr], edge: &Edge) -> Vec<Expr> {
    let ([aggregate], Trigger::WindowEnd, false) = (&grouping.aggregates[..], &grouping.trigger, grouping.is_scalar)
    else {
        return Vec::new();
    };
    // The argument has the same index in the input as the aggregate has in the results.
    let column = 1 + grouping.keys.len();
    let is_pushable = |condition: &&Expr| {
        let Some((subject, test)) = condition.as_range_test() else { return false };
        let (is_open_above, is_open_below) = (test.high == i64::MAX, test.low == i64::MIN);
        let passes_more_extreme_values = match aggregate.kind {
            AggregateKind::Max => {
                if test.is_within {
                    is_open_above
                } else {
                    is_open_below
                }
            }
            AggregateKind::Min => {
                if test.is_within {
                    is_open_below
                } else {
                    is_open_above
                }
            }
            _ => false,
        };
        passes_more_extreme_values && test.mask == !0 && *subject.node() == ExprNode::Column(column)
    };
    filter.iter().filter(is_pushable).map(|condition| condition.substitute(&|_| edge.columns[column].clone())).collect()
}
