//! Partial aggregation that several queries share in one worker, as a [`SharedAggregationPlan`] describes it.
//!
//! Queries that have the same window and keys but different filters can share one table. The table has one more key,
//! the *filter mask*, with a bit for each distinct filter that the packet passes. When the table is drained, each
//! query's edge receives the partials whose mask has its bit. The shard then merges the partials that differ only in
//! their mask.
//!
//! The tables form a tree. Only the root reads packets. A child has a subset of its parent's keys or longer
//! windows, and aggregates its parent's partials. For example:
//!
//! ```text
//! packets -> table (srcIP, destIP, mask) -+-> edge: count(*) by srcIP, destIP            takes mask bit 0
//!                                         +-> edge: sum(len) by srcIP, destIP, if TCP    takes mask bit 1
//!                                         +-> table (srcIP, mask) -> edge: count(*) by srcIP
//! ```
//!
//! While a table fails to reduce its input, as a table of address pairs does in a spoofed flood, it is skipped. Its edges
//! then handle the packets by themselves, and its children read the packets in its place.

use super::event_time::{EdgeWindows, EventTimePolicy};
use super::shared_layout::{FIRST_KEY_COLUMN, TableLayout, WINDOW_COLUMN};
use super::shared_member::{MemberPartials, SharedMember};
use crate::exec::aggregate::{Aggregates, HashAggregation};
use crate::exec::context::ExecContext;
use crate::exec::expr::{ConditionId, Operand, Program, ProgramInput};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::side;
use crate::sql::physical::{Expr, Grouping, KeyShape, Plan, SharedAggregationPlan, SharedTable, Trigger};
use crate::types::{Batch, Bitmask, Column, Type};

/// A shared table holds at most this many times as many groups as an unshared table.
const MAX_GROUP_LIMIT_FACTOR: usize = 4;

/// One table of the tree, with the consumers of its partials.
struct TableNode {
    operator: HashAggregation,
    layout: TableLayout,
    windows: EdgeWindows,
    /// The operands of the table's keys in the sender's program.
    keys: Vec<Operand>,
    /// The filter bits of all the edges that the table or any of its descendants serves.
    filter_bits: i64,
    /// The indexes of the columns of the parent's partials that make up this table's partials.
    parent_columns: Vec<usize>,
    members: Vec<SharedMember>,
    /// The indexes of the table's children in the list of tables.
    children: Vec<usize>,
}

/// Returns the indexes of the columns of a parent's partials that make up the partials of its child.
fn child_columns(parent: &SharedTable, child: &SharedTable, aggregates: &Aggregates) -> Vec<usize> {
    let layout = TableLayout::new(parent);
    let key_indexes = child.keys.iter().filter_map(|key| parent.keys.iter().position(|parent_key| parent_key == key));
    let mut columns = vec![WINDOW_COLUMN];
    columns.extend(key_indexes.map(|key_index| FIRST_KEY_COLUMN + key_index));
    columns.push(layout.mask_column);
    columns.extend(layout.state_columns(0..aggregates.partial_types.len()));
    columns
}

/// A batch of packets that the sender's program has begun to evaluate.
pub struct EvaluatedBatch<'a> {
    pub batch: &'a Batch,
    pub inputs: &'a [&'a Column],
    pub program: &'a mut Program,
    pub input: ProgramInput<'a>,
}

/// A tree of partial aggregation tables that serves several edges.
pub struct SharedAggregation {
    /// The indexes of all the edges that the tables serve.
    pub edge_indexes: Vec<usize>,
    /// For each bit of the filter mask, an edge that has that filter, and the filter in the sender's program.
    filters: Vec<(usize, Vec<ConditionId>)>,
    /// The operands of the arguments of all the aggregates.
    arguments: Vec<Operand>,
    /// The root is first, and each table comes after its parent.
    tables: Vec<TableNode>,
    /// Whether tables may be skipped while they reduce their input too little.
    may_skip: bool,

    /// The filter mask of each row of the current batch.
    filter_masks: Column,
    /// The buffers for a selection of rows.
    selected: Bitmask,
    rows: Vec<u32>,
}

