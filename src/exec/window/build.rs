//! Builds the final operator of an aggregation stage from a source of panes and up to two window operators.

use super::early_firing::EarlyFiring;
use super::hopping::HoppingWindows;
use super::pane_buffer::PaneBuffer;
use super::paned_aggregation::PanedAggregation;
use super::running::RunningGroups;
use super::session::SessionWindows;
use crate::exec::aggregate::HashAggregation;
use crate::exec::context::ExecContext;
use crate::exec::operator::Operator;
use crate::exec::saved_state::side;
use crate::sql::physical::{Grouping, SortKey, Stage, Temporal, Trigger};

/// Builds the operator that computes an aggregation's final results in one shard.
///
/// The longest chain is that of running groups over hopping windows. There, the hopping windows emit partials, and
/// serve as the panes of the running groups.
pub fn build(stage: &Stage, grouping: &Grouping, shard: usize, context: &ExecContext) -> Box<dyn Operator> {
    let new_aggregation = |window_ends: &Temporal, emits_partials: bool| {
        let window_type = stage.columns[0].key.ty;
        HashAggregation::new(window_type, grouping, window_ends.clone(), emits_partials, context)
            .with_pruning_for(stage)
    };

    let mut panes: Box<dyn Operator> = match (&grouping.trigger, grouping.hop) {
        // A tumbling window is a single pane, and needs no window operator.
        (Trigger::WindowEnd, None) => {
            return Box::new(
                new_aggregation(&stage.output_window, false).with_shard(shard).with_fold(grouping, context),
            );
        }
        (Trigger::Early { condition, window }, _) => {
            return Box::new(EarlyFiring::new(stage, grouping, condition, window, context));
        }
        (Trigger::Session { max_rows: Some(_), .. }, _) => {
            Box::new(PaneBuffer::new(grouping.pane.clone(), count_window_order(grouping), None))
        }
        _ => Box::new(new_aggregation(&grouping.pane, true)),
    };

    if let Some(hop) = grouping.hop {
        let windows = HoppingWindows::new(stage, grouping, hop, context);
        panes = Box::new(PanedAggregation::new(panes, windows, side::HOPPING_PANES));
    }

    match &grouping.trigger {
        Trigger::WindowEnd | Trigger::Early { .. } => panes,
        Trigger::Session { gap_ns, pane_ns, max_rows } => {
            let sessions = SessionWindows::new(stage, grouping, *gap_ns, *pane_ns, *max_rows, context);
            Box::new(PanedAggregation::new(panes, sessions, side::TRIGGER_STATE))
        }
        Trigger::Running { max_empty_windows, grid, .. } => {
            let groups = RunningGroups::new(stage, grouping, *max_empty_windows, grid.clone(), shard, context);
            Box::new(PanedAggregation::new(panes, groups, side::TRIGGER_STATE))
        }
    }
}

/// Returns the order in which rows enter count windows: by time, then by arrival, then by all other columns.
///
/// The input of a count window ends with two columns: the time, which is the last aggregate's argument, and the
/// row's position in the order of arrival.
fn count_window_order(grouping: &Grouping) -> Vec<SortKey> {
    let argument_count: usize = grouping.aggregates.iter().map(|aggregate| aggregate.kind.argument_count()).sum();
    let arrival_column = 1 + grouping.keys.len() + argument_count;
    let time_column = arrival_column - 1;
    [time_column, arrival_column].into_iter().chain(1..arrival_column).map(SortKey::ascending).collect()
}
