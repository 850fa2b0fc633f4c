//! Derives from a query's WHERE clause the tests that can rule out a row group without reading it.
//!
//! The tests are conservative. A condition that they cannot express counts as true, and the query still applies its whole
//! filter to the rows that are read.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::catalog::Dataset;
use crate::packet::schema::field;
use crate::parquet_file::{FileColumn, ParquetFile};
use crate::sql::physical::{Expr, ExprNode, Op, Temporal};
use crate::sql::scalar::conditional::COALESCE;
use crate::types::arithmetic::Comparison;
use crate::types::time::{END, Interval, START};
use crate::types::{ScalarRef, Type, Value};

/// With more values than this, nearly every Bloom filter would report one of them by mistake.
const MAX_BLOOM_PROBES: usize = 256;

pub enum RowFilter {
    /// With no terms, this accepts every row.
    All(Vec<RowFilter>),
    Any(Vec<RowFilter>),
    Time(Interval),
    /// The column at this position of the schema lies in one of the inclusive ranges.
    Ranges(usize, Arc<[(Value, Value)]>),
    IsNull(usize),
    IsNotNull(usize),
}

const ALWAYS: RowFilter = RowFilter::All(Vec::new());

impl RowFilter {
    /// Returns a filter that accepts every row for which `condition` has the value `expected`.
    pub fn from_condition(condition: &Expr, expected: bool) -> RowFilter {
        if let Some((subject, test)) =
            condition.as_range_test().filter(|(subject, test)| test.mask == !0 && subject.ty() != Type::Float)
        {
            let ranges = if test.is_within == expected {
                vec![Some((test.low, test.high))]
            } else {
                vec![
                    test.low.checked_sub(1).map(|high| (i64::MIN, high)),
                    test.high.checked_add(1).map(|low| (low, i64::MAX)),
                ]
            };
            let to_value = |word| Value::from_word(subject.ty(), Some(word));
            return RowFilter::from_ranges(
                subject,
                ranges.into_iter().flatten().map(|(low, high)| (to_value(low), to_value(high))).collect(),
            );
        }
        let ExprNode::Apply(op, operands) = condition.node() else { return ALWAYS };
        match (op, &operands[..]) {
            (Op::Not, [inner]) => RowFilter::from_condition(inner, !expected),
            (Op::And | Op::Or, terms) => {
                let terms = terms.iter().map(|term| RowFilter::from_condition(term, expected)).collect();
                if (*op == Op::And) == expected { RowFilter::All(terms) } else { RowFilter::Any(terms) }
            }
            (Op::IsNull, [subject]) => {
                file_column(subject).map_or(ALWAYS, if expected { RowFilter::IsNull } else { RowFilter::IsNotNull })
            }
            (Op::In(ranges), [subject]) if expected => RowFilter::from_ranges(subject, ranges.clone()),
            (Op::Compare(Comparison::Equal), [left, right]) if expected => {
                match (left.as_constant(), right.as_constant()) {
                    (Some(value), _) => RowFilter::from_ranges(right, [(value.clone(), value.clone())].into()),
                    (_, Some(value)) => RowFilter::from_ranges(left, [(value.clone(), value.clone())].into()),
                    _ => ALWAYS,
                }
            }
            // The search of a small table has the form `coalesce(x IN (...), false)`.
            (Op::Call(call), [inner, fallback])
                if *call.name == *COALESCE && fallback.as_constant() == Some(&Value::boolean(!expected)) =>
            {
                RowFilter::from_condition(inner, expected)
            }
            _ => ALWAYS,
        }
    }

    fn from_ranges(subject: &Expr, ranges: Arc<[(Value, Value)]>) -> RowFilter {
        let time_field = |leaf: &Expr| match leaf.node() {
            ExprNode::Column(index) => field::get(*index)?.time_unit_ns.map(Temporal::event_time),
            _ => None,
        };
        let Some(temporal) = Temporal::from_expr(subject, &time_field) else {
            return file_column(subject).map_or(ALWAYS, |position| RowFilter::Ranges(position, ranges));
        };
        let to_times = |(low, high): &(Value, Value)| {
            let from =
                low.as_word().and_then(|low| low.checked_sub(1)).map_or(START, |before| temporal.end_of_value(before));
            RowFilter::Time(Interval {
                from,
                to: high.as_word().filter(|&high| high < END).map_or(END, |high| temporal.end_of_value(high)),
            })
        };
        RowFilter::Any(ranges.iter().map(to_times).collect())
    }