impl SharedAggregation {
    /// Builds the tables, and adds the expressions that they read to the sender's `program`. `filter_of` returns the
    /// filter that an edge has in that program.
    pub fn new(
        plan: &Plan,
        sharing: &SharedAggregationPlan,
        filter_of: impl Fn(usize) -> Vec<ConditionId>,
        may_skip: bool,
        program: &mut Program,
        context: &ExecContext,
    ) -> SharedAggregation {
        let edge_indexes: Vec<usize> = sharing.members().map(|member| member.edge).collect();
        let aggregates: Vec<_> = sharing.aggregates.iter().map(|shared| shared.aggregate).collect();
        let arguments: Vec<Expr> = sharing.aggregates.iter().flat_map(|shared| shared.arguments.clone()).collect();
        let all_aggregates = Aggregates::new(&aggregates, context.seed);
        let mask_shape = KeyShape { ty: Type::Integer, bits: sharing.filter_edges.len() as u8 };

        // The edges' own tables are normally idle, so the shared tables can use their memory.
        let edges_per_table = edge_indexes.len().div_ceil(sharing.tables.len());
        let table_context = ExecContext {
            max_partial_bytes: context.max_partial_bytes.saturating_mul(edges_per_table),
            max_partial_groups: context.max_partial_groups * edges_per_table.min(MAX_GROUP_LIMIT_FACTOR),
            ..context.clone()
        };

        let mut tables: Vec<TableNode> = Vec::new();
        for table in &sharing.tables {
            let grouping = Grouping {
                fold: None,
                keys: table.keys.iter().map(|key| key.shape).chain([mask_shape]).collect(),
                aggregates: aggregates.clone(),
                is_scalar: false,
                pane: table.window.clone(),
                hop: None,
                trigger: Trigger::WindowEnd,
            };
            let layout = TableLayout::new(table);
            let members: Vec<SharedMember> = table
                .members
                .iter()
                .map(|member| SharedMember::new(plan, member, layout, &all_aggregates, context.seed))
                .collect();
            tables.push(TableNode {
                operator: HashAggregation::new_partial(Type::Integer, &grouping, &arguments, &table_context)
                    .into_shared(),
                layout,
                windows: EdgeWindows { assigned: table.window.clone(), lateness: None },
                keys: table.keys.iter().map(|key| program.add(&key.expr)).collect(),
                filter_bits: members.iter().fold(0, |bits, member| bits | member.filter_bits),
                parent_columns: table
                    .parent
                    .map_or(Vec::new(), |parent| child_columns(&sharing.tables[parent], table, &all_aggregates)),
                members,
                children: Vec::new(),
            });
        }
        // In reverse order, the bits of a table are complete before they are added to its parent's.
        for (index, table) in sharing.tables.iter().enumerate().rev() {
            if let Some(parent) = table.parent {
                tables[parent].filter_bits |= tables[index].filter_bits;
                tables[parent].children.push(index);
            }
        }

        SharedAggregation {
            edge_indexes,
            filters: sharing.filter_edges.iter().map(|&edge_index| (edge_index, filter_of(edge_index))).collect(),
            arguments: program.add_all(&arguments),
            tables,
            may_skip,
            filter_masks: Column::default(),
            selected: Bitmask::default(),
            rows: Vec::new(),
        }
    }

    /// Iterates over the operators of all the tables.
    pub fn operators(&self) -> impl Iterator<Item = &HashAggregation> {
        self.tables.iter().map(|table| &table.operator)
    }

    /// Adds a batch of packets for the edges that `is_selected` accepts. Calls `on_handled` with the index of each edge
    /// that need not handle the batch by itself.
    pub fn accept(
        &mut self,
        packets: &mut EvaluatedBatch,
        is_selected: impl Fn(usize) -> bool,
        event_time: &impl EventTimePolicy,
        on_handled: &mut impl FnMut(usize),
    ) {
        // Late packets are counted for each query, so a batch that contains one is left to the individual edges. The
        // root has the shortest windows, so no packet can be late for another table alone.
        if !self.filters.iter().any(|(edge_index, _)| is_selected(*edge_index))
            || event_time.has_late_rows(&self.tables[0].windows)
        {
            return;
        }
        let masks = &mut self.filter_masks.words;
        masks.clear();
        masks.resize(packets.batch.len, 0);
        for (bit, (edge_index, filter)) in self.filters.iter().enumerate() {
            if is_selected(*edge_index) && packets.program.select(packets.input, filter, &mut self.selected) {
                self.selected.update_words(masks, |mask, ones| mask | (ones & 1 << bit));
            }
        }
        self.accept_packets(0, packets, event_time, on_handled);
    }

