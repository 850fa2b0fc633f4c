//! Describes a plan as JSON, from which the console draws its diagram.

use serde_json::{Value, json};

use super::phrases::{describe_operation, describe_source};
use crate::sql::physical::{Edge, Origin, Output, Plan, Target, severity_name};

/// Returns the graph of a plan.
///
/// The stages, edges and outputs have the same indexes as in the plan, so the console can match them with their
/// measured costs. The hidden output of an alert's CLEAR WHEN is `null`, and its edges point to the alert.
pub fn plan_to_json(plan: &Plan) -> Value {
    let stages: Vec<Value> = (0..plan.stages.len()).map(|stage| stage_to_json(plan, stage)).collect();
    let edges: Vec<Value> = plan.edges.iter().map(|edge| edge_to_json(plan, edge)).collect();
    let outputs: Vec<Value> = plan.outputs.iter().map(output_to_json).collect();
    json!({"partition": plan.partition.name, "stages": stages, "edges": edges, "outputs": outputs})
}

fn stage_to_json(plan: &Plan, stage: usize) -> Value {
    json!({"query": plan.stages[stage].query, "work": describe_operation(plan, stage)})
}

fn edge_to_json(plan: &Plan, edge: &Edge) -> Value {
    let from = match edge.origin {
        Origin::Stream(stream) => json!({"stream": stream.name}),
        Origin::Stage(stage) => json!({"stage": stage}),
    };
    let to = match edge.target {
        Target::Stage { stage, .. } => json!({"stage": stage}),
        Target::Output(output) => json!({"output": plan.outputs[output].keeps_alert_open.unwrap_or(output)}),
    };
    json!({
        "from": from,
        "to": to,
        "source": describe_source(plan, edge),
        "combines": edge.sends_partials,
        "crosses_ring": !edge.is_local,
    })
}

fn output_to_json(output: &Output) -> Value {
    if output.keeps_alert_open.is_some() {
        return Value::Null;
    }
    let severity = output.severity.map(severity_name);
    json!({"name": output.name, "severity": severity, "text": output.statement, "is_store": output.store.is_some()})
}
