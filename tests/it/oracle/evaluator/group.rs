//! Evaluates GROUP BY, with every kind of window.

use std::collections::BTreeMap;
use std::fmt;

use wireql_traffic::packets::SECOND;

use super::expr::Value::{Integer, Null};
use super::expr::{Expr, Group, NamedExpr};
use super::{END_OF_INPUT, Interval, Query, Row, TimeColumn, comma_separated};

/// The maximum number of consecutive empty windows that WITH FILL emits for a group without keys.
const MAX_EMPTY_WINDOWS: i64 = 10_000;

/// The kind of window of an aggregation. The window's group key is always named `w`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Window {
    /// One window for each value of the query's time column. Without a time column, the window is the whole input.
    #[default]
    Tumbling,
    /// A tumbling window that tests HAVING every second, and emits a group as soon as the test passes.
    Early,
    Hop {
        size_ns: i64,
        step_ns: i64,
    },
    Session {
        gap_ns: i64,
    },
    /// A window of this many rows.
    Rows(usize),
}

/// The GROUP BY clause and the clauses that depend on it.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    pub window: Window,
    /// The time column of the input, or `None` if the input is a packet stream and has exact timestamps.
    pub input_time_column: Option<TimeColumn>,
    pub keys: Vec<NamedExpr>,
    /// `ROLLUP` or `CUBE`, applied to all of the keys.
    pub subtotals: Option<&'static str>,
    pub with_fill: bool,
    pub having: Option<Expr>,
    pub closing_when: Option<Expr>,
}

/// One group of one window, before the SELECT list is evaluated.
pub(super) struct GroupRow {
    /// The values of the group keys and of `w`.
    pub row: Row,
    pub group: Group,
}

impl GroupRow {
    fn satisfies(&self, condition: &Expr) -> bool {
        condition.evaluate_in_group(&self.row, &self.group).is_true()
    }
}

impl Grouping {
    /// Writes the clauses as GSQL.
    pub fn write(&self, time_column: Option<&TimeColumn>, f: &mut fmt::Formatter) -> fmt::Result {
        let window = match self.window {
            Window::Hop { size_ns, step_ns } => Some(format!("hop({size_ns}ns, {step_ns}ns) AS w")),
            Window::Session { gap_ns } => Some(format!("session({gap_ns}ns) AS w")),
            Window::Rows(count) => Some(format!("rows({count}) AS w")),
            Window::Tumbling | Window::Early => time_column.map(|column| format!("{} AS w", column.expr)),
        };
        let mut items = Vec::from_iter(window);
        if !self.keys.is_empty() {
            let keys = comma_separated(&self.keys);
            items.push(match self.subtotals {
                Some(keyword) => format!("{keyword}({keys})"),
                None => keys,
            });
        }
        if !items.is_empty() {
            write!(f, " GROUP BY {}{}", items.join(", "), if self.with_fill { " WITH FILL" } else { "" })?;
        }
        if let Some(condition) = &self.having {
            write!(f, " HAVING {condition}")?;
        }
        if let Some(condition) = &self.closing_when {
            write!(f, " CLOSING_WHEN {condition}")?;
        }
        Ok(())
    }

    /// Groups the rows by key and window, and returns the groups that pass HAVING.
    pub(super) fn evaluate(&self, query: &Query, rows: &[Row], observed: Interval) -> Vec<GroupRow> {
        let mut groups = Vec::new();
        for key_mask in self.grouping_sets() {
            let is_keyless = key_mask == 0;
            // Values contain floats and so are not `Ord`. The map is keyed by their debug text instead.
            let mut rows_by_key: BTreeMap<String, (Row, Vec<Row>)> = BTreeMap::new();
            let mut add = |row: Option<&Row>| {
                let key = self.group_key(key_mask, row);
                let (_, key_rows) = rows_by_key.entry(format!("{:?}", key.values)).or_insert((key, Vec::new()));
                key_rows.extend(row.cloned());
            };
            for row in rows {
                add(Some(row));
            }
            if is_keyless {
                // The group without keys exists even if it has no rows.
                add(None);
            }
            for (key, key_rows) in rows_by_key.into_values() {
                let assigner = WindowAssigner { query, grouping: self, key, is_keyless, observed };
                groups.extend(assigner.assign(key_rows));
            }
        }
        if let Some(condition) = &self.having {
            groups.retain(|group| group.satisfies(condition));
        }
        groups
    }

