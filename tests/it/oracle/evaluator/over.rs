//! Evaluates window functions (OVER). Each row's result is computed from scratch from its complete partition.

use std::cmp::Ordering;
use std::fmt;

use super::aggregate::Aggregate;
use super::expr::Expr;
use super::expr::Value::{self, Boolean, Float, Integer, Null};
use super::{Query, Row, SortKey, comma_separated};

#[derive(Clone, Debug)]
pub enum WindowFunction {
    /// `row_number`, `rank`, `dense_rank`, `percent_rank` or `cume_dist`.
    Ranking(&'static str),
    /// `ntile`, with its number of buckets.
    Ntile(usize),
    /// `lag`, or `lead` if `offset` is negative.
    Lag {
        argument: Expr,
        offset: i64,
    },
    Aggregate(Aggregate, Frame),
    /// `first_value` or `last_value`.
    FrameValue {
        name: &'static str,
        argument: Expr,
        frame: Frame,
    },
    /// `ewma`, `baseline`, `zscore` or `warming_up`, which are based on an exponentially weighted moving average.
    Ewma {
        name: &'static str,
        argument: Expr,
        span: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameUnit {
    Rows,
    Range,
}

/// A frame clause. Each bound is a distance from the current row, negative for PRECEDING, or `None` for UNBOUNDED.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let format_bound = |bound: Option<i64>, unbounded_direction: &str| match bound {
            None => format!("UNBOUNDED {unbounded_direction}"),
            Some(0) => "CURRENT ROW".into(),
            Some(distance) if distance < 0 => format!("{} PRECEDING", -distance),
            Some(distance) => format!("{distance} FOLLOWING"),
        };
        let unit = match self.unit {
            FrameUnit::Rows => "ROWS",
            FrameUnit::Range => "RANGE",
        };
        let start = format_bound(self.start, "PRECEDING");
        let end = format_bound(self.end, "FOLLOWING");
        write!(f, "{unit} BETWEEN {start} AND {end}")
    }
}

/// An OVER clause, without its frame.
#[derive(Clone, Debug, Default)]
pub struct Over {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    /// True if a partition continues from one time window to the next, until it has been idle for `expire`.
    pub spans_windows: bool,
}

impl Over {
    /// The GSQL text of a call with this clause. `apply` also uses the text as the name of the result column.
    pub fn call_text(&self, function: &WindowFunction) -> String {
        let (call, frame) = match function {
            WindowFunction::Ranking(name) => (format!("{name}()"), None),
            WindowFunction::Ntile(buckets) => (format!("ntile({buckets})"), None),
            WindowFunction::Lag { argument, offset } => {
                let name = if *offset < 0 { "lead" } else { "lag" };
                (format!("{name}({argument}, {})", offset.abs()), None)
            }
            WindowFunction::Aggregate(aggregate, frame) => (aggregate.to_string(), Some(frame)),
            WindowFunction::FrameValue { name, argument, frame } => (format!("{name}({argument})"), Some(frame)),
            WindowFunction::Ewma { name, argument, span } => (format!("{name}({argument}, {span})"), None),
        };
        let mut clause = String::new();
        if !self.partition_by.is_empty() {
            clause += &format!("PARTITION BY {} ", comma_separated(&self.partition_by));
        }
        if !self.order_by.is_empty() {
            clause += &format!("ORDER BY {} ", comma_separated(&self.order_by));
        }
        if let Some(frame) = frame {
            clause += &frame.to_string();
        }
        format!("{call} OVER ({clause})")
    }

    /// Adds a column to every row for each of `functions`.
    pub fn apply(&self, query: &Query, functions: &[WindowFunction], mut rows: Vec<Row>) -> Vec<Row> {
        // Both sorts are stable, so the rows end up sorted by partition and then by ORDER BY.
        rows.sort_by(|a, b| self.compare_rows(a, b));
        rows.sort_by_cached_key(|row| self.partition_key(row));
        let expires_between = |a: &Row, b: &Row| {
            query.time_columns.iter().any(|column| {
                let idle_windows = column.window_number(b) - column.window_number(a) - 1;
                idle_windows * column.period_secs >= query.expire_secs
            })
        };
        let is_same_partition = |a: &Row, b: &Row| {
            self.partition_key(a) == self.partition_key(b) && !(self.spans_windows && expires_between(a, b))
        };

        let mut output = Vec::new();
        for partition in rows.chunk_by(is_same_partition) {
            for (current, row) in partition.iter().enumerate() {
                let mut row = Row { packet: None, ..row.clone() };
                for function in functions {
                    row.values.insert(self.call_text(function), self.evaluate(function, partition, current));
                }
                output.push(row);
            }
        }
        output
    }

    /// The values of PARTITION BY, as text that can be sorted.
    fn partition_key(&self, row: &Row) -> String {
        let values: Vec<Value> = self.partition_by.iter().map(|key| key.evaluate(row)).collect();
        format!("{values:?}")
    }

    fn compare_rows(&self, a: &Row, b: &Row) -> Ordering {
        self.order_by.iter().map(|key| key.compare(a, b)).fold(Ordering::Equal, Ordering::then)
    }

