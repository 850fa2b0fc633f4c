//! Turns the partials of a shared table into the partials of one of its member edges.

use super::shared_layout::{FIRST_KEY_COLUMN, TableLayout};
use crate::exec::aggregate::Aggregates;
use crate::exec::expr::{EvalContext, Operand, Program};
use crate::sql::physical::{MemberAggregate, Plan, SharedTableMember, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Bitmask, Column, ScalarRef, Type};

/// Where the state columns of one of a member's aggregates come from.
enum StateSource {
    /// The table's columns with these indexes.
    Table(std::ops::Range<usize>),
    /// Each row gets the state of a group that has had one value, which is computed from the table's keys.
    OfKeys { aggregate: Aggregates, argument: Operand, partials: Batch },
}

/// The partials of one edge, as they are passed to the sender.
pub struct MemberPartials<'a> {
    pub edge_index: usize,
    /// Whether the partials should be merged in the edge's own table before they are sent.
    pub is_indirect: bool,
    /// The table's batch, which supplies the partials' other properties.
    pub batch: &'a Batch,
    pub columns: &'a [&'a Column],
    pub rows: &'a [u32],
}

/// An edge that a shared table serves.
pub struct SharedMember {
    pub edge_index: usize,
    /// The member receives the partials whose filter mask has this bit.
    pub filter_bits: i64,
    is_indirect: bool,
    window: Temporal,
    /// The buffer for the member's own window column.
    window_column: Column,
    /// Evaluates expressions over the table's keys.
    program: Program,
    /// The operands of the member's keys, followed by those of the arguments in `states`.
    operands: Vec<Operand>,
    key_count: usize,
    row_count_column: usize,
    states: Vec<StateSource>,
}

impl SharedMember {
    /// `all_aggregates` are the aggregates that the table computes.
    pub fn new(
        plan: &Plan,
        member: &SharedTableMember,
        layout: TableLayout,
        all_aggregates: &Aggregates,
        seed: u64,
    ) -> SharedMember {
        let mut program = Program::default();
        let mut operands = program.add_all(&member.keys);
        let source_of = |aggregate: &MemberAggregate| match aggregate {
            MemberAggregate::Shared(index) => {
                StateSource::Table(layout.state_columns(all_aggregates.partial_columns(*index)))
            }
            MemberAggregate::OfKeys(aggregate, argument) => {
                let argument = program.add(argument);
                operands.push(argument);
                StateSource::OfKeys {
                    aggregate: Aggregates::new(&[*aggregate], seed),
                    argument,
                    partials: Batch::default(),
                }
            }
        };
        let states = member.aggregates.iter().map(source_of).collect();
        SharedMember {
            edge_index: member.edge,
            filter_bits: 1 << member.filter_bit,
            is_indirect: member.is_indirect,
            window: plan.edges[member.edge].window.clone(),
            window_column: Column::default(),
            program,
            operands,
            key_count: member.keys.len(),
            row_count_column: layout.row_count_column(),
            states,
        }
    }

    /// Passes the `selected` rows of a table's partials to `send`. `rows` lists the same rows. `batch` supplies the
    /// length of the columns and the end of their window.
    pub fn send(
        &mut self,
        batch: &Batch,
        columns: &[&Column],
        selected: &Bitmask,
        rows: &[u32],
        send: &mut dyn FnMut(MemberPartials),
    ) {
        let window_value = self.window.value_at(batch.times.from);
        self.window_column.fill_constant(Type::Integer, ScalarRef::Inline(window_value), batch.len);

        let table_keys = &columns[FIRST_KEY_COLUMN..];
        let input = self.program.begin(table_keys, EvalContext::for_batch(batch, Interval::ALWAYS));
        self.program.evaluate(input, &self.operands, selected);
        for source in &mut self.states {
            if let StateSource::OfKeys { aggregate, argument, partials } = source {
                aggregate.write_partial_of_each_row(
                    &[self.program.column(table_keys, *argument)],
                    rows,
                    batch.len,
                    partials,
                );
            }
        }

        let mut member_columns = vec![&self.window_column];
        member_columns.extend(self.operands[..self.key_count].iter().map(|&key| self.program.column(table_keys, key)));
        member_columns.push(columns[self.row_count_column]);
        for source in &self.states {
            match source {
                StateSource::Table(indexes) => member_columns.extend(&columns[indexes.clone()]),
                // The first column is the row count, which the table has already supplied.
                StateSource::OfKeys { partials, .. } => member_columns.extend(&partials.columns[1..]),
            }
        }
        send(MemberPartials {
            edge_index: self.edge_index,
            is_indirect: self.is_indirect,
            batch,
            columns: &member_columns,
            rows,
        });
    }
}
