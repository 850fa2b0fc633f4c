//! Generates random sets of well-typed queries, which read the packet streams and each other.
//!
//! A seed identifies a set of queries, and some tests name particular seeds. Adding, removing or reordering a call to
//! the random number generator changes the queries of every seed.

pub mod expr;
mod group;
mod join;
mod over;

use expr::column;
use wireql_traffic::packets::Random;

use super::evaluator::expr::{Expr, NamedExpr, Value};
use super::evaluator::group::Window;
use super::evaluator::join::JoinKind;
use super::evaluator::{Query, SortKey, TimeColumn};

const QUERIES_PER_SET: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Boolean,
    Integer,
    /// A float that is a multiple of 1/8, so that a sum is exact in any order.
    Eighths,
    Float,
    Address,
}

#[derive(Clone)]
struct Column {
    name: String,
    ty: Type,
}

#[derive(Clone)]
struct TypedExpr {
    expr: Expr,
    ty: Type,
}

/// A stream or an earlier query, with the properties that decide how a new query may use it.
#[derive(Clone, Default)]
struct Relation {
    name: String,
    /// Every column except the time column.
    columns: Vec<Column>,
    time_column: Option<TimeColumn>,
    /// True if the time column does not give the start of each row's own window.
    is_time_shifted: bool,
    /// True for a built-in packet stream.
    is_stream: bool,
    /// True if each row is a single packet.
    has_packet_rows: bool,
    /// See `Query::is_unordered`.
    is_unordered: bool,
    /// True if there can be so many rows that a join needs an equality condition to keep its result small.
    is_large: bool,
    /// True if a join or WITH FILL has multiplied the rows. OVER is not applied to such a relation, and it is not
    /// joined if it is also large.
    is_expanded: bool,
}

impl Relation {
    fn packet_stream(name: &str) -> Relation {
        let integers =
            ["len", "vlan", "protocol", "ttl", "srcPort", "destPort", "flags"].map(|name| (name, Type::Integer));
        // `srcIP` is listed twice so that it is picked more often.
        let others =
            [("srcIP", Type::Address), ("srcIP", Type::Address), ("destIP", Type::Address), ("syn", Type::Boolean)];
        Relation {
            name: name.into(),
            columns: integers.into_iter().chain(others).map(|(name, ty)| Column { name: name.into(), ty }).collect(),
            time_column: Some(TimeColumn { expr: column("time"), period_secs: 1, lag_secs: 0 }),
            is_stream: true,
            has_packet_rows: true,
            is_large: true,
            ..Relation::default()
        }
    }

    /// Returns whether the time column gives each row's own time, as hop and session windows and `rate()` require.
    fn has_row_times(&self) -> bool {
        self.time_column.is_some() && !self.is_time_shifted
    }

    /// The period of the time column, or `None` if the relation may not be used in a join or a union.
    fn join_period_secs(&self) -> Option<i64> {
        if self.is_expanded && self.is_large {
            return None;
        }
        self.time_column.as_ref().map(|column| column.period_secs)
    }
}

/// The output columns of a query.
struct Projection {
    values: Vec<TypedExpr>,
    time_column: Option<TimeColumn>,
}

impl Projection {
    /// The SELECT list, in which the time column is named `tb` and the others `c0`, `c1` and so on.
    fn select_list(&self) -> Vec<NamedExpr> {
        let mut list = Vec::new();
        if let Some(time_column) = &self.time_column {
            list.push(NamedExpr::new(time_column.expr.clone(), "tb"));
        }
        for (index, value) in self.values.iter().enumerate() {
            list.push(NamedExpr::new(value.expr.clone(), format!("c{index}")));
        }
        list
    }

    /// The columns other than the time column, as a downstream query sees them.
    fn columns(&self) -> Vec<Column> {
        self.values
            .iter()
            .enumerate()
            .map(|(index, value)| Column { name: format!("c{index}"), ty: value.ty })
            .collect()
    }
}

/// Generates the clauses and expressions of one SELECT.
struct Generator<'a> {
    random: &'a mut Random,
    /// The columns that expressions may refer to.
    columns: Vec<Column>,
}

