//! Makes well-typed sets of queries that read the streams and each other.

use crate::naive::{Clock, Expr, Query, Value};
use crate::traffic::{Random, host, host6};

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Boolean,
    Integer,
    /// A multiple of an eighth, whose sums are exact in any order.
    Eighths,
    Float,
    Address,
}

#[derive(Clone)]
struct Relation {
    name: String,
    /// All but the time.
    columns: Vec<(String, Type)>,
    clock: Option<Clock>,
    /// It can have so many rows that a join of it needs a key, and cannot be joined again.
    is_large: bool,
    is_joined: bool,
}

pub fn column(name: &str) -> Expr {
    Expr::Column(name.into())
}

pub fn integer(n: i64) -> Expr {
    Expr::Literal(Value::Integer(n))
}

pub fn binary(a: Expr, op: &'static str, b: Expr) -> Expr {
    Expr::Binary(op, a.into(), b.into())
}

fn stream(name: &str) -> Relation {
    let numbers = ["len", "vlan", "protocol", "ttl", "srcPort", "destPort", "flags"].map(|name| (name, Type::Integer));
    let others =
        [("srcIP", Type::Address), ("srcIP", Type::Address), ("destIP", Type::Address), ("syn", Type::Boolean)];
    let columns = numbers.into_iter().chain(others).map(|(name, ty)| (name.into(), ty)).collect();
    let clock = Some(Clock { column: column("time"), period: 1, lag: 0 });
    Relation { name: name.into(), columns, clock, is_large: true, is_joined: false }
}

struct Maker<'a> {
    random: &'a mut Random,
    columns: Vec<(String, Type)>,
}

impl Maker<'_> {
    fn column_of(&mut self, ty: Type) -> Option<Expr> {
        let names: Vec<_> =
            self.columns.iter().filter(|(_, known)| *known == ty).map(|(name, _)| column(name)).collect();
        (!names.is_empty()).then(|| self.random.pick(&names))
    }

    fn number(&mut self, depth: u32) -> Expr {
        if depth == 0 || !self.random.one_in(3) {
            return self.column_of(Type::Integer).unwrap_or(integer(3));
        }
        let constant = integer(self.random.pick(&[0, 2, 7, 64, 500, 1 << 50]));
        let right = if self.random.one_in(3) { self.number(depth - 1) } else { constant };
        binary(self.number(depth - 1), self.random.pick(&["+", "-", "*", "/", "%", "&"]), right)
    }

    fn condition(&mut self, depth: u32) -> Expr {
        let op = self.random.pick(&["<>", "<>", "<", ">=", ">=", "="]);
        match (self.random.below(8), self.column_of(Type::Address), self.column_of(Type::Boolean)) {
            (0 | 1, ..) if depth > 0 => {
                binary(self.condition(depth - 1), self.random.pick(&["AND", "OR", "OR"]), self.condition(depth - 1))
            }
            (2, ..) if depth > 0 => Expr::Not(self.condition(depth - 1).into()),
            (3, Some(address), _) => Expr::IsNear(address.into()),
            (4, Some(address), _) => {
                binary(address, op, Expr::Literal(Value::Address(self.random.pick(&[host(4), host6(5)]))))
            }
            (5, _, Some(truth)) => truth,
            (6, ..) => Expr::Not(Expr::IsNull(self.number(1).into()).into()),
            _ => binary(self.number(1), op, integer(self.random.pick(&[2, 6, 64, 80]))),
        }
    }

    fn value(&mut self) -> (Expr, Type) {
        match self.random.below(8) {
            0 => (self.condition(1), Type::Boolean),
            1 => (self.number(2), Type::Integer),
            2 => (
                binary(binary(self.number(0), "%", integer(1000)), "/", Expr::Literal(Value::Float(8.0))),
                Type::Eighths,
            ),
            _ if self.columns.is_empty() => (integer(1), Type::Integer),
            _ => {
                let (name, ty) = self.random.pick(&self.columns);
                (column(&name), ty)
            }
        }
    }

    fn aggregate(&mut self) -> (Expr, Type) {
        let (argument, ty) = self.value();
        let can_add = matches!(ty, Type::Integer | Type::Eighths);
        match self.random.pick(&["rows", "count", "sum", "sum", "avg", "min", "max"]) {
            "count" => (Expr::Aggregate("count", Some(argument.into())), Type::Integer),
            "avg" if can_add => (Expr::Aggregate("avg", Some(argument.into())), Type::Float),
            "sum" if can_add => (Expr::Aggregate("sum", Some(argument.into())), ty),
            name @ ("min" | "max") => (Expr::Aggregate(name, Some(argument.into())), ty),
            _ => (Expr::Aggregate("count", None), Type::Integer),
        }
    }

    fn some<T>(&mut self, least: u64, most: u64, one: fn(&mut Self) -> T) -> Vec<T> {
        (0..least + self.random.below(most - least + 1)).map(|_| one(self)).collect()
    }

    /// Each of these fills in its part of a query, and gives its results and how they tell time.
    fn selection(&mut self, input: &Relation) -> (Vec<(Expr, Type)>, Option<Clock>) {
        (self.some(1, 4, Self::value), input.clock.clone())
    }

    fn aggregation(&mut self, query: &mut Query, input: &Relation) -> (Vec<(Expr, Type)>, Option<Clock>) {
        let factor = self.random.pick(&[1, 2, 5]);
        let window = input.clock.clone().filter(|_| !self.random.one_in(6));
        let window = window.map(|clock| Clock {
            column: binary(clock.column, "/", integer(factor)),
            period: clock.period * factor,
            ..clock
        });
        let mut keys: Vec<_> = window.iter().map(|clock| (clock.column.clone(), "w".to_owned())).collect();
        let mut results = Vec::new();
        for (at, (key, ty)) in self.some(0, 3, Self::value).into_iter().enumerate() {
            keys.push((key, format!("k{at}")));
            results.push((column(&format!("k{at}")), ty));
        }
        results.extend(self.some(1, 3, Self::aggregate));
        query.having = self.random.one_in(4).then(|| binary(Expr::Aggregate("count", None), ">=", integer(2)));
        query.group_by = Some(keys);
        query.windows.extend(window.clone());
        (results, window.map(|clock| Clock { column: column("w"), ..clock }))
    }

    fn join(&mut self, query: &mut Query, inputs: [&Relation; 2]) -> (Vec<(Expr, Type)>, Option<Clock>) {
        let offset = self.random.pick(&[0, 1, 1, -1, 2]);
        let qualified = |alias: &str, input: &Relation| {
            input.columns.iter().map(|(name, ty)| (format!("{alias}.{name}"), *ty)).collect()
        };
        let sides: [Vec<_>; 2] = [qualified("a", inputs[0]), qualified("b", inputs[1])];
        let [a, b] = [("a", inputs[0]), ("b", inputs[1])].map(|(alias, input)| {
            let clock = input.clock.clone().unwrap();
            Clock { column: column(&format!("{alias}.{}", clock.column)), ..clock }
        });
        let shifted =
            Clock { column: binary(b.column.clone(), "+", integer(offset)), lag: b.lag - offset * b.period, ..b };
        query.conditions.push(binary(a.column.clone(), "=", shifted.column.clone()));
        let pairs = sides[0]
            .iter()
            .flat_map(|left| sides[1].iter().filter(|right| right.1 == left.1).map(move |right| (left, right)));
        let pairs: Vec<_> =
            pairs.filter(|(left, right)| left.1 == Type::Address || left.0[2..] == right.0[2..]).collect();
        for _ in 0..(self.random.below(2) + u64::from(inputs[0].is_large || inputs[1].is_large)).min(pairs.len() as u64)
        {
            let (left, right) = self.random.pick(&pairs);
            query.conditions.push(binary(column(&left.0), "=", column(&right.0)));
        }
        let lag = a.lag.max(shifted.lag);
        let clock = if self.random.one_in(2) {
            Clock { lag, ..a.clone() }
        } else {
            Clock { lag: lag + offset * b.period, ..b }
        };
        (query.windows, self.columns) = (vec![a, shifted], sides.concat());
        (self.some(1, 4, Self::value), Some(clock))
    }
}

