//! The state of one supergroup, and the clauses of the query that change it.

use smallvec::SmallVec;

use crate::exec::aggregate::{AggregateState, Aggregates};
use crate::exec::expr::{Condition, EvalContext, Operand, Program};
use crate::exec::operator::EmitContext;
use crate::sql::physical::{Expr, GroupSample, SampledAggregate, Stage};
use crate::types::{Batch, Column, ScalarRef, SeededHashMap, Type};

/// The first value of an encoded supergroup.
const FORMAT_VERSION: i64 = 1;

/// The estimated memory of a group or a superaggregate, apart from its key, its words and its heap state.
const STATE_OVERHEAD_BYTES: usize = 2 * size_of::<(Box<[u8]>, AggregateState)>();

type ColumnRefs<'a> = SmallVec<[&'a Column; 16]>;

pub struct Supergroup {
    /// One state for each superaggregate. They cover all admitted rows, including those of removed groups.
    superaggregates: Vec<AggregateState>,
    /// The key is the encoded values of the group keys that are not keys of the supergroup.
    groups: SeededHashMap<Box<[u8]>, AggregateState>,
    /// The number of groups that CLEANING_BY has removed.
    pub removed_groups: usize,
    pub bytes: usize,
}

impl Supergroup {
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// Returns the number of rows in each group.
    pub fn row_counts(&self) -> impl Iterator<Item = u64> {
        self.groups.values().map(AggregateState::row_count)
    }
}

/// Some row expressions, with the operands that hold their values.
struct RowProgram {
    program: Program,
    operands: Vec<Operand>,
    /// The superaggregates that the expressions use.
    superaggregates: Vec<usize>,
}

impl RowProgram {
    fn new(exprs: &[Expr], spec: &GroupSample) -> RowProgram {
        let mut program = Program::default();
        let operands = program.add_all(exprs);
        let is_used = |index: &usize| exprs.iter().any(|expr| expr.columns().contains(&(spec.input_width + index)));
        RowProgram { program, operands, superaggregates: (0..spec.superaggregates.len()).filter(is_used).collect() }
    }
}

/// The compiled clauses of the query.
pub struct Clauses {
    spec: GroupSample,
    result_types: Vec<Type>,
    aggregates: Aggregates,
    /// Each superaggregate and its input columns. They are separate, so that each can be read without the others.
    superaggregates: Vec<(Aggregates, Vec<usize>)>,
    admission: Option<RowProgram>,
    /// Computes the arguments of the aggregates, followed by CLEANING_WHEN.
    update: RowProgram,
    cleaning_by: Option<Condition>,
    /// The columns of the row expressions, with one row.
    row_columns: Vec<Column>,
    key: Vec<u8>,
}

impl Clauses {
    pub fn new(stage: &Stage, spec: &GroupSample, seed: u64) -> Clauses {
        let arguments = spec.aggregates.iter().flat_map(|call| &call.arguments);
        let update_exprs = Vec::from_iter(arguments.chain(spec.cleaning.as_ref().map(|it| &it.trigger)).cloned());
        let superaggregate = |call: &SampledAggregate| {
            (Aggregates::new(&[call.aggregate], seed), call.arguments.iter().flat_map(Expr::columns).collect())
        };
        Clauses {
            spec: spec.clone(),
            result_types: stage.columns.iter().map(|column| column.key.ty).collect(),
            aggregates: Aggregates::new(&Vec::from_iter(spec.aggregates.iter().map(|call| call.aggregate)), seed),
            superaggregates: spec.superaggregates.iter().map(superaggregate).collect(),
            admission: spec.admission.as_ref().map(|condition| RowProgram::new(std::slice::from_ref(condition), spec)),
            update: RowProgram::new(&update_exprs, spec),
            cleaning_by: spec.cleaning.as_ref().map(|cleaning| Condition::new(&cleaning.keeps)),
            row_columns: vec![Column::default(); spec.input_width + spec.superaggregates.len() + 1],
            key: Vec::new(),
        }
    }

    pub fn new_supergroup(&self) -> Supergroup {
        let superaggregates =
            self.superaggregates.iter().map(|(aggregate, _)| AggregateState::new(aggregate)).collect();
        let mut supergroup =
            Supergroup { superaggregates, groups: SeededHashMap::default(), removed_groups: 0, bytes: 0 };
        self.count_bytes(&mut supergroup);
        supergroup
    }

