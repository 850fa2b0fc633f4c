//! A naive evaluator: every row in memory, one at a time, with nested loops for joins.
//!
//! It shares no code with the engine, not even the parser: its queries are trees that can print themselves.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use crate::traffic::{ICMP, Packet, SECOND, TCP, UDP};

/// The end of the window that is the whole input.
const END: i64 = i64::MAX;

/// The derived order has IPv4 before IPv6, and NULL last.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Address(IpAddr),
    Null,
}

use Value::{Address, Boolean, Float, Integer, Null};

impl Value {
    fn float(self) -> f64 {
        match self {
            Integer(n) => n as f64,
            Float(x) => x,
            _ => panic!("{self:?} is no number"),
        }
    }

    fn json(self) -> serde_json::Value {
        match self {
            Boolean(truth) => truth.into(),
            Integer(n) => n.into(),
            Float(x) => x.into(),
            Address(address) => address.to_string().into(),
            Null => serde_json::Value::Null,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Expr {
    Column(String),
    Literal(Value),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// Whether an address is in 127.0.0.0/29 or 2001:db8::/124.
    IsNear(Box<Expr>),
    Aggregate(&'static str, Option<Box<Expr>>),
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Expr::Column(name) => f.write_str(name),
            Expr::Literal(Address(address)) => write!(f, "{address}"),
            Expr::Literal(value) => write!(f, "{}", value.json()),
            Expr::Binary(op, a, b) => write!(f, "({a} {op} {b})"),
            Expr::Not(a) => write!(f, "(NOT {a})"),
            Expr::IsNull(a) => write!(f, "({a} IS NULL)"),
            Expr::IsNear(a) => write!(f, "({a} IN (127.0.0.0/29, 2001:db8::/124))"),
            Expr::Aggregate(name, Some(a)) => write!(f, "{name}({a})"),
            Expr::Aggregate(name, None) => write!(f, "{name}(*)"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Row {
    values: BTreeMap<String, Value>,
    /// A packet's horizon, ordinal and time.
    packet: Option<[i64; 3]>,
    end: i64,
}

fn binary(op: &str, a: Value, b: Value) -> Value {
    let ordered = |wanted: fn(Ordering) -> bool| match (a, b) {
        (Float(_), _) | (_, Float(_)) => Boolean(wanted(a.float().partial_cmp(&b.float()).unwrap())),
        _ => Boolean(wanted(a.partial_cmp(&b).unwrap())),
    };
    let arithmetic = |whole: fn(i64, i64) -> Option<i64>, real: fn(f64, f64) -> f64| match (a, b) {
        (Integer(a), Integer(b)) => whole(a, b).map_or(Null, Integer),
        _ => Some(real(a.float(), b.float()) + 0.0).filter(|x| x.is_finite()).map_or(Null, Float),
    };
    match op {
        "AND" if a == Boolean(false) || b == Boolean(false) => Boolean(false),
        "OR" if a == Boolean(true) || b == Boolean(true) => Boolean(true),
        _ if a == Null || b == Null => Null,
        "AND" | "OR" => a,
        "=" => ordered(Ordering::is_eq),
        "<>" => ordered(Ordering::is_ne),
        "<" => ordered(Ordering::is_lt),
        ">=" => ordered(Ordering::is_ge),
        "+" => arithmetic(i64::checked_add, |a, b| a + b),
        "-" => arithmetic(i64::checked_sub, |a, b| a - b),
        "*" => arithmetic(i64::checked_mul, |a, b| a * b),
        "/" => arithmetic(i64::checked_div, |a, b| a / b),
        "%" => arithmetic(i64::checked_rem, |a, b| a % b),
        "&" => arithmetic(|a, b| Some(a & b), |_, _| unreachable!()),
        _ => panic!("no operator {op}"),
    }
}

fn aggregate(name: &str, values: Vec<Value>) -> Value {
    let whole = || values.iter().map(|value| if let Integer(n) = value { i128::from(*n) } else { 0 }).sum::<i128>();
    let real = || values.iter().map(|value| value.float()).sum::<f64>() + 0.0;
    let by_order = |a: &Value, b: &Value| a.partial_cmp(b).unwrap();
    match (name, values.first()) {
        ("count", _) => Integer(values.len() as i64),
        (_, None) => Null,
        ("sum", Some(Integer(_))) => whole().try_into().map_or(Null, Integer),
        ("sum", _) => Float(real()),
        ("avg", Some(Integer(_))) => Float(whole() as f64 / values.len() as f64),
        ("avg", _) => Float(real() / values.len() as f64),
        ("min", _) => values.into_iter().min_by(by_order).unwrap(),
        _ => values.into_iter().max_by(by_order).unwrap(),
    }
}

impl Expr {
    /// Its value for a row, which may stand for a group of others.
    fn evaluate(&self, row: &Row, group: &[Row]) -> Value {
        match self {
            Expr::Column(name) => row.values[name],
            Expr::Literal(value) => *value,
            Expr::Binary(op, a, b) => binary(op, a.evaluate(row, group), b.evaluate(row, group)),
            Expr::Not(a) => binary("=", a.evaluate(row, group), Boolean(false)),
            Expr::IsNull(a) => Boolean(a.evaluate(row, group) == Null),
            Expr::IsNear(a) => match a.evaluate(row, group) {
                Address(IpAddr::V4(v4)) => Boolean(v4.to_bits() >> 3 == 0x7f00_0000 >> 3),
                Address(IpAddr::V6(v6)) => Boolean(v6.to_bits() >> 4 == 0x2001_0db8 << 92),
                _ => Null,
            },
            Expr::Aggregate(name, argument) => {
                let values = group.iter().map(|row| argument.as_ref().map_or(Integer(1), |a| a.evaluate(row, &[])));
                aggregate(name, values.filter(|value| *value != Null).collect())
            }
        }
    }
}

/// How a column tells time: the window of value v ends at second (v + 1) * period + lag.
#[derive(Clone, Debug)]
pub struct Clock {
    pub column: Expr,
    pub period: i64,
    pub lag: i64,
}

impl Clock {
    fn end(&self, row: &Row) -> i64 {
        let Integer(value) = self.column.evaluate(row, &[]) else { panic!("a time is an integer") };
        ((value + 1) * self.period + self.lag) * SECOND
    }

    fn admits(&self, row: &Row) -> bool {
        row.packet.is_none_or(|[horizon, ..]| self.end(row) > horizon)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub name: String,
    /// One input, or two called `a` and `b`.
    pub from: Vec<String>,
    /// The window of an aggregation, or of each side of a join, over the input's columns.
    pub windows: Vec<Clock>,
    pub conditions: Vec<Expr>,
    pub group_by: Option<Vec<(Expr, String)>>,
    pub having: Option<Expr>,
    pub select: Vec<(Expr, String)>,
    /// A column of `select`, and whether it descends.
    pub order_by: Option<(String, bool)>,
    pub limit: Option<usize>,
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let named = |list: &[(Expr, String)]| {
            list.iter().map(|(expr, name)| format!("{expr} AS {name}")).collect::<Vec<_>>().join(", ")
        };
        let from = if let [a, b] = &self.from[..] { format!("{a} a, {b} b") } else { self.from[0].clone() };
        write!(f, "QUERY {}: SELECT {} FROM {from}", self.name, named(&self.select))?;
        for (at, condition) in self.conditions.iter().enumerate() {
            write!(f, " {} {condition}", if at == 0 { "WHERE" } else { "AND" })?;
        }
        self.group_by
            .iter()
            .filter(|keys| !keys.is_empty())
            .try_for_each(|keys| write!(f, " GROUP BY {}", named(keys)))?;
        self.having.iter().try_for_each(|having| write!(f, " HAVING {having}"))?;
        self.order_by
            .iter()
            .try_for_each(|(name, descends)| write!(f, " ORDER BY {name}{}", if *descends { " DESC" } else { "" }))?;
        self.limit.iter().try_for_each(|limit| write!(f, " LIMIT {limit}"))?;
        writeln!(f, ";")
    }
}

impl Query {
    fn passes(&self, row: &Row) -> bool {
        self.conditions.iter().all(|condition| condition.evaluate(row, &[]) == Boolean(true))
    }

    fn join(&self, left: &[Row], right: &[Row]) -> Vec<Row> {
        let side = |rows: &[Row], alias: &str, window: &Clock| {
            let renamed =
                |row: &Row| row.values.iter().map(|(name, value)| (format!("{alias}.{name}"), *value)).collect();
            let rows =
                rows.iter().map(|row| Row { values: renamed(row), ..row.clone() }).filter(|row| window.admits(row));
            rows.map(|row| (window.column.evaluate(&row, &[]), window.end(&row), row)).collect::<Vec<_>>()
        };
        let (left, right) = (side(left, "a", &self.windows[0]), side(right, "b", &self.windows[1]));
        let mut joined = Vec::new();
        for (value, left_end, a) in &left {
            for (_, right_end, b) in right.iter().filter(|(other, ..)| other == value) {
                let values = a.values.clone().into_iter().chain(b.values.clone()).collect();
                joined.extend(
                    Some(Row { values, packet: None, end: *left_end.max(right_end) }).filter(|row| self.passes(row)),
                );
            }
        }
        joined
    }

    fn group(&self, keys: &[(Expr, String)], rows: Vec<Row>) -> Vec<(Row, Vec<Row>)> {
        let mut groups: BTreeMap<String, (Row, Vec<Row>)> = BTreeMap::new();
        if keys.is_empty() {
            groups.insert("{}".into(), (Row { end: END, ..Row::default() }, Vec::new()));
        }
        let window = self.windows.first();
        for row in rows.into_iter().filter(|row| window.is_none_or(|window| window.admits(row))) {
            let values: BTreeMap<_, _> =
                keys.iter().map(|(key, name)| (name.clone(), key.evaluate(&row, &[]))).collect();
            let end = window.map_or(END, |window| window.end(&row));
            groups.entry(format!("{values:?}")).or_insert((Row { values, packet: None, end }, Vec::new())).1.push(row);
        }
        let passes = |(row, group): &(Row, Vec<Row>)| {
            self.having.as_ref().is_none_or(|having| having.evaluate(row, group) == Boolean(true))
        };
        groups.into_values().filter(passes).collect()
    }

    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let first = self.order_by.iter().map(|(name, descends)| (name, *descends));
        let by = |(name, descends): (&String, bool)| {
            let (a, b) = (a.values[name], b.values[name]);
            if descends && a != Null && b != Null { b.partial_cmp(&a) } else { a.partial_cmp(&b) }.unwrap()
        };
        first.chain(self.select.iter().map(|(_, name)| (name, false))).map(by).fold(a.end.cmp(&b.end), Ordering::then)
    }

    /// Its rows, in the order in which they are printed.
    fn evaluate(&self, tables: &BTreeMap<String, Vec<Row>>) -> Vec<Row> {
        let rows = match &self.from[..] {
            [a, b] => self.join(&tables[a], &tables[b]),
            _ => tables[&self.from[0]].iter().filter(|row| self.passes(row)).cloned().collect(),
        };
        let groups = match &self.group_by {
            Some(keys) => self.group(keys, rows),
            None => rows.into_iter().map(|row| (row, Vec::new())).collect(),
        };
        let project = |(row, group): (Row, Vec<Row>)| Row {
            values: self.select.iter().map(|(expr, name)| (name.clone(), expr.evaluate(&row, &group))).collect(),
            packet: row.packet.filter(|_| self.order_by.is_none()),
            end: row.end,
        };
        let mut rows: Vec<Row> = groups.into_iter().map(project).collect();
        if rows.iter().all(|row| row.packet.is_none()) {
            rows.sort_by(|a, b| self.compare(a, b));
        }
        rows.chunk_by(|a, b| a.end == b.end)
            .flat_map(|window| window.iter().take(self.limit.unwrap_or(usize::MAX)))
            .cloned()
            .collect()
    }
}

fn fields(packet: &Packet) -> BTreeMap<String, Value> {
    let ip = packet.addresses.is_some();
    let has = |protocols: &[u8]| ip && !packet.is_later_fragment && protocols.contains(&packet.protocol);
    let number = |is_there: bool, n: i64| if is_there { Integer(n) } else { Null };
    let fields = [
        ("time", Integer(packet.time / SECOND)),
        ("len", Integer(packet.frame().len() as i64)),
        ("vlan", packet.tags.first().map_or(Null, |&tag| Integer(tag.into()))),
        ("srcIP", packet.addresses.map_or(Null, |(source, _)| Address(source))),
        ("destIP", packet.addresses.map_or(Null, |(_, destination)| Address(destination))),
        ("protocol", number(ip, packet.protocol.into())),
        ("ttl", number(ip, packet.ttl.into())),
        ("srcPort", number(has(&[TCP, UDP]), packet.ports.0.into())),
        ("destPort", number(has(&[TCP, UDP]), packet.ports.1.into())),
        ("flags", number(has(&[TCP]), packet.flags.into())),
        ("icmp_type", number(has(&[ICMP]), 8)),
        ("syn", if has(&[TCP]) { Boolean(packet.flags & 2 != 0) } else { Null }),
    ];
    fields.map(|(name, value)| (name.into(), value)).into()
}

/// The JSON lines of the queries named in `printed`. Each query may read those before it.
pub fn run(queries: &[Query], printed: &[&str], packets: &[Packet], lateness: i64) -> Vec<serde_json::Value> {
    let mut clock = i64::MIN;
    let row = |(ordinal, packet): (usize, &Packet)| {
        clock = clock.max(ordinal.checked_sub(1).map_or(i64::MIN, |before| packets[before].time.min(packet.time)));
        Row {
            values: fields(packet),
            packet: Some([clock.saturating_sub(lateness), ordinal as i64, packet.time]),
            end: END,
        }
    };
    let all: Vec<Row> = packets.iter().enumerate().map(row).collect();
    let having = |field: &str| all.iter().filter(|row| row.values[field] != Null).cloned().collect::<Vec<_>>();
    let udp = having("srcPort").into_iter().filter(|row| row.values["flags"] == Null).collect();
    let streams = [
        ("PKT", having("time")),
        ("IP", having("srcIP")),
        ("TCP", having("flags")),
        ("UDP", udp),
        ("ICMP", having("icmp_type")),
    ];
    let mut tables: BTreeMap<String, Vec<Row>> = streams.map(|(name, rows)| (name.into(), rows)).into();

    let mut lines = Vec::new();
    for query in queries {
        let mut rows = query.evaluate(&tables);
        for row in rows.iter().filter(|_| printed.contains(&query.name.as_str())) {
            let place = row.packet.map_or((row.end, None), |[horizon, ordinal, _]| (horizon, Some(ordinal)));
            let values = row.values.iter().map(|(name, value)| (name.clone(), value.json()));
            lines.push((place, &query.name, values.chain([("query".into(), query.name.clone().into())]).collect()));
        }
        // To a query that reads it, an order matters only with a limit, and the first packets are one window.
        match query.limit {
            Some(_) => rows.iter_mut().for_each(|row| row.packet = None),
            None => rows = Query { order_by: None, ..query.clone() }.evaluate(&tables),
        }
        tables.insert(query.name.clone(), rows);
    }
    lines.sort_by_key(|(place, name, _)| (*place, *name));
    lines.into_iter().map(|(.., line)| serde_json::Value::Object(line)).collect()
}
