//! Partial aggregation that several queries share in one worker, as a [`SharedAggregationPlan`] describes it.
//!
//! Queries that have the same window and keys but different filters can share one table. The table has one more key,
//! the *filter mask*, with a bit for each distinct filter that the packet passes. When the table is drained, each
//! query's edge receives the partials whose mask has its bit. The shard then merges the partials that differ only in
//! their mask.
//!
//! The tables form a tree. Only the root reads packets. A child has a subset of its parent's keys, and aggregates its
//! parent's partials. For example:
//!
//! ```text
//! packets -> table (srcIP, destIP, mask) -+-> edge: count(*) by srcIP, destIP            takes mask bit 0
//!                                         +-> edge: sum(len) by srcIP, destIP, if TCP    takes mask bit 1
//!                                         +-> table (srcIP, mask) -> edge: count(*) by srcIP
//! ```
//!
//! A partial of any of the tables has these columns: the window, the table's keys, the filter mask, the row count, and
//! then the states of the aggregates of all the queries.

use std::ops::Range;

use crate::exec::aggregate::{Aggregates, HashAggregation};
use crate::exec::context::ExecContext;
use crate::exec::expr::{Operand, Program};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::side;
use crate::sql::physical::{Grouping, KeyShape, Plan, SharedAggregationPlan, SharedTable, SharedTableMember, Trigger};
use crate::types::{Batch, Column, Type, keep_if, simd};

/// A shared table holds at most this many times as many groups as an unshared table.
const MAX_GROUP_LIMIT_FACTOR: usize = 4;

const WINDOW_COLUMN: usize = 0;
const FIRST_KEY_COLUMN: usize = 1;

/// An edge or a child table that receives some of the rows and columns of a table's partials.
struct TableConsumer {
    /// The index of the edge in the plan, or of the child table in the list of tables.
    index: usize,
    /// The consumer receives the partials whose filter mask has any of these bits.
    filter_bits: i64,
    /// The indexes of the table's columns that make up the consumer's own partial.
    columns: Vec<usize>,
}

impl TableConsumer {
    /// Describes the edge of one query that `table` serves. `layout` is the layout of the states of all the aggregates.
    fn for_edge(member: &SharedTableMember, table: &SharedTable, layout: &Aggregates) -> TableConsumer {
        let mut columns = vec![WINDOW_COLUMN];
        columns.extend(member.key_indexes.iter().map(|key_index| FIRST_KEY_COLUMN + key_index));
        // The first state column is the row count.
        columns.extend(state_columns(table, 0..1));
        for &aggregate_index in &member.aggregate_indexes {
            columns.extend(state_columns(table, layout.partial_columns(aggregate_index)));
        }
        TableConsumer { index: member.edge, filter_bits: 1 << member.filter_bit, columns }
    }

    /// Returns the consumer's columns, and those of `rows` whose mask in `filter_masks` it needs.
    fn select<'a>(&self, columns: &[&'a Column], filter_masks: &[i64], rows: &[u32]) -> (Vec<&'a Column>, Vec<u32>) {
        let filter_bits = self.filter_bits;
        let mut selected_rows = rows.to_vec();
        keep_if(&mut selected_rows, |row| filter_masks[row as usize] & filter_bits != 0);
        (self.columns.iter().map(|&index| columns[index]).collect(), selected_rows)
    }
}

/// Returns the index of the filter mask among the columns of a table's partials.
fn mask_column(table: &SharedTable) -> usize {
    FIRST_KEY_COLUMN + table.keys.len()
}

/// Returns the indexes of the columns that hold the given state words in a table's partials.
fn state_columns(table: &SharedTable, state_words: Range<usize>) -> Range<usize> {
    let first_state_column = mask_column(table) + 1;
    first_state_column + state_words.start..first_state_column + state_words.end
}

/// Returns the indexes of the columns of a parent's partials that make up the partials of its child.
fn child_columns(parent: &SharedTable, child: &SharedTable, layout: &Aggregates) -> Vec<usize> {
    let mut columns = vec![WINDOW_COLUMN];
    for key in &child.keys {
        if let Some(key_index) = parent.keys.iter().position(|parent_key| parent_key == key) {
            columns.push(FIRST_KEY_COLUMN + key_index);
        }
    }
    columns.push(mask_column(parent));
    columns.extend(state_columns(parent, 0..layout.state_words()));
    columns
}

/// Returns, for each table, the filter bits of all the edges that the table or any of its descendants serves.
fn filter_bits_by_table(tables: &[SharedTable]) -> Vec<i64> {
    let mut filter_bits = vec![0; tables.len()];
    // Each table comes after its parent, so in reverse order the bits of a table are complete before its parent's turn.
    for (index, table) in tables.iter().enumerate().rev() {
        for member in &table.members {
            filter_bits[index] |= 1 << member.filter_bit;
        }
        if let Some(parent) = table.parent {
            filter_bits[parent] |= filter_bits[index];
        }
    }
    filter_bits
}

