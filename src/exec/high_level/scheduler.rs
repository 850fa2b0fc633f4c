//! Chooses the stage that a shard runs next.
//!
//! The stages of the highest priority go first, and the stages of one priority take turns. A stage with an endless
//! amount of work therefore delays no stage of a higher priority, and slows the others by a bounded factor.

use std::collections::VecDeque;

use crate::sql::physical::{Plan, Priority};

const PRIORITIES: usize = Priority::NAMES.len();
/// The number of consecutive steps in a stage's turn. Longer turns keep the stage's state in the cache.
const STEPS_PER_TURN: usize = 4;
/// One step in this many goes to each priority in rotation, so that a busy priority cannot stop the lower priorities.
const STEPS_PER_SHARED_STEP: usize = 4;

#[derive(Clone)]
struct ScheduledStage {
    priority: Priority,
    is_ready: bool,
    steps: usize,
    /// The number of times that the stage has run out of work.
    idle_count: u64,
}

/// The stages that may have work.
pub struct StageScheduler {
    /// The ready stages of each priority, in the order of their turns.
    queues: [VecDeque<usize>; PRIORITIES],
    stages: Vec<ScheduledStage>,
    steps: usize,
}

impl StageScheduler {
    pub fn new(plan: &Plan) -> StageScheduler {
        let idle = |priority| ScheduledStage { priority, is_ready: false, steps: 0, idle_count: 0 };
        StageScheduler {
            queues: Default::default(),
            stages: plan.stage_priorities().into_iter().map(idle).collect(),
            steps: 0,
        }
    }

    /// Records that a stage may have work.
    pub fn wake(&mut self, stage_index: usize) {
        let stage = &mut self.stages[stage_index];
        if !std::mem::replace(&mut stage.is_ready, true) {
            self.queues[stage.priority as usize].push_back(stage_index);
        }
    }

    /// Returns the stage to run. The caller must then call [`Self::end_step`].
    pub fn next_stage(&self) -> Option<usize> {
        let is_shared_step = self.steps.is_multiple_of(STEPS_PER_SHARED_STEP);
        let shared_queue = &self.queues[self.steps / STEPS_PER_SHARED_STEP % PRIORITIES];
        let by_priority = || self.queues.iter().rev().find_map(VecDeque::front);
        shared_queue.front().filter(|_| is_shared_step).or_else(by_priority).copied()
    }

    /// Records whether the stage that [`Self::next_stage`] returned has found any work.
    pub fn end_step(&mut self, stage_index: usize, has_worked: bool) {
        let stage = &mut self.stages[stage_index];
        let queue = &mut self.queues[stage.priority as usize];
        if !has_worked {
            stage.is_ready = false;
            stage.idle_count += 1;
            queue.pop_front();
            return;
        }
        self.steps += 1;
        stage.steps += 1;
        if stage.steps.is_multiple_of(STEPS_PER_TURN) {
            queue.rotate_left(1);
        }
    }

    /// Returns a number that changes whenever the stage has done all its work.
    pub fn idle_count(&self, stage_index: usize) -> u64 {
        self.stages[stage_index].idle_count
    }
}
