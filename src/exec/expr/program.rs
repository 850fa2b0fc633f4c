//! Evaluates the steps of some expressions on demand, and only for the rows that need them.
//!
//! A step runs when a filter or a projection first asks for it in a batch, and the request names the *needed* rows. A
//! later term of a filter therefore sees only the rows that passed the earlier terms, and does not run at all if no row
//! did. A step that is cheap for each row still processes the whole batch in one vectorised loop. A function call, and
//! any step of which very few rows are needed, runs on a copy of those rows alone.
//!
//! A result is *valid* for the rows that it was computed for. Its other rows hold well-formed but meaningless values.
//! No operator can fail, so a later step may process those rows too.

use std::mem;

use super::kernel::{self, EvalContext};
use super::step::{ConditionId, ConditionStep, Operand, Step, Steps, ValueStep};
use crate::exec::operator::EmitContext;
use crate::sql::physical::{Expr, Op};
use crate::types::{Batch, Bitmask, Column, RangeTest, Type, keep_if};

/// A function call runs on a copy of the needed rows if at most one row in this many is needed.
const MIN_ROWS_PER_CALLED_ROW: usize = 2;
/// The same threshold for the other operators.
const MIN_ROWS_PER_COMPUTED_ROW: usize = 8;

/// In a batch with more rows than this, it pays to check whether all rows have the same operands.
const MIN_UNIFORM_ROWS: usize = 128;

/// The result of a condition, in SQL's three-valued logic. No row is in both masks.
#[derive(Default)]
struct Truth {
    is_true: Bitmask,
    is_null: Bitmask,
}

/// The result of a step for the current batch. The buffers are reused from one batch to the next.
#[derive(Default)]
struct StepResult<T> {
    result: T,
    /// The number of the batch that the result belongs to.
    batch_number: u64,
    valid: Bitmask,
}

/// A set of expressions over the same input columns, which are evaluated a batch at a time.
#[derive(Default)]
pub struct Program {
    steps: Steps,
    values: Vec<StepResult<Column>>,
    conditions: Vec<StepResult<Truth>>,
    /// The expressions that [`Self::run`] evaluates.
    roots: Vec<Operand>,
    /// The number of the current batch, counting from 1.
    batch_number: u64,
    all_rows: Bitmask,
    spare_masks: Vec<Bitmask>,
}

/// The batch that a program is evaluating.
#[derive(Clone, Copy)]
pub struct ProgramInput<'a> {
    columns: &'a [&'a Column],
    context: EvalContext,
}

impl Program {
    /// Adds an expression, and returns the operand with which [`Self::column`] finds its values.
    pub fn add(&mut self, expr: &Expr) -> Operand {
        let operand = self.steps.add_value(expr);
        self.roots.push(operand);
        operand
    }

    pub fn add_all(&mut self, exprs: &[Expr]) -> Vec<Operand> {
        exprs.iter().map(|expr| self.add(expr)).collect()
    }

    /// Adds conditions that must all be true, for [`Self::select`].
    pub fn add_filter(&mut self, conditions: &[Expr]) -> Vec<ConditionId> {
        self.steps.add_terms(conditions)
    }

