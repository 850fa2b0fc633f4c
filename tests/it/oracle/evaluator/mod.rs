//! A naive query evaluator, which is the oracle for the engine.
//!
//! The evaluator keeps every row in memory, processes one row at a time, and joins with nested loops. It shares no code
//! with the engine, not even the parser: a query is a tree, which is evaluated directly and also printed as GSQL.

pub mod aggregate;
pub mod expr;
pub mod group;
pub mod join;
pub mod over;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use expr::Value::{self, Address, Boolean, Integer, Null};
use expr::{Expr, Group, NamedExpr};
use group::{GroupRow, Grouping, Window};
use join::{Join, JoinKind};
use over::{Over, WindowFunction};
use wireql_traffic::packets::{ICMP, Packet, SECOND, SYN, TCP, UDP};

/// The window end of a row that has no window, and so is emitted at the end of the input.
const END_OF_INPUT: i64 = i64::MAX;

/// The rows of each stream and of each query evaluated so far, by name.
type Relations = BTreeMap<String, Vec<Row>>;

#[derive(Clone, Default)]
pub struct Row {
    values: BTreeMap<String, Value>,
    /// Set while the row still corresponds to a single packet.
    packet: Option<Arrival>,
    /// The end of the row's window, in nanoseconds. Rows are emitted in this order.
    window_end: i64,
}

/// When a packet arrived. Times are in nanoseconds.
#[derive(Clone, Copy)]
struct Arrival {
    /// The input clock minus the allowed lateness. The packet is late for any window that ends at or before this time.
    watermark: i64,
    /// The packet's position in the capture.
    index: i64,
    time: i64,
}

/// An interval of time, in nanoseconds.
#[derive(Clone, Copy)]
struct Interval {
    start: i64,
    end: i64,
}

/// An expression that numbers windows of time. Window `n` ends at second `(n + 1) * period_secs + lag_secs`.
#[derive(Clone, Debug)]
pub struct TimeColumn {
    pub expr: Expr,
    pub period_secs: i64,
    pub lag_secs: i64,
}

impl TimeColumn {
    fn window_number(&self, row: &Row) -> i64 {
        self.expr.evaluate(row).as_integer()
    }

    fn window_end(&self, row: &Row) -> i64 {
        ((self.window_number(row) + 1) * self.period_secs + self.lag_secs) * SECOND
    }

    /// Returns whether the row's window was still open when the row arrived. Only a packet can be late.
    fn is_on_time(&self, row: &Row) -> bool {
        row.packet.is_none_or(|packet| self.window_end(row) > packet.watermark)
    }
}

/// One item of an ORDER BY clause.
#[derive(Clone, Debug)]
pub struct SortKey {
    pub expr: Expr,
    pub is_descending: bool,
}

impl SortKey {
    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let compare = if self.is_descending { Value::descending } else { Value::ascending };
        compare(self.expr.evaluate(a), self.expr.evaluate(b))
    }
}

impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.expr, if self.is_descending { " DESC" } else { "" })
    }
}

/// A GSQL query. `Display` prints it as a `QUERY` statement.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub name: String,
    /// The query's `expire` option.
    pub expire_secs: i64,
    /// One input, or the two sides of a join, which have the aliases `a` and `b`.
    pub from: Vec<String>,
    pub join: Option<Join>,
    /// The window of the aggregation, of OVER, or of each side of the join, in terms of the input's columns.
    pub time_columns: Vec<TimeColumn>,
    /// The conjuncts of the WHERE clause.
    pub conditions: Vec<Expr>,
    pub grouping: Option<Grouping>,
    /// Each OVER clause, with the functions that use it.
    pub overs: Vec<(Over, Vec<WindowFunction>)>,
    pub is_distinct: bool,
    pub select: Vec<NamedExpr>,
    /// The second term of a UNION ALL.
    pub union: Option<Box<Query>>,
    /// Refers to a column of `select` by name.
    pub order_by: Option<SortKey>,
    /// The maximum number of rows in each window.
    pub limit: Option<usize>,
    /// True if the evaluator does not model when the engine emits these rows, so that their order cannot be compared.
    pub is_unordered: bool,
}