fn next(random: &mut Random, name: String, known: &[Relation]) -> (Query, Relation) {
    // The newest relation is the likeliest, which makes chains.
    let input = if random.one_in(2) { known[known.len() - 1].clone() } else { random.pick(known) };
    let period = |relation: &Relation| {
        relation.clock.as_ref().map(|clock| clock.period).filter(|_| !(relation.is_joined && relation.is_large))
    };
    let partners: Vec<&Relation> =
        known.iter().filter(|other| period(other).is_some() && period(other) == period(&input)).collect();
    let mut query = Query { name: name.clone(), from: vec![input.name.clone()], ..Query::default() };
    let mut relation = Relation { name, columns: Vec::new(), ..input.clone() };
    let mut maker = Maker { random, columns: input.columns.clone() };
    let (results, clock) = match maker.random.below(6) {
        0 => maker.selection(&input),
        1 | 2 if !partners.is_empty() => {
            let other = maker.random.pick(&partners);
            query.from.push(other.name.clone());
            (relation.is_large, relation.is_joined) = (true, true);
            maker.join(&mut query, [&input, other])
        }
        _ => {
            (relation.is_large, relation.is_joined) = (false, false);
            maker.aggregation(&mut query, &input)
        }
    };
    query.conditions.extend(maker.some(0, 1, |maker| maker.condition(2)));
    query.select.extend(clock.iter().map(|clock| (clock.column.clone(), "tb".into())));
    for (at, (expr, ty)) in results.into_iter().enumerate() {
        query.select.push((expr, format!("c{at}")));
        relation.columns.push((format!("c{at}"), ty));
    }
    query.order_by = random.one_in(4).then(|| (random.pick(&query.select).1, random.one_in(2)));
    query.limit = random.one_in(4).then(|| random.pick(&[0, 1, 3, 40]));
    relation.clock = clock.map(|clock| Clock { column: column("tb"), ..clock });
    (query, relation)
}

pub fn queries(random: &mut Random) -> Vec<Query> {
    let mut known: Vec<Relation> = ["PKT", "ICMP", "UDP", "TCP", "IP"].map(stream).into();
    let mut of_packets: Vec<String> = known.iter().map(|relation| relation.name.clone()).collect();
    let make = |number| {
        let (query, mut relation) = next(random, format!("q{number}"), &known);
        if query.group_by.is_none() && query.from.len() == 1 && of_packets.contains(&query.from[0]) {
            // A limit on packets is over the whole input, after which their time tells nothing.
            match query.limit.is_some() {
                true => relation.clock = None,
                false => of_packets.push(query.name.clone()),
            }
        }
        known.push(relation);
        query
    };
    (0..5).map(make).collect()
}
