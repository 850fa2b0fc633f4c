//! Plans one SELECT, step by step: FROM and WHERE, GROUP BY, OVER, DISTINCT, then ORDER BY and LIMIT.

use std::collections::BTreeSet;

use super::graph::{Feed, Graph, Owner, WindowAssigner};
use super::relation::{Named, Relation};
use super::{aggregation, from, over};
use crate::packet::schema::field;
use crate::sql::binder::{Binder, Clauses, Scope, clauses, scope, stand_in};
use crate::sql::parser::ast::Select;
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{ColumnShape, Expr, Operation, Order, SortKey, Temporal, UNLIMITED};
use crate::types::Type;

pub struct Planned {
    /// What the queries that read this one get.
    pub rows: Relation,
    /// What an output gets: these columns, and then the hidden ones that its order needs.
    pub shown: Relation,
    pub order: Order,
}

/// `early` is how often the query's option of that name has HAVING tested.
pub fn plan(
    graph: &mut Graph,
    owner: Owner,
    select: &Select,
    early: Option<(i64, Span)>,
    scope: Scope,
) -> Result<Planned, Diagnostic> {
    let inputs = scope::inputs(graph, owner, select, scope)?;
    let mut clauses = clauses::bind(graph, select, &inputs, scope)?;
    let gathered = &clauses.gathered;
    let is_grouped = !select.group_by.is_empty() || !gathered.aggregates.is_empty();
    // Among packets that OVER finds equal, the earlier comes first.
    let arrival = inputs
        .first()
        .filter(|only| !is_grouped && !gathered.overs.is_empty() && only.table.is_none())
        .map(|only| only.ordinal());

    let keys = gathered
        .keys
        .iter()
        .map(|(_, key)| key)
        .chain(gathered.windowing.iter().flat_map(|windowing| &windowing.inputs));
    let arguments = gathered
        .aggregates
        .iter()
        .flat_map(|call| &call.arguments)
        .chain(gathered.overs.iter().flat_map(|call| call.exprs()));
    let used =
        keys.chain(arguments).chain(&clauses.results).chain(&clauses.having).chain(&clauses.qualify).chain(&arrival);
    let mut needed: BTreeSet<usize> =
        used.flat_map(Expr::columns).filter(|&index| index < stand_in::WINDOW_KEY).collect();
    let time = early.and_then(|_| Binder::new(scope.globals, graph, &inputs).time());
    needed.extend(time.iter().flat_map(Expr::columns));
    let mut rows = from::plan(graph, owner, &inputs, &clauses, needed)?;

    let needs_groups =
        [select.having.as_ref(), select.closing_when.as_ref()].into_iter().flatten().map(|clause| clause.span);
    if is_grouped {
        rows = aggregation::plan(
            graph,
            owner,
            &rows,
            &mut clauses,
            select,
            early.map(|(period, span)| (period, span, time)),
        )?;
    } else if let Some(span) =
        needs_groups.chain(gathered.needs_groups).chain(select.fill).chain(early.map(|(_, span)| span)).next()
    {
        return Err(Diagnostic::at(span, "this needs a GROUP BY or an aggregate").help(if select.having.is_some() {
            "a condition on rows belongs in WHERE"
        } else {
            "it speaks of a group; use it in the query that aggregates"
        }));
    }
    rows = over::plan(graph, owner, rows, &mut clauses, arrival)?;

    let Clauses { names, results, order, limit, .. } = clauses;
    let named = |(at, expr): (usize, &Expr)| match names.get(at) {
        Some(name) => Named::new(name.clone(), expr.ty()),
        None => Named::hidden(graph.show(&rows, expr), expr.ty()),
    };
    let all_names: Vec<Named> = results.iter().enumerate().map(named).collect();
    if select.is_distinct {
        let chosen: Vec<_> =
            (0..names.len()).map(|at| (results[at].clone(), Expr::column(at, results[at].ty()))).collect();
        let unselected = |_| Diagnostic::at(select.span, "with DISTINCT, ORDER BY can use only what is selected");
        let sorted = results[names.len()..].iter().map(|expr| expr.in_terms_of(&chosen).map_err(unselected));
        let exprs: Vec<Expr> =
            chosen.iter().map(|(_, column)| Ok(column.clone())).chain(sorted).collect::<Result<_, _>>()?;
        let keys: Vec<_> = names.iter().cloned().map(Some).zip(results).collect();
        rows = aggregation::distinct(graph, owner, &rows, &keys)?.project(all_names, &exprs);
    } else {
        rows = rows.project(all_names, &results);
    }
    order_and_limit(graph, owner, rows.checked(owner.span)?, order, limit)
}

