//! Makes well-typed sets of queries that read the streams and each other.

pub mod expr;
mod group;
mod join;
mod over;

use crate::naive::expr::{Expr, Value};
use crate::naive::group::Window;
use crate::naive::{Clock, Query};
use crate::traffic::Random;
use expr::column;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Boolean,
    Integer,
    /// A multiple of an eighth, whose sums are exact in any order.
    Eighths,
    Float,
    Address,
}

#[derive(Clone, Default)]
struct Relation {
    name: String,
    /// All but the time.
    columns: Vec<(String, Type)>,
    clock: Option<Clock>,
    /// Its clock is not the start of its rows' own time.
    is_shifted: bool,
    is_stream: bool,
    is_of_packets: bool,
    is_unordered: bool,
    /// It can have so many rows that a join of it needs a key, and cannot be joined again.
    is_large: bool,
    is_joined: bool,
}

impl Relation {
    fn knows_time(&self) -> bool {
        self.clock.is_some() && !self.is_shifted
    }

    /// The period of its clock, if it can be joined.
    fn period(&self) -> Option<i64> {
        self.clock.as_ref().map(|clock| clock.period).filter(|_| !(self.is_joined && self.is_large))
    }
}

fn stream(name: &str) -> Relation {
    let numbers = ["len", "vlan", "protocol", "ttl", "srcPort", "destPort", "flags"].map(|name| (name, Type::Integer));
    let others =
        [("srcIP", Type::Address), ("srcIP", Type::Address), ("destIP", Type::Address), ("syn", Type::Boolean)];
    let columns = numbers.into_iter().chain(others).map(|(name, ty)| (name.into(), ty)).collect();
    let clock = Some(Clock { column: column("time"), period: 1, lag: 0 });
    Relation {
        name: name.into(),
        columns,
        clock,
        is_stream: true,
        is_of_packets: true,
        is_large: true,
        ..Relation::default()
    }
}

struct Maker<'a> {
    random: &'a mut Random,
    columns: Vec<(String, Type)>,
}

/// A query's results, and how they tell time.
type Made = (Vec<(Expr, Type)>, Option<Clock>);

fn named((results, clock): &Made) -> Vec<(Expr, String)> {
    let columns = results.iter().enumerate().map(|(at, (expr, _))| (expr.clone(), format!("c{at}")));
    clock.iter().map(|clock| (clock.column.clone(), "tb".into())).chain(columns).collect()
}

impl Maker<'_> {
    fn some<T>(&mut self, least: u64, most: u64, mut one: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..least + self.random.below(most - least + 1)).map(|_| one(self)).collect()
    }

    /// The second half of a union, with results of the same types.
    fn second_term(&mut self, input: &Relation, first: &[(Expr, Type)]) -> Query {
        let mut maker = Maker { random: self.random, columns: input.columns.clone() };
        let results =
            first.iter().map(|&(_, ty)| (maker.column_of(ty).unwrap_or(Expr::Literal(Value::Null)), ty)).collect();
        let (select, conditions) =
            (named(&(results, input.clock.clone())), maker.some(0, 1, |maker| maker.condition(1)));
        Query { from: vec![input.name.clone()], select, conditions, ..Query::default() }
    }
}

fn next(random: &mut Random, name: String, known: &[Relation]) -> (Query, Relation) {
    // The newest relation is the likeliest, which makes chains.
    let input = if random.one_in(2) { known[known.len() - 1].clone() } else { random.pick(known) };
    let partners: Vec<&Relation> =
        known.iter().filter(|other| other.period().is_some() && other.period() == input.period()).collect();
    let other = if partners.is_empty() { &input } else { random.pick(&partners) };
    let (from, expire) = (vec![input.name.clone()], random.pick(&[3, 10, 40]));
    let mut query = Query { name: name.clone(), from, expire, is_unordered: input.is_unordered, ..Query::default() };
    let mut relation = Relation { name, is_stream: false, is_of_packets: false, ..input.clone() };
    let mut maker = Maker { random, columns: input.columns.clone() };
    let made = match maker.random.below(11) {
        0 => {
            query.is_distinct = maker.random.one_in(3);
            query.windows.extend(input.clock.clone());
            query.is_unordered |= query.is_distinct;
            relation.is_of_packets = input.is_of_packets && !query.is_distinct;
            (maker.some(1, 4, Maker::value), input.clock.clone())
        }
        1 if !partners.is_empty() => {
            let results = maker.some(1, 3, Maker::value);
            (query.union, query.is_unordered) = (Some(maker.second_term(other, &results).into()), true);
            (relation.is_large, relation.is_of_packets) = (true, input.is_of_packets && other.is_of_packets);
            relation.is_shifted |= other.is_shifted;
            (results, input.clock.clone())
        }
        2..5 if !partners.is_empty() => {
            query.from.push(other.name.clone());
            query.is_unordered |= other.is_unordered;
            (relation.is_large, relation.is_joined) = (true, true);
            let made = maker.join(&mut query, [&input, other]);
            relation.is_shifted |= other.is_shifted || query.join.as_ref().is_some_and(|join| join.kind == "FULL");
            made
        }
        5 | 6 if !input.is_joined => maker.over(&mut query, &input),
        _ => {
            let made = maker.aggregation(&mut query, &input);
            let grouping = query.grouping.as_ref().unwrap();
            (relation.is_large, relation.is_joined) = (grouping.fills, grouping.fills);
            relation.is_shifted |= matches!(grouping.window, Window::Hop(..));
            made
        }
    };
    query.conditions.extend(maker.some(0, 1, |maker| maker.condition(2)));
    query.select = named(&made);
    let can_limit = !query.is_unordered || (!query.overs.is_empty() && !input.is_unordered && !input.is_of_packets);
    query.order_by = (can_limit && random.one_in(4)).then(|| (random.pick(&query.select).1, random.one_in(2)));
    query.limit = (can_limit && random.one_in(4)).then(|| random.pick(&[0, 1, 3, 40]));
    relation.columns = made.0.iter().enumerate().map(|(at, (_, ty))| (format!("c{at}"), *ty)).collect();
    (relation.clock, relation.is_unordered) =
        (made.1.map(|clock| Clock { column: column("tb"), ..clock }), query.is_unordered);
    if relation.is_of_packets && query.limit.is_some() {
        // A limit on packets is over the whole input, after which their time tells nothing.
        (relation.clock, relation.is_of_packets) = (None, false);
    }
    (query, relation)
}

pub fn queries(random: &mut Random) -> Vec<Query> {
    let mut known: Vec<Relation> = ["PKT", "ICMP", "UDP", "TCP", "IP"].map(stream).into();
    let make = |number| {
        let (query, relation) = next(random, format!("q{number}"), &known);
        known.push(relation);
        query
    };
    (0..5).map(make).collect()
}
