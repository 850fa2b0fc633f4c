//! Makes joins.

use super::expr::{binary, column, form, integer};
use super::{Made, Maker, Relation, Type};
use crate::naive::{Clock, Join, Query};

impl Maker<'_> {
    pub(super) fn join(&mut self, query: &mut Query, inputs: [&Relation; 2]) -> Made {
        let qualified = |side: usize, name: &dyn std::fmt::Display| format!("{}.{name}", ["a", "b"][side]);
        let sides = [0, 1]
            .map(|side| inputs[side].columns.iter().map(|(name, ty)| (qualified(side, name), *ty)).collect::<Vec<_>>());
        let [a, b] = [0, 1].map(|side| {
            inputs[side]
                .clock
                .clone()
                .map(|clock| Clock { column: column(&qualified(side, &clock.column)), ..clock })
                .unwrap()
        });
        let kinds = ["INNER", "INNER", "INNER", "LEFT", "RIGHT", "FULL", "FILTER"];
        let kind = self.random.pick(&kinds[..6 + usize::from(inputs[0].is_stream == inputs[1].is_stream)]);
        let names = [(0, &a), (1, &b)].map(|(side, clock)| {
            sides[side].iter().map(|(name, _)| name.clone()).chain([clock.column.to_string()]).collect()
        });
        let mut join =
            Join { kind, names, is_of_packets: inputs.iter().all(|input| input.is_of_packets), ..Join::default() };

        let (offset, width) = (self.random.pick(&[0, 1, 1, -1, 2]), self.random.pick(&[0, 1, 3]));
        let mut shifted = b.clone();
        if kind == "FILTER" {
            join.band = [-width, 0];
            join.has_exact_times = inputs[0].is_stream;
        } else if self.random.one_in(3) {
            join.band = [offset - width, offset];
            let [least, most] = join.band.map(|distance| binary(a.column.clone(), "+", integer(distance)));
            join.on.push(form("({} BETWEEN {} AND {})", [b.column.clone(), least, most]));
            query.is_unordered = true;
        } else {
            shifted =
                Clock { column: binary(b.column.clone(), "+", integer(offset)), lag: b.lag - offset * b.period, ..b };
            join.on.push(binary(a.column.clone(), "=", shifted.column.clone()));
        }
        let pairs = sides[0]
            .iter()
            .flat_map(|left| sides[1].iter().filter(|right| right.1 == left.1).map(move |right| (left, right)));
        let pairs: Vec<_> =
            pairs.filter(|(left, right)| left.1 == Type::Address || left.0[2..] == right.0[2..]).collect();
        for _ in 0..(self.random.below(2) + u64::from(inputs[0].is_large || inputs[1].is_large)).min(pairs.len() as u64)
        {
            let (left, right) = self.random.pick(&pairs);
            join.on.push(binary(column(&left.0), "=", column(&right.0)));
        }
        self.columns = sides.concat();
        join.on.extend(self.some(0, 1, |maker| maker.condition(1)));
        self.columns.truncate(if kind == "FILTER" { sides[0].len() } else { usize::MAX });

        let lag = a.lag.max(shifted.lag);
        let clock = match kind {
            "FULL" => Clock { column: form("coalesce({}, {})", [a.column.clone(), shifted.column.clone()]), ..a },
            _ if kind == "RIGHT" || (kind == "INNER" && self.random.one_in(2)) => {
                Clock { lag: lag + offset * b.period, ..b }
            }
            _ => Clock { lag, ..a.clone() },
        };
        query.is_unordered |= kind != "INNER";
        (query.windows, query.join) = (vec![a, shifted], Some(join));
        (self.some(1, 4, Self::value), Some(clock))
    }
}
