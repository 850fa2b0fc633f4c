//! Where a sensor's rows go in place of the sinks.

use crate::exec::Watermark;
use crate::types::{Batch, Loss};

pub trait Uplink: Send {
    fn take(&mut self, edge: usize, batch: &Batch);

    fn lose(&mut self, edge: usize, loss: Loss);

    /// All before the mark has been given. It is called again now and then, even with the same one.
    fn reach(&mut self, mark: Watermark);
}