    /// Returns an interval that has the time of every row that the filter accepts.
    pub fn times(&self) -> Interval {
        match self {
            RowFilter::All(terms) => terms.iter().map(RowFilter::times).fold(Interval::ALWAYS, Interval::intersection),
            RowFilter::Any(terms) => terms
                .iter()
                .map(RowFilter::times)
                .filter(|times| !times.is_empty())
                .reduce(Interval::hull)
                .unwrap_or_default(),
            RowFilter::Time(times) => *times,
            _ => Interval::ALWAYS,
        }
    }

    /// Returns false if no row of a row group, whose rows lie within `times`, can pass.
    pub fn may_match(&self, dataset: &Dataset, file: &ParquetFile, row_group: usize, times: Interval) -> bool {
        let may_match = |term: &RowFilter| term.may_match(dataset, file, row_group, times);
        let null_count = |column| file.null_count(row_group, column);
        let has_values = |column| null_count(column) != Some(file.rows_in(row_group) as u64);
        match self {
            RowFilter::All(terms) => terms.iter().all(may_match),
            RowFilter::Any(terms) => terms.iter().any(may_match),
            RowFilter::Time(wanted) => wanted.overlaps(times),
            // A text such as `N/A` becomes NULL when its column is converted to another type.
            RowFilter::IsNull(position) => dataset.column_in(file, *position).is_none_or(|column| {
                null_count(column) != Some(0)
                    || column.ty != dataset.schema.columns[*position].1
                    || column.ty == Type::Float
            }),
            RowFilter::IsNotNull(position) => dataset.column_in(file, *position).is_some_and(has_values),
            RowFilter::Ranges(position, ranges) => dataset.column_in(file, *position).is_some_and(|column| {
                let uses_bloom = ranges.len() <= MAX_BLOOM_PROBES;
                has_values(column)
                    && ranges.iter().any(|(low, high)| may_have_range(file, row_group, column, low, high, uses_bloom))
            }),
        }
    }
}

/// Returns the position in the schema, if the expression is one of the file's own columns.
fn file_column(expr: &Expr) -> Option<usize> {
    if let ExprNode::Column(index) = expr.node() { index.checked_sub(field::COLUMNS) } else { None }
}

fn may_have_range(
    file: &ParquetFile,
    row_group: usize,
    column: &FileColumn,
    low: &Value,
    high: &Value,
    uses_bloom: bool,
) -> bool {
    let is_within_bounds = |low: &[u8], high: &[u8]| {
        file.text_bounds(row_group, column).is_none_or(|[min, max]| min <= high && low <= max)
    };
    let may_have_text =
        |text: &[u8]| is_within_bounds(text, text) && (!uses_bloom || file.may_contain(row_group, column, text));
    if column.ty != low.ty {
        // The text in another program's file may spell a value differently.
        return true;
    }
    match (low.ty, low.as_scalar(), high.as_scalar()) {
        (Type::Integer | Type::Timestamp, ScalarRef::Inline(low), ScalarRef::Inline(high)) => {
            file.word_bounds(row_group, column).is_none_or(|[min, max]| min <= high && low <= max)
        }
        (Type::String, ScalarRef::Bytes(text), _) if low == high => may_have_text(text),
        (Type::Address, address, _) if low == high => {
            may_have_text(address.display(Type::Address).to_string().as_bytes())
        }
        // Addresses are stored as text, so only the octets that all addresses of the range share can be compared.
        (Type::Address, ScalarRef::Inline(low), ScalarRef::Inline(high)) => {
            let [low, high] = [low, high].map(|word| Ipv4Addr::from_bits(word as u32).octets());
            let shared: String =
                low.iter().zip(high).take_while(|&(&a, b)| a == b).map(|(octet, _)| format!("{octet}.")).collect();
            is_within_bounds(shared.as_bytes(), format!("{shared}~").as_bytes())
        }
        _ => true,
    }
}