/// One table of the tree, with the consumers of its partials.
struct TableNode {
    operator: HashAggregation,
    /// The index of the filter mask among the columns of the table's input and of its partials.
    mask_column: usize,
    edges: Vec<TableConsumer>,
    children: Vec<TableConsumer>,
}

/// A tree of partial aggregation tables that serves several edges.
pub struct SharedAggregation {
    /// The indexes of all the edges that the tables serve.
    pub edge_indexes: Vec<usize>,
    /// For each bit of the filter mask, the index of an edge that has that filter.
    pub filter_edge_indexes: Vec<usize>,
    /// The operands of the root table's keys, followed by the operands of the arguments of all the aggregates.
    operands: Vec<Operand>,
    /// The root is first, and each table comes after its parent.
    tables: Vec<TableNode>,
    /// The filter mask of each row of the current batch.
    filter_masks: Column,
    /// The buffer for the AND of a filter's conditions after the first.
    conjunction: Vec<i64>,
}

impl SharedAggregation {
    /// Builds the tables, and adds the expressions that the root table reads to the sender's `program`.
    pub fn new(
        plan: &Plan,
        sharing: &SharedAggregationPlan,
        program: &mut Program,
        context: &ExecContext,
    ) -> SharedAggregation {
        let edge_indexes: Vec<usize> = sharing.members().map(|member| member.edge).collect();
        let aggregates: Vec<_> = sharing.aggregates.iter().map(|shared| shared.aggregate).collect();
        let layout = Aggregates::new(&aggregates, context.seed);
        let filter_bits = filter_bits_by_table(&sharing.tables);
        let mask_shape = KeyShape { ty: Type::Integer, bits: sharing.filter_edges.len() as u8 };

        // The edges' own tables are normally idle, so the shared tables can use their memory.
        let edges_per_table = (edge_indexes.len() / sharing.tables.len()).max(1);
        let table_context = ExecContext {
            max_partial_bytes: context.max_partial_bytes.saturating_mul(edges_per_table),
            max_partial_groups: context.max_partial_groups * edges_per_table.min(MAX_GROUP_LIMIT_FACTOR),
            ..context.clone()
        };

        let mut tables = Vec::new();
        for (index, table) in sharing.tables.iter().enumerate() {
            let grouping = Grouping {
                keys: table.keys.iter().map(|key| key.shape).chain([mask_shape]).collect(),
                aggregates: aggregates.clone(),
                is_scalar: false,
                pane: plan.edges[edge_indexes[0]].window.clone(),
                hop: None,
                trigger: Trigger::WindowEnd,
            };
            let mut children = Vec::new();
            for (child_index, child) in sharing.tables.iter().enumerate() {
                if child.parent == Some(index) {
                    let columns = child_columns(table, child, &layout);
                    children.push(TableConsumer { index: child_index, filter_bits: filter_bits[child_index], columns });
                }
            }
            tables.push(TableNode {
                operator: HashAggregation::new_partial(Type::Integer, &grouping, &table_context).into_shared(),
                mask_column: mask_column(table),
                edges: table.members.iter().map(|member| TableConsumer::for_edge(member, table, &layout)).collect(),
                children,
            });
        }

        let root_keys = sharing.tables[0].keys.iter().map(|key| &key.expr);
        let arguments = sharing.aggregates.iter().flat_map(|shared| &shared.arguments);
        SharedAggregation {
            edge_indexes,
            filter_edge_indexes: sharing.filter_edges.clone(),
            operands: root_keys.chain(arguments).map(|expr| program.add(expr)).collect(),
            tables,
            filter_masks: Column::default(),
            conjunction: Vec::new(),
        }
    }

    /// Iterates over the operators of all the tables.
    pub fn operators(&self) -> impl Iterator<Item = &HashAggregation> {
        self.tables.iter().map(|table| &table.operator)
    }

    /// Returns whether each edge should handle the next `row_count` rows by itself, because the root table has recently
    /// failed to reduce its input.
    pub fn skip_partial_aggregation(&mut self, row_count: usize) -> bool {
        self.tables[0].operator.skip_partial_aggregation(row_count)
    }

