//! Generates queries with GROUP BY.

use wireql_traffic::packets::SECOND;

use super::expr::{ResultType, aggregate, binary, column, comparable, integer, template};
use super::{Generator, Projection, Relation, Type, TypedExpr};
use crate::oracle::evaluator::expr::{Expr, NamedExpr};
use crate::oracle::evaluator::group::{Grouping, Window};
use crate::oracle::evaluator::{Query, TimeColumn};

impl Generator<'_> {
    /// Makes `query` an aggregation of `input`.
    pub(super) fn aggregation(&mut self, query: &mut Query, input: &Relation) -> Projection {
        let window = self.window(input);
        let time_column = self.tumbling_time_column(window, input);
        let input_time_column = if input.is_stream { None } else { input.time_column.clone() };
        let mut grouping = Grouping { window, input_time_column, ..Grouping::default() };
        let mut values = self.group_keys(&mut grouping);

        let can_fill = match window {
            Window::Hop { .. } => true,
            Window::Tumbling => time_column.is_some() && input.has_row_times(),
            _ => false,
        };
        grouping.with_fill = can_fill && self.random.one_in(4);
        for (mut call, result_type) in self.list(1, 3, |generator| generator.aggregate(input.has_packet_rows)) {
            call.is_running = grouping.with_fill && self.random.one_in(2);
            values.push(comparable(Expr::Aggregate(call.into()), result_type));
        }

        let row_count = || aggregate("count(*)", []);
        if input.has_row_times() && self.random.one_in(5) {
            values.push(comparable(template("rate({})", [row_count()]), ResultType::InexactFloat));
        }
        if window == Window::Early || self.random.one_in(4) {
            grouping.having = Some(binary(row_count(), ">=", integer(2)));
        }
        if grouping.with_fill && self.random.one_in(2) {
            grouping.closing_when = Some(binary(row_count(), "=", integer(self.random.pick(&[0, 2]))));
        }

        query.is_unordered |= window != Window::Tumbling;
        query.time_columns.extend(time_column.clone());
        query.grouping = Some(grouping);
        project_window(window, time_column, values)
    }

    /// Picks a kind of window that `input` supports.
    fn window(&mut self, input: &Relation) -> Window {
        let step_ns = self.random.pick(&[1, 2, 6]) * SECOND;
        match self.random.below(9) {
            _ if !input.has_row_times() => Window::Tumbling,
            0 | 1 => Window::Hop { size_ns: self.random.pick(&[2, 3, 12]) * SECOND, step_ns },
            2 if input.is_stream && self.random.one_in(3) => Window::Session { gap_ns: SECOND / 4 },
            2 => Window::Session { gap_ns: step_ns },
            3 if input.has_packet_rows => Window::Rows(self.random.pick(&[1, 3, 20])),
            4 => Window::Early,
            _ => Window::Tumbling,
        }
    }

    /// Generates the time column of a tumbling or early window by dividing the input's time column.
    /// Returns `None` for the other kinds of window, and for an aggregation of the whole input.
    fn tumbling_time_column(&mut self, window: Window, input: &Relation) -> Option<TimeColumn> {
        let divisor = self.random.pick(&[1, 2, 5]);
        let input_column = input.time_column.clone()?;
        let is_windowed = window == Window::Early || (window == Window::Tumbling && !self.random.one_in(6));
        is_windowed.then(|| TimeColumn {
            expr: binary(input_column.expr, "/", integer(divisor)),
            period_secs: input_column.period_secs * divisor,
            lag_secs: input_column.lag_secs,
        })
    }

    /// Adds up to three keys to `grouping`, and returns the output columns that refer to them.
    fn group_keys(&mut self, grouping: &mut Grouping) -> Vec<TypedExpr> {
        let mut keys = self.list(0, 3, Self::value);
        if self.random.one_in(5) {
            // ROLLUP and CUBE are generated only for distinct plain columns.
            keys.retain(|key| matches!(key.expr, Expr::Column(_)));
            keys.sort_by_key(|key| key.expr.to_string());
            keys.dedup_by_key(|key| key.expr.to_string());
            grouping.subtotals = Some(self.random.pick(&["ROLLUP", "CUBE"]));
        }
        let mut values = Vec::new();
        for (index, key) in keys.into_iter().enumerate() {
            let name = format!("k{index}");
            values.push(TypedExpr { expr: column(&name), ty: key.ty });
            grouping.keys.push(NamedExpr::new(key.expr, name));
        }
        values
    }
}

/// Adds the window key `w` to the output columns, as a time column if the windows are regular.
fn project_window(window: Window, time_column: Option<TimeColumn>, mut values: Vec<TypedExpr>) -> Projection {
    let start_secs = template("epoch({})", [column("w")]);
    let time_column = match window {
        Window::Hop { step_ns, .. } => {
            let period_secs = step_ns / SECOND;
            Some(TimeColumn { expr: binary(start_secs, "/", integer(period_secs)), period_secs, lag_secs: 0 })
        }
        Window::Session { .. } | Window::Rows(_) => {
            values.push(TypedExpr { expr: start_secs, ty: Type::Integer });
            None
        }
        Window::Tumbling | Window::Early => {
            time_column.map(|time_column| TimeColumn { expr: column("w"), ..time_column })
        }
    };
    Projection { values, time_column }
}
