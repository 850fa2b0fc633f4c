//! An intermediate result of FROM: one input, or several inputs that have been joined.

use std::collections::BTreeSet;

use crate::sql::binder::FromInput;
use crate::sql::logical::{Relation, SchemaColumn};
use crate::sql::physical::{Expr, ExprNode, Op};
use crate::types::arithmetic::Comparison;

/// The rows of some of the inputs in FROM.
///
/// `rows` has a column for every column of every input, and is NULL in the columns of inputs that are not included yet.
/// An expression from the binder is therefore valid at every step, in whatever order the inputs are joined.
pub struct JoinedInputs {
    pub rows: Relation,
    /// The columns that belong to the included inputs.
    pub columns: BTreeSet<usize>,
}

impl JoinedInputs {
    /// The rows of `input` alone, which is one of `all_inputs`.
    pub fn from_input(input: &FromInput, all_inputs: &[FromInput]) -> JoinedInputs {
        let included = input.column_range();
        let mut schema = Vec::new();
        let mut exprs = Vec::new();
        for other in all_inputs {
            for (index, column) in other.column_range().zip(&other.rows.schema) {
                schema.push(SchemaColumn::new(format!("{}.{}", other.syntax.qualifier.text, column.name), column.ty));
                exprs.push(if included.contains(&index) {
                    Expr::column(index - input.first_column, column.ty)
                } else {
                    Expr::null(column.ty)
                });
            }
        }
        JoinedInputs { rows: input.rows.project(schema, &exprs), columns: included.collect() }
    }

    /// Whether all the columns in `expr` belong to the included inputs. This is true for any constant.
    pub fn can_evaluate(&self, expr: &Expr) -> bool {
        expr.columns().iter().all(|column| self.columns.contains(column))
    }

    /// Whether `expr` can be evaluated here and is not a constant, so that it can be a join key.
    pub fn provides_key(&self, expr: &Expr) -> bool {
        self.can_evaluate(expr) && expr.as_constant().is_none()
    }

    /// Removes from `conditions` every condition that needs no other input, and applies it as a filter.
    pub fn push_down(&mut self, conditions: &mut Vec<Expr>) {
        let applicable: Vec<Expr> = conditions.extract_if(.., |condition| self.can_evaluate(condition)).collect();
        for condition in &applicable {
            self.rows.add_filter(condition);
        }
    }
}

/// If `condition` equates an expression from each side of a join, returns the left and the right expression.
pub fn as_join_equality([left, right]: [&JoinedInputs; 2], condition: &Expr) -> Option<[Expr; 2]> {
    let ExprNode::Apply(Op::Compare(Comparison::Equal), operands) = condition.node() else { return None };
    let try_order = |first: &Expr, second: &Expr| {
        (left.provides_key(first) && right.provides_key(second)).then(|| [first.clone(), second.clone()])
    };
    try_order(&operands[0], &operands[1]).or_else(|| try_order(&operands[1], &operands[0]))
}
