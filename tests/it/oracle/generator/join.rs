//! Generates joins.

use super::expr::{binary, column, integer, template};
use super::{Column, Generator, Projection, Relation, Type};
use crate::oracle::evaluator::expr::Expr;
use crate::oracle::evaluator::join::Join;
use crate::oracle::evaluator::join::JoinKind::{Filter, Full, Inner, Left, Right};
use crate::oracle::evaluator::{Query, TimeColumn};

/// One input of a join, with its column names qualified by its alias.
struct JoinSide {
    columns: Vec<Column>,
    time_column: TimeColumn,
}

impl JoinSide {
    fn new(input: &Relation, alias: &str) -> JoinSide {
        let qualify = |original: &Column| Column { name: format!("{alias}.{}", original.name), ty: original.ty };
        let time_column = input.time_column.clone().unwrap();
        JoinSide {
            columns: input.columns.iter().map(qualify).collect(),
            time_column: TimeColumn { expr: column(&format!("{alias}.{}", time_column.expr)), ..time_column },
        }
    }

    /// The names of all columns, including the time column.
    fn column_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        names.push(self.time_column.expr.to_string());
        names
    }

    /// The expression for the time column plus `offset`.
    fn time_plus(&self, offset: i64) -> Expr {
        binary(self.time_column.expr.clone(), "+", integer(offset))
    }
}

/// Returns every equality that may be a join key: between two addresses, or two columns of the same name and type.
fn candidate_keys(left: &JoinSide, right: &JoinSide) -> Vec<Expr> {
    let mut equalities = Vec::new();
    for a in &left.columns {
        for b in &right.columns {
            let is_same_name = a.name.strip_prefix("a.") == b.name.strip_prefix("b.");
            if a.ty == b.ty && (a.ty == Type::Address || is_same_name) {
                equalities.push(binary(column(&a.name), "=", column(&b.name)));
            }
        }
    }
    equalities
}

impl Generator<'_> {
    /// Makes `query` a join of two inputs whose time columns have the same period.
    pub(super) fn join(&mut self, query: &mut Query, left_input: &Relation, right_input: &Relation) -> Projection {
        let left = JoinSide::new(left_input, "a");
        let right = JoinSide::new(right_input, "b");
        let mut kinds = vec![Inner, Inner, Inner, Left, Right, Full];
        if left_input.is_stream == right_input.is_stream {
            kinds.push(Filter);
        }
        let kind = self.random.pick(&kinds);
        let mut join = Join {
            kind,
            left_columns: left.column_names(),
            right_columns: right.column_names(),
            has_packet_rows: left_input.has_packet_rows && right_input.has_packet_rows,
            ..Join::default()
        };

        // Bound the join in time, with a filter join's look-back, a band, or an equality with an offset.
        let offset = self.random.pick(&[0, 1, 1, -1, 2]);
        let width = self.random.pick(&[0, 1, 3]);
        let offset_secs = offset * right.time_column.period_secs;
        let mut right_time = right.time_column.clone();
        if kind == Filter {
            join.min_offset = -width;
            join.has_exact_times = left_input.is_stream;
        } else if self.random.one_in(3) {
            join.min_offset = offset - width;
            join.max_offset = offset;
            let operands = [right_time.expr.clone(), left.time_plus(join.min_offset), left.time_plus(join.max_offset)];
            join.on.push(template("({} BETWEEN {} AND {})", operands));
            query.is_unordered = true;
        } else {
            right_time.expr = right.time_plus(offset);
            right_time.lag_secs -= offset_secs;
            join.on.push(binary(left.time_column.expr.clone(), "=", right_time.expr.clone()));
        }

        let candidates = candidate_keys(&left, &right);
        let min_keys = u64::from(left_input.is_large || right_input.is_large);
        let key_count = (min_keys + self.random.below(2)).min(candidates.len() as u64);
        for _ in 0..key_count {
            join.on.push(self.random.pick(&candidates));
        }
        self.columns = [&left.columns[..], &right.columns].concat();
        join.on.extend(self.list(0, 1, |generator| generator.condition(1)));
        if kind == Filter {
            // A filter join outputs only the columns of its left input.
            self.columns.truncate(left.columns.len());
        }

        let left_time = left.time_column;
        let lag_secs = left_time.lag_secs.max(right_time.lag_secs);
        let time_column = if kind == Full {
            let expr = template("coalesce({}, {})", [left_time.expr.clone(), right_time.expr.clone()]);
            TimeColumn { expr, ..left_time }
        } else if kind == Right || (kind == Inner && self.random.one_in(2)) {
            TimeColumn { lag_secs: lag_secs + offset_secs, ..right.time_column }
        } else {
            TimeColumn { lag_secs, ..left_time.clone() }
        };
        query.is_unordered |= kind != Inner;
        query.time_columns = vec![left_time, right_time];
        query.join = Some(join);
        Projection { values: self.list(1, 4, Self::value), time_column: Some(time_column) }
    }
}
