//! Stages, which are the parts of a plan that hold state, and the spans of time that their windows cover.

use std::collections::BTreeSet;

use super::expr::Expr;
use super::operation::{Grouping, JoinKind, JoinSpec, KeyShape, Operation, Trigger};
use super::temporal::Temporal;
use crate::sql::parser::Span;
use crate::types::Loss;
use crate::types::time::{END, SECOND};

/// State that covers at most this much time is rebuilt quickly after a restart, so it is not checkpointed.
const MAX_REBUILD_NS: i64 = 60 * SECOND;

/// A stateful operation in the plan. Queries that compute the same thing share one stage.
///
/// The planner creates a stage with default values in the fields from `shard_key` to `read_columns`,
/// and the optimizer's passes then set them.
pub struct Stage {
    /// The name of the query for which the stage was created.
    pub query: String,
    /// The location of that query's SELECT, for error messages.
    pub span: Span,
    pub operation: Operation,
    /// The columns of the stage's results, in the layout that its [`Operation`] documents.
    pub columns: Vec<ColumnShape>,
    /// The windows in which the stage emits its results. [`Temporal::end_of_value`] maps the value of a window to the
    /// watermark at which that window closes.
    pub output_window: Temporal,
    /// Whether every input of the stage is a stream, so that no other stage comes before it.
    pub reads_only_streams: bool,
    /// The expressions, over the stage's input columns, whose hash selects the shard for a row. If there are none, the
    /// first shard holds all the state.
    pub shard_key: Vec<Expr>,
    /// Whether the partition key is a function of this stage's keys, and of the keys of every stage before it.
    pub is_partition_compatible: bool,
    /// Whether all the input rows of one key reach the same worker. This is true if the stage is partition-compatible
    /// and reads only frames, because only frames are partitioned.
    pub is_colocated: bool,
    /// Whether each sensor of a cluster runs the complete stage. That is possible when the network taps split the
    /// traffic by a key with which the stage is compatible.
    pub is_on_sensors: bool,
    /// Whether the stage's rows go into a longer window of a store. That window would lose this stage's open window at a
    /// restart, unless both are in the checkpoint.
    pub feeds_stored_rollup: bool,
    /// For each side, the value that ranks keys for eviction. `None` means the key's number of rows.
    ///
    /// For an aggregation, the first element is the index of an aggregate. For any other operation, each element is
    /// the index of a column in that side's input.
    pub eviction_weight: [Option<usize>; 2],
    /// For each aggregate, whether it is the sum or the maximum of counts that an earlier stage produced.
    pub reaggregates_counts: Vec<bool>,
    /// The indexes of the result columns that the edges from the stage read.
    pub read_columns: BTreeSet<usize>,
    /// The hash of the stage's [`Signature`](super::Signature). A stage that computes the same rows from the same
    /// inputs has the same fingerprint in any plan, so its state can be carried over a reload or a restart.
    pub fingerprint: u64,
}

/// What the planner knows about one column of a stage's results.
#[derive(Clone)]
pub struct ColumnShape {
    pub name: String,
    /// The column's type, and its typical width when it is used as a key.
    pub key: KeyShape,
    /// How the column grows with time, if it does.
    pub temporal: Option<Temporal>,
    /// The side of an outer join that the column comes from, if that side can be missing from a row. The column is
    /// then NULL in unmatched rows, and `temporal` applies only to the other rows.
    pub optional_side: Option<usize>,
    /// Whether the column is an integer that is never NULL or negative.
    pub is_natural: bool,
}

impl ColumnShape {
    /// Creates the shape of a column about which only the name and the type are known.
    pub fn new(name: String, key: KeyShape) -> ColumnShape {
        ColumnShape { name, key, temporal: None, optional_side: None, is_natural: false }
    }
}

impl Stage {
    /// Whether the stage emits its rows, or frees its groups, only at the end of the input. Such a stage cannot run on
    /// an input that never ends.
    pub fn needs_end_of_input(&self) -> bool {
        self.output_window.is_whole_input() || self.fires_early_without_window()
    }

    /// Whether the stage is an early-firing aggregation whose only window is the whole input.
    pub fn fires_early_without_window(&self) -> bool {
        self.early_firing_window().is_some_and(Temporal::is_whole_input)
    }

    /// Returns the query's real windows if the stage fires early. `output_window` then describes the shorter panes.
    fn early_firing_window(&self) -> Option<&Temporal> {
        match &self.operation {
            Operation::Aggregate(Grouping { trigger: Trigger::Early { window, .. }, .. }) => Some(window),
            _ => None,
        }
    }

    /// Whether the stage is a filter join that the workers can apply as a runtime filter, to drop the packets that the
    /// join would reject. The workers can do so only if they receive packets by the partition key.
    pub fn has_runtime_filter(&self) -> bool {
        self.is_colocated && matches!(self.operation, Operation::Join(JoinSpec { kind: JoinKind::Filter, .. }))
    }

