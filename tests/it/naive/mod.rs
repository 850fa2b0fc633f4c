//! A naive evaluator: every row in memory, one at a time, with nested loops for joins.
//!
//! It shares no code with the engine, not even the parser: its queries are trees that can print themselves.

pub mod aggregate;
pub mod expr;
pub mod group;
pub mod over;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use crate::traffic::{ICMP, Packet, SECOND, TCP, UDP};
use expr::Value::{Address, Boolean, Integer, Null};
use expr::{Expr, Group, Value};
use group::{Grouping, Window};
use over::{Function, Over};

/// The end of the window that is the whole input.
const END: i64 = i64::MAX;

#[derive(Clone, Default)]
pub struct Row {
    values: BTreeMap<String, Value>,
    /// A packet's horizon, ordinal and time.
    packet: Option<[i64; 3]>,
    end: i64,
}

/// How a column tells time: the window of value v ends at second (v + 1) * period + lag.
#[derive(Clone, Debug)]
pub struct Clock {
    pub column: Expr,
    pub period: i64,
    pub lag: i64,
}

impl Clock {
    fn value(&self, row: &Row) -> i64 {
        self.column.of(row).whole()
    }

    fn end(&self, row: &Row) -> i64 {
        ((self.value(row) + 1) * self.period + self.lag) * SECOND
    }

    fn admits(&self, row: &Row) -> bool {
        row.packet.is_none_or(|[horizon, ..]| self.end(row) > horizon)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Join {
    /// `INNER`, `LEFT`, `RIGHT`, `FULL` or `FILTER`.
    pub kind: &'static str,
    /// The least and the most that the right's clock may be over the left's.
    pub band: [i64; 2],
    pub is_of_packets: bool,
    pub has_exact_times: bool,
    /// They include the bound on time, except in a FILTER_JOIN.
    pub on: Vec<Expr>,
    /// The names of the columns of each side, to fill with NULL.
    pub names: [Vec<String>; 2],
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub name: String,
    /// In seconds.
    pub expire: i64,
    /// One input, or two called `a` and `b`.
    pub from: Vec<String>,
    pub join: Option<Join>,
    /// The window of an aggregation, of OVER, or of each side of a join, over the input's columns.
    pub windows: Vec<Clock>,
    pub conditions: Vec<Expr>,
    pub grouping: Option<Grouping>,
    pub overs: Vec<(Over, Vec<Function>)>,
    pub is_distinct: bool,
    pub select: Vec<(Expr, String)>,
    pub union: Option<Box<Query>>,
    /// A column of `select`, and whether it descends.
    pub order_by: Option<(String, bool)>,
    pub limit: Option<usize>,
    /// When its rows leave is not worked out here, so only which rows there are can be compared.
    pub is_unordered: bool,
}

fn listed(list: &[(Expr, String)]) -> String {
    list.iter().map(|(expr, name)| format!("{expr} AS {name}")).collect::<Vec<_>>().join(", ")
}

fn all_of(word: &str, conditions: &[Expr]) -> String {
    conditions
        .iter()
        .enumerate()
        .map(|(at, condition)| format!(" {} {condition}", if at == 0 { word } else { "AND" }))
        .collect()
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_early = self.grouping.as_ref().is_some_and(|grouping| grouping.window == Window::Early);
        write!(f, "QUERY {} (expire = {}s, early = {is_early}): ", self.name, self.expire.max(1))?;
        self.write_select(f)?;
        self.order_by
            .iter()
            .try_for_each(|(name, descends)| write!(f, " ORDER BY {name}{}", if *descends { " DESC" } else { "" }))?;
        self.limit.iter().try_for_each(|limit| write!(f, " LIMIT {limit}"))?;
        writeln!(f, ";")
    }
}

impl Query {
    fn write_select(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SELECT {}{} ", if self.is_distinct { "DISTINCT " } else { "" }, listed(&self.select))?;
        match (&self.join, &self.from[..]) {
            (Some(Join { kind: "FILTER", band, on, .. }), [a, b]) => {
                write!(
                    f,
                    "FILTER_JOIN({}, {}) FROM {a} a, {b} b{}",
                    self.windows[0].column,
                    -band[0],
                    all_of("WHERE", &[&on[..], &self.conditions].concat())
                )
            }
            (Some(join), [a, b]) => write!(
                f,
                "FROM {a} a {} JOIN {b} b{}{}",
                join.kind,
                all_of("ON", &join.on),
                all_of("WHERE", &self.conditions)
            ),
            _ => write!(f, "FROM {}{}", self.from[0], all_of("WHERE", &self.conditions)),
        }?;
        self.grouping.iter().try_for_each(|grouping| grouping.write(self.windows.first(), f))?;
        self.union.iter().try_for_each(|other| f.write_str(" UNION ALL ").and_then(|()| other.write_select(f)))
    }