fn comma_separated(items: &[impl fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// Writes a clause such as ` WHERE a AND b`, or nothing if there are no conditions.
fn write_conditions(f: &mut fmt::Formatter, keyword: &str, conditions: &[Expr]) -> fmt::Result {
    for (index, condition) in conditions.iter().enumerate() {
        write!(f, " {} {condition}", if index == 0 { keyword } else { "AND" })?;
    }
    Ok(())
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_early = self.grouping.as_ref().is_some_and(|grouping| grouping.window == Window::Early);
        write!(f, "QUERY {} (expire = {}s, early = {is_early}): ", self.name, self.expire_secs.max(1))?;
        self.write_select(f)?;
        if let Some(key) = &self.order_by {
            write!(f, " ORDER BY {key}")?;
        }
        if let Some(limit) = self.limit {
            write!(f, " LIMIT {limit}")?;
        }
        writeln!(f, ";")
    }
}

impl Query {
    fn write_select(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SELECT {}{} ", if self.is_distinct { "DISTINCT " } else { "" }, comma_separated(&self.select))?;
        match (&self.join, &self.from[..]) {
            (Some(join), [left, right]) if join.kind == JoinKind::Filter => {
                write!(f, "FILTER_JOIN({}, {}) FROM {left} a, {right} b", self.time_columns[0].expr, -join.min_offset)?;
                write_conditions(f, "WHERE", &[&join.on[..], &self.conditions].concat())?;
            }
            (Some(join), [left, right]) => {
                write!(f, "FROM {left} a {} JOIN {right} b", join.kind.keyword())?;
                write_conditions(f, "ON", &join.on)?;
                write_conditions(f, "WHERE", &self.conditions)?;
            }
            _ => {
                write!(f, "FROM {}", self.from[0])?;
                write_conditions(f, "WHERE", &self.conditions)?;
            }
        }
        if let Some(grouping) = &self.grouping {
            grouping.write(self.time_columns.first(), f)?;
        }
        if let Some(second_term) = &self.union {
            f.write_str(" UNION ALL ")?;
            second_term.write_select(f)?;
        }
        Ok(())
    }

    /// The order of output rows: by window, then by ORDER BY, then by every column from left to right.
    fn compare_rows(&self, a: &Row, b: &Row) -> Ordering {
        let mut ordering = a.window_end.cmp(&b.window_end);
        if let Some(key) = &self.order_by {
            ordering = ordering.then(key.compare(a, b));
        }
        for NamedExpr { name, .. } in &self.select {
            ordering = ordering.then(a.values[name].ascending(b.values[name]));
        }
        ordering
    }

    /// Evaluates the SELECT list for one row or group.
    fn project(&self, GroupRow { row, group }: GroupRow) -> Row {
        let evaluate = |column: &NamedExpr| (column.name.clone(), column.expr.evaluate_in_group(&row, &group));
        let keeps_packet_order = self.order_by.is_none() && !self.is_distinct;
        Row {
            values: self.select.iter().map(evaluate).collect(),
            packet: if keeps_packet_order { row.packet } else { None },
            window_end: if self.is_distinct { 0 } else { row.window_end },
        }
    }

    /// Returns the query's rows in output order. `observed` is the interval that the capture covers.
    fn evaluate(&self, relations: &Relations, observed: Interval) -> Vec<Row> {
        let mut rows = match &self.join {
            Some(join) => join.evaluate(&self.time_columns, &relations[&self.from[0]], &relations[&self.from[1]]),
            None => relations[&self.from[0]].clone(),
        };
        rows.retain(|row| self.conditions.iter().all(|condition| condition.is_true(row)));
        if self.is_distinct || !self.overs.is_empty() {
            rows.retain(|row| self.time_columns.iter().all(|column| column.is_on_time(row)));
        }
        for (over, functions) in &self.overs {
            rows = over.apply(self, functions, rows);
        }
        let groups = match &self.grouping {
            Some(grouping) => grouping.evaluate(self, &rows, observed),
            None => rows.into_iter().map(|row| GroupRow { row, group: Group::default() }).collect(),
        };

        let mut rows: Vec<Row> = groups.into_iter().map(|group| self.project(group)).collect();
        if let Some(second_term) = &self.union {
            rows.extend(second_term.evaluate(relations, observed));
        }
        // Packets stay in arrival order. All other rows are sorted.
        if rows.iter().all(|row| row.packet.is_none()) {
            rows.sort_by(|a, b| self.compare_rows(a, b));
        }
        if self.is_distinct {
            rows.dedup_by(|a, b| a.values == b.values);
        }
        let limit = self.limit.unwrap_or(usize::MAX);
        let windows = rows.chunk_by(|a, b| a.window_end == b.window_end);
        windows.flat_map(|window| window.iter().take(limit)).cloned().collect()
    }
}

/// The columns of the packet streams that the random queries use.
fn packet_fields(packet: &Packet) -> BTreeMap<String, Value> {
    let is_ip = packet.addresses.is_some();
    let has_header = |protocols: &[u8]| is_ip && !packet.is_later_fragment && protocols.contains(&packet.protocol);
    let integer_if = |is_present: bool, value: i64| if is_present { Integer(value) } else { Null };
    let fields = [
        ("time", Integer(packet.time / SECOND)),
        ("len", Integer(packet.frame().len() as i64)),
        ("vlan", packet.tags.first().map_or(Null, |&tag| Integer(tag.into()))),
        ("srcIP", packet.addresses.map_or(Null, |(source, _)| Address(source))),
        ("destIP", packet.addresses.map_or(Null, |(_, destination)| Address(destination))),
        ("protocol", integer_if(is_ip, packet.protocol.into())),
        ("ttl", integer_if(is_ip, packet.ttl.into())),
        ("srcPort", integer_if(has_header(&[TCP, UDP]), packet.ports.0.into())),
        ("destPort", integer_if(has_header(&[TCP, UDP]), packet.ports.1.into())),
        ("flags", integer_if(has_header(&[TCP]), packet.flags.into())),
        ("icmp_type", integer_if(has_header(&[ICMP]), 8)),
        ("syn", if has_header(&[TCP]) { Boolean(packet.flags & SYN != 0) } else { Null }),
    ];
    fields.map(|(name, value)| (name.into(), value)).into()
}

/// Returns a row for each packet, and the interval that the capture covers.
fn read_packets(packets: &[Packet], lateness_ns: i64) -> (Vec<Row>, Interval) {
    let mut input_clock = i64::MIN;
    let mut rows = Vec::new();
    for (index, packet) in packets.iter().enumerate() {
        // The clock advances only to a time that two consecutive packets have reached, so one outlier cannot move it.
        if index > 0 {
            input_clock = input_clock.max(packets[index - 1].time.min(packet.time));
        }
        let arrival =
            Arrival { watermark: input_clock.saturating_sub(lateness_ns), index: index as i64, time: packet.time };
        rows.push(Row { values: packet_fields(packet), packet: Some(arrival), window_end: END_OF_INPUT });
    }
    let start = packets[0].time.min(packets[1].time);
    let end = input_clock.max(packets[packets.len() - 1].time);
    (rows, Interval { start, end })
}

/// Builds the packet streams. A packet's stream can be inferred from which of its fields are not NULL.
fn packet_streams(rows: &[Row]) -> Relations {
    let rows_with = |field: &str| rows.iter().filter(|row| row.values[field] != Null).cloned().collect::<Vec<_>>();
    let udp = rows_with("srcPort").into_iter().filter(|row| row.values["flags"] == Null).collect();
    let streams = [
        ("PKT", rows_with("time")),
        ("IP", rows_with("srcIP")),
        ("TCP", rows_with("flags")),
        ("UDP", udp),
        ("ICMP", rows_with("icmp_type")),
    ];
    streams.map(|(name, rows)| (name.into(), rows)).into()
}

/// The position of a row in the merged output of all queries. The derived order compares the fields from first to last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OutputPosition<'a> {
    /// The watermark at which the engine emits the row.
    watermark: i64,
    /// `None` for the row of a window, which precedes the packets that have the same watermark.
    packet_index: Option<i64>,
    query: &'a str,
}

