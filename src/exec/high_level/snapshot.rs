//! Copies the state of a running shard in small parts, for a checkpoint.
//!
//! A snapshot begins just after a barrier, when no rows are in flight between stages. Each selected stage is *frozen*
//! until its last part has been copied: it emits nothing, and its input waits in a queue. The other stages run as usual.

use super::shard::Shard;
use super::stage_state::FrozenStage;
use crate::exec::saved_state::{SavedBatch, SavedState};

impl Shard<'_> {
    /// Freezes the stages whose indexes pass `is_selected`.
    ///
    /// The shard must have been [resumed](Self::resume), and must not have received a message since.
    pub fn begin_snapshot(&mut self, is_selected: impl Fn(usize) -> bool) {
        for stage_index in (0..self.stages.len()).filter(|&stage_index| is_selected(stage_index)) {
            let header = self.saved_header(stage_index);
            let state = &mut self.stages[stage_index];
            state.is_frozen = true;
            self.frozen_stages.push(FrozenStage {
                stage_index,
                header,
                parts: state.operator.saved_parts().into_iter(),
            });
        }
        // The last stage in the list is copied first, so that no small stage waits for a large one.
        self.frozen_stages.sort_by_key(|frozen| std::cmp::Reverse(frozen.parts.len()));
    }

    /// Returns the next part of the snapshot, or `None` when the snapshot is complete.
    pub fn next_snapshot_part(&mut self) -> Option<SavedState> {
        let frozen = self.frozen_stages.last_mut()?;
        let operator = &self.stages[frozen.stage_index].operator;
        let batch = frozen.parts.next().map(|part| SavedBatch { side: part.side, batch: operator.save_part(&part) });
        let saved = frozen.header.next_part(batch);
        if frozen.parts.len() == 0 {
            self.thaw_last_stage();
        }
        Some(saved)
    }

    /// Abandons the snapshot, and lets the frozen stages run again.
    pub fn cancel_snapshot(&mut self) {
        while !self.frozen_stages.is_empty() {
            self.thaw_last_stage();
        }
    }

    /// Returns the size of the input that is waiting for frozen stages.
    pub fn deferred_bytes(&self) -> usize {
        self.stages.iter().map(|state| state.deferred_bytes).sum()
    }

    /// Takes a whole snapshot at once. See [`Self::begin_snapshot`].
    #[cfg(feature = "cluster")]
    pub fn snapshot(&mut self, is_selected: impl Fn(usize) -> bool) -> Vec<SavedState> {
        self.begin_snapshot(is_selected);
        std::iter::from_fn(|| self.next_snapshot_part()).collect()
    }

    fn thaw_last_stage(&mut self) {
        if let Some(FrozenStage { stage_index, .. }) = self.frozen_stages.pop() {
            self.stages[stage_index].is_frozen = false;
            self.scheduler.wake(stage_index);
        }
    }
}