    /// Returns the length of the stage's windows, or [`END`] if the window is the whole input.
    ///
    /// Hopping windows overlap and early-firing windows emit rows before they end, so such a stage emits rows more
    /// often than this.
    pub fn window_ns(&self) -> i64 {
        if let Operation::Aggregate(Grouping { hop: Some(hop), .. }) = &self.operation {
            return hop.size_ns;
        }
        self.early_firing_window().unwrap_or(&self.output_window).window_ns()
    }

    /// Returns the start of the window whose rows are emitted at the watermark `emitted_at`.
    pub fn window_start(&self, emitted_at: i64) -> i64 {
        let window_end = match self.early_firing_window() {
            Some(window) => window.window_end_at(emitted_at.saturating_sub(1)),
            None => emitted_at,
        };
        window_end.saturating_sub(self.window_ns())
    }

    /// Whether the stage's state would take more than a minute to rebuild, and is therefore worth a checkpoint.
    pub fn needs_checkpoint(&self) -> bool {
        let outlives_windows = match &self.operation {
            Operation::Aggregate(grouping) => {
                self.feeds_stored_rollup
                    || matches!(grouping.trigger, Trigger::Session { .. } | Trigger::Running { .. })
            }
            Operation::Join(JoinSpec { band: Some(band), .. }) => {
                band.max_retained_panes().saturating_mul(self.window_ns()) > MAX_REBUILD_NS
            }
            // Open connections emit their rows when the run stops. If they were restored, they would emit them again.
            Operation::Connections(_) => false,
            operation => operation.has_history(),
        };
        self.window_ns() != END && (outlives_windows || self.window_ns() > MAX_REBUILD_NS)
    }

    /// Returns the time until which rows may be missing from the stage's results because of `loss`.
    ///
    /// The effect of a loss can outlast the loss itself, because a group that was lost is missing for as long as it
    /// would have lived. For example, a session whose packets were all lost would have been emitted one gap later.
    pub fn missing_rows_until(&self, loss: Loss) -> i64 {
        let loss_end = loss.times.to;
        match &self.operation {
            // A band join suppresses the unmatched rows of every pane that sampling may have affected, and those panes
            // include rows that are newer than the loss.
            Operation::Join(JoinSpec { band: Some(band), .. })
                if loss.completeness.keys_one_in > 1 || loss.completeness.may_omit_rows =>
            {
                let last_lossy_pane = self.output_window.value_at(loss_end.saturating_sub(1));
                self.output_window.end_of_value(last_lossy_pane.saturating_add(band.max_retained_panes())).max(loss_end)
            }
            Operation::Connections(tracking) => {
                self.output_window.window_end_at(loss_end.saturating_add(tracking.active_ns.min(tracking.idle_ns)))
            }
            Operation::Aggregate(grouping) => match lost_group_end(grouping, loss_end) {
                Some(group_end) => self.output_window.window_end_at(group_end.saturating_sub(1)).max(loss_end),
                None => loss_end,
            },
            _ => loss_end,
        }
    }

    /// Returns the end of the last window to which an input row contributes, given the value of the row's pane.
    pub fn last_window_end(&self, pane: i64) -> i64 {
        match &self.operation {
            Operation::Aggregate(Grouping { hop: Some(hop), .. }) => {
                let last_window_start = pane.saturating_sub(pane.rem_euclid(hop.step_ns));
                self.output_window.end_of_value(last_window_start)
            }
            Operation::Join(JoinSpec { band: Some(band), kind, .. }) => {
                // If this row is missing, its partner in an outer join is emitted as unmatched. That happens only after
                // the partner has waited for other matches in turn, so the delays of the two sides add up.
                let [left_panes, right_panes] = band.retained_panes;
                let later_panes = match kind {
                    JoinKind::Inner => band.max_retained_panes(),
                    _ => left_panes.saturating_add(right_panes),
                };
                self.output_window.end_of_value(pane.saturating_add(later_panes))
            }
            _ => self.output_window.end_of_value(pane),
        }
    }
}

/// Returns the time until which a group would have lived if it had received the rows that were lost before `loss_end`.
/// Returns `None` if the loss cannot remove a row from a later window.
fn lost_group_end(grouping: &Grouping, loss_end: i64) -> Option<i64> {
    match &grouping.trigger {
        Trigger::Session { gap_ns, .. } => Some(loss_end.saturating_add(*gap_ns)),
        Trigger::Early { window, .. } => Some(window.window_end_at(loss_end.saturating_sub(1))),
        // A running group without keys or a closing condition emits a row for every window, whatever was lost.
        Trigger::Running { closing_condition: None, .. } if grouping.keys.is_empty() => None,
        Trigger::Running { max_empty_windows, grid, .. } => {
            Some(loss_end.saturating_add(grid.window_ns().saturating_mul(*max_empty_windows as i64)))
        }
        Trigger::WindowEnd => None,
    }
}
