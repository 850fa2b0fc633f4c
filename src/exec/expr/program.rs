//! Expressions compiled to steps over whole columns. A part that several share is computed once.

use std::collections::HashMap;

use super::kernel::{self, EvalContext};
use crate::exec::operator::EmitContext;
use crate::sql::physical::{Expr, Kind, Op};
use crate::types::{Batch, Column, RangeTest, Type, Value, keep_if};

#[derive(Clone, Copy)]
pub enum Operand {
    Input(usize),
    Result(usize),
}

enum Step {
    Constant(Value),
    Test(Operand, RangeTest),
    Apply(Op, Vec<Operand>, Type),
}

#[derive(Default)]
pub struct Program {
    steps: Vec<Step>,
    /// One for each step, reused from batch to batch.
    results: Vec<Column>,
    known: HashMap<Expr, Operand>,
}

impl Operand {
    fn of<'a>(self, inputs: &[&'a Column], results: &'a [Column]) -> &'a Column {
        match self {
            Operand::Input(index) => inputs[index],
            Operand::Result(index) => &results[index],
        }
    }
}

impl Program {
    pub fn add(&mut self, expr: &Expr) -> Operand {
        if let Some(&operand) = self.known.get(expr) {
            return operand;
        }
        let step = match expr.kind() {
            Kind::Column(index) => return Operand::Input(*index),
            Kind::Constant(value) => Step::Constant(value.clone()),
            Kind::Apply(op, operands) => match expr.as_range_test() {
                Some((subject, test)) => Step::Test(self.add(subject), test),
                None => Step::Apply(op.clone(), self.add_all(operands), expr.ty()),
            },
        };
        let operand = Operand::Result(self.steps.len());
        self.steps.push(step);
        self.results.push(Column::default());
        self.known.insert(expr.clone(), operand);
        operand
    }

    pub fn add_all(&mut self, exprs: &[Expr]) -> Vec<Operand> {
        exprs.iter().map(|expr| self.add(expr)).collect()
    }

    /// Computes every expression for every row. No operator can fail, so no row need be skipped.
    pub fn run(&mut self, inputs: &[&Column], facts: EvalContext) {
        self.run_stepwise(inputs, facts, |_| true);
    }

    /// Tells `begin` the number of each step as it comes to it, and skips the step if that says no.
    pub fn run_stepwise(&mut self, inputs: &[&Column], facts: EvalContext, mut begin: impl FnMut(usize) -> bool) {
        for (index, step) in self.steps.iter().enumerate().filter(|(index, _)| begin(*index)) {
            let (earlier, later) = self.results.split_at_mut(index);
            let result = &mut later[0];
            match step {
                Step::Constant(_) if result.len() > 0 && !result.has_nulls() => {
                    result.words.resize(facts.len, result.words[0])
                }
                Step::Test(subject, test) => kernel::test(subject.of(inputs, earlier), *test, result),
                Step::Constant(value) => result.repeat(value.ty, value.cell(), facts.len),
                Step::Apply(op, operands, ty) => {
                    kernel::apply(op, *ty, operands.iter().map(|operand| operand.of(inputs, earlier)), facts, result);
                }
            }
        }
    }

    /// For each step, those who need it. Each user is given with the expressions that it reads.
    pub fn users(&self, users: impl Iterator<Item = (usize, Vec<Operand>)>) -> Vec<Vec<usize>> {
        let mut all = vec![Vec::new(); self.steps.len()];
        for (user, mut needed) in users {
            while let Some(operand) = needed.pop() {
                let Operand::Result(step) = operand else { continue };
                if all[step].last() != Some(&user) {
                    all[step].push(user);
                    match &self.steps[step] {
                        Step::Constant(_) => {}
                        Step::Test(subject, _) => needed.push(*subject),
                        Step::Apply(_, operands, _) => needed.extend(operands),
                    }
                }
            }
        }
        all
    }

    /// An expression's values in the last run.
    pub fn column<'a>(&'a self, inputs: &[&'a Column], operand: Operand) -> &'a Column {
        operand.of(inputs, &self.results)
    }

    pub fn bytes(&self) -> usize {
        self.results.iter().map(Column::bytes).sum()
    }
}

/// A condition that an operator tests on its own results.
pub struct Condition {
    program: Program,
    holds: Operand,
    rows: Vec<u32>,
}

impl Condition {
    pub fn new(expr: &Expr) -> Condition {
        let mut program = Program::default();
        Condition { holds: program.add(expr), program, rows: Vec::new() }
    }

    pub fn passing(&mut self, batch: &Batch, outlook: EmitContext) -> &[u32] {
        let (inputs, grade) = (batch.borrowed(), outlook.losses.grade_at(batch.times.to));
        self.program.run(&inputs, EvalContext { grade, ..EvalContext::of(batch, outlook.observed) });
        select(batch.len, [self.program.column(&inputs, self.holds)], &mut self.rows);
        &self.rows
    }
}

/// The rows for which every condition is true.
pub fn select<'a>(len: usize, conditions: impl IntoIterator<Item = &'a Column>, rows: &mut Vec<u32>) {
    rows.clear();
    rows.extend(0..len as u32);
    for condition in conditions {
        keep_if(rows, |row| condition.words[row as usize] != 0);
    }
}
