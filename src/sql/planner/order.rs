//! Plans ORDER BY and LIMIT, the last step of a SELECT.
//!
//! An output sorts the rows of each window itself, so ORDER BY alone usually needs no stage. A top-N stage is needed to
//! apply a LIMIT, and to hold rows that have no window until the end of the input.

use crate::packet::schema::field;
use crate::sql::logical::{Branch, EdgeSpec, PlanGraph, Relation, StageOwner, WindowAssigner};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{ColumnShape, Expr, NO_LIMIT, Operation, OutputOrder, SortKey, Temporal};
use crate::types::Type;

/// The result of planning a SELECT.
pub struct PlannedSelect {
    /// The rows as another query reads them.
    pub rows: Relation,
    /// The rows as an output receives them: the selected columns, followed by any hidden columns that `order` needs.
    pub output_rows: Relation,
    /// The order in which an output emits the rows.
    pub order: OutputOrder,
    pub has_order_by: bool,
    /// The value of [`StoreSpec::fold_dependencies`](crate::sql::physical::StoreSpec::fold_dependencies).
    pub fold_dependencies: Vec<i64>,
}

impl PlannedSelect {
    /// The rows to send to an output: `output_rows`, with more hidden columns for [`OutputOrder::ByArrival`].
    ///
    /// If the output saves its packets to a file, the first four of these columns are the packet's bytes, length, link
    /// type and interface. The last three are always its arrival watermark, ordinal and time.
    pub fn rows_for_output(&self, saves_packets: bool) -> Relation {
        let mut rows = self.output_rows.clone();
        if !matches!(self.order, OutputOrder::ByArrival { .. }) {
            return rows;
        }
        if saves_packets {
            rows.add_packet_field(field::CAPTURED_BYTES, Type::String);
            rows.add_packet_field(field::LEN, Type::Integer);
            rows.add_packet_field(field::LINK_NUMBER, Type::Integer);
            rows.add_packet_field(field::INTERFACE, Type::String);
        }
        rows.add_packet_field(field::ARRIVAL_WATERMARK, Type::Integer);
        rows.add_packet_field(field::ORDINAL, Type::Integer);
        rows.add_packet_field(field::TIME_NS, Type::Integer);
        rows
    }
}

/// Completes the sort order, and adds a top-N stage if the query needs one.
///
/// `rows` has the selected columns, followed by a hidden column for each sort key that is not selected.
pub fn plan_order_and_limit(
    graph: &mut PlanGraph,
    owner: StageOwner,
    mut rows: Relation,
    mut sort_keys: Vec<SortKey>,
    limit: u64,
) -> Result<PlannedSelect, Diagnostic> {
    let selected_count = rows.schema.iter().take_while(|column| !column.is_hidden).count();
    let selected_columns: Vec<Expr> = rows.columns().take(selected_count).collect();
    let without_hidden = |rows: &Relation| rows.project(rows.schema[..selected_count].to_vec(), &selected_columns);
    let unlimited_rows = without_hidden(&rows);

    let has_order_by = !sort_keys.is_empty();
    let is_in_packet_order = rows.reads_only_streams() && !has_order_by;
    if is_in_packet_order {
        sort_keys.push(SortKey::ascending(rows.width()));
        rows.add_ordinal();
    }
    // The selected columns break any remaining ties, so that the order does not depend on the number of workers.
    sort_keys.extend((0..selected_count).map(SortKey::ascending));
    // If the rows of several windows arrive together, they are sorted by window first.
    let window_column = rows.mixes_windows().then_some(rows.width());
    if let Some(column) = window_column {
        sort_keys.insert(0, SortKey::ascending(column));
        rows.add_ordinal();
    }

    // Packets belong to no window. Unless they are emitted as they arrive, a stage must collect them.
    let must_collect_packets = rows.branches.iter().any(Branch::reads_stream) && !is_in_packet_order;
    let must_sort_whole_input = has_order_by && !rows.is_windowed;
    if limit != NO_LIMIT || must_sort_whole_input || must_collect_packets {
        rows = add_top_stage(graph, owner, &rows, &sort_keys, limit, window_column)?;
    }

    // Without a LIMIT, the order makes no difference to another query, which can therefore bypass the stage.
    let rows_for_readers = if limit == NO_LIMIT { unlimited_rows.clone() } else { without_hidden(&rows) };
    if is_in_packet_order {
        // The output bypasses the stage. It emits packets as they arrive, and stops at the limit by itself.
        return Ok(PlannedSelect {
            rows: rows_for_readers,
            output_rows: unlimited_rows,
            order: OutputOrder::ByArrival { limit },
            has_order_by,
            fold_dependencies: Vec::new(),
        });
    }
    Ok(PlannedSelect {
        rows: rows_for_readers,
        output_rows: rows,
        order: OutputOrder::ByWindow(sort_keys),
        has_order_by,
        fold_dependencies: Vec::new(),
    })
}

/// Adds a stage that keeps the first `limit` rows of each window, or of the whole input if `rows` has no windows.
fn add_top_stage(
    graph: &mut PlanGraph,
    owner: StageOwner,
    rows: &Relation,
    sort_keys: &[SortKey],
    limit: u64,
    window_column: Option<usize>,
) -> Result<Relation, Diagnostic> {
    let (assigner, output_window) = if rows.is_windowed {
        (WindowAssigner::ByOriginWindow, Temporal::event_time(1))
    } else {
        (WindowAssigner::WholeInput, Temporal::whole_input())
    };
    let mut shapes = Vec::new();
    for (column, schema) in rows.columns().zip(&rows.schema) {
        // If the stage holds its rows until the end of the input, no column is temporal afterwards.
        let temporal = graph.temporal(rows, &column).filter(|_| rows.is_windowed);
        shapes.push(ColumnShape { temporal, ..ColumnShape::new(schema.name.clone(), graph.key_shape(rows, &column)) });
    }
    let input = EdgeSpec { rows, columns: rows.columns().collect(), assigner };
    let operation = Operation::TopN { order: sort_keys.to_vec(), limit, window_column };
    let stage = graph.add_stage(owner, operation, &[input], shapes, output_window)?;
    let window_end = window_column.map(|column| Expr::column(column, Type::Integer));
    Ok(Relation { schema: rows.schema.clone(), ..stage.with_window_end(window_end) })
}