    fn group_bytes(&self, key: &[u8], state: &AggregateState) -> usize {
        STATE_OVERHEAD_BYTES + key.len() + self.aggregates.state_words() * size_of::<u64>() + state.bytes()
    }

    fn count_bytes(&self, supergroup: &mut Supergroup) {
        let groups = supergroup.groups.iter().map(|(key, state)| self.group_bytes(key, state));
        let superaggregates = supergroup.superaggregates.iter().map(|state| STATE_OVERHEAD_BYTES + state.bytes());
        supergroup.bytes = STATE_OVERHEAD_BYTES + groups.chain(superaggregates).sum::<usize>();
    }

    /// Applies one row of `input`, and returns whether the supergroup must now be cleaned.
    pub fn add_row(&mut self, supergroup: &mut Supergroup, input: &Batch, row: usize, context: EvalContext) -> bool {
        for (column, source) in self.row_columns.iter_mut().zip(&input.columns) {
            column.reset(source.ty);
            column.push(source.scalar(row));
        }
        if let Some(admission) = &mut self.admission {
            read_superaggregates(&self.superaggregates, &admission.superaggregates, supergroup, &mut self.row_columns);
            let columns: ColumnRefs = self.row_columns.iter().collect();
            admission.program.run(&columns, context);
            if admission.program.column(&columns, admission.operands[0]).words[0] == 0 {
                return false;
            }
        }

        for ((aggregate, columns), state) in self.superaggregates.iter().zip(&mut supergroup.superaggregates) {
            let arguments: ColumnRefs = columns.iter().map(|&column| &input.columns[column]).collect();
            supergroup.bytes -= state.bytes();
            state.add(aggregate, &arguments, row);
            supergroup.bytes += state.bytes();
        }
        self.key.clear();
        let key_columns = &input.columns[1 + self.spec.supergroup_key_count..self.spec.key_width()];
        key_columns.iter().for_each(|column| column.scalar(row).encode(&mut self.key));
        if !supergroup.groups.contains_key(&self.key[..]) {
            let state = AggregateState::new(&self.aggregates);
            supergroup.bytes += self.group_bytes(&self.key, &state);
            supergroup.groups.insert(self.key[..].into(), state);
        }

        read_superaggregates(&self.superaggregates, &self.update.superaggregates, supergroup, &mut self.row_columns);
        let columns: ColumnRefs = self.row_columns.iter().collect();
        let RowProgram { program, operands, .. } = &mut self.update;
        program.run(&columns, context);
        let values: ColumnRefs = operands.iter().map(|&operand| program.column(&columns, operand)).collect();
        if let Some(state) = supergroup.groups.get_mut(&self.key[..]) {
            supergroup.bytes -= state.bytes();
            state.add(&self.aggregates, &values, 0);
            supergroup.bytes += state.bytes();
        }
        self.cleaning_by.is_some() && values.last().is_some_and(|trigger| trigger.words[0] != 0)
    }

    /// Removes the groups for which CLEANING_BY is not true. `key` is the window and the supergroup's keys, encoded.
    pub fn clean(&mut self, supergroup: &mut Supergroup, key: &[u8], rows: &mut Batch, context: EmitContext) {
        rows.reset(self.result_types.iter().copied());
        let groups = Vec::from_iter(supergroup.groups.drain());
        self.write_groups(supergroup, key, groups.iter().map(|(key, state)| (key, state)), rows);
        let Some(cleaning_by) = &mut self.cleaning_by else { return };

        let mut kept = cleaning_by.matching_rows(rows, context).iter().copied().peekable();
        let kept_groups = (0..).zip(groups).filter(|(row, _)| kept.next_if_eq(row).is_some());
        supergroup.groups.extend(kept_groups.map(|(_, group)| group));
        supergroup.removed_groups += rows.len - supergroup.groups.len();
        supergroup.groups.shrink_to(2 * supergroup.groups.len());
        self.count_bytes(supergroup);
    }

    /// Drops the groups that have at most `max_rows` rows.
    pub fn drop_light_groups(&self, supergroup: &mut Supergroup, max_rows: u64) {
        supergroup.groups.retain(|_, state| state.row_count() > max_rows);
        supergroup.groups.shrink_to_fit();
        self.count_bytes(supergroup);
    }