    /// Compares `row` with the bound of a RANGE frame that is `distance` away from `current`.
    fn compare_to_range_bound(&self, row: &Row, current: &Row, distance: i64) -> Ordering {
        if distance != 0
            && let Some(key) = self.order_by.first()
            && let Integer(value) = key.expr.evaluate(row)
            && let Integer(current_value) = key.expr.evaluate(current)
        {
            let difference = i128::from(value) - i128::from(current_value);
            let offset = if key.is_descending { -difference } else { difference };
            offset.cmp(&distance.into())
        } else {
            // For CURRENT ROW, or if either key is NULL, the bound is the current row's peer group.
            self.compare_rows(row, current)
        }
    }

    /// The rows in the frame of `partition[current]`.
    fn frame_rows<'a>(&self, frame: Frame, partition: &'a [Row], current: usize) -> &'a [Row] {
        let compare_to_bound = |index: usize, distance: i64| match frame.unit {
            FrameUnit::Rows => (index as i64).cmp(&(current as i64 + distance)),
            FrameUnit::Range => self.compare_to_range_bound(&partition[index], &partition[current], distance),
        };
        let is_in_frame = |&index: &usize| {
            frame.start.is_none_or(|start| compare_to_bound(index, start).is_ge())
                && frame.end.is_none_or(|end| compare_to_bound(index, end).is_le())
        };
        let first = (0..partition.len()).find(is_in_frame);
        let last = (0..partition.len()).rfind(is_in_frame);
        match (first, last) {
            (Some(first), Some(last)) => &partition[first..=last],
            _ => &[],
        }
    }

    /// Evaluates a window function for `partition[current]`.
    fn evaluate(&self, function: &WindowFunction, partition: &[Row], current: usize) -> Value {
        match function {
            WindowFunction::Ranking(name) => self.evaluate_ranking(name, partition, current),
            WindowFunction::Ntile(buckets) => {
                // Distributing the rows round-robin gives each bucket its size, with the larger buckets first.
                let mut bucket_of_row: Vec<usize> = (0..partition.len()).map(|index| index % buckets).collect();
                bucket_of_row.sort();
                Integer(bucket_of_row[current] as i64 + 1)
            }
            WindowFunction::Lag { argument, offset } => {
                let row = usize::try_from(current as i64 - offset).ok().and_then(|index| partition.get(index));
                row.map_or(Null, |row| argument.evaluate(row))
            }
            WindowFunction::Aggregate(aggregate, frame) => {
                aggregate.evaluate(self.frame_rows(*frame, partition, current))
            }
            WindowFunction::FrameValue { name, argument, frame } => {
                let rows = self.frame_rows(*frame, partition, current);
                let row = if *name == "first_value" { rows.first() } else { rows.last() };
                row.map_or(Null, |row| argument.evaluate(row))
            }
            WindowFunction::Ewma { name, argument, span } => {
                let value_of = |row: &Row| match argument.evaluate(row) {
                    Null => None,
                    value => Some(value.as_float()),
                };
                let history: Vec<f64> = partition[..current].iter().filter_map(value_of).collect();
                evaluate_ewma(name, &history, value_of(&partition[current]), *span)
            }
        }
    }

    fn evaluate_ranking(&self, name: &str, partition: &[Row], current: usize) -> Value {
        let count_rows = |test: fn(Ordering) -> bool| {
            partition.iter().filter(|row| test(self.compare_rows(row, &partition[current]))).count()
        };
        match name {
            "row_number" => Integer(current as i64 + 1),
            "rank" => Integer(count_rows(Ordering::is_lt) as i64 + 1),
            "dense_rank" => {
                let peer_groups = partition[..=current].chunk_by(|a, b| self.compare_rows(a, b).is_eq());
                Integer(peer_groups.count() as i64)
            }
            "percent_rank" => Float(count_rows(Ordering::is_lt) as f64 / (partition.len() - 1).max(1) as f64),
            "cume_dist" => Float(count_rows(Ordering::is_le) as f64 / partition.len() as f64),
            _ => panic!("unknown ranking function {name}"),
        }
    }
}

/// The exponentially weighted mean of `values`, oldest first.
///
/// The engine uses a recurrence. This function computes each value's weight explicitly, as an independent check.
fn weighted_mean(values: &[f64], span: usize) -> f64 {
    let alpha = 2.0 / (span + 1) as f64;
    let weight = |index: usize| {
        let age = values.len() - 1 - index;
        (1.0 - alpha).powi(age as i32) * if index == 0 { 1.0 } else { alpha }
    };
    values.iter().enumerate().map(|(index, value)| weight(index) * value).sum()
}

/// Evaluates a `WindowFunction::Ewma`. `history` holds the values of the earlier rows that are not NULL.
fn evaluate_ewma(name: &str, history: &[f64], current: Option<f64>, span: usize) -> Value {
    let mean = weighted_mean(history, span);
    let is_warm = history.len() >= span;
    match (name, current) {
        ("warming_up", _) => Boolean(!is_warm),
        ("ewma", _) if !history.is_empty() || current.is_some() => {
            Float(weighted_mean(&[history, current.as_slice()].concat(), span))
        }
        ("baseline", _) if is_warm => Float(mean),
        ("zscore", Some(value)) if is_warm => {
            let squared_errors: Vec<f64> = history.iter().map(|earlier| (earlier - mean).powi(2)).collect();
            // The standard deviation is taken to be at least 1% of the mean, and at least 1.
            let deviation = weighted_mean(&squared_errors, span).sqrt().max(mean.abs() / 100.0).max(1.0);
            Float((value - mean) / deviation)
        }
        _ => Null,
    }
}
