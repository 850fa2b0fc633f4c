//! OVER: each row's answer is worked out from its whole partition.

use std::cmp::Ordering;
use std::fmt;

use super::aggregate::Aggregate;
use super::expr::Value::{Boolean, Float, Integer, Null};
use super::expr::{Expr, Value};
use super::{Query, Row};

#[derive(Clone, Debug)]
pub enum Function {
    /// One with no argument.
    Plain(&'static str),
    Tile(usize),
    Lag(Expr, i64),
    Framed(Aggregate, Frame),
    Edge(&'static str, Expr, Frame),
    Learned(&'static str, Expr, usize),
}

/// `ROWS` or `RANGE`, and its bounds.
pub type Frame = (&'static str, [Option<i64>; 2]);

#[derive(Clone, Debug, Default)]
pub struct Over {
    pub partition: Vec<Expr>,
    /// Each key, and whether it descends.
    pub order: Vec<(Expr, bool)>,
    /// Its partitions go on from window to window, and can expire.
    pub goes_on: bool,
}

/// A call, which is also the name of the column that its results are put in.
pub struct Call<'a>(pub &'a Function, pub &'a Over);

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (call, frame) = match self.0 {
            Function::Plain(name) => (format!("{name}()"), None),
            Function::Tile(parts) => (format!("ntile({parts})"), None),
            Function::Lag(x, rows) => {
                (format!("{}({x}, {})", if *rows < 0 { "lead" } else { "lag" }, rows.abs()), None)
            }
            Function::Framed(aggregate, frame) => (aggregate.to_string(), Some(frame)),
            Function::Edge(name, x, frame) => (format!("{name}({x})"), Some(frame)),
            Function::Learned(name, x, span) => (format!("{name}({x}, {span})"), None),
        };
        let clause = |words: &str, keys: Vec<String>| {
            if keys.is_empty() { String::new() } else { format!("{words} {} ", keys.join(", ")) }
        };
        let partition = clause("PARTITION BY", self.1.partition.iter().map(Expr::to_string).collect());
        let order = clause(
            "ORDER BY",
            self.1
                .order
                .iter()
                .map(|(key, descends)| format!("{key}{}", if *descends { " DESC" } else { "" }))
                .collect(),
        );
        let bound = |bound: Option<i64>, unbounded: &str| match bound {
            None => format!("UNBOUNDED {unbounded}"),
            Some(0) => "CURRENT ROW".into(),
            Some(n) => format!("{} {}", n.abs(), if n < 0 { "PRECEDING" } else { "FOLLOWING" }),
        };
        let frame = frame.map_or(String::new(), |(unit, [from, to])| {
            format!("{unit} BETWEEN {} AND {}", bound(*from, "PRECEDING"), bound(*to, "FOLLOWING"))
        });
        write!(f, "{call} OVER ({partition}{order}{frame})")
    }
}

impl Over {
    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        self.order
            .iter()
            .map(|(key, descends)| key.of(a).order(key.of(b), *descends))
            .fold(Ordering::Equal, Ordering::then)
    }

    pub fn apply(&self, query: &Query, functions: &[Function], mut rows: Vec<Row>) -> Vec<Row> {
        let key = |row: &Row| format!("{:?}", self.partition.iter().map(|key| key.of(row)).collect::<Vec<_>>());
        rows.sort_by(|a, b| self.compare(a, b));
        rows.sort_by_cached_key(key);
        let expires = |a: &Row, b: &Row| {
            query.windows.iter().any(|clock| (clock.value(b) - clock.value(a) - 1) * clock.period >= query.expire)
        };
        let partitions = rows.chunk_by(|a, b| key(a) == key(b) && !(self.goes_on && expires(a, b)));
        let answered = |rows: &[Row], at: usize| {
            let answers =
                functions.iter().map(|function| (Call(function, self).to_string(), self.answer(function, rows, at)));
            Row {
                values: rows[at].values.clone().into_iter().chain(answers).collect(),
                packet: None,
                end: rows[at].end,
            }
        };
        partitions.flat_map(|rows| (0..rows.len()).map(|at| answered(rows, at))).collect()
    }

    fn frame<'a>(&self, (unit, bounds): Frame, rows: &'a [Row], at: usize) -> &'a [Row] {
        // How a row lies to the bound at this distance.
        let lies = |other: usize, distance: i64| match (
            unit,
            self.order.first().map(|(key, descends)| (key.of(&rows[other]), key.of(&rows[at]), descends)),
        ) {
            ("ROWS", _) => (other as i64).cmp(&(at as i64 + distance)),
            (_, Some((Integer(x), Integer(own), descends))) if distance != 0 => {
                ((i128::from(x) - i128::from(own)) * if *descends { -1 } else { 1 }).cmp(&distance.into())
            }
            _ => self.compare(&rows[other], &rows[at]),
        };
        let is_within = |other: &usize| {
            bounds[0].is_none_or(|from| lies(*other, from).is_ge())
                && bounds[1].is_none_or(|to| lies(*other, to).is_le())
        };
        (0..rows.len())
            .find(is_within)
            .zip((0..rows.len()).rfind(is_within))
            .map_or(&[], |(first, last)| &rows[first..=last])
    }

    fn answer(&self, function: &Function, rows: &[Row], at: usize) -> Value {
        let count =
            |wanted: fn(Ordering) -> bool| rows.iter().filter(|other| wanted(self.compare(other, &rows[at]))).count();
        match function {
            Function::Plain("row_number") => Integer(at as i64 + 1),
            Function::Plain("rank") => Integer(count(Ordering::is_lt) as i64 + 1),
            Function::Plain("dense_rank") => {
                Integer(rows[..=at].chunk_by(|a, b| self.compare(a, b).is_eq()).count() as i64)
            }
            Function::Plain("percent_rank") => Float(count(Ordering::is_lt) as f64 / (rows.len() - 1).max(1) as f64),
            Function::Plain(_) => Float(count(Ordering::is_le) as f64 / rows.len() as f64),
            Function::Tile(parts) => {
                let mut dealt: Vec<usize> = (0..rows.len()).map(|row| row % parts).collect();
                dealt.sort();
                Integer(dealt[at] as i64 + 1)
            }
            Function::Lag(x, back) => usize::try_from(at as i64 - back)
                .ok()
                .and_then(|other| rows.get(other))
                .map_or(Null, |other| x.of(other)),
            Function::Framed(aggregate, frame) => aggregate.of(self.frame(*frame, rows, at)),
            Function::Edge(name, x, frame) => {
                let frame = self.frame(*frame, rows, at);
                if *name == "first_value" { frame.first() } else { frame.last() }.map_or(Null, |row| x.of(row))
            }
            Function::Learned(name, x, span) => {
                let values = |rows: &[Row]| {
                    rows.iter().map(|row| x.of(row)).filter(|x| *x != Null).map(Value::float).collect::<Vec<_>>()
                };
                learned(name, &values(&rows[..at]), &values(&rows[at..=at]), *span)
            }
        }
    }
}

/// From each value's own weight, where the engine has a recurrence.
fn learned(name: &str, before: &[f64], own: &[f64], span: usize) -> Value {
    let alpha = 2.0 / (span + 1) as f64;
    let weighed = |values: &[f64], f: &dyn Fn(f64) -> f64| {
        let weight = |at: usize| (1.0 - alpha).powi((values.len() - 1 - at) as i32) * if at == 0 { 1.0 } else { alpha };
        values.iter().enumerate().map(|(at, &x)| weight(at) * f(x)).sum::<f64>()
    };
    let (mean, is_warm) = (weighed(before, &|x| x), before.len() >= span);
    match (name, own) {
        ("warming_up", _) => Boolean(!is_warm),
        ("ewma", _) if before.len() + own.len() > 0 => Float(weighed(&[before, own].concat(), &|x| x)),
        ("baseline", _) if is_warm => Float(mean),
        ("zscore", [x]) if is_warm => {
            Float((x - mean) / weighed(before, &|x| (x - mean).powi(2)).sqrt().max(mean.abs() / 100.0).max(1.0))
        }
        _ => Null,
    }
}