    /// Appends a result row for each group.
    pub fn write_results(&self, supergroup: &Supergroup, key: &[u8], out: &mut Batch) {
        if out.len == 0 {
            out.reset(self.result_types.iter().copied());
        }
        self.write_groups(supergroup, key, supergroup.groups.iter(), out);
    }

    fn write_groups<'g>(
        &self,
        supergroup: &Supergroup,
        supergroup_key: &[u8],
        groups: impl ExactSizeIterator<Item = (&'g Box<[u8]>, &'g AggregateState)>,
        out: &mut Batch,
    ) {
        let count = groups.len();
        if count == 0 {
            return;
        }
        let (keys, values) = out.columns.split_at_mut(self.spec.key_width());
        let (aggregates, shared) = values.split_at_mut(self.spec.aggregates.len());
        for (key, state) in groups {
            let key_values = ScalarRef::decode_all(supergroup_key).chain(ScalarRef::decode_all(key));
            keys.iter_mut().zip(key_values).for_each(|(column, value)| column.push(value));
            state.finish(&self.aggregates, aggregates.iter_mut());
        }

        for (((aggregate, _), state), column) in
            self.superaggregates.iter().zip(&supergroup.superaggregates).zip(&mut *shared)
        {
            state.finish(aggregate, [column]);
        }
        shared[self.superaggregates.len()].push(ScalarRef::Inline(count as i64));
        shared.iter_mut().for_each(|column| (1..count).for_each(|_| column.repeat_last()));
        out.len += count;
    }

    /// Returns the state as encoded scalars. The layout is stored in checkpoints:
    ///
    /// ```text
    /// format version | removed groups | each superaggregate's partial... | (encoded key | partial...) for each group
    /// ```
    pub fn encode(&self, supergroup: &Supergroup) -> Vec<u8> {
        let mut out = Vec::new();
        ScalarRef::Inline(FORMAT_VERSION).encode(&mut out);
        ScalarRef::Inline(supergroup.removed_groups as i64).encode(&mut out);
        for ((aggregate, _), state) in self.superaggregates.iter().zip(&supergroup.superaggregates) {
            state.encode(aggregate, &mut out);
        }
        for (key, state) in &supergroup.groups {
            ScalarRef::Bytes(key).encode(&mut out);
            state.encode(&self.aggregates, &mut out);
        }
        out
    }

    /// Reads a state that [`Self::encode`] wrote.
    pub fn decode(&self, encoded: &[u8]) -> Option<Supergroup> {
        let mut scalars = ScalarRef::decode_all(encoded);
        scalars.next().filter(|&version| version == ScalarRef::Inline(FORMAT_VERSION))?;
        let mut supergroup =
            Supergroup { removed_groups: scalars.next()?.as_word()? as usize, ..self.new_supergroup() };
        for ((aggregate, _), state) in self.superaggregates.iter().zip(&mut supergroup.superaggregates) {
            *state = AggregateState::decode(aggregate, &mut scalars);
        }
        while let Some(key) = scalars.next().map(ScalarRef::as_bytes) {
            (ScalarRef::decode_all(key).count() == self.spec.group_key_count).then_some(())?;
            supergroup.groups.insert(key.into(), AggregateState::decode(&self.aggregates, &mut scalars));
        }
        self.count_bytes(&mut supergroup);
        Some(supergroup)
    }
}

/// Writes the current values of the `used` superaggregates, and the number of groups, to the end of `row_columns`.
fn read_superaggregates(
    superaggregates: &[(Aggregates, Vec<usize>)],
    used: &[usize],
    supergroup: &Supergroup,
    row_columns: &mut [Column],
) {
    let [columns @ .., group_count] = row_columns else { return };
    group_count.fill_constant(Type::Integer, ScalarRef::Inline(supergroup.groups.len() as i64), 1);
    let first = columns.len() - superaggregates.len();
    for &index in used {
        let (aggregate, column) = (&superaggregates[index].0, &mut columns[first + index]);
        column.reset(aggregate.result_types().next().unwrap_or_default());
        supergroup.superaggregates[index].finish(aggregate, [column]);
    }
}
