//! Evens out the workers' loads in a live run, by dividing the frames of heavy addresses among workers.
//!
//! The kernel steers each frame to a worker by its address, so a few heavy addresses can overload one worker. The
//! rebalancer computes what share of an overloaded worker's frames the kernel should send to each other worker instead.
//! This technique is known as *partial key grouping*.
//!
//! For example, suppose that four workers receive 10, 70, 10 and 30 thousand frames, with a mean of 30 thousand.
//! Workers 0 and 2 each have room for 20 thousand more, so each is assigned 2/7 of the frames of worker 1.

use crate::capture::Reassignment;

/// A worker is overloaded if its load is more than this multiple of the mean.
const OVERLOAD_RATIO: f64 = 1.05;
/// With a lower mean number of frames for each worker, the sample is too small to estimate the loads.
const MIN_SAMPLE_FRAMES: f64 = 2000.0;

/// Computes reassignments from the workers' frame counts. A *load* here is a number of frames since the last update.
pub struct Rebalancer {
    /// Each worker's total of frames at the last update.
    previous_totals: Vec<u64>,
    /// The reassignments that are in effect, grouped by the worker that they relieve.
    reassignments: Vec<Reassignment>,
}

impl Rebalancer {
    pub fn new(workers: usize) -> Rebalancer {
        Rebalancer { previous_totals: vec![0; workers], reassignments: Vec::new() }
    }

    /// Takes each worker's total of frames so far, and returns the reassignments to use from now on.
    ///
    /// A worker is relieved only if its load without any reassignment would be more than `min_frames`.
    pub fn update(&mut self, frame_totals: Vec<u64>, min_frames: f64) -> &[Reassignment] {
        let measured_loads: Vec<f64> =
            frame_totals.iter().zip(&self.previous_totals).map(|(total, previous)| (total - previous) as f64).collect();
        let mean_load = measured_loads.iter().sum::<f64>() / measured_loads.len() as f64;
        // If `min_frames` is 0, the random differences in a small sample would cause reassignments. The previous totals
        // are kept, so that the next call has a larger sample.
        if mean_load < MIN_SAMPLE_FRAMES && min_frames == 0.0 {
            return &self.reassignments;
        }
        self.previous_totals = frame_totals;

        let loads = self.undo_reassignments(measured_loads);
        let overload_threshold = (OVERLOAD_RATIO * mean_load).max(min_frames);
        // The headroom of a worker is negative if its load is above the mean.
        let mut headroom: Vec<f64> = loads.iter().map(|load| mean_load - load).collect();
        self.reassignments.clear();
        for from in (0..loads.len()).filter(|&worker| loads[worker] > overload_threshold) {
            for to in 0..loads.len() {
                let moved_frames = headroom[to].min(-headroom[from]);
                if moved_frames > 0.0 {
                    headroom[from] += moved_frames;
                    headroom[to] -= moved_frames;
                    self.reassignments.push(Reassignment { from, to, fraction: moved_frames / loads[from] });
                }
            }
        }
        &self.reassignments
    }

    /// Returns the loads that the workers would have had without the current reassignments.
    ///
    /// The calculation relies on the fact that no worker both gives and receives frames.
    fn undo_reassignments(&self, mut loads: Vec<f64>) -> Vec<f64> {
        for from_one_worker in self.reassignments.chunk_by(|a, b| a.from == b.from) {
            let from = from_one_worker[0].from;
            let moved_share: f64 = from_one_worker.iter().map(|reassignment| reassignment.fraction).sum();
            loads[from] /= 1.0 - moved_share;
            for reassignment in from_one_worker {
                loads[reassignment.to] -= reassignment.fraction * loads[from];
            }
        }
        loads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A model of the kernel's steering for four workers.
    struct SteeringModel {
        rebalancer: Rebalancer,
        frame_totals: Vec<u64>,
    }

    impl SteeringModel {
        /// Steers one period of traffic, and updates the rebalancer. `offered` is each worker's load before
        /// reassignment. Returns the loads after reassignment, in hundreds of frames.
        fn run_period(&mut self, offered: [f64; 4]) -> [f64; 4] {
            let mut loads = offered;
            for reassignment in &self.rebalancer.reassignments {
                let moved_frames = reassignment.fraction * offered[reassignment.from];
                loads[reassignment.from] -= moved_frames;
                loads[reassignment.to] += moved_frames;
            }
            for (total, load) in self.frame_totals.iter_mut().zip(loads) {
                *total += load.round() as u64;
            }
            self.rebalancer.update(self.frame_totals.clone(), 5000.0);
            loads.map(|load| (load / 100.0).round())
        }
    }

    #[test]
    fn loads_become_even_and_reassignments_end_with_the_skew() {
        let mut model = SteeringModel { rebalancer: Rebalancer::new(4), frame_totals: vec![0; 4] };
        let skewed = [1e4, 7e4, 1e4, 3e4];
        assert_eq!(model.run_period(skewed), [100.0, 700.0, 100.0, 300.0]);
        assert_eq!(model.run_period(skewed), [300.0; 4]);
        assert_eq!(model.run_period(skewed), [300.0; 4]);

        model.run_period([3e4; 4]);
        assert_eq!(model.rebalancer.reassignments.len(), 0);

        // These loads are skewed, but all are below the threshold.
        model.run_period([10.0, 4000.0, 10.0, 10.0]);
        assert_eq!(model.rebalancer.reassignments.len(), 0);
    }
}