    /// Adds the packets that a table needs to that table, or else to its children.
    fn accept_packets(
        &mut self,
        table_index: usize,
        packets: &mut EvaluatedBatch,
        event_time: &impl EventTimePolicy,
        on_handled: &mut impl FnMut(usize),
    ) {
        let table = &mut self.tables[table_index];
        let filter_bits = table.filter_bits;
        self.selected.fill_from_words(&self.filter_masks.words, |mask| mask & filter_bits != 0);
        if self.may_skip && table.operator.skip_partial_aggregation(self.selected.count()) {
            for child in table.children.clone() {
                self.accept_packets(child, packets, event_time, on_handled);
            }
            return;
        }

        self.selected.write_rows(&mut self.rows);
        if !self.rows.is_empty() {
            let EvaluatedBatch { batch, inputs, program, input } = packets;
            program.evaluate(*input, &table.keys, &self.selected);
            program.evaluate(*input, &self.arguments, &self.selected);
            // The window is passed separately, so the window column is never read and any column can take its place.
            let mut columns = vec![&self.filter_masks];
            columns.extend(table.keys.iter().map(|&key| program.column(inputs, key)));
            columns.push(&self.filter_masks);
            columns.extend(self.arguments.iter().map(|&argument| program.column(inputs, argument)));
            event_time.for_each_window(&table.windows, &self.rows, |window, rows| {
                table
                    .operator
                    .accept(OperatorInput { window, ..OperatorInput::from_rows(side::INPUT, batch, &columns, rows) });
            });
        }
        self.report_handled(table_index, on_handled);
    }

    fn report_handled(&self, table_index: usize, on_handled: &mut impl FnMut(usize)) {
        let table = &self.tables[table_index];
        for member in &table.members {
            on_handled(member.edge_index);
        }
        for &child in &table.children {
            self.report_handled(child, on_handled);
        }
    }

    /// Emits one batch from the first table that has a batch ready, using `partials` as the buffer. Returns false if no
    /// table has a batch ready.
    ///
    /// The batch goes to the table's children, and to `send` for each of its edges. Parents come before their children,
    /// so a table closes a window only after it has all its parent's partials.
    pub fn drain(&mut self, context: EmitContext, partials: &mut Batch, send: &mut dyn FnMut(MemberPartials)) -> bool {
        let Some(index) = self.tables.iter_mut().position(|table| table.operator.emit(context, partials)) else {
            return false;
        };
        self.distribute_partials(index, partials, &partials.column_refs(), send);
        true
    }

    /// Selects the partials whose mask has any of `filter_bits`, and returns whether there are any.
    fn select_partials(&mut self, filter_masks: &Column, filter_bits: i64) -> bool {
        self.selected.fill_from_words(&filter_masks.words, |mask| mask & filter_bits != 0);
        self.selected.write_rows(&mut self.rows);
        !self.rows.is_empty()
    }

    /// Passes partials to the edges and the children of a table. `columns` are in the layout of that table's partials,
    /// and `batch` supplies their other properties.
    fn distribute_partials(
        &mut self,
        table_index: usize,
        batch: &Batch,
        columns: &[&Column],
        send: &mut dyn FnMut(MemberPartials),
    ) {
        let filter_masks = columns[self.tables[table_index].layout.mask_column];
        for member_index in 0..self.tables[table_index].members.len() {
            if self.select_partials(filter_masks, self.tables[table_index].members[member_index].filter_bits) {
                self.tables[table_index].members[member_index].send(batch, columns, &self.selected, &self.rows, send);
            }
        }

        for child_index in self.tables[table_index].children.clone() {
            if !self.select_partials(filter_masks, self.tables[child_index].filter_bits) {
                continue;
            }
            let child = &mut self.tables[child_index];
            let columns: Vec<&Column> = child.parent_columns.iter().map(|&index| columns[index]).collect();
            if self.may_skip && child.operator.skip_partial_aggregation(self.rows.len()) {
                // The rows already have the layout of the child's partials, so they can go straight to its consumers.
                self.distribute_partials(child_index, batch, &columns, send);
            } else {
                // All the partials in one batch belong to the same window.
                let window = Some(child.windows.assigned.value_at(batch.times.from));
                let input = OperatorInput::from_partials(side::INPUT, batch, &columns, &self.rows);
                child.operator.accept(OperatorInput { window, ..input });
            }
        }
    }
}
