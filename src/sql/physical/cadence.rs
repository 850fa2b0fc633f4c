//! Works out how often an output emits rows. The alert tracker needs this to decide when a key has disappeared.

use std::collections::BTreeSet;

use super::edge::Target;
use super::operation::{Grouping, Operation, Trigger};
use super::plan::Plan;
use super::temporal::Temporal;
use crate::types::time::SECOND;

/// The times at which an output can emit rows.
#[derive(Clone)]
pub struct Cadence {
    /// The windows at whose ends the rows are emitted.
    pub windows: Temporal,
    /// Whether a key has a row in every window for as long as its traffic continues, so that a window without a row
    /// means that the key is absent. This is false for rows that come at arbitrary times, such as packets and sessions.
    pub is_regular: bool,
}

impl Cadence {
    /// The cadence of rows that are selected directly from a stream.
    fn for_stream() -> Cadence {
        Cadence { windows: Temporal::event_time(SECOND), is_regular: false }
    }
}

impl Plan {
    /// Returns the cadence of the rows that arrive at `target`. For a union, this is the cadence of the branch with the
    /// longest windows.
    pub fn cadence(&self, target: Target) -> Cadence {
        let origin_stages: BTreeSet<Option<usize>> =
            self.edges.iter().filter(|edge| edge.target == target).map(|edge| edge.origin.stage()).collect();
        origin_stages
            .into_iter()
            .map(|origin| origin.map_or_else(Cadence::for_stream, |stage| self.stage_cadence(stage)))
            .max_by_key(|cadence| cadence.windows.window_ns())
            .unwrap_or_else(Cadence::for_stream)
    }

    fn stage_cadence(&self, stage_index: usize) -> Cadence {
        let stage = &self.stages[stage_index];
        match &stage.operation {
            // A windowed top-N emits its rows in the windows of its input.
            Operation::TopN { .. } if !stage.output_window.is_whole_input() => {
                self.cadence(Target::Stage { stage: stage_index, side: 0 })
            }
            // An early-firing group emits at most one row in each real window, however many panes the window has.
            Operation::Aggregate(Grouping { trigger: Trigger::Early { window, .. }, .. })
                if !window.is_whole_input() =>
            {
                Cadence { windows: window.clone(), is_regular: true }
            }
            Operation::Aggregate(grouping) => Cadence {
                windows: stage.output_window.clone(),
                is_regular: matches!(grouping.trigger, Trigger::WindowEnd | Trigger::Running { .. }),
            },
            _ => Cadence { windows: stage.output_window.clone(), is_regular: !stage.reads_only_streams },
        }
    }
}