impl Row {
    fn output_position<'a>(&self, query: &'a str) -> OutputPosition<'a> {
        match self.packet {
            Some(packet) => OutputPosition { watermark: packet.watermark, packet_index: Some(packet.index), query },
            None => OutputPosition { watermark: self.window_end, packet_index: None, query },
        }
    }

    fn to_json(&self, query: &str) -> serde_json::Value {
        let mut object: serde_json::Map<_, _> =
            self.values.iter().map(|(name, value)| (name.clone(), value.to_json())).collect();
        object.insert("query".into(), query.into());
        object.into()
    }
}

/// Returns the JSON rows that the engine should print for the queries named in `printed`.
/// A query may read any query that comes before it in `queries`.
pub fn run(queries: &[Query], printed: &[&str], packets: &[Packet], lateness_ns: i64) -> Vec<serde_json::Value> {
    let (packet_rows, observed) = read_packets(packets, lateness_ns);
    let mut relations = packet_streams(&packet_rows);
    let mut output = Vec::new();
    for query in queries {
        let mut rows = query.evaluate(&relations, observed);
        if printed.contains(&query.name.as_str()) {
            output.extend(rows.iter().map(|row| (row.output_position(&query.name), row.to_json(&query.name))));
        }
        if query.limit.is_some() {
            // A downstream query sees the packets that pass a LIMIT as the rows of a single window.
            for row in &mut rows {
                row.packet = None;
            }
        } else {
            // Without a LIMIT, ORDER BY has no effect on downstream queries.
            rows = Query { order_by: None, ..query.clone() }.evaluate(&relations, observed);
        }
        relations.insert(query.name.clone(), rows);
    }
    output.sort_by_key(|(position, _)| *position);
    output.into_iter().map(|(_, row)| row).collect()
}
