//! The aggregates, each from its textbook formula.

use std::fmt;

use super::Row;
use super::expr::Value::{Boolean, Float, Integer, Null};
use super::expr::{Expr, Value};

#[derive(Clone, Debug, Default)]
pub struct Aggregate {
    /// Its text, with `{}` for each argument.
    pub form: &'static str,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    pub is_running: bool,
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let filter = self.filter.as_ref().map_or(String::new(), |filter| format!(" FILTER (WHERE {filter})"));
        let call = format!("{}{filter}", Expr::Form(self.form, self.arguments.clone()));
        if self.is_running { write!(f, "running({call})") } else { f.write_str(&call) }
    }
}

impl Aggregate {
    pub fn of(&self, rows: &[Row]) -> Value {
        let rows = rows.iter().filter(|row| self.filter.as_ref().is_none_or(|filter| filter.of(row) == Boolean(true)));
        let argument = |at: usize, row: &Row| self.arguments.get(at).map_or(Integer(1), |argument| argument.of(row));
        // Each row's value, and what it is chosen by.
        let pairs = rows.map(|row| match self.form {
            "first({})" | "last({})" => (argument(0, row), Integer(row.packet.unwrap()[1])),
            _ => (argument(0, row), argument(1, row)),
        });
        let pairs = pairs.filter(|(_, key)| *key != Null);
        let pick = |pairs: Vec<(Value, Value)>, descends| {
            pairs.into_iter().min_by(|a, b| a.1.order(b.1, descends).then(a.0.order(b.0, false)))
        };
        let values = pairs.clone().filter(|(value, _)| *value != Null);
        let picked = match self.form {
            "first({})" | "first({} ORDER BY {})" => pick(pairs.collect(), false),
            "last({})" => pick(pairs.collect(), true),
            "arg_max({}, {})" => pick(values.collect(), true),
            form => return of_values(form, values.map(|(value, _)| value).collect()),
        };
        picked.map_or(Null, |(value, _)| value)
    }
}

fn of_values(form: &str, mut values: Vec<Value>) -> Value {
    values.sort_by(|a, b| a.order(*b, false));
    if form.contains("DISTINCT") || form.contains("distinct") {
        values.dedup();
    }
    let (count, n) = (values.len(), values.len() as f64);
    let whole = || values.iter().map(|value| i128::from(value.whole())).sum::<i128>();
    let real = || values.iter().map(|value| value.float()).sum::<f64>() + 0.0;
    let bits = |fold: fn(i64, i64) -> i64| Integer(values.iter().map(|value| value.whole()).reduce(fold).unwrap());
    let mean = || real() / n;
    let moment = |power: i32| {
        let mean = mean();
        values.iter().map(|value| (value.float() - mean).powi(power)).sum::<f64>() / n
    };
    let alike = || values.chunk_by(|a, b| a == b);
    let number = |x: f64| if x.is_finite() { Float(x) } else { Null };
    match (form.split('(').next().unwrap(), values.first()) {
        ("count" | "approx_count_distinct", _) => Integer(count as i64),
        ("entropy", _) => Float(alike().map(|run| run.len() as f64 / n).map(|share| -share * share.log2()).sum()),
        (_, None) => Null,
        ("sum", Some(Integer(_))) => whole().try_into().map_or(Null, Integer),
        ("sum", _) => Float(real()),
        ("avg", Some(Integer(_))) => Float(whole() as f64 / n),
        ("avg", _) => Float(mean()),
        ("min", _) => values[0],
        ("max", _) => values[count - 1],
        ("bit_or", _) => bits(|a, b| a | b),
        ("bit_and", _) => bits(|a, b| a & b),
        ("bit_xor", _) => bits(|a, b| a ^ b),
        ("mode" | "approx_mode", _) => alike().rev().max_by_key(|run| run.len()).unwrap()[0],
        ("median", _) => Float((values[(count - 1) / 2].float() + values[count / 2].float()) / 2.0),
        ("percentile_disc", _) => values[(7 * count).div_ceil(10) - 1],
        ("variance", _) => number(moment(2) * n / (n - 1.0)),
        ("stddev_pop", _) => number(moment(2).sqrt()),
        ("skewness", _) => number(moment(3) / moment(2).powf(1.5) * (n * (n - 1.0)).sqrt() / (n - 2.0)),
        ("kurtosis", _) if count < 4 => Null,
        ("kurtosis", _) => {
            number(((n + 1.0) * moment(4) / moment(2).powi(2) - 3.0 * (n - 1.0)) * (n - 1.0) / ((n - 2.0) * (n - 3.0)))
        }
        _ => panic!("no aggregate {form}"),
    }
}