    /// Returns the grouping sets as bit masks, in which bit `i` is set if the set includes key `i`.
    fn grouping_sets(&self) -> Vec<u32> {
        let all_keys = (1 << self.keys.len()) - 1;
        let is_prefix = |mask: &u32| mask & (mask + 1) == 0;
        match self.subtotals {
            None => vec![all_keys],
            Some("CUBE") => (0..=all_keys).collect(),
            Some(_) => (0..=all_keys).filter(is_prefix).collect(),
        }
    }

    /// Evaluates the keys of one grouping set. Keys outside the set are NULL.
    fn group_key(&self, key_mask: u32, row: Option<&Row>) -> Row {
        let mut values = BTreeMap::new();
        for (index, key) in self.keys.iter().enumerate() {
            let value = match row {
                Some(row) if key_mask >> index & 1 == 1 => key.expr.evaluate(row),
                _ => Null,
            };
            values.insert(key.name.clone(), value);
        }
        Row { values, packet: None, window_end: END_OF_INPUT }
    }

    /// The time of an input row: a packet's timestamp, or else the start of the row's window.
    fn row_time(&self, row: &Row) -> i64 {
        match &self.input_time_column {
            Some(column) => column.window_number(row) * column.period_secs * SECOND,
            None => row.packet.unwrap().time,
        }
    }
}

/// Divides the rows of one group key into windows.
struct WindowAssigner<'a> {
    query: &'a Query,
    grouping: &'a Grouping,
    key: Row,
    /// True for the grouping set that has no keys.
    is_keyless: bool,
    /// The interval that the capture covers.
    observed: Interval,
}