    fn join(&self, join: &Join, inputs: [&[Row]; 2]) -> Vec<Row> {
        let [left, right] = [0, 1].map(|side| {
            let renamed = |row: &Row| {
                row.values.iter().map(|(name, value)| (format!("{}.{name}", ["a", "b"][side]), *value)).collect()
            };
            let rows = inputs[side]
                .iter()
                .map(|row| Row { values: renamed(row), ..row.clone() })
                .filter(|row| self.windows[side].admits(row));
            rows.map(|row| (self.windows[side].value(&row), Row { end: self.windows[side].end(&row), ..row }))
                .collect::<Vec<_>>()
        });
        let (mut joined, mut matched) = (Vec::new(), [vec![false; left.len()], vec![false; right.len()]]);
        for (at, (own, a)) in left.iter().enumerate() {
            for (other_at, (_, b)) in right
                .iter()
                .enumerate()
                .filter(|(_, (other, _))| (join.band[0]..=join.band[1]).contains(&(other - own)))
            {
                let pair = Row {
                    values: a.values.clone().into_iter().chain(b.values.clone()).collect(),
                    packet: None,
                    end: a.end.max(b.end),
                };
                let is_later = |by: usize| b.packet.unwrap()[by] > a.packet.unwrap()[by];
                let is_spare = join.kind == "FILTER"
                    && (matched[0][at] || (join.is_of_packets && is_later(1)) || (join.has_exact_times && is_later(2)));
                if !is_spare && join.on.iter().all(|condition| condition.of(&pair) == Boolean(true)) {
                    (matched[0][at], matched[1][other_at]) = (true, true);
                    joined.push(pair);
                }
            }
        }
        for (side, rows) in [left, right]
            .into_iter()
            .enumerate()
            .filter(|(side, _)| [["LEFT", "RIGHT"][*side], "FULL"].contains(&join.kind))
        {
            for ((_, mut row), _) in rows.into_iter().zip(&matched[side]).filter(|(_, matched)| !**matched) {
                row.values.extend(join.names[1 - side].iter().map(|name| (name.clone(), Null)));
                joined.push(Row { packet: None, ..row });
            }
        }
        joined
    }

    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let first = self.order_by.iter().map(|(name, descends)| (name, *descends));
        let by = |(name, descends): (&String, bool)| a.values[name].order(b.values[name], descends);
        first.chain(self.select.iter().map(|(_, name)| (name, false))).map(by).fold(a.end.cmp(&b.end), Ordering::then)
    }

    /// Its rows, in the order in which they are printed.
    fn evaluate(&self, tables: &BTreeMap<String, Vec<Row>>, observed: [i64; 2]) -> Vec<Row> {
        let mut rows = match &self.join {
            Some(join) => self.join(join, [0, 1].map(|side| &tables[&self.from[side]][..])),
            None => tables[&self.from[0]].clone(),
        };
        rows.retain(|row| self.conditions.iter().all(|condition| condition.of(row) == Boolean(true)));
        if self.is_distinct || !self.overs.is_empty() {
            rows.retain(|row| self.windows.iter().all(|clock| clock.admits(row)));
        }
        rows = self.overs.iter().fold(rows, |rows, (over, functions)| over.apply(self, functions, rows));
        let groups = match &self.grouping {
            Some(grouping) => group::groups(self, grouping, &rows, observed),
            None => rows.into_iter().map(|row| (row, Group::default())).collect(),
        };
        let project = |(row, group): (Row, Group)| Row {
            values: self.select.iter().map(|(expr, name)| (name.clone(), expr.evaluate(&row, &group))).collect(),
            packet: row.packet.filter(|_| self.order_by.is_none() && !self.is_distinct),
            end: if self.is_distinct { 0 } else { row.end },
        };
        let mut rows: Vec<Row> = groups.into_iter().map(project).collect();
        rows.extend(self.union.iter().flat_map(|other| other.evaluate(tables, observed)));
        if rows.iter().all(|row| row.packet.is_none()) {
            rows.sort_by(|a, b| self.compare(a, b));
        }
        rows.dedup_by(|a, b| self.is_distinct && a.values == b.values);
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
    let observed = [packets[0].time.min(packets[1].time), clock.max(packets[packets.len() - 1].time)];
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
        let mut rows = query.evaluate(&tables, observed);
        for row in rows.iter().filter(|_| printed.contains(&query.name.as_str())) {
            let place = row.packet.map_or((row.end, None), |[horizon, ordinal, _]| (horizon, Some(ordinal)));
            let values = row.values.iter().map(|(name, value)| (name.clone(), value.json()));
            lines.push((place, &query.name, values.chain([("query".into(), query.name.clone().into())]).collect()));
        }
        // To a query that reads it, an order matters only with a limit, and the first packets are one window.
        match query.limit {
            Some(_) => rows.iter_mut().for_each(|row| row.packet = None),
            None => rows = Query { order_by: None, ..query.clone() }.evaluate(&tables, observed),
        }
        tables.insert(query.name.clone(), rows);
    }
    lines.sort_by_key(|(place, name, _)| (*place, *name));
    lines.into_iter().map(|(.., line)| serde_json::Value::Object(line)).collect()
}
