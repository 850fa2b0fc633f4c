//! The "High level" section of `wireql explain`, which describes each stage.

use std::fmt;

use super::phrases::{
    comma_separated, describe_operation, describe_order, describe_rings, describe_shard_key, describe_source,
    describe_window_length, edges_into, format_stage_expr, stage_title, write_grouping, write_property,
};
use crate::sql::physical::{
    ConnectionTracking, Edge, GroupSample, Grouping, JoinSpec, NO_LIMIT, Operation, Origin, Plan, SortKey, Stage,
    WindowFunctions,
};
use crate::types::time::format_duration;

/// Writes the section, unless the plan has no stages.
pub fn write_high_level(f: &mut fmt::Formatter, plan: &Plan) -> fmt::Result {
    if plan.stages.is_empty() {
        return Ok(());
    }
    writeln!(f, "\nHigh level, in each shard")?;
    for stage_index in 0..plan.stages.len() {
        write_stage(f, plan, stage_index)?;
    }
    Ok(())
}

fn write_stage(f: &mut fmt::Formatter, plan: &Plan, stage_index: usize) -> fmt::Result {
    let stage = &plan.stages[stage_index];
    let inputs = edges_into(plan, stage_index);
    writeln!(f, "  {}: {}", stage_title(plan, stage_index), describe_operation(plan, stage_index))?;
    for edge in &inputs {
        write_property(f, "from", &format!("{}, {}", describe_source(plan, edge), describe_route(stage, edge)))?;
    }

    match &stage.operation {
        Operation::Aggregate(grouping) => write_grouping(f, plan, stage, grouping, inputs[0])?,
        Operation::Join(join) => write_join(f, stage, join)?,
        Operation::Over(over) => write_over(f, stage, over)?,
        Operation::RowSample(sample) => {
            write_window_and_keys(f, stage)?;
            write_property(f, "keeps", &format!("{} rows", sample.size))?;
        }
        Operation::GroupSample(sample) => write_group_sample(f, stage, sample)?,
        Operation::Connections(tracking) => write_connections(f, tracking)?,
        Operation::TopN { order, limit, .. } => write_top_n(f, stage, order, *limit)?,
    }

    if let Operation::Aggregate(Grouping { fold: Some(fold), .. }) = &stage.operation {
        let columns = comma_separated(fold.columns.iter().map(|&column| stage.columns[column].name.as_str()));
        write_property(f, "folds", &format!("{columns}, beyond {} rows a window", fold.max_rows))?;
    }
    let temporal_columns =
        stage.columns.iter().filter(|column| column.temporal.is_some() && column.optional_side.is_none());
    write_property(f, "temporal", &comma_separated(temporal_columns.map(|column| column.name.as_str())))?;
    let sharding = if stage.shard_key.is_empty() { "no".into() } else { format!("by {}", describe_shard_key(stage)) };
    write_property(f, "sharded", &sharding)?;
    write_property(f, "state", &format!("{:016x}", stage.fingerprint))
}

/// Describes how the rows of an edge reach `stage`, which is the edge's target.
fn describe_route(stage: &Stage, edge: &Edge) -> String {
    match edge.origin {
        Origin::Stream(_) => "through the low level".into(),
        Origin::Stage(_) if edge.is_local => "in the same shard".into(),
        Origin::Stage(_) if edge.sends_partials => format!("as partial results over {}", describe_rings(stage)),
        Origin::Stage(_) => format!("over {}", describe_rings(stage)),
    }
}

fn write_join(f: &mut fmt::Formatter, stage: &Stage, join: &JoinSpec) -> fmt::Result {
    let left_name = |column: usize| &stage.columns[column].name;
    let right_name = |column: usize| &stage.columns[join.left_width + column].name;
    let equality = |column: usize| format!("{} = {}", left_name(column), right_name(column));

    if let Some(band) = join.band {
        let band_column = 1 + join.keys.len();
        let difference = format!("{} - {}", right_name(band_column), left_name(band_column));
        write_property(f, "band", &format!("{difference} from {} to {}", band.min_difference, band.max_difference))?;
    } else {
        write_property(f, "window", &format!("{} ({})", equality(0), describe_window_length(&stage.output_window)))?;
    }
    write_property(f, "keys", &comma_separated(stage.operation.key_columns().map(equality)))?;
    if let Some(condition) = &join.condition {
        write_property(f, "on", &format_stage_expr(stage, condition))?;
    }
    Ok(())
}

fn write_over(f: &mut fmt::Formatter, stage: &Stage, over: &WindowFunctions) -> fmt::Result {
    let column_name = |column: usize| stage.columns[column].name.clone();
    write_property(f, "keys", &comma_separated(stage.operation.key_columns().map(column_name)))?;
    write_property(f, "order", &describe_order(&over.order, column_name))?;
    write_property(f, "computes", &comma_separated((over.input_width..stage.columns.len()).map(column_name)))?;
    let retention = match over.expire_ns {
        Some(expire_ns) => format!("each partition until {} of silence", format_duration(expire_ns)),
        None => format!("one window ({})", describe_window_length(&stage.output_window)),
    };
    write_property(f, "keeps", &retention)
}

fn column_names(stage: &Stage, columns: impl Iterator<Item = usize>) -> String {
    comma_separated(columns.map(|column| stage.columns[column].name.as_str()))
}

fn write_window_and_keys(f: &mut fmt::Formatter, stage: &Stage) -> fmt::Result {
    write_property(f, "window", &describe_window_length(&stage.output_window))?;
    write_property(f, "keys", &column_names(stage, stage.operation.key_columns()))
}

fn write_group_sample(f: &mut fmt::Formatter, stage: &Stage, sample: &GroupSample) -> fmt::Result {
    write_window_and_keys(f, stage)?;
    write_property(f, "groups", &column_names(stage, 1 + sample.supergroup_key_count..sample.key_width()))?;
    write_property(f, "computes", &column_names(stage, sample.key_width()..stage.columns.len()))?;
    let keeps = sample
        .cleaning
        .as_ref()
        .map(|cleaning| format!("the groups where {}", format_stage_expr(stage, &cleaning.keeps)));
    write_property(f, "keeps", &keeps.unwrap_or_default())
}

fn write_connections(f: &mut fmt::Formatter, tracking: &ConnectionTracking) -> fmt::Result {
    let idle = format_duration(tracking.idle_ns);
    let active = format_duration(tracking.active_ns);
    write_property(f, "keeps", &format!("each until it closes or {idle} of silence, with a row every {active}"))
}

fn write_top_n(f: &mut fmt::Formatter, stage: &Stage, order: &[SortKey], limit: u64) -> fmt::Result {
    write_property(f, "order", &describe_order(order, |column| stage.columns[column].name.clone()))?;
    if limit != NO_LIMIT {
        write_property(f, "limit", &format!("{limit} rows a window"))?;
    }
    Ok(())
}
