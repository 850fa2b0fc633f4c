//! The text that `wireql explain` prints: the partition key, the low level, the high level and the outputs. For a
//! sensor or an aggregator, a last section shows what runs where.

use std::fmt;

use super::cluster::write_placement;
use super::high_level::write_high_level;
use super::low_level::write_low_level;
use super::phrases::{comma_separated, describe_order, describe_source, format_edge_expr, write_property};
use crate::sql::physical::{Edge, Output, OutputOrder, Plan, Role, Target, severity_name};
use crate::types::time::format_duration;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "Partition key: {}\n  because {}", self.partition.name, self.partition.reason)?;
        write_low_level(f, self)?;
        write_high_level(f, self)?;
        write_outputs(f, self)?;
        if self.role != Role::Standalone {
            write_placement(f, self)?;
        }
        Ok(())
    }
}

fn write_outputs(f: &mut fmt::Formatter, plan: &Plan) -> fmt::Result {
    writeln!(f, "\nOutput")?;
    for edges in plan.edges.chunk_by(|first, second| first.target == second.target) {
        if let Target::Output(output) = edges[0].target {
            write_output(f, plan, &plan.outputs[output], edges)?;
        }
    }
    Ok(())
}

/// Describes one output. `edges` are the edges into that output.
fn write_output(f: &mut fmt::Formatter, plan: &Plan, output: &Output, edges: &[Edge]) -> fmt::Result {
    if let Some(store) = &output.store {
        writeln!(f, "  {}: stored for {}", output.name, format_duration(store.keep_ns))?;
        return edges.iter().try_for_each(|edge| write_property(f, "from", &describe_source(plan, edge)));
    }
    let kind = match output.severity {
        Some(severity) => format!("alert, severity {}", severity_name(severity)),
        None if output.keeps_alert_open.is_some() => "rows that keep it from clearing".into(),
        None => "rows".into(),
    };
    writeln!(f, "  {}: {kind}{}", output.name, if output.is_printed { "" } else { ", not printed" })?;
    for edge in edges {
        write_property(f, "from", &describe_source(plan, edge))?;
    }
    write_property(f, "columns", &comma_separated(output.columns.iter().map(|(name, ty)| format!("{name} {ty}"))))?;

    // A sort key that is not selected has no name, so its expression is shown.
    let column_name = |column: usize| match output.columns.get(column) {
        Some((name, _)) => name.clone(),
        None => format_edge_expr(plan, &edges[0], &edges[0].columns[column]),
    };
    match &output.order {
        OutputOrder::ByWindow(keys) => {
            write_property(f, "order", &format!("window, {}", describe_order(keys, column_name)))
        }
        OutputOrder::ByArrival { .. } => write_property(f, "order", "as the packets came"),
    }
}
