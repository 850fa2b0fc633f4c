//! One worker's shared partial tables, as [`optimizer::Family`] lays them out.
//!
//! A table's partial is the window, its keys, the class, and the states of all the family's aggregates.

use std::ops::Range;

use crate::exec::ExecContext;
use crate::exec::aggregate::{Aggregates, Aggregation};
use crate::exec::expr::{Operand, Program};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::sql::physical;
use crate::sql::physical::{Grouping, KeyShape, Plan, Trigger};
use crate::types::{Batch, Column, Type, keep_if, simd};

/// Someone who takes some rows and columns of a table's partials.
struct Taker {
    classes: i64,
    columns: Vec<usize>,
}

struct Table {
    combiner: Aggregation,
    class_column: usize,
    /// Each with its edge, and each with its place among the tables.
    members: Vec<(usize, Taker)>,
    children: Vec<(usize, Taker)>,
}

pub struct SharedAggregation {
    /// For each bit of the class, an edge that has that filter.
    pub classes: Vec<usize>,
    pub edges: Vec<usize>,
    /// The first table's keys, and then the aggregates' arguments.
    inputs: Vec<Operand>,
    tables: Vec<Table>,
    class: Column,
    passes: Vec<i64>,
}

impl SharedAggregation {
    pub fn new(
        plan: &Plan,
        family: &physical::SharedAggregationPlan,
        program: &mut Program,
        context: &ExecContext,
    ) -> SharedAggregation {
        let aggregates: Vec<_> = family.aggregates.iter().map(|(aggregate, _)| *aggregate).collect();
        let layout = Aggregates::new(&aggregates, context.seed);
        let edges: Vec<usize> = family.members().map(|member| member.edge).collect();
        // The tables of its members stay idle, so it can have their room.
        let share = (edges.len() / family.tables.len()).max(1);
        let context = ExecContext {
            table_bytes: context.table_bytes.saturating_mul(share),
            table_groups: context.table_groups * share.min(4),
            ..context.clone()
        };

        let mut classes: Vec<i64> = family
            .tables
            .iter()
            .map(|table| table.members.iter().fold(0, |bits, member| bits | 1 << member.class))
            .collect();
        for (at, table) in family.tables.iter().enumerate().rev() {
            table.parent.into_iter().for_each(|parent| classes[parent] |= classes[at]);
        }
        let table = |(at, table): (usize, &physical::SharedTable)| {
            let class_column = 1 + table.keys.len();
            let states = |states: Range<usize>| states.map(move |state| class_column + 1 + state);
            let member = |member: &physical::Member| {
                let own_states = std::iter::once(0..1)
                    .chain(member.aggregates.iter().map(|&at| layout.partial_columns(at)))
                    .flat_map(states);
                let columns = [0].into_iter().chain(member.keys.iter().map(|key| 1 + key)).chain(own_states).collect();
                (member.edge, Taker { classes: 1 << member.class, columns })
            };
            let child = |(number, child): (usize, &physical::SharedTable)| {
                let keys = child.keys.iter().filter_map(|key| Some(1 + table.keys.iter().position(|own| own == key)?));
                let columns = [0]
                    .into_iter()
                    .chain(keys)
                    .chain([class_column])
                    .chain(states(0..layout.partial_types.len()))
                    .collect();
                (number, Taker { classes: classes[number], columns })
            };
            let keys = table
                .keys
                .iter()
                .map(|(_, shape)| *shape)
                .chain([KeyShape { ty: Type::Integer, bits: family.classes.len() as u8 }])
                .collect();
            let pane = plan.edges[edges[0]].window.clone();
            let grouping = Grouping {
                keys,
                aggregates: aggregates.clone(),
                is_scalar: false,
                pane,
                hop: None,
                life: Trigger::Window,
            };
            Table {
                combiner: Aggregation::combiner(Type::Integer, &grouping, &context).shared(),
                class_column,
                members: table.members.iter().map(member).collect(),
                children: family
                    .tables
                    .iter()
                    .enumerate()
                    .filter(|(_, child)| child.parent == Some(at))
                    .map(child)
                    .collect(),
            }
        };
        let tables = family.tables.iter().enumerate().map(table).collect();
        let inputs = family.tables[0]
            .keys
            .iter()
            .map(|(key, _)| key)
            .chain(family.aggregates.iter().flat_map(|(_, arguments)| arguments));
        let inputs = inputs.map(|expr| program.add(expr)).collect();
        SharedAggregation {
            classes: family.classes.clone(),
            edges,
            inputs,
            tables,
            class: Column::default(),
            passes: Vec::new(),
        }
    }

    pub fn combiners(&self) -> impl Iterator<Item = &Aggregation> {
        self.tables.iter().map(|table| &table.combiner)
    }