    /// Computes the filter masks of a batch of `len` rows, and replaces `rows` with the rows that pass any filter.
    ///
    /// `filters` yields the evaluated conditions of each filter, in the order of `filter_edge_indexes`.
    pub fn compute_filter_masks<'a>(
        &mut self,
        len: usize,
        filters: impl Iterator<Item = impl Iterator<Item = &'a Column>>,
        rows: &mut Vec<u32>,
    ) {
        let masks = &mut self.filter_masks.words;
        let conjunction = &mut self.conjunction;
        masks.clear();
        masks.resize(len, 0);
        simd::dispatch(
            #[inline(always)]
            || {
                for (bit, conditions) in filters.enumerate() {
                    set_filter_bit(&mut masks[..len], bit, conditions, conjunction);
                }
            },
        );
        rows.clear();
        rows.extend(0..len as u32);
        if masks.contains(&0) {
            keep_if(rows, |row| masks[row as usize] != 0);
        }
    }

    /// Adds packets of one window to the root table. The batch's filter masks must have been computed.
    ///
    /// `column_of` returns the evaluated column of an operand.
    pub fn accept<'a>(
        &mut self,
        batch: &Batch,
        column_of: impl Fn(&Operand) -> &'a Column,
        window: Option<i64>,
        rows: &[u32],
    ) {
        let root = &mut self.tables[0];
        let (keys, arguments) = self.operands.split_at(root.mask_column - FIRST_KEY_COLUMN);
        // The window is passed separately, so the window column is never read and any column can take its place.
        let mut columns = vec![&self.filter_masks];
        columns.extend(keys.iter().map(|key| -> &Column { column_of(key) }));
        columns.push(&self.filter_masks);
        columns.extend(arguments.iter().map(|argument| -> &Column { column_of(argument) }));
        root.operator.accept(OperatorInput { window, ..OperatorInput::from_rows(side::INPUT, batch, &columns, rows) });
    }

    /// Emits one batch from the first table that has a batch ready, using `partials` as the buffer. Returns false if no
    /// table has a batch ready.
    ///
    /// The batch goes to the table's children, and to `send(edge_index, partials, columns, rows)` for each of its
    /// edges. Parents come before their children, so a table closes a window only after it has all its parent's
    /// partials.
    pub fn drain(
        &mut self,
        context: EmitContext,
        partials: &mut Batch,
        send: &mut impl FnMut(usize, &Batch, &[&Column], &[u32]),
    ) -> bool {
        let Some(index) = self.tables.iter_mut().position(|table| table.operator.emit(context, partials)) else {
            return false;
        };
        distribute_partials(
            &mut self.tables[index..],
            index,
            partials,
            &partials.column_refs(),
            &partials.all_rows(),
            send,
        );
        true
    }
}

/// Sets `bit` in the mask of each row for which all the `conditions` are true. `conjunction` is a scratch buffer.
///
/// The word of a condition is 1 where it is true, and 0 where it is false or NULL. Most filters have one or two
/// conditions, which are handled in a single pass.
#[inline(always)]
fn set_filter_bit<'a>(
    masks: &mut [i64],
    bit: usize,
    mut conditions: impl Iterator<Item = &'a Column>,
    conjunction: &mut Vec<i64>,
) {
    let Some(first) = conditions.next() else {
        for mask in masks {
            *mask |= 1 << bit;
        }
        return;
    };
    // The AND of the conditions after the first. If there are none, the first condition stands in for them.
    let mut others = &conditions.next().unwrap_or(first).words[..];
    if let Some(third) = conditions.next() {
        conjunction.clear();
        conjunction.extend(others.iter().zip(&third.words).map(|(a, b)| a & b));
        for condition in conditions {
            for (result, word) in conjunction.iter_mut().zip(&condition.words) {
                *result &= word;
            }
        }
        others = conjunction;
    }
    let first = &first.words[..masks.len()];
    let others = &others[..masks.len()];
    for row in 0..masks.len() {
        masks[row] |= (first[row] & others[row]) << bit;
    }
}

/// Passes `rows` of one table's partials to that table's edges and children.
///
/// `tables` is the part of the list of tables that starts with that table, whose index in the full list is
/// `table_index`. `columns` are in the layout of that table's partials, and `batch` supplies their other properties.
fn distribute_partials(
    tables: &mut [TableNode],
    table_index: usize,
    batch: &Batch,
    columns: &[&Column],
    rows: &[u32],
    send: &mut impl FnMut(usize, &Batch, &[&Column], &[u32]),
) {
    let Some((table, later_tables)) = tables.split_first_mut() else { return };
    let filter_masks = &columns[table.mask_column].words[..];
    let present_bits = rows.iter().fold(0, |bits, &row| bits | filter_masks[row as usize]);
    let has_rows = |consumer: &&TableConsumer| consumer.filter_bits & present_bits != 0;

    for edge in table.edges.iter().filter(has_rows) {
        let (columns, rows) = edge.select(columns, filter_masks, rows);
        send(edge.index, batch, &columns, &rows);
    }
    for child in table.children.iter().filter(has_rows) {
        let (columns, rows) = child.select(columns, filter_masks, rows);
        let tables_from_child = &mut later_tables[child.index - table_index - 1..];
        let operator = &mut tables_from_child[0].operator;
        if operator.skip_partial_aggregation(rows.len()) {
            // The rows already have the layout of the child's partials, so they can go straight to its consumers.
            distribute_partials(tables_from_child, child.index, batch, &columns, &rows, send);
        } else {
            // All the partials in one batch belong to the same window.
            let window = Some(columns[WINDOW_COLUMN].words[0]);
            let input = OperatorInput::from_partials(side::INPUT, batch, &columns, &rows);
            operator.accept(OperatorInput { window, ..input });
        }
    }
}
