//! Evaluates joins with nested loops.

use super::expr::Expr;
use super::expr::Value::Null;
use super::{Row, TimeColumn};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum JoinKind {
    #[default]
    Inner,
    Left,
    Right,
    Full,
    /// `FILTER_JOIN`, which emits a left row at most once, if a recent right row matches it.
    Filter,
}

impl JoinKind {
    pub fn keyword(self) -> &'static str {
        match self {
            JoinKind::Inner => "INNER",
            JoinKind::Left => "LEFT",
            JoinKind::Right => "RIGHT",
            JoinKind::Full => "FULL",
            JoinKind::Filter => "FILTER",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Join {
    pub kind: JoinKind,
    /// The minimum of the right row's window number minus the left row's.
    pub min_offset: i64,
    /// The maximum of the same difference.
    pub max_offset: i64,
    /// True if the rows of both inputs are single packets.
    pub has_packet_rows: bool,
    /// True if the inputs are packet streams, whose rows have nanosecond timestamps.
    pub has_exact_times: bool,
    /// The join conditions. They include the bound on time, except in a `FILTER_JOIN`.
    pub on: Vec<Expr>,
    /// The qualified names of the left input's columns, which an outer join fills with NULL.
    pub left_columns: Vec<String>,
    /// The qualified names of the right input's columns.
    pub right_columns: Vec<String>,
}

/// A row of one side of a join.
struct InputRow {
    row: Row,
    window_number: i64,
    is_matched: bool,
}

/// Qualifies the column names with `alias`, drops late rows, and assigns the other rows to their windows.
fn prepare_input(rows: &[Row], alias: &str, time_column: &TimeColumn) -> Vec<InputRow> {
    let mut input = Vec::new();
    for row in rows {
        let values = row.values.iter().map(|(name, value)| (format!("{alias}.{name}"), *value)).collect();
        let mut row = Row { values, ..*row };
        if time_column.is_on_time(&row) {
            row.window_end = time_column.window_end(&row);
            input.push(InputRow { window_number: time_column.window_number(&row), row, is_matched: false });
        }
    }
    input
}

/// Returns the rows that matched nothing, with NULL in the columns of the other side.
fn unmatched_rows(input: Vec<InputRow>, other_columns: &[String]) -> Vec<Row> {
    let mut rows = Vec::new();
    for InputRow { mut row, is_matched, .. } in input {
        if !is_matched {
            row.values.extend(other_columns.iter().map(|name| (name.clone(), Null)));
            row.packet = None;
            rows.push(row);
        }
    }
    rows
}

impl Join {
    /// Joins two inputs. `time_columns` holds the time column of the left input and then of the right.
    pub(super) fn evaluate(&self, time_columns: &[TimeColumn], left_rows: &[Row], right_rows: &[Row]) -> Vec<Row> {
        let mut left_input = prepare_input(left_rows, "a", &time_columns[0]);
        let mut right_input = prepare_input(right_rows, "b", &time_columns[1]);
        let mut joined = Vec::new();
        for left in &mut left_input {
            for right in &mut right_input {
                if !self.can_match(left, right) {
                    continue;
                }
                let pair = Row {
                    values: left.row.values.clone().into_iter().chain(right.row.values.clone()).collect(),
                    packet: None,
                    window_end: left.row.window_end.max(right.row.window_end),
                };
                if self.on.iter().all(|condition| condition.is_true(&pair)) {
                    left.is_matched = true;
                    right.is_matched = true;
                    joined.push(pair);
                }
            }
        }
        if matches!(self.kind, JoinKind::Left | JoinKind::Full) {
            joined.extend(unmatched_rows(left_input, &self.right_columns));
        }
        if matches!(self.kind, JoinKind::Right | JoinKind::Full) {
            joined.extend(unmatched_rows(right_input, &self.left_columns));
        }
        joined
    }

    /// Applies every restriction on a pair of rows other than the ON conditions.
    fn can_match(&self, left: &InputRow, right: &InputRow) -> bool {
        let offset = right.window_number - left.window_number;
        if !(self.min_offset..=self.max_offset).contains(&offset) {
            return false;
        }
        if self.kind != JoinKind::Filter {
            return true;
        }
        // In a filter join, a left row matches at most once, and never matches a later packet.
        let arrival = |input: &InputRow| input.row.packet.unwrap();
        let is_excluded = left.is_matched
            || (self.has_packet_rows && arrival(right).index > arrival(left).index)
            || (self.has_exact_times && arrival(right).time > arrival(left).time);
        !is_excluded
    }
}
