//! Makes selections with OVER.

use super::expr::{column, settled};
use super::{Made, Maker, Relation, Type};
use crate::naive::Query;
use crate::naive::aggregate::Aggregate;
use crate::naive::expr::Expr;
use crate::naive::over::{Call, Frame, Function, Over};

impl Maker<'_> {
    fn frame(&mut self, unit: &'static str, has_distance: bool, looks_back: bool) -> Frame {
        let distances: &[i64] = if has_distance { &[-30, -12, -2, -1, 0, 0, 1, 15] } else { &[0] };
        let mut bounds = [(); 2].map(|()| self.random.pick(distances).min(if looks_back { 0 } else { i64::MAX }));
        bounds.sort();
        (
            unit,
            [
                Some(bounds[0]).filter(|_| !self.random.one_in(3)),
                Some(bounds[1]).filter(|_| looks_back || !self.random.one_in(3)),
            ],
        )
    }

    /// Only where the order is total may an answer depend on a row's place among its peers.
    fn function(&mut self, over: &Over, is_total: bool) -> (Function, Option<Type>) {
        let ((x, ty), back) = (self.value(), over.goes_on);
        let frame =
            if is_total { self.frame("ROWS", true, back) } else { self.frame("RANGE", over.order.len() == 1, back) };
        match self.random.below(10) {
            0 => (Function::Plain(self.random.pick(&["rank", "dense_rank"])), Some(Type::Integer)),
            1 if !back => (Function::Plain(self.random.pick(&["percent_rank", "cume_dist"])), Some(Type::Float)),
            2 if is_total && !back => (Function::Tile(3), Some(Type::Integer)),
            2 if is_total => (Function::Plain("row_number"), Some(Type::Integer)),
            3 if is_total => {
                (Function::Lag(x, self.random.pick(if back { &[0, 1, 3] } else { &[-2, -1, 1] })), Some(ty))
            }
            4 if is_total => (Function::Edge(self.random.pick(&["first_value", "last_value"]), x, frame), Some(ty)),
            5 if is_total => {
                let name = self.random.pick(&["ewma", "baseline", "zscore", "warming_up"]);
                (
                    Function::Learned(name, self.small_number(), self.random.pick(&[1, 4])),
                    (name == "warming_up").then_some(Type::Boolean),
                )
            }
            _ => {
                let (aggregate, ty) = self.aggregate(false);
                (Function::Framed(aggregate, frame), ty)
            }
        }
    }

    pub(super) fn over(&mut self, query: &mut Query, input: &Relation) -> Made {
        let mut over = Over { partition: self.some(0, 1, |maker| maker.value().0), ..Over::default() };
        let clock = input.clock.clone().filter(|_| !self.random.one_in(5));
        match &clock {
            Some(clock) if input.knows_time() && !self.random.one_in(3) => {
                (over.order, over.goes_on) = (vec![(clock.column.clone(), false)], true)
            }
            Some(clock) => over.partition.push(clock.column.clone()),
            None => {}
        }
        let is_total = self.random.one_in(2);
        if is_total {
            let all = self
                .columns
                .iter()
                .map(|(name, _)| column(name))
                .chain(input.clock.iter().map(|clock| clock.column.clone()));
            over.order.extend(all.map(|key| (key, self.random.one_in(2))));
        } else if !over.goes_on && !self.random.one_in(3) {
            over.order.push((self.small_number(), self.random.one_in(2)));
        }
        let mut overs = vec![(over.clone(), self.some(1, 3, |maker| maker.function(&over, is_total)))];
        if let Some(clock) = input.clock.as_ref().filter(|clock| {
            self.random.one_in(3) && over.partition.last().map(Expr::to_string) != Some(clock.column.to_string())
        }) {
            let rows = Function::Framed(Aggregate { form: "count(*)", ..Aggregate::default() }, ("RANGE", [None; 2]));
            overs.push((
                Over { partition: vec![clock.column.clone()], ..Over::default() },
                vec![(rows, Some(Type::Integer))],
            ));
        }
        let mut results = self.some(0, 2, Self::value);
        for (over, functions) in overs {
            results.extend(
                functions.iter().map(|(function, ty)| settled(column(&Call(function, &over).to_string()), *ty)),
            );
            query.overs.push((over, functions.into_iter().map(|(function, _)| function).collect()));
        }
        query.is_unordered = true;
        query.windows.extend(clock.clone());
        // After waiting for the whole input, the time tells nothing of when a row comes.
        (results, clock)
    }
}