fn order_and_limit(
    graph: &mut Graph,
    owner: Owner,
    mut rows: Relation,
    mut order: Vec<SortKey>,
    limit: u64,
) -> Result<Planned, Diagnostic> {
    let selected: Vec<Expr> =
        rows.columns().take_while(|column| column.columns().iter().all(|&at| !rows.names[at].is_hidden)).collect();
    let without_hidden = |rows: &Relation| rows.project(rows.names[..selected.len()].into(), &selected);
    let (plain, is_ordered) = (without_hidden(&rows), !order.is_empty());
    let in_packet_order = rows.is_of_packets() && !is_ordered;
    if in_packet_order {
        order.push(SortKey::ascending(rows.names.len()));
        rows.add_ordinal();
    }
    order.extend((0..selected.len()).map(SortKey::ascending));
    let window = rows.mixes_windows().then_some(rows.names.len());
    if let Some(column) = window {
        order.insert(0, SortKey::ascending(column));
        rows.add_ordinal();
    }

    // Packets have no window for their rows to leave in, unless they leave as they come.
    let has_packets = rows.branches.iter().any(|branch| branch.origin.stage().is_none());
    if limit != UNLIMITED || (!rows.is_windowed && is_ordered) || (has_packets && !in_packet_order) {
        rows = add_top(graph, owner, &rows, &order, limit, window)?;
    }
    let read = if limit == UNLIMITED { plain.clone() } else { without_hidden(&rows) };
    if in_packet_order {
        // Printed, the first rows can leave as they come, without the stage that a reader needs.
        return Ok(Planned { rows: read, shown: plain, order: Order::Packets { limit } });
    }
    Ok(Planned { rows: read, shown: rows, order: Order::Windows(order) })
}

fn add_top(
    graph: &mut Graph,
    owner: Owner,
    rows: &Relation,
    order: &[SortKey],
    limit: u64,
    window: Option<usize>,
) -> Result<Relation, Diagnostic> {
    let (filing, closes) = if rows.is_windowed {
        (WindowAssigner::AsTheyCome, Temporal::time(1))
    } else {
        (WindowAssigner::Whole, Temporal::never())
    };
    let shape = |(named, column): (&Named, Expr)| ColumnShape {
        temporal: graph.temporal(rows, &column).filter(|_| rows.is_windowed),
        ..ColumnShape::new(named.name.clone(), graph.key_shape(rows, &column))
    };
    let shapes = rows.names.iter().zip(rows.columns()).map(shape).collect();
    let feed = Feed { rows, columns: rows.columns().collect(), filing };
    let top = graph.add(owner, Operation::Top { order: order.to_vec(), limit, window }, &[feed], shapes, closes)?;
    Ok(Relation { names: rows.names.clone(), ..top.with_window(window.map(|at| Expr::column(at, Type::Integer))) })
}

impl Planned {
    /// Adds the hidden columns of an output in packet order. See [`Order::PacketStats`] and [`super::Output::is_saved`].
    pub fn add_stamps(&mut self, is_saved: bool) {
        let frame = [
            (field::CAPTURED, Type::String),
            (field::LEN, Type::Integer),
            (field::LINK_NUMBER, Type::Integer),
            (field::INTERFACE, Type::String),
        ];
        let stamps = [field::HORIZON, field::ORDINAL, field::TIME_NS].map(|index| (index, Type::Integer));
        for (index, ty) in frame.into_iter().filter(|_| is_saved).chain(stamps) {
            self.shown.add_field(index, ty);
        }
    }
}
