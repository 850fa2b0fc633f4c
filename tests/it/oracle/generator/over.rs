//! Generates queries with window functions (OVER).

use super::expr::ResultType::{self, Exact, InexactFloat};
use super::expr::{column, comparable};
use super::{Generator, Projection, Relation, Type, TypedExpr};
use crate::oracle::evaluator::aggregate::Aggregate;
use crate::oracle::evaluator::expr::Expr;
use crate::oracle::evaluator::over::{Frame, FrameUnit, Over, WindowFunction};
use crate::oracle::evaluator::{Query, SortKey};

impl Generator<'_> {
    /// Makes `query` a selection from `input` with one or two OVER clauses.
    pub(super) fn over(&mut self, query: &mut Query, input: &Relation) -> Projection {
        let mut over = Over { partition_by: self.list(0, 1, |generator| generator.value().expr), ..Over::default() };
        // If OVER does not use the time column, it waits for the whole input, and the output has no time column.
        let time_column = input.time_column.clone().filter(|_| !self.random.one_in(5));
        if let Some(time_column) = &time_column {
            if input.has_row_times() && !self.random.one_in(3) {
                over.order_by.push(SortKey { expr: time_column.expr.clone(), is_descending: false });
                over.spans_windows = true;
            } else {
                over.partition_by.push(time_column.expr.clone());
            }
        }
        let has_total_order = self.random.one_in(2);
        if has_total_order {
            self.order_by_all_columns(&mut over, input);
        } else if !over.spans_windows && !self.random.one_in(3) {
            over.order_by.push(SortKey { expr: self.small_number(), is_descending: self.random.one_in(2) });
        }
        let functions = self.list(1, 3, |generator| generator.window_function(&over, has_total_order));
        let mut clauses = vec![(over.clone(), functions)];

        // Sometimes add a second, different clause, which counts the rows of each time window.
        if let Some(input_time) = &input.time_column
            && self.random.one_in(3)
            && over.partition_by.last().map(Expr::to_string) != Some(input_time.expr.to_string())
        {
            let per_window = Over { partition_by: vec![input_time.expr.clone()], ..Over::default() };
            let row_count = WindowFunction::Aggregate(
                Aggregate { template: "count(*)", ..Aggregate::default() },
                Frame { unit: FrameUnit::Range, start: None, end: None },
            );
            clauses.push((per_window, vec![(row_count, Exact(Type::Integer))]));
        }

        let mut values = self.list(0, 2, Self::value);
        for (over, functions) in clauses {
            for (function, result_type) in &functions {
                values.push(comparable(column(&over.call_text(function)), *result_type));
            }
            query.overs.push((over, functions.into_iter().map(|(function, _)| function).collect()));
        }
        query.is_unordered = true;
        query.time_columns.extend(time_column.clone());
        Projection { values, time_column }
    }

    /// Appends every column to ORDER BY, in random directions, so that only identical rows tie.
    fn order_by_all_columns(&mut self, over: &mut Over, input: &Relation) {
        let mut keys: Vec<Expr> = self.columns.iter().map(|key| column(&key.name)).collect();
        if let Some(time_column) = &input.time_column {
            keys.push(time_column.expr.clone());
        }
        for expr in keys {
            over.order_by.push(SortKey { expr, is_descending: self.random.one_in(2) });
        }
    }

    /// Generates a window function that is deterministic under `over`.
    ///
    /// A function that depends on a row's position among its peers needs a total order. If partitions span time
    /// windows, the function must not read later rows.
    fn window_function(&mut self, over: &Over, has_total_order: bool) -> (WindowFunction, ResultType) {
        let TypedExpr { expr: argument, ty } = self.value();
        let frame = self.frame(over, if has_total_order { FrameUnit::Rows } else { FrameUnit::Range });
        let can_look_ahead = !over.spans_windows;
        match self.random.below(10) {
            0 => (WindowFunction::Ranking(self.random.pick(&["rank", "dense_rank"])), Exact(Type::Integer)),
            1 if can_look_ahead => {
                (WindowFunction::Ranking(self.random.pick(&["percent_rank", "cume_dist"])), Exact(Type::Float))
            }
            2 if has_total_order && can_look_ahead => (WindowFunction::Ntile(3), Exact(Type::Integer)),
            2 if has_total_order => (WindowFunction::Ranking("row_number"), Exact(Type::Integer)),
            3 if has_total_order => {
                let offset = self.random.pick(if can_look_ahead { &[-2, -1, 1] } else { &[0, 1, 3] });
                (WindowFunction::Lag { argument, offset }, Exact(ty))
            }
            4 if has_total_order => {
                let name = self.random.pick(&["first_value", "last_value"]);
                (WindowFunction::FrameValue { name, argument, frame }, Exact(ty))
            }
            5 if has_total_order => {
                let name = self.random.pick(&["ewma", "baseline", "zscore", "warming_up"]);
                let argument = self.small_number();
                let span = self.random.pick(&[1, 4]);
                let result_type = if name == "warming_up" { Exact(Type::Boolean) } else { InexactFloat };
                (WindowFunction::Ewma { name, argument, span }, result_type)
            }
            _ => {
                let has_arrival_order = false;
                let (aggregate, result_type) = self.aggregate(has_arrival_order);
                (WindowFunction::Aggregate(aggregate, frame), result_type)
            }
        }
    }

    /// Generates a frame that is valid under `over`.
    fn frame(&mut self, over: &Over, unit: FrameUnit) -> Frame {
        // A RANGE bound can have a distance only if there is exactly one sort key.
        let allows_distance = unit == FrameUnit::Rows || over.order_by.len() == 1;
        let distances: &[i64] = if allows_distance { &[-30, -12, -2, -1, 0, 0, 1, 15] } else { &[0] };
        let can_look_ahead = !over.spans_windows;
        let max_distance = if can_look_ahead { i64::MAX } else { 0 };
        let a = self.random.pick(distances).min(max_distance);
        let b = self.random.pick(distances).min(max_distance);
        let start = if self.random.one_in(3) { None } else { Some(a.min(b)) };
        let end = if can_look_ahead && self.random.one_in(3) { None } else { Some(a.max(b)) };
        Frame { unit, start, end }
    }
}