impl WindowAssigner<'_> {
    fn assign(&self, mut rows: Vec<Row>) -> Vec<GroupRow> {
        rows.retain(|row| self.is_on_time(row));
        match (self.grouping.window, self.query.time_columns.first()) {
            (Window::Session { gap_ns }, _) => self.sessions(rows, gap_ns, usize::MAX),
            (Window::Rows(count), _) => self.sessions(rows, self.query.expire_secs * SECOND, count),
            (Window::Hop { size_ns, step_ns }, _) => {
                let window_starts = |row: &Row| {
                    let time = self.grouping.row_time(row);
                    let candidates = (0..=size_ns / step_ns).map(|back| (time.div_euclid(step_ns) - back) * step_ns);
                    candidates.filter(|start| time < start + size_ns).collect()
                };
                self.fixed_windows(rows, step_ns, window_starts, |start| Interval { start, end: start + size_ns })
            }
            (_, Some(column)) => {
                let period_ns = column.period_secs * SECOND;
                let interval = |number| Interval { start: number * period_ns, end: (number + 1) * period_ns };
                self.fixed_windows(rows, 1, |row| vec![column.window_number(row)], interval)
            }
            (_, None) => vec![self.new_group(0, Interval { start: i64::MIN, end: END_OF_INPUT }, rows)],
        }
    }

    /// Returns false for a late packet. The engine builds hop, session and row windows from panes, so for those
    /// windows a packet is late once its pane has closed.
    fn is_on_time(&self, row: &Row) -> bool {
        let pane_ns = match self.grouping.window {
            // The greatest common divisor of the size and the step.
            Window::Hop { size_ns, step_ns } => {
                (1..=step_ns / SECOND).map(|n| n * SECOND).rfind(|pane| size_ns % pane == 0 && step_ns % pane == 0)
            }
            Window::Session { gap_ns } => Some(gap_ns.min(SECOND)),
            Window::Rows(_) => Some(SECOND),
            Window::Tumbling | Window::Early => None,
        };
        match pane_ns {
            Some(pane_ns) => row.packet.is_none_or(|packet| (packet.time / pane_ns + 1) * pane_ns > packet.watermark),
            None => self.query.time_columns.first().is_none_or(|column| column.is_on_time(row)),
        }
    }

    /// Builds the group of one window. `window` is the value of the key `w`.
    fn new_group(&self, window: i64, interval: Interval, rows: Vec<Row>) -> GroupRow {
        let lag_ns = self.query.time_columns.first().map_or(0, |column| column.lag_secs * SECOND);
        let mut row = Row { window_end: interval.end.saturating_add(lag_ns), ..self.key.clone() };
        row.values.insert("w".into(), Integer(window));

        // `rate()` divides by the part of the window that the capture covers, or by all of it if they do not overlap.
        let overlap_ns = interval.end.min(self.observed.end) - interval.start.max(self.observed.start);
        let duration_ns = if overlap_ns < 0 { interval.end - interval.start } else { overlap_ns };
        let group = Group { rows, running_rows: Vec::new(), duration_secs: duration_ns as f64 / SECOND as f64 };
        GroupRow { row, group }
    }

    /// Starts a new window after any gap longer than `gap_ns`, and after every `max_rows` rows.
    fn sessions(&self, mut rows: Vec<Row>, gap_ns: i64, max_rows: usize) -> Vec<GroupRow> {
        let time = |row: &Row| self.grouping.row_time(row);
        rows.sort_by_key(|row| (time(row), row.packet.map(|packet| packet.index)));
        let mut groups = Vec::new();
        for session in rows.chunk_by(|a, b| time(b) - time(a) <= gap_ns) {
            for window in session.chunks(max_rows) {
                let interval = Interval { start: time(&window[0]), end: time(&window[window.len() - 1]) };
                groups.push(self.new_group(interval.start, interval, window.into()));
            }
        }
        groups
    }

    /// Assigns rows to tumbling or hopping windows, which are identified by their value of `w`.
    ///
    /// Consecutive windows differ by `step`. `windows_of` lists the windows of a row, and `interval_of` returns the
    /// interval of a window.
    fn fixed_windows(
        &self,
        rows: Vec<Row>,
        step: i64,
        windows_of: impl Fn(&Row) -> Vec<i64>,
        interval_of: impl Fn(i64) -> Interval,
    ) -> Vec<GroupRow> {
        let mut windows: BTreeMap<i64, Vec<Row>> = BTreeMap::new();
        for row in &rows {
            for window in windows_of(row) {
                windows.entry(window).or_default().push(row.clone());
            }
        }
        if self.grouping.with_fill {
            return self.filled_windows(windows, step, interval_of);
        }
        let mut groups = Vec::new();
        for (window, rows) in windows {
            if self.grouping.window == Window::Early {
                groups.extend(self.early_group(window, interval_of(window).start, rows));
            } else {
                groups.push(self.new_group(window, interval_of(window), rows));
            }
        }
        groups
    }

    /// Returns the group as it stands at the end of the first second in which it passes HAVING.
    fn early_group(&self, window: i64, start: i64, mut rows: Vec<Row>) -> Option<GroupRow> {
        // A packet whose own second has already been tested counts towards the second of its watermark.
        let second_of = |row: &Row| {
            let watermark = row.packet.map_or(i64::MIN, |packet| packet.watermark);
            self.grouping.row_time(row).max(watermark).div_euclid(SECOND)
        };
        rows.sort_by_key(second_of);
        let input_period_secs = self.grouping.input_time_column.as_ref().map_or(1, |column| column.period_secs);
        let mut rows_so_far = Vec::new();
        for new_rows in rows.chunk_by(|a, b| second_of(a) == second_of(b)) {
            rows_so_far.extend_from_slice(new_rows);
            let end = (second_of(&new_rows[0]) + input_period_secs) * SECOND;
            let group = self.new_group(window, Interval { start, end }, rows_so_far.clone());
            if group.satisfies(self.grouping.having.as_ref().unwrap()) {
                return Some(group);
            }
        }
        None
    }

    /// Evaluates WITH FILL: the group continues through empty windows until it expires or CLOSING_WHEN is true.
    fn filled_windows(
        &self,
        mut windows: BTreeMap<i64, Vec<Row>>,
        step: i64,
        interval_of: impl Fn(i64) -> Interval,
    ) -> Vec<GroupRow> {
        let step_ns = interval_of(step).end - interval_of(0).end;
        let max_empty_windows =
            if self.is_keyless { MAX_EMPTY_WINDOWS } else { (self.query.expire_secs * SECOND / step_ns).max(1) };
        // A persistent group exists from the start of the input, and never resets its running aggregates.
        let is_persistent = self.is_keyless && self.grouping.closing_when.is_none();
        if is_persistent {
            let first_window = ((self.observed.start - interval_of(0).end).div_euclid(step_ns) + 1) * step;
            windows.entry(first_window).or_default();
        }

        let mut groups = Vec::new();
        let mut running_rows = Vec::new();
        let mut empty_windows = 0;
        while let Some((window, rows)) = windows.pop_first() {
            if rows.is_empty() && interval_of(window).start > self.observed.end {
                continue;
            }
            empty_windows = if rows.is_empty() { empty_windows + 1 } else { 0 };
            running_rows.extend(rows.clone());
            let mut group_row = self.new_group(window, interval_of(window), rows);
            group_row.group.running_rows = running_rows.clone();

            let is_closed = empty_windows >= max_empty_windows
                || self.grouping.closing_when.as_ref().is_some_and(|condition| group_row.satisfies(condition));
            if !is_closed {
                windows.entry(window + step).or_default();
            } else if !is_persistent {
                running_rows.clear();
            }
            groups.push(group_row);
        }
        groups
    }
}