impl Generator<'_> {
    /// Generates a list of `min` to `max` items.
    fn list<T>(&mut self, min: u64, max: u64, mut generate: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = min + self.random.below(max - min + 1);
        (0..count).map(|_| generate(self)).collect()
    }

    /// Generates the second term of a UNION ALL, with the same column types as `first_term`.
    fn union_term(&mut self, input: &Relation, first_term: &[TypedExpr]) -> Query {
        let mut generator = Generator { random: self.random, columns: input.columns.clone() };
        let mut values = Vec::new();
        for &TypedExpr { ty, .. } in first_term {
            let expr = generator.column_of_type(ty).unwrap_or(Expr::Literal(Value::Null));
            values.push(TypedExpr { expr, ty });
        }
        let select = Projection { values, time_column: input.time_column.clone() }.select_list();
        let conditions = generator.list(0, 1, |generator| generator.condition(1));
        Query { from: vec![input.name.clone()], select, conditions, ..Query::default() }
    }

    /// Makes `query` a selection, a union, a join, a query with OVER or an aggregation, and updates `output` to match.
    /// `other` is the second input for a union or a join, if any relation is compatible with `input`.
    fn query_body(
        &mut self,
        query: &mut Query,
        output: &mut Relation,
        input: &Relation,
        other: Option<&Relation>,
    ) -> Projection {
        match (self.random.below(11), other) {
            (0, _) => {
                query.is_distinct = self.random.one_in(3);
                query.time_columns.extend(input.time_column.clone());
                query.is_unordered |= query.is_distinct;
                output.has_packet_rows = input.has_packet_rows && !query.is_distinct;
                Projection { values: self.list(1, 4, Self::value), time_column: input.time_column.clone() }
            }
            (1, Some(other)) => {
                let values = self.list(1, 3, Self::value);
                query.union = Some(self.union_term(other, &values).into());
                query.is_unordered = true;
                output.is_large = true;
                output.has_packet_rows = input.has_packet_rows && other.has_packet_rows;
                output.is_time_shifted |= other.is_time_shifted;
                Projection { values, time_column: input.time_column.clone() }
            }
            (2..5, Some(other)) => {
                query.from.push(other.name.clone());
                query.is_unordered |= other.is_unordered;
                let projection = self.join(query, input, other);
                let is_full_join = query.join.as_ref().is_some_and(|join| join.kind == JoinKind::Full);
                output.is_large = true;
                output.is_expanded = true;
                output.is_time_shifted |= other.is_time_shifted || is_full_join;
                projection
            }
            (5 | 6, _) if !input.is_expanded => self.over(query, input),
            _ => {
                let projection = self.aggregation(query, input);
                let grouping = query.grouping.as_ref().unwrap();
                output.is_large = grouping.with_fill;
                output.is_expanded = grouping.with_fill;
                output.is_time_shifted |= matches!(grouping.window, Window::Hop { .. });
                projection
            }
        }
    }

    /// Adds ORDER BY and LIMIT to `query`, each with probability 1/4.
    fn order_and_limit(&mut self, query: &mut Query) {
        if self.random.one_in(4) {
            let expr = column(&self.random.pick(&query.select).name);
            query.order_by = Some(SortKey { expr, is_descending: self.random.one_in(2) });
        }
        if self.random.one_in(4) {
            query.limit = Some(self.random.pick(&[0, 1, 3, 40]));
        }
    }
}

/// Generates a query over some of `relations`, and returns it with the description of its output.
fn generate_query(random: &mut Random, name: String, relations: &[Relation]) -> (Query, Relation) {
    // Favouring the newest relation produces long chains of queries.
    let input = if random.one_in(2) { relations[relations.len() - 1].clone() } else { random.pick(relations) };
    let is_compatible =
        |other: &&Relation| other.join_period_secs().is_some() && other.join_period_secs() == input.join_period_secs();
    let compatible: Vec<&Relation> = relations.iter().filter(is_compatible).collect();
    let other = if compatible.is_empty() { None } else { Some(random.pick(&compatible)) };

    let mut query = Query {
        name: name.clone(),
        from: vec![input.name.clone()],
        expire_secs: random.pick(&[3, 10, 40]),
        is_unordered: input.is_unordered,
        ..Query::default()
    };
    let mut output = Relation { name, is_stream: false, has_packet_rows: false, ..input.clone() };
    let mut generator = Generator { random, columns: input.columns.clone() };
    let projection = generator.query_body(&mut query, &mut output, &input, other);
    query.conditions.extend(generator.list(0, 1, |generator| generator.condition(2)));
    query.select = projection.select_list();

    // LIMIT applies to each window, so the naive evaluator must know which rows the engine emits together.
    let is_over_of_windows = !query.overs.is_empty() && !input.is_unordered && !input.has_packet_rows;
    if !query.is_unordered || is_over_of_windows {
        generator.order_and_limit(&mut query);
    }

    output.columns = projection.columns();
    output.time_column = projection.time_column.map(|time_column| TimeColumn { expr: column("tb"), ..time_column });
    output.is_unordered = query.is_unordered;
    if output.has_packet_rows && query.limit.is_some() {
        // A LIMIT on packets applies to the whole input, so downstream queries cannot use their time for windows.
        output.time_column = None;
        output.has_packet_rows = false;
    }
    (query, output)
}

/// Generates the queries `q0` to `q4`. Each may read the packet streams and the queries before it.
pub fn queries(random: &mut Random) -> Vec<Query> {
    let mut relations: Vec<Relation> = ["PKT", "ICMP", "UDP", "TCP", "IP"].map(Relation::packet_stream).into();
    let mut queries = Vec::new();
    for index in 0..QUERIES_PER_SET {
        let (query, output) = generate_query(random, format!("q{index}"), &relations);
        queries.push(query);
        relations.push(output);
    }
    queries
}
