//! The interface through which a sensor ships its rows to the aggregators.

use crate::exec::Watermark;
use crate::types::{Batch, Loss};

/// Receives the rows, losses and watermarks of a sensor, in place of the local sinks.
pub trait Uplink: Send {
    /// Ships a batch of rows on one of the plan's edges.
    fn ship_batch(&mut self, edge_index: usize, batch: &Batch);

    /// Records a loss that affects the rows of one edge.
    fn record_loss(&mut self, edge_index: usize, loss: Loss);

    /// Reports that all rows and losses before `watermark` have been passed on.
    ///
    /// The merger calls this periodically, even if the watermark has not changed.
    fn advance_watermark(&mut self, watermark: Watermark);
}
