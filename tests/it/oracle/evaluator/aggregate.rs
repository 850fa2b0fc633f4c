//! Computes each aggregate directly from its textbook formula.

use std::cmp::Ordering;
use std::fmt;

use super::Row;
use super::expr::Expr;
use super::expr::Value::{self, Float, Integer, Null};

/// A call of an aggregate function.
#[derive(Clone, Debug, Default)]
pub struct Aggregate {
    /// The GSQL text of the call, with `{}` in place of each argument. It also identifies the function.
    pub template: &'static str,
    pub arguments: Vec<Expr>,
    /// The condition of a `FILTER (WHERE ...)` clause.
    pub filter: Option<Expr>,
    /// True if the call is wrapped in `running(...)`.
    pub is_running: bool,
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut call = Expr::Template(self.template, self.arguments.clone()).to_string();
        if let Some(filter) = &self.filter {
            call += &format!(" FILTER (WHERE {filter})");
        }
        if self.is_running { write!(f, "running({call})") } else { f.write_str(&call) }
    }
}

/// One row's input to an aggregate.
struct Input {
    value: Value,
    /// The key by which `first`, `last` and `arg_max` choose a row. It is a constant for the other aggregates.
    key: Value,
}

impl Aggregate {
    pub fn evaluate(&self, rows: &[Row]) -> Value {
        let inputs = rows
            .iter()
            .filter(|row| self.filter.as_ref().is_none_or(|filter| filter.is_true(row)))
            .map(|row| self.input(row))
            .filter(|input| input.key != Null);
        let has_value = |input: &Input| input.value != Null;
        match self.template {
            "first({})" | "first({} ORDER BY {})" => first_value_by_key(inputs, Value::ascending),
            "last({})" => first_value_by_key(inputs, Value::descending),
            "arg_max({}, {})" => first_value_by_key(inputs.filter(has_value), Value::descending),
            template => aggregate_values(template, inputs.filter(has_value).map(|input| input.value).collect()),
        }
    }

    fn input(&self, row: &Row) -> Input {
        let argument = |index: usize| self.arguments.get(index).map_or(Integer(1), |argument| argument.evaluate(row));
        let key = match self.template {
            "first({})" | "last({})" => Integer(row.packet.unwrap().index),
            _ => argument(1),
        };
        Input { value: argument(0), key }
    }
}

/// Returns the value whose key sorts first. The smallest value wins a tie.
fn first_value_by_key(inputs: impl Iterator<Item = Input>, key_order: fn(Value, Value) -> Ordering) -> Value {
    let first = inputs.min_by(|a, b| key_order(a.key, b.key).then(a.value.ascending(b.value)));
    first.map_or(Null, |input| input.value)
}

/// Computes an aggregate whose result does not depend on the order of the rows. No value may be NULL.
///
/// The approximate aggregates are computed exactly, because the engine's sketches are exact on inputs this small.
fn aggregate_values(template: &str, mut values: Vec<Value>) -> Value {
    values.sort_by(|a, b| a.ascending(*b));
    if template.contains("DISTINCT") || template.contains("distinct") {
        values.dedup();
    }
    let count = values.len();
    let n = count as f64;
    let integer_sum = || values.iter().map(|value| i128::from(value.as_integer())).sum::<i128>();
    // Adding zero turns -0.0 into 0.0.
    let float_sum = || values.iter().map(|value| value.as_float()).sum::<f64>() + 0.0;
    let reduce = |op: fn(i64, i64) -> i64| Integer(values.iter().map(|value| value.as_integer()).reduce(op).unwrap());
    let mean = || float_sum() / n;
    let central_moment = |power: i32| {
        let mean = mean();
        values.iter().map(|value| (value.as_float() - mean).powi(power)).sum::<f64>() / n
    };
    let equal_runs = || values.chunk_by(|a, b| a == b);

    let function = template.split('(').next().unwrap();
    match (function, values.first()) {
        ("count" | "approx_count_distinct", _) => Integer(count as i64),
        ("entropy", _) => Float(equal_runs().map(|run| run.len() as f64 / n).map(|p| -p * p.log2()).sum()),
        (_, None) => Null,
        ("sum", Some(Integer(_))) => integer_sum().try_into().map_or(Null, Integer),
        ("sum", _) => Float(float_sum()),
        ("avg", Some(Integer(_))) => Float(integer_sum() as f64 / n),
        ("avg", _) => Float(mean()),
        ("min", _) => values[0],
        ("max", _) => values[count - 1],
        ("bit_or", _) => reduce(|a, b| a | b),
        ("bit_and", _) => reduce(|a, b| a & b),
        ("bit_xor", _) => reduce(|a, b| a ^ b),
        // `max_by_key` returns the last maximum, so reversing makes the smallest value win a tie.
        ("mode" | "approx_mode", _) => equal_runs().rev().max_by_key(|run| run.len()).unwrap()[0],
        ("median", _) => Float((values[(count - 1) / 2].as_float() + values[count / 2].as_float()) / 2.0),
        // The random queries always use the fraction 0.7.
        ("percentile_disc", _) => values[(7 * count).div_ceil(10) - 1],
        ("variance", _) => Value::finite_or_null(central_moment(2) * n / (n - 1.0)),
        ("stddev_pop", _) => Value::finite_or_null(central_moment(2).sqrt()),
        ("skewness", _) => {
            let population_skewness = central_moment(3) / central_moment(2).powf(1.5);
            Value::finite_or_null(population_skewness * (n * (n - 1.0)).sqrt() / (n - 2.0))
        }
        ("kurtosis", _) if count < 4 => Null,
        ("kurtosis", _) => {
            let excess = (n + 1.0) * central_moment(4) / central_moment(2).powi(2) - 3.0 * (n - 1.0);
            Value::finite_or_null(excess * (n - 1.0) / ((n - 2.0) * (n - 3.0)))
        }
        _ => panic!("unknown aggregate {template}"),
    }
}
