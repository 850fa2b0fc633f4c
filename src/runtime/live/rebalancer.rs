//! Partial key grouping, live: works out what share of each overloaded worker's frames the kernel should send to others.

use crate::capture::Reassignment;

/// A worker is overloaded with more than this much of the mean.
const MAX_LOAD: f64 = 1.05;
/// Fewer frames than this for each worker say too little about the loads.
const MIN_FRAMES: f64 = 2000.0;

pub struct Rebalancer {
    /// Each worker's count of frames when the loads were last judged.
    counted: Vec<u64>,
    spills: Vec<Reassignment>,
}

impl Rebalancer {
    pub fn new(workers: usize) -> Rebalancer {
        Rebalancer { counted: vec![0; workers], spills: Vec::new() }
    }

    /// Takes each worker's count so far, and gives the spills from now on. No worker with fewer than
    /// `least_frames` of its own since the last call is worth relieving.
    pub fn judge(&mut self, counts: Vec<u64>, least_frames: f64) -> &[Reassignment] {
        let loads: Vec<f64> = counts.iter().zip(&self.counted).map(|(now, before)| (now - before) as f64).collect();
        let mean = loads.iter().sum::<f64>() / loads.len() as f64;
        if mean < MIN_FRAMES && least_frames == 0.0 {
            return &self.spills;
        }
        self.counted = counts;
        let own = self.own_loads(loads);
        let mut rooms: Vec<f64> = own.iter().map(|load| mean - load).collect();
        self.spills.clear();
        for from in (0..own.len()).filter(|&worker| own[worker] > (MAX_LOAD * mean).max(least_frames)) {
            for to in 0..own.len() {
                let moved = rooms[to].min(-rooms[from]);
                if moved > 0.0 {
                    (rooms[from], rooms[to]) = (rooms[from] + moved, rooms[to] - moved);
                    self.spills.push(Reassignment { from, to, share: moved / own[from] });
                }
            }
        }
        &self.spills
    }

    /// What the loads would have been with no spill. No worker both gives and takes.
    fn own_loads(&self, mut loads: Vec<f64>) -> Vec<f64> {
        for spills in self.spills.chunk_by(|a, b| a.from == b.from) {
            let from = spills[0].from;
            loads[from] /= 1.0 - spills.iter().map(|spill| spill.share).sum::<f64>();
            spills.iter().for_each(|spill| loads[spill.to] -= spill.share * loads[from]);
        }
        loads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_become_even_and_the_spills_end_with_the_skew() {
        let (mut spreader, mut counts) = (Rebalancer::new(4), vec![0; 4]);
        let mut pass = |own: [f64; 4]| {
            let mut loads = own;
            for spill in &spreader.spills {
                loads[spill.from] -= spill.share * own[spill.from];
                loads[spill.to] += spill.share * own[spill.from];
            }
            counts.iter_mut().zip(loads).for_each(|(count, load)| *count += load.round() as u64);
            (loads.map(|load| (load / 100.0).round()), spreader.judge(counts.clone(), 5000.0).len())
        };
        let skewed = [1e4, 7e4, 1e4, 3e4];
        assert_eq!(pass(skewed).0, [100.0, 700.0, 100.0, 300.0]);
        assert_eq!(pass(skewed).0, [300.0; 4]);
        assert_eq!(pass(skewed).0, [300.0; 4]);
        assert_eq!(pass([3e4; 4]).1, 0);
        assert_eq!(pass([10.0, 4000.0, 10.0, 10.0]).1, 0);
    }
}
