//! Estimates the memory that one input row needs on its way through the plan.
//!
//! The engine computes every expression and every aggregate for a whole batch before it checks the memory limit. A plan
//! with very long strings or hundreds of sketches must therefore run with smaller batches.

use std::collections::HashMap;

use crate::packet::schema::field;
use crate::sql::physical::{Aggregate, Edge, Expr, ExprNode, Op, Operation, Origin, Stage};
use crate::sql::scalar::MAX_STRING_BYTES;
use crate::types::{ScalarRef, Type};

const WORD_BYTES: usize = size_of::<i64>();
const TYPICAL_PAYLOAD_BYTES: usize = 1500;
/// The assumed length of a string in a message, in a table, or from a conversion.
const TYPICAL_STRING_BYTES: usize = 64;
/// The size of a new group's state for an aggregate that allocates, such as a distinct count or a percentile.
const HEAP_STATE_BYTES: usize = 256;

/// Returns the estimated number of bytes for each row of a batch, and the value of [`Plan::string_work`].
///
/// [`Plan::string_work`]: crate::sql::physical::Plan::string_work
pub fn estimate_row_bytes(stages: &[Stage], edges: &[Edge]) -> (usize, Vec<usize>) {
    let mut string_work = vec![0; edges.len()];
    // The length of the longest string that each stage receives is also the bound for the strings that it emits.
    let mut stage_string_bytes = vec![TYPICAL_STRING_BYTES; stages.len()];
    let mut lengths = StringLengths::default();
    let mut total_bytes = 0;
    let origins = [None].into_iter().chain((0..stages.len()).map(Some));
    for origin in origins {
        lengths.by_expr.clear();
        lengths.stage_column_bytes = origin.map(|stage| stage_string_bytes[stage]);
        let join_condition = origin.and_then(|stage| match &stages[stage].operation {
            Operation::Join(join) => join.condition.as_ref(),
            _ => None,
        });
        for (edge, work) in edges.iter().zip(&mut string_work).filter(|(edge, _)| Origin::stage(edge.origin) == origin)
        {
            for expr in edge.filter.iter().chain(&edge.columns).chain(join_condition) {
                *work += lengths.read_by_functions(expr);
            }
            for column in &edge.columns {
                let length = lengths.of(column);
                total_bytes += WORD_BYTES + length;
                if let Some(stage) = edge.target.stage() {
                    stage_string_bytes[stage] = stage_string_bytes[stage].max(length);
                }
            }
        }
        let computed = lengths.by_expr.iter().filter(|(expr, _)| matches!(expr.node(), ExprNode::Apply(..)));
        total_bytes += computed.map(|(_, length)| WORD_BYTES + length).sum::<usize>();
    }
    for stage in stages {
        if let Operation::Aggregate(grouping) = &stage.operation {
            let state_bytes =
                |aggregate: &Aggregate| if aggregate.has_inline_state() { WORD_BYTES } else { HEAP_STATE_BYTES };
            total_bytes += grouping.aggregates.iter().map(state_bytes).sum::<usize>();
        }
    }
    (total_bytes, string_work)
}

/// The estimated lengths of the expressions over one origin. The length of any type other than a string is 0.
#[derive(Default)]
struct StringLengths {
    by_expr: HashMap<Expr, usize>,
    /// The length of a string column if the origin is a stage.
    stage_column_bytes: Option<usize>,
}

impl StringLengths {
    /// Returns the total length of the strings, other than constants, that the functions in an expression read.
    fn read_by_functions(&mut self, expr: &Expr) -> usize {
        self.of(expr);
        let ExprNode::Apply(op, operands) = expr.node() else { return 0 };
        let variables = operands.iter().filter(|operand| operand.as_constant().is_none());
        variables
            .map(|operand| {
                self.read_by_functions(operand) + if matches!(op, Op::Call(_)) { self.of(operand) } else { 0 }
            })
            .sum()
    }
    fn of(&mut self, expr: &Expr) -> usize {
        if let Some(&length) = self.by_expr.get(expr) {
            return length;
        }
        let length = match expr.node() {
            ExprNode::Column(index) => self.stage_column_bytes.unwrap_or(if field::NEED_WHOLE_FRAME.contains(index) {
                TYPICAL_PAYLOAD_BYTES
            } else {
                TYPICAL_STRING_BYTES
            }),
            ExprNode::Constant(value) => match value.as_scalar() {
                ScalarRef::Bytes(bytes) => bytes.len(),
                _ => 0,
            },
            ExprNode::Apply(op, operands) => {
                let operand_lengths: Vec<usize> = operands.iter().map(|operand| self.of(operand)).collect();
                result_length(op, operands, &operand_lengths)
            }
        };
        let length = if expr.ty() == Type::String { length.min(MAX_STRING_BYTES) } else { 0 };
        self.by_expr.insert(expr.clone(), length);
        length
    }
}

/// Returns a bound for the length of the string that an operator produces.
fn result_length(op: &Op, operands: &[Expr], lengths: &[usize]) -> usize {
    let Op::Call(call) = op else { return TYPICAL_STRING_BYTES };
    let constant_length = |index: usize| operands[index].as_integer_constant().map(|n| n.unsigned_abs() as usize);
    match (&*call.name, lengths) {
        ("concat" | "||", _) => lengths.iter().sum(),
        ("hex" | "to_hex", &[text]) => 2 * text.max(WORD_BYTES),
        ("lpad" | "rpad", _) => constant_length(1).unwrap_or(MAX_STRING_BYTES),
        ("replace", &[text, old, new]) => {
            let old = if operands[1].as_constant().is_some() { old.max(1) } else { 1 };
            text * new.div_ceil(old).max(1)
        }
        // With the option `g`, the pattern can match at every byte.
        ("regexp_replace", &[text, _, new, _]) => text * (new + 1),
        ("regexp_replace", &[text, _, new]) => text * new.div_ceil(2).max(1) + new,
        _ => lengths.iter().copied().max().unwrap_or(0).max(TYPICAL_STRING_BYTES),
    }
}
