//! Measures a live worker for its [`ShedController`].

use std::sync::atomic::Ordering::SeqCst;

use super::shared::LiveShared;
use crate::runtime::shedding::{Effort, Fills, ShedController};
use crate::runtime::state::Cause;
use crate::types::time::Interval;

pub struct LoadMonitor {
    controller: ShedController,
    /// Since the controller last looked.
    pub effort: Effort,
    shard_efforts: Vec<u64>,
}

impl LoadMonitor {
    pub fn new(crew: &LiveShared) -> LoadMonitor {
        LoadMonitor {
            controller: ShedController::new(crew.control.handle.stamp()),
            effort: Effort::default(),
            shard_efforts: vec![0; crew.shard_efforts.len()],
        }
    }

    pub fn pressure(&self) -> u64 {
        self.controller.pressure()
    }

    /// Lets the controller look, if it is time.
    pub fn review(&mut self, crew: &LiveShared, fills: impl FnOnce() -> Fills) {
        let now = crew.control.handle.stamp();
        if crew.settings.sheds && self.controller.is_due(now) {
            let totals = crew.shard_efforts.iter().map(|total| total.load(SeqCst));
            let shard_ns =
                totals.zip(&mut self.shard_efforts).map(|(total, known)| total - std::mem::replace(known, total)).max();
            self.controller.look(
                now,
                Effort { shard_ns: shard_ns.unwrap_or(0), ..std::mem::take(&mut self.effort) },
                fills(),
            );
            if self.pressure() > 1 {
                crew.control.overload.note(Cause::Load, Interval::closing(crew.wall.now()));
            }
        }
    }
}