    /// Starts a new batch, and discards the results for the previous one.
    pub fn begin<'a>(&mut self, columns: &'a [&'a Column], context: EvalContext) -> ProgramInput<'a> {
        self.values.resize_with(self.steps.values.len(), StepResult::default);
        self.conditions.resize_with(self.steps.conditions.len(), StepResult::default);
        self.batch_number += 1;
        self.all_rows.fill(context.len, true);
        ProgramInput { columns, context }
    }

    /// Starts a new batch, and evaluates every expression of [`Self::add`] for every row.
    pub fn run(&mut self, columns: &[&Column], context: EvalContext) {
        let input = self.begin(columns, context);
        let (roots, all_rows) = (mem::take(&mut self.roots), self.new_mask_of_all_rows());
        self.evaluate(input, &roots, &all_rows);
        self.roots = roots;
        self.spare_masks.push(all_rows);
    }

    /// Replaces `selected` with the rows for which every condition of a filter is true. Returns whether there are any.
    pub fn select(&mut self, input: ProgramInput, filter: &[ConditionId], selected: &mut Bitmask) -> bool {
        selected.copy_from(&self.all_rows);
        for &condition in filter {
            if selected.is_empty() {
                return false;
            }
            self.evaluate_condition(input, condition, selected);
            selected.intersect(&self.truth(condition).is_true);
        }
        !selected.is_empty()
    }

    /// Evaluates some expressions for the `needed` rows.
    pub fn evaluate(&mut self, input: ProgramInput, operands: &[Operand], needed: &Bitmask) {
        for &operand in operands {
            self.evaluate_value(input, operand, needed);
        }
    }

    /// Returns the values of an expression that has been evaluated for the batch with these `inputs`.
    pub fn column<'a>(&'a self, inputs: &[&'a Column], operand: Operand) -> &'a Column {
        match operand {
            Operand::Input(index) => inputs[index],
            Operand::Step(index) => &self.values[index].result,
        }
    }

    pub fn bytes(&self) -> usize {
        self.values.iter().map(|value| value.result.allocated_bytes()).sum()
    }

    fn truth(&self, condition: ConditionId) -> &Truth {
        &self.conditions[condition.0].result
    }

    fn new_mask_of_all_rows(&mut self) -> Bitmask {
        let mut mask = self.spare_masks.pop().unwrap_or_default();
        mask.copy_from(&self.all_rows);
        mask
    }
}

impl<T: Default> StepResult<T> {
    /// Returns `None` if the result is valid for the `needed` rows. Otherwise moves the result out, with `valid` set to
    /// the rows that the caller must compute.
    fn take_if_invalid<K>(
        &mut self,
        step: &Step<K>,
        batch_number: u64,
        needed: &Bitmask,
        all_rows: &Bitmask,
    ) -> Option<Self> {
        let is_current = self.batch_number == batch_number;
        if is_current && self.valid.contains_all(needed) {
            return None;
        }
        let mut taken = StepResult { batch_number, ..mem::take(self) };
        if step.is_shared && !step.has_call {
            // Other expressions will ask for other rows, and one pass over all rows is cheaper than a pass for each.
            taken.valid.copy_from(all_rows);
        } else if is_current {
            taken.valid.unite(needed);
        } else {
            taken.valid.copy_from(needed);
        }
        Some(taken)
    }
}

// Value steps.
impl Program {
    fn is_valid_for_all_rows(&self, operand: Operand) -> bool {
        match operand {
            Operand::Input(_) => true,
            Operand::Step(index) => self.values[index].valid.contains_all(&self.all_rows),
        }
    }

    fn evaluate_value(&mut self, input: ProgramInput, operand: Operand, needed: &Bitmask) {
        let Operand::Step(index) = operand else { return };
        let step = &self.steps.values[index];
        let Some(mut value) = self.values[index].take_if_invalid(step, self.batch_number, needed, &self.all_rows)
        else {
            return;
        };
        let StepResult { result: out, valid, .. } = &mut value;
        let len = input.context.len;

        match self.steps.values[index].kind {
            ValueStep::Constant(ref constant) => {
                // The column usually still holds the constant from the previous batch, and only changes its length.
                match out.words.first() {
                    Some(&word) if !out.has_nulls() => out.words.resize(len, word),
                    _ => out.fill_constant(constant.ty, constant.as_scalar(), len),
                }
                valid.copy_from(&self.all_rows);
            }
            ValueStep::Choice { condition, ty, words: [if_true, otherwise] } => {
                self.evaluate_condition(input, condition, valid);
                let words = out.resize_for_overwrite(ty, len);
                self.truth(condition).is_true.update_words(words, |_, ones| otherwise ^ (ones & (if_true ^ otherwise)));
            }
            ValueStep::FromCondition(condition) => {
                self.evaluate_condition(input, condition, valid);
                let Truth { is_true, is_null } = self.truth(condition);
                is_true.update_words(out.resize_for_overwrite(Type::Boolean, len), |_, ones| ones & 1);
                if !is_null.is_empty() {
                    out.nulls.extend((0..len).map(|row| is_null.contains(row)));
                }
            }
            ValueStep::Quotient { op, dividend, divisor, ty } => {
                self.evaluate_value(input, dividend, valid);
                kernel::divide_by_constant(op, ty, self.column(input.columns, dividend), divisor, out);
            }
            ValueStep::Apply { .. } => self.apply(input, index, valid, out),
        }
        self.values[index] = value;
    }

    /// Computes a [`ValueStep::Apply`] for the `valid` rows, and adds any other rows that turn out to be valid too.
    fn apply(&mut self, input: ProgramInput, index: usize, valid: &mut Bitmask, out: &mut Column) {
        let operand_at = |steps: &Steps, position: usize| match &steps.values[index].kind {
            ValueStep::Apply { operands, .. } => operands.get(position).copied(),
            _ => None,
        };
        let mut position = 0;
        while let Some(operand) = operand_at(&self.steps, position) {
            self.evaluate_value(input, operand, valid);
            position += 1;
        }

        let ValueStep::Apply { op, operands, ty } = &self.steps.values[index].kind else { return };
        let columns = operands.iter().map(|&operand| self.column(input.columns, operand));
        let min_rows_per_needed_row =
            if matches!(op, Op::Call(_)) { MIN_ROWS_PER_CALLED_ROW } else { MIN_ROWS_PER_COMPUTED_ROW };
        let is_costly = matches!(op, Op::Call(_) | Op::ObservedSeconds | Op::Arithmetic(_) | Op::ToFloat);
        if is_costly && input.context.len > MIN_UNIFORM_ROWS && columns.clone().all(Column::is_uniform) {
            // An expression of the window, or of a table with one row, has the same result in every row.
            let (mut first_row, mut result) = (Batch::default(), Column::default());
            first_row.gather(&columns.collect::<Vec<_>>(), &[0]);
            kernel::apply(op, *ty, first_row.columns.iter(), EvalContext { len: 1, ..input.context }, &mut result);
            return out.fill_constant(*ty, result.scalar(0), input.context.len);
        }
        if operands.is_empty() || valid.count() * min_rows_per_needed_row > input.context.len {
            kernel::apply(op, *ty, columns, input.context, out);
            if operands.iter().all(|&operand| self.is_valid_for_all_rows(operand)) {
                valid.copy_from(&self.all_rows);
            }
            return;
        }

        let (mut rows, mut copy) = (Vec::new(), Batch::default());
        valid.write_rows(&mut rows);
        copy.gather(&columns.collect::<Vec<_>>(), &rows);
        let mut results = Column::default();
        kernel::apply(op, *ty, copy.columns.iter(), EvalContext { len: rows.len(), ..input.context }, &mut results);
        out.scatter(results, &rows, input.context.len);
    }
}

// Condition steps.
impl Program {
    fn evaluate_condition(&mut self, input: ProgramInput, ConditionId(index): ConditionId, needed: &Bitmask) {
        let step = &self.steps.conditions[index];
        let Some(mut condition) =
            self.conditions[index].take_if_invalid(step, self.batch_number, needed, &self.all_rows)
        else {
            return;
        };
        // The step is moved out, so that the steps of its operands can run.
        let mut step = mem::replace(&mut self.steps.conditions[index].kind, ConditionStep::Constant(None));
        self.compute_condition(input, &mut step, &condition.valid, &mut condition.result);
        self.steps.conditions[index].kind = step;
        self.conditions[index] = condition;
    }

    fn compute_condition(&mut self, input: ProgramInput, step: &mut ConditionStep, needed: &Bitmask, out: &mut Truth) {
        let len = input.context.len;
        match *step {
            ConditionStep::FromColumn(subject) => self.test_column(input, subject, needed, out, |column, is_true| {
                is_true.fill_from_words(&column.words, |word| word != 0);
            }),
            ConditionStep::RangeTest { subject, test } => {
                self.test_column(input, subject, needed, out, |column, is_true| {
                    test_range(&column.words, test, is_true)
                });
            }
            ConditionStep::In { subject, ref mut set } => {
                self.test_column(input, subject, needed, out, |column, is_true| set.test(column, needed, is_true));
            }
            ConditionStep::Constant(value) => {
                out.is_true.fill(len, value == Some(true));
                out.is_null.fill(len, value.is_none());
            }
            ConditionStep::IsNull(subject) => {
                self.evaluate_value(input, subject, needed);
                out.is_true.fill_from_flags(len, &self.column(input.columns, subject).nulls);
                out.is_null.fill(len, false);
            }
            ConditionStep::IsUnknown(term) => {
                self.evaluate_condition(input, term, needed);
                out.is_true.copy_from(&self.truth(term).is_null);
                out.is_null.fill(len, false);
            }
            ConditionStep::Not(term) => {
                self.evaluate_condition(input, term, needed);
                out.is_null.copy_from(&self.truth(term).is_null);
                out.is_true.copy_from(&self.truth(term).is_true);
                out.is_true.combine(&out.is_null, |is_true, is_null| !(is_true | is_null));
            }
            ConditionStep::Connective { is_or, ref terms } => self.compute_connective(input, is_or, terms, needed, out),
            ConditionStep::Coalesce(ref terms) => self.compute_coalesce(input, terms, needed, out),
            ConditionStep::Case(ref terms) => self.compute_case(input, terms, needed, out),
        }
    }

    /// Computes a condition on one column that is NULL where the column is NULL.
    fn test_column(
        &mut self,
        input: ProgramInput,
        subject: Operand,
        needed: &Bitmask,
        out: &mut Truth,
        test: impl FnOnce(&Column, &mut Bitmask),
    ) {
        self.evaluate_value(input, subject, needed);
        let column = self.column(input.columns, subject);
        test(column, &mut out.is_true);
        out.is_null.fill_from_flags(column.len(), &column.nulls);
        out.is_true.subtract(&out.is_null);
    }

    /// One *deciding* term, which is true for OR and false for AND, determines the result even if another term is NULL.
    fn compute_connective(
        &mut self,
        input: ProgramInput,
        is_or: bool,
        terms: &[ConditionId],
        needed: &Bitmask,
        out: &mut Truth,
    ) {
        let mut undecided = self.new_mask_of_all_rows();
        undecided.intersect(needed);
        out.is_null.fill(input.context.len, false);
        for &term in terms {
            if undecided.is_empty() {
                break;
            }
            self.evaluate_condition(input, term, &undecided);
            let term = self.truth(term);
            out.is_null.unite(&term.is_null);
            if is_or {
                undecided.subtract(&term.is_true);
            } else {
                // `out.is_true` is scratch space until the end.
                out.is_true.copy_from(&term.is_true);
                out.is_true.unite(&term.is_null);
                undecided.intersect(&out.is_true);
            }
        }
        out.is_null.intersect(&undecided);
        out.is_true.copy_from(if is_or { needed } else { &undecided });
        out.is_true.subtract(if is_or { &undecided } else { &out.is_null });
        self.spare_masks.push(undecided);
    }

    fn compute_coalesce(&mut self, input: ProgramInput, terms: &[ConditionId], needed: &Bitmask, out: &mut Truth) {
        let mut newly_true = self.new_mask_of_all_rows();
        out.is_true.fill(input.context.len, false);
        out.is_null.copy_from(needed);
        for &term in terms {
            if out.is_null.is_empty() {
                break;
            }
            self.evaluate_condition(input, term, &out.is_null);
            newly_true.copy_from(&out.is_null);
            newly_true.intersect(&self.truth(term).is_true);
            out.is_true.unite(&newly_true);
            out.is_null.intersect(&self.truth(term).is_null);
        }
        self.spare_masks.push(newly_true);
    }

    fn compute_case(&mut self, input: ProgramInput, terms: &[ConditionId], needed: &Bitmask, out: &mut Truth) {
        let [mut remaining, mut chosen, mut part] = std::array::from_fn(|_| self.new_mask_of_all_rows());
        remaining.intersect(needed);
        out.is_true.fill(input.context.len, false);
        out.is_null.fill(input.context.len, false);
        // The last branch is the ELSE, which has no condition.
        for branch in terms.chunks(2) {
            chosen.copy_from(&remaining);
            if let [condition, _] = *branch
                && !remaining.is_empty()
            {
                self.evaluate_condition(input, condition, &remaining);
                chosen.intersect(&self.truth(condition).is_true);
            }
            if chosen.is_empty() {
                continue;
            }
            let result = branch[branch.len() - 1];
            self.evaluate_condition(input, result, &chosen);
            let result = self.truth(result);
            for (target, source) in [(&mut out.is_true, &result.is_true), (&mut out.is_null, &result.is_null)] {
                part.copy_from(&chosen);
                part.intersect(source);
                target.unite(&part);
            }
            remaining.subtract(&chosen);
        }
        self.spare_masks.extend([remaining, chosen, part]);
    }
}

/// Tests in one pass whether each word, after masking, is inside or outside a range. Most packet filters have this
/// form.
fn test_range(words: &[i64], RangeTest { mask, low, high, is_within }: RangeTest, out: &mut Bitmask) {
    if low == high {
        out.fill_from_words(words, |word| word & mask == low);
    } else {
        out.fill_from_words(words, |word| (low <= word & mask) & (word & mask <= high));
    }
    if !is_within {
        out.invert();
    }
}

/// A boolean expression that an operator evaluates on its own results, such as a CLOSING_WHEN clause.
pub struct Condition {
    program: Program,
    filter: Vec<ConditionId>,
    /// The buffers for the rows that match.
    selected: Bitmask,
    rows: Vec<u32>,
}

impl Condition {
    pub fn new(expr: &Expr) -> Condition {
        let mut program = Program::default();
        let filter = program.add_filter(&expr.conjuncts());
        Condition { program, filter, selected: Bitmask::default(), rows: Vec::new() }
    }

    /// Returns the indexes of the rows of `batch` for which the condition is true.
    pub fn matching_rows(&mut self, batch: &Batch, context: EmitContext) -> &[u32] {
        let columns = batch.column_refs();
        // The shard has not yet set the batch's completeness, which functions such as `quality()` read.
        let completeness = context.losses.completeness_at(batch.times.to);
        let input = self
            .program
            .begin(&columns, EvalContext { completeness, ..EvalContext::for_batch(batch, context.observed) });
        self.program.select(input, &self.filter, &mut self.selected);
        self.selected.write_rows(&mut self.rows);
        &self.rows
    }
}

/// Replaces `rows` with the indexes in `0..len` at which every condition column is true. NULL counts as false.
pub fn select_rows<'a>(len: usize, conditions: impl IntoIterator<Item = &'a Column>, rows: &mut Vec<u32>) {
    rows.clear();
    rows.extend(0..len as u32);
    for condition in conditions {
        keep_if(rows, |row| condition.words[row as usize] != 0);
    }
}