    /// Whether its members should each take these rows for themselves, as its first table has been reducing nothing.
    pub fn steps_aside(&mut self, rows: usize) -> bool {
        self.tables[0].combiner.steps_aside(rows)
    }

    /// Works out each row's class, given each filter's conditions, and leaves in `rows` those that have one.
    pub fn classify<'a>(
        &mut self,
        len: usize,
        filters: impl Iterator<Item = impl Iterator<Item = &'a Column>>,
        rows: &mut Vec<u32>,
    ) {
        let (class, passes) = (&mut self.class.words, &mut self.passes);
        class.clear();
        class.resize(len, 0);
        simd::widened(
            #[inline(always)]
            || {
                for (bit, mut conditions) in filters.enumerate() {
                    // A condition's word is 1 where it is true, and otherwise 0. Most filters have one or two.
                    let first = conditions.next().map(|first| &first.words[..]);
                    let (Some(first), Some(mut second)) =
                        (first, conditions.next().map(|second| &second.words[..]).or(first))
                    else {
                        class.iter_mut().for_each(|class| *class |= 1 << bit);
                        continue;
                    };
                    if let Some(third) = conditions.next() {
                        passes.clear();
                        passes.extend(second.iter().zip(&third.words).map(|(a, b)| a & b));
                        conditions
                            .for_each(|more| passes.iter_mut().zip(&more.words).for_each(|(all, word)| *all &= word));
                        second = passes;
                    }
                    let (class, first, second) = (&mut class[..len], &first[..len], &second[..len]);
                    for row in 0..len {
                        class[row] |= (first[row] & second[row]) << bit;
                    }
                }
            },
        );
        rows.clear();
        rows.extend(0..len as u32);
        if class.contains(&0) {
            keep_if(rows, |row| class[row as usize] != 0);
        }
    }

    /// Takes classified packets of one window.
    pub fn accept<'a>(
        &mut self,
        batch: &Batch,
        column: impl Fn(&Operand) -> &'a Column,
        window: Option<i64>,
        rows: &[u32],
    ) {
        let root = &mut self.tables[0];
        let (keys, arguments) = self.inputs.split_at(root.class_column - 1);
        // The window is given, so any column can stand first.
        let mut columns = vec![&self.class];
        columns.extend(keys.iter().map(|key| -> &Column { column(key) }));
        columns.push(&self.class);
        columns.extend(arguments.iter().map(|argument| -> &Column { column(argument) }));
        root.combiner.accept(OperatorInput { window, ..OperatorInput::of(0, batch, &columns, rows, false) });
    }

    /// Passes one batch that a table has evicted or closed to the tables below it, and to `send` for each
    /// member. A table closes a window only after its parent has. False if there is no such batch.
    pub fn drain(
        &mut self,
        outlook: EmitContext,
        batch: &mut Batch,
        send: &mut impl FnMut(usize, &Batch, &[&Column], &[u32]),
    ) -> bool {
        let Some(at) = self.tables.iter_mut().position(|table| table.combiner.emit(outlook, batch)) else {
            return false;
        };
        hand_down(&mut self.tables[at..], at, batch, &batch.borrowed(), &batch.rows(), send);
        true
    }
}

/// `tables` begins with the one whose partials these are, which is number `first`.
fn hand_down(
    tables: &mut [Table],
    first: usize,
    batch: &Batch,
    columns: &[&Column],
    rows: &[u32],
    send: &mut impl FnMut(usize, &Batch, &[&Column], &[u32]),
) {
    let Some((table, below)) = tables.split_first_mut() else { return };
    let classes = &columns[table.class_column].words[..];
    let present = rows.iter().fold(0, |all, &row| all | classes[row as usize]);
    let part = |taker: &Taker| {
        let (mut own, wanted) = (rows.to_vec(), taker.classes);
        keep_if(&mut own, |row| classes[row as usize] & wanted != 0);
        (taker.columns.iter().map(|&at| columns[at]).collect::<Vec<_>>(), own)
    };
    for (edge, taker) in table.members.iter().filter(|(_, taker)| taker.classes & present != 0) {
        let (columns, rows) = part(taker);
        send(*edge, batch, &columns, &rows);
    }
    for (number, taker) in table.children.iter().filter(|(_, taker)| taker.classes & present != 0) {
        let ((columns, rows), tables) = (part(taker), &mut below[number - first - 1..]);
        if tables[0].combiner.steps_aside(rows.len()) {
            hand_down(tables, *number, batch, &columns, &rows, send);
        } else {
            tables[0].combiner.accept(OperatorInput {
                window: Some(columns[0].words[0]),
                ..OperatorInput::of(0, batch, &columns, &rows, true)
            });
        }
    }
}
