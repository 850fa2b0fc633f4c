//! The hooks through which the low level applies the event times of packets while their rows are sent.
//!
//! Packets can arrive late, and their window follows from their timestamps. The rows of a stage have neither property,
//! so the [`EdgeSender`](super::EdgeSender) leaves both matters to an [`EventTimePolicy`] that its caller supplies.

use crate::exec::message::EdgeLoss;
use crate::sql::physical::Temporal;

/// The windows that apply to the rows on one edge.
pub struct EdgeWindows {
    /// The windows or panes to which the edge's target assigns the rows.
    pub assigned: Temporal,
    /// Longer windows that decide whether a packet is late, if the assigned windows do not decide that. A packet that
    /// is late only for its assigned window goes into the earliest assigned window that is still open.
    pub lateness: Option<Temporal>,
}

/// Decides which rows of one batch are late, and which window each row belongs to.
///
/// The default methods suit the output of a stage, in which no row is late and the first column holds the window.
pub trait EventTimePolicy {
    /// Removes from `rows` the rows that are too late for an edge, and appends the resulting losses to `losses`.
    fn drop_late_rows(
        &mut self,
        _edge_index: usize,
        _windows: &EdgeWindows,
        _rows: &mut Vec<u32>,
        _losses: &mut Vec<EdgeLoss>,
    ) {
    }

    /// Returns whether any row of the batch is too late for these windows.
    fn has_late_rows(&self, _windows: &EdgeWindows) -> bool {
        false
    }

    /// Splits `rows` into runs, and calls `visit(window, rows)` for each run. The window is `None` if it must be read
    /// from the first column, in which case the run may span several windows.
    fn for_each_window(&self, _windows: &EdgeWindows, rows: &[u32], mut visit: impl FnMut(Option<i64>, &[u32])) {
        visit(None, rows);
    }
}

/// The policy for the output of a stage, whose rows are never late.
pub struct NeverLate;

impl EventTimePolicy for NeverLate {}
