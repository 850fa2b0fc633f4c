//! Compiles expressions into a list of steps, each of which computes one column.
//!
//! A subexpression that occurs more than once becomes a single step. For example, the two expressions `len * 8` and
//! `len * 8 + ttl` compile to three steps:
//!
//! ```text
//! step 0   the constant 8
//! step 1   len * step 0
//! step 2   step 1 + ttl
//! ```

use std::collections::HashMap;

use super::kernel::{self, EvalContext};
use crate::exec::operator::EmitContext;
use crate::sql::physical::{Expr, ExprNode, Op};
use crate::types::{Batch, Column, RangeTest, Type, Value, keep_if};

/// Identifies the column that holds the values of an expression in a [`Program`].
#[derive(Clone, Copy)]
pub enum Operand {
    /// The input column with this index.
    Input(usize),
    /// The result of the step with this index.
    Step(usize),
}

impl Operand {
    fn resolve<'a>(self, inputs: &[&'a Column], results: &'a [Column]) -> &'a Column {
        match self {
            Operand::Input(index) => inputs[index],
            Operand::Step(index) => &results[index],
        }
    }
}

/// The computation of one column. A step reads only input columns and the results of earlier steps.
enum ProgramStep {
    Constant(Value),
    /// A comparison with a constant, such as `destPort = 80` or `flags & 2 != 0`, fused into a single pass.
    RangeTest {
        subject: Operand,
        test: RangeTest,
    },
    Apply {
        op: Op,
        operands: Vec<Operand>,
        result_type: Type,
    },
}

/// A set of expressions over the same input columns, which are evaluated together a batch at a time.
#[derive(Default)]
pub struct Program {
    steps: Vec<ProgramStep>,
    /// The result of each step. The columns are reused from one batch to the next.
    results: Vec<Column>,
    /// The expressions that already have a step.
    compiled: HashMap<Expr, Operand>,
}

impl Program {
    /// Adds an expression, and returns the operand with which [`Self::column`] finds its values after a run.
    pub fn add(&mut self, expr: &Expr) -> Operand {
        if let Some(&operand) = self.compiled.get(expr) {
            return operand;
        }
        let step = match expr.node() {
            ExprNode::Column(index) => return Operand::Input(*index),
            ExprNode::Constant(value) => ProgramStep::Constant(value.clone()),
            ExprNode::Apply(op, operands) => match expr.as_range_test() {
                Some((subject, test)) => ProgramStep::RangeTest { subject: self.add(subject), test },
                None => ProgramStep::Apply { op: op.clone(), operands: self.add_all(operands), result_type: expr.ty() },
            },
        };
        let operand = Operand::Step(self.steps.len());
        self.steps.push(step);
        self.results.push(Column::default());
        self.compiled.insert(expr.clone(), operand);
        operand
    }

    pub fn add_all(&mut self, exprs: &[Expr]) -> Vec<Operand> {
        exprs.iter().map(|expr| self.add(expr)).collect()
    }

    /// Evaluates every expression for every row.
    ///
    /// No operator can fail, so it is safe to evaluate an expression for rows that a filter will reject.
    pub fn run(&mut self, inputs: &[&Column], context: EvalContext) {
        self.run_steps_if(inputs, context, |_| true);
    }

    /// Runs the steps for which `should_run` returns true. The function receives the index of each step immediately
    /// before that step would run. A skipped step keeps its stale result.
    pub fn run_steps_if(
        &mut self,
        inputs: &[&Column],
        context: EvalContext,
        mut should_run: impl FnMut(usize) -> bool,
    ) {
        for (index, step) in self.steps.iter().enumerate() {
            if !should_run(index) {
                continue;
            }
            let (earlier_results, later_results) = self.results.split_at_mut(index);
            let result = &mut later_results[0];
            match step {
                // The column still holds the constant from the previous batch, so only its length has to change.
                ProgramStep::Constant(_) if result.len() > 0 && !result.has_nulls() => {
                    result.words.resize(context.len, result.words[0]);
                }
                ProgramStep::Constant(value) => result.fill_constant(value.ty, value.as_scalar(), context.len),
                ProgramStep::RangeTest { subject, test } => {
                    kernel::test_range(subject.resolve(inputs, earlier_results), *test, result);
                }
                ProgramStep::Apply { op, operands, result_type } => {
                    let columns = operands.iter().map(|operand| operand.resolve(inputs, earlier_results));
                    kernel::apply(op, *result_type, columns, context, result);
                }
            }
        }
    }

    /// Returns, for each step, the ids of the consumers that depend on it directly or through other steps.
    ///
    /// Each item of `consumers` is an id of the caller's choice, with the operands that the consumer reads.
    pub fn consumers_by_step(&self, consumers: impl Iterator<Item = (usize, Vec<Operand>)>) -> Vec<Vec<usize>> {
        let mut by_step = vec![Vec::new(); self.steps.len()];
        for (consumer, mut unvisited) in consumers {
            while let Some(operand) = unvisited.pop() {
                let Operand::Step(index) = operand else { continue };
                let is_visited = by_step[index].last() == Some(&consumer);
                if is_visited {
                    continue;
                }
                by_step[index].push(consumer);
                match &self.steps[index] {
                    ProgramStep::Constant(_) => {}
                    ProgramStep::RangeTest { subject, .. } => unvisited.push(*subject),
                    ProgramStep::Apply { operands, .. } => unvisited.extend(operands),
                }
            }
        }
        by_step
    }

    /// Returns the values of an expression in the latest run, which must have had the same `inputs`.
    pub fn column<'a>(&'a self, inputs: &[&'a Column], operand: Operand) -> &'a Column {
        operand.resolve(inputs, &self.results)
    }

    pub fn bytes(&self) -> usize {
        self.results.iter().map(Column::allocated_bytes).sum()
    }
}

/// A boolean expression that an operator evaluates on its own results, such as a CLOSING_WHEN clause.
pub struct Condition {
    program: Program,
    result: Operand,
    /// The buffer for the rows that match.
    rows: Vec<u32>,
}

impl Condition {
    pub fn new(expr: &Expr) -> Condition {
        let mut program = Program::default();
        let result = program.add(expr);
        Condition { program, result, rows: Vec::new() }
    }

    /// Returns the indexes of the rows of `batch` for which the condition is true.
    pub fn matching_rows(&mut self, batch: &Batch, context: EmitContext) -> &[u32] {
        let inputs = batch.column_refs();
        // The shard has not yet set the batch's completeness, which functions such as `quality()` read.
        let completeness = context.losses.completeness_at(batch.times.to);
        self.program.run(&inputs, EvalContext { completeness, ..EvalContext::for_batch(batch, context.observed) });
        select_rows(batch.len, [self.program.column(&inputs, self.result)], &mut self.rows);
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
