//! Collects a live worker's measurements, and passes them to its [`ShedController`].

use std::sync::atomic::Ordering::SeqCst;

use super::shared::LiveShared;
use crate::runtime::shedding::{BufferFills, ShedController, WorkerEffort};
use crate::runtime::state::OverloadCause;
use crate::types::time::Interval;

/// The shed controller of one worker, with the measurements for its next update.
pub struct LoadMonitor {
    controller: ShedController,
    /// The work since the controller's last update. The worker adds to this as it runs.
    pub effort: WorkerEffort,
    /// The total busy time of each shard at the controller's last update.
    previous_shard_busy_ns: Vec<u64>,
}

impl LoadMonitor {
    pub fn new(shared: &LiveShared) -> LoadMonitor {
        LoadMonitor {
            controller: ShedController::new(shared.run.handle.elapsed_ns()),
            effort: WorkerEffort::default(),
            previous_shard_busy_ns: vec![0; shared.shard_loads.len()],
        }
    }

    pub fn shed_factor(&self) -> u64 {
        self.controller.shed_factor()
    }

    /// Updates the shed factor, if shedding is on and an update is due. `measure_fills` is called only in that case.
    pub fn update_if_due(&mut self, shared: &LiveShared, measure_fills: impl FnOnce() -> BufferFills) {
        let now_ns = shared.run.handle.elapsed_ns();
        if !shared.settings.sheds_on_overload || !self.controller.is_update_due(now_ns) {
            return;
        }
        let mut effort = std::mem::take(&mut self.effort);
        effort.shard_ns = self.take_busiest_shard_ns(shared);
        let mut fills = measure_fills();
        // A ring of small batches can delay them for seconds without ever becoming full.
        if shared.shard_loads.iter().any(|load| load.is_ring_delayed.load(SeqCst)) {
            fills.outbox = 1.0;
        }
        self.controller.update(now_ns, effort, fills);
        if self.shed_factor() > 1 {
            shared.run.overload.record(OverloadCause::Load, Interval::at_window_end(shared.wall_clock.now()));
        }
    }

    /// Returns the time for which the busiest shard has worked since the last call.
    fn take_busiest_shard_ns(&mut self, shared: &LiveShared) -> u64 {
        let mut busiest_ns = 0;
        for (load, previous_ns) in shared.shard_loads.iter().zip(&mut self.previous_shard_busy_ns) {
            let total_ns = load.busy_ns.load(SeqCst);
            busiest_ns = busiest_ns.max(total_ns - *previous_ns);
            *previous_ns = total_ns;
        }
        busiest_ns
    }
}
