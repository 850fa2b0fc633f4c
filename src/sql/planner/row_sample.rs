//! Plans the SAMPLE clause, which comes after QUALIFY and before the SELECT list is computed.

use crate::packet::schema::{field, record_field};
use crate::sql::binder::{BoundSample, BoundSelect};
use crate::sql::logical::{Branch, EdgeSpec, PlanGraph, Relation, StageOwner, WindowAssigner, placeholder};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{
    ColumnShape, Expr, KeyShape, Operation, Origin, RowSample, connection_output_fields, position_or_push,
};
use crate::sql::scalar::ScalarCall;
use crate::types::{Type, Value, hash};

/// The fields that tell apart the connections, and the flow records that one packet carries.
const FLOW_FIELDS: [usize; 6] = [
    field::SOURCE_ADDRESS,
    field::DESTINATION_ADDRESS,
    field::SOURCE_PORT,
    field::DESTINATION_PORT,
    field::TIME_NS,
    record_field::START_TIME,
];

/// Returns the sampled rows, and rewrites `bound.results` to use their columns.
pub fn plan_sample(
    graph: &mut PlanGraph,
    owner: StageOwner,
    mut rows: Relation,
    bound: &mut BoundSelect,
) -> Result<Relation, Diagnostic> {
    let Some(BoundSample { size, weight, keys }) = bound.sample.take() else { return Ok(rows) };

    let mut columns = vec![choose_window(graph, &rows, &keys)];
    for key in keys {
        position_or_push(&mut columns, key);
    }
    let key_count = columns.len() - 1;
    let used =
        Vec::from_iter(bound.results.iter().flat_map(Expr::columns).filter(|&it| placeholder::is_input_column(it)));
    let mut positions = vec![0; rows.width()];
    for column in used {
        positions[column] = position_or_push(&mut columns, rows.column(column));
    }
    let identity = add_identity(graph, &mut rows, &columns);
    let window_end =
        rows.mixes_windows().then(|| Expr::column(position_or_push(&mut columns, rows.add_ordinal()), Type::Integer));
    let one = Expr::constant(Value::float(1.0));
    let operation = Operation::RowSample(RowSample { key_count, size, is_weighted: weight.is_some() });
    columns.extend([weight.unwrap_or(one.clone()), identity, one]);

    let output_window = graph.close_schedule(&rows, &columns[0]);
    let input = EdgeSpec { rows: &rows, columns, assigner: WindowAssigner::ByPane };
    let shape_of =
        |(index, column)| graph.pass_through_shape(&input, index, graph.format_expr(&rows, column), &output_window);
    let mut shapes = Vec::from_iter(input.columns.iter().enumerate().map(shape_of));
    let weight_column = shapes.len() - 1;
    shapes[weight_column] = ColumnShape::new("sample_weight()".into(), KeyShape { ty: Type::Float, bits: 64 });
    let stage = graph.add_stage(owner, operation, &[input], shapes, output_window)?.with_window_end(window_end);

    for result in &mut bound.results {
        *result = result.substitute(&|column| stage.column(positions.get(column).copied().unwrap_or(weight_column)));
    }
    Ok(stage)
}

/// Returns the column that defines the windows: a temporal key after PER, or else the window in which the rows arrive.
/// Without either, the window is the whole input.
fn choose_window(graph: &PlanGraph, rows: &Relation, keys: &[Expr]) -> Expr {
    let finest = |candidates: Vec<Expr>, min_window_ns: i64| {
        let windows = candidates.into_iter().filter_map(|column| {
            let temporal = graph.temporal(rows, &column).filter(|temporal| temporal.has_known_windows())?;
            Some((temporal.window_ns(), column))
        });
        windows.filter(|(window_ns, _)| *window_ns >= min_window_ns).min_by_key(|(window_ns, _)| *window_ns)
    };
    let own_window = || {
        let stages = rows.branches.iter().filter_map(|branch| branch.origin.stage());
        let window_ns = stages.map(|stage| graph.stages[stage].output_window.window_ns()).max();
        finest(rows.columns().collect(), window_ns.filter(|_| rows.is_windowed)?)
    };
    finest(keys.into(), 0).or_else(own_window).map_or(Expr::integer(0), |(_, column)| column)
}

/// Adds a column with a hash that differs between rows, and does not depend on the order in which they are processed. The
/// operator derives each row's random number from this hash and the run's seed.
fn add_identity(graph: &PlanGraph, rows: &mut Relation, carried: &[Expr]) -> Expr {
    let field_column = |index: usize| Expr::column(index, field::type_of(index));
    let identifying_columns = |branch: &Branch| match branch.origin {
        Origin::Stream(stream) => {
            let flow_fields =
                stream.source.is_exported().then(|| stream.source.stream().columns()).into_iter().flatten();
            // Each sensor of a cluster has its own ordinals, so the time is needed too.
            let fields =
                flow_fields.filter(|index| FLOW_FIELDS.contains(index)).chain([field::ORDINAL, field::TIME_NS]);
            fields.map(field_column).collect()
        }
        Origin::Stage(stage) => {
            let stage = &graph.stages[stage];
            let indexes: Vec<usize> = match &stage.operation {
                Operation::Aggregate(grouping) => (0..=grouping.keys.len()).collect(),
                Operation::Connections(_) => {
                    let fields = (stage.operation.key_count() + 1..).zip(connection_output_fields());
                    fields.filter(|(_, field)| FLOW_FIELDS.contains(field)).map(|(index, _)| index).collect()
                }
                _ => (0..stage.columns.len()).collect(),
            };
            Vec::from_iter(indexes.into_iter().map(|index| Expr::column(index, stage.columns[index].key.ty)))
        }
    };

    rows.add_hidden_column("", Type::Integer, |branch| {
        let mut operands = identifying_columns(branch);
        // The rows of a union can come from the same packet or group, and then differ only in their values.
        operands.extend(carried.iter().map(|column| branch.expand(column)));
        Expr::call(row_hash(), operands, Type::Integer)
    })
}

fn row_hash() -> ScalarCall {
    ScalarCall::new("row_hash", |columns, out| {
        out.words.resize(columns[0].len(), 0);
        for column in columns {
            for (row, state) in out.words.iter_mut().enumerate() {
                *state = hash::hash_scalar(*state as u64, column.scalar(row)) as i64;
            }
        }
    })
}
