//! Makes aggregations.

use super::expr::{aggregate, binary, column, form, integer, settled};
use super::{Made, Maker, Relation, Type};
use crate::naive::expr::Expr;
use crate::naive::group::{Grouping, Window};
use crate::naive::{Clock, Query};
use crate::traffic::SECOND;

impl Maker<'_> {
    fn window(&mut self, input: &Relation) -> Window {
        let step = self.random.pick(&[1, 2, 6]) * SECOND;
        match self.random.below(9) {
            _ if !input.knows_time() => Window::Tumbling,
            0 | 1 => Window::Hop(self.random.pick(&[2, 3, 12]) * SECOND, step),
            2 if input.is_stream && self.random.one_in(3) => Window::Session(SECOND / 4),
            2 => Window::Session(step),
            3 if input.is_of_packets => Window::Rows(self.random.pick(&[1, 3, 20])),
            4 => Window::Early,
            _ => Window::Tumbling,
        }
    }

    pub(super) fn aggregation(&mut self, query: &mut Query, input: &Relation) -> Made {
        let (window, factor) = (self.window(input), self.random.pick(&[1, 2, 5]));
        let clock = input
            .clock
            .clone()
            .filter(|_| window == Window::Early || (window == Window::Tumbling && !self.random.one_in(6)));
        let clock = clock.map(|clock| Clock {
            column: binary(clock.column, "/", integer(factor)),
            period: clock.period * factor,
            ..clock
        });
        let mut grouping =
            Grouping { window, time: input.clock.clone().filter(|_| !input.is_stream), ..Grouping::default() };
        let mut keys = self.some(0, 3, Self::value);
        if self.random.one_in(5) {
            keys.retain(|(key, _)| matches!(key, Expr::Column(_)));
            keys.sort_by_key(|(key, _)| key.to_string());
            keys.dedup_by_key(|(key, _)| key.to_string());
            grouping.subtotals = Some(self.random.pick(&["ROLLUP", "CUBE"]));
        }
        let mut results = Vec::new();
        for (at, (key, ty)) in keys.into_iter().enumerate() {
            grouping.keys.push((key, format!("k{at}")));
            results.push((column(&format!("k{at}")), ty));
        }

        let can_fill =
            matches!(window, Window::Hop(..)) || (window == Window::Tumbling && clock.is_some() && input.knows_time());
        grouping.fills = can_fill && self.random.one_in(4);
        for (mut aggregate, ty) in self.some(1, 3, |maker| maker.aggregate(input.is_of_packets)) {
            aggregate.is_running = grouping.fills && self.random.one_in(2);
            results.push(settled(Expr::Aggregate(aggregate.into()), ty));
        }
        let rows = || aggregate("count(*)", []);
        if input.knows_time() && self.random.one_in(5) {
            results.push(settled(form("rate({})", [rows()]), None));
        }
        grouping.having = (window == Window::Early || self.random.one_in(4)).then(|| binary(rows(), ">=", integer(2)));
        grouping.closing =
            (grouping.fills && self.random.one_in(2)).then(|| binary(rows(), "=", integer(self.random.pick(&[0, 2]))));
        query.is_unordered |= window != Window::Tumbling;
        query.windows.extend(clock.clone());
        query.grouping = Some(grouping);

        let start = form("epoch({})", [column("w")]);
        match window {
            Window::Hop(_, step) => (
                results,
                Some(Clock { column: binary(start, "/", integer(step / SECOND)), period: step / SECOND, lag: 0 }),
            ),
            Window::Session(_) | Window::Rows(_) => ([results, vec![(start, Type::Integer)]].concat(), None),
            _ => (results, clock.map(|clock| Clock { column: column("w"), ..clock })),
        }
    }
}
