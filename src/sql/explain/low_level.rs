//! The "Low level" section of `wireql explain`, which shows the work that a worker does for each packet.

use std::collections::BTreeSet;
use std::fmt;

use super::phrases::{
    comma_separated, describe_rings, describe_source, format_edge_expr, stage_title, write_grouping, write_property,
};
use crate::packet::schema::field;
use crate::sql::physical::{Edge, Expr, Operation, Plan};
use crate::types::Quality;
use crate::types::time::{END, format_duration};

/// The sampling weight that is used to work out how shedding affects an edge. Every weight above 1 has the same effect
/// on the quality of the rows.
const EXAMPLE_WEIGHT: u64 = 2;

pub fn write_low_level(f: &mut fmt::Formatter, plan: &Plan) -> fmt::Result {
    writeln!(f, "\nLow level, in each pinned worker")?;
    write_decoded_fields(f, plan)?;
    write_shared_conditions(f, plan)?;
    write_shared_tables(f, plan)?;
    for (edge_index, edge) in plan.edges_from(None) {
        write_edge(f, plan, edge_index, edge)?;
    }
    Ok(())
}

/// Lists the fields that the partition key or any low-level edge reads.
fn write_decoded_fields(f: &mut fmt::Formatter, plan: &Plan) -> fmt::Result {
    let mut columns = BTreeSet::from_iter(plan.partition.key.columns());
    for (_, edge) in plan.edges_from(None) {
        let exprs = edge.columns.iter().map(|column| edge.simplify(column)).chain(edge.simplified_filter());
        columns.extend(exprs.filter(|_| !edge.is_always_empty()).flat_map(|expr| expr.columns()));
    }
    let field_names = columns.into_iter().filter_map(field::get).map(|field| field.name);
    writeln!(f, "  decode {}", comma_separated(field_names))
}

/// A condition in the filter of a low-level edge, and the queries that use it.
struct ConditionUse<'a> {
    condition: &'a Expr,
    /// The first edge that has the condition.
    edge: &'a Edge,
    queries: BTreeSet<&'a str>,
}

/// Lists the conditions that several queries use, which a worker evaluates only once.
fn write_shared_conditions(f: &mut fmt::Formatter, plan: &Plan) -> fmt::Result {
    let mut uses: Vec<ConditionUse> = Vec::new();
    for (_, edge) in plan.edges_from(None) {
        let query = plan.query_name(edge);
        for condition in &edge.filter {
            if let Some(existing) = uses.iter_mut().find(|existing| existing.condition == condition) {
                existing.queries.insert(query);
            } else {
                uses.push(ConditionUse { condition, edge, queries: BTreeSet::from([query]) });
            }
        }
    }
    for ConditionUse { condition, edge, queries } in uses {
        if queries.len() > 1 {
            let condition = format_edge_expr(plan, edge, condition);
            writeln!(f, "  prefilter {condition}, shared by {}", comma_separated(queries))?;
        }
    }
    Ok(())
}

/// Lists the shared partial tables, which are numbered from 1 across all the shared aggregations.
fn write_shared_tables(f: &mut fmt::Formatter, plan: &Plan) -> fmt::Result {
    let mut root_number = 1;
    for shared in &plan.shared_aggregations {
        let first_edge = &plan.edges[shared.filter_edges[0]];
        let filter_count = shared.filter_edges.len();
        for (table_index, table) in shared.tables.iter().enumerate() {
            writeln!(f, "  shared table {}", root_number + table_index)?;
            let source = match table.parent {
                Some(parent) => format!("shared table {}", root_number + parent),
                None if filter_count > 1 => format!("packets, by which of {filter_count} filters they pass"),
                None => describe_source(plan, first_edge),
            };
            write_property(f, "from", &source)?;
            if table.window.window_ns() != END {
                write_property(f, "window", &format_duration(table.window.window_ns()).to_string())?;
            }
            let keys = table.keys.iter().map(|key| format_edge_expr(plan, first_edge, &key.expr));
            write_property(f, "keys", &comma_separated(keys))?;
            let queries = table.members.iter().map(|member| plan.query_name(&plan.edges[member.edge]));
            write_property(f, "serves", &comma_separated(queries))?;
        }
        root_number += shared.tables.len();
    }
    Ok(())
}

/// Describes one edge that starts at a stream.
fn write_edge(f: &mut fmt::Formatter, plan: &Plan, edge_index: usize, edge: &Edge) -> fmt::Result {
    let shedding = describe_shedding(plan, edge_index);
    let Some(stage_index) = edge.target.stage() else {
        writeln!(f, "  {}: selection", plan.query_name(edge))?;
        write_property(f, "from", &describe_source(plan, edge))?;
        return write_property(f, "sheds", &shedding);
    };
    let stage = &plan.stages[stage_index];
    let work = match stage.operation {
        Operation::Aggregate(_) if edge.sends_partials => "partial aggregation",
        Operation::RowSample(_) if edge.sends_partials => "partial sample",
        Operation::TopN { .. } if edge.sends_partials => "partial limit",
        _ if stage.has_runtime_filter() => "selection, sieved by the keys seen",
        _ => "selection",
    };
    writeln!(f, "  {}: {work}", stage.query)?;
    write_property(f, "from", &describe_source(plan, edge))?;
    if let Operation::Aggregate(grouping) = &stage.operation {
        write_grouping(f, plan, stage, grouping, edge)?;
    }
    write_property(f, "sheds", &shedding)?;
    write_property(f, "to", &format!("{}, over {}", stage_title(plan, stage_index), describe_rings(stage)))
}

/// Describes how an edge is sampled under load, and its priority.
fn describe_shedding(plan: &Plan, edge_index: usize) -> String {
    let edge = &plan.edges[edge_index];
    let sampling = &plan.shedding.edges[edge_index];
    let Some(class_index) = sampling.class else { return "nothing".into() };
    let class = &plan.shedding.classes[class_index];

    let method = if sampling.keeps_complete_keys {
        let keys = class.key.iter().map(|key| format_edge_expr(plan, edge, key));
        format!("whole groups, by a hash of {}", comma_separated(keys))
    } else if edge.target.stage().is_none() {
        "packets".into()
    } else if sampling.propagate(sampling.completeness_at_weight(EXAMPLE_WEIGHT)).quality == Quality::LowerBound {
        "packets, which leaves a lower bound".into()
    } else {
        "packets, and weighs the rest".into()
    };
    format!("{method}; {} priority{}", class.priority.name(), if class.is_costly { ", costly" } else { "" })
}
