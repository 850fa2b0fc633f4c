//! The join operator: assigns key ids, probes, and expires rows, one pane at a time.

use std::ops::Range;

use super::join_side::{JoinSide, NO_KEY};
use crate::exec::context::ExecContext;
use crate::exec::expr::Condition;
use crate::exec::hash_table::{GroupTable, Prober};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::SavedPart;
use crate::exec::saved_state::side::JOINED_ROWS;
use crate::exec::window::PaneBuffer;
use crate::sql::physical::{Band, JoinKind, JoinSpec, Operation, SortKey, Stage, Temporal};
use crate::types::time::Interval;
use crate::types::{Batch, Column, ScalarRef, Type, keep_if};

/// The indexes of the two inputs, in every array that has an entry for each side.
const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A key's state in the hash table is two words: the table's own row count, and then the key's id.
const KEY_ID_WORD: usize = 1;
const KEY_STATE_WORDS: usize = 2;

/// The estimated factor by which buffered rows grow when they get key ids and links.
const BYTES_PER_BUFFERED_BYTE: usize = 2;

/// The hash table is freed, rather than cleared, if its capacity is more than this many times its number of keys.
const MAX_CAPACITY_PER_KEY: usize = 8;

/// The band of a window join, in which only the rows of the same pane match.
const SAME_PANE: Band = Band { min_difference: 0, max_difference: 0, retained_panes: [0; 2] };

fn other_side(side: usize) -> usize {
    1 - side
}

/// A row that is walking the other side's chain for its key.
struct ChainProbe {
    row: u32,
    /// The link to the next row that may match.
    link: u32,
}

/// The progress of joining one pane, which may take many calls of `emit`.
struct PaneCursor {
    pane: i64,
    /// For each side, the rows that have not started to probe.
    unprobed: [Range<usize>; 2],
    /// For each side, how many of the other side's rows its probes may see.
    visible_rows: [usize; 2],
    /// The side to which the rows in `probes` belong.
    probing_side: usize,
    probes: Vec<ChainProbe>,
}

/// The operator for all kinds of join.
pub struct Join {
    kind: JoinKind,
    band: Band,
    /// A further condition that a pair must satisfy to count as a match.
    condition: Option<Condition>,
    /// Maps a pane's value to the time at which the pane has ended on both sides.
    pane_ends: Temporal,
    column_types: [Vec<Type>; 2],
    batch_rows: usize,
    sides: [JoinSide; 2],
    key_count: usize,
    prober: Prober,
    /// Maps the keys of both sides to their ids.
    key_table: GroupTable,
    /// The pane that is being joined, if any.
    cursor: Option<PaneCursor>,
    /// Restored rows that had already been joined. They arrive from several old shards in any order, so they are
    /// collected here and sorted before they are put back. Their last column is whether the row has matched.
    restored: [PaneBuffer; 2],
}

impl Join {
    pub fn new(stage: &Stage, spec: &JoinSpec, context: &ExecContext) -> Join {
        let band_column = if spec.band.is_some() { 1 + spec.keys.len() } else { 0 };
        let new_buffer = |side: usize| {
            let order = if spec.band.is_some() { vec![SortKey::ascending(band_column)] } else { Vec::new() };
            PaneBuffer::new(stage.output_window.clone(), order, stage.eviction_weight[side])
        };
        let (left_columns, right_columns) = stage.columns.split_at(spec.left_width);
        let prober = Prober::new(&spec.keys);
        Join {
            kind: spec.kind,
            band: spec.band.unwrap_or(SAME_PANE),
            condition: spec.condition.as_ref().map(Condition::new),
            pane_ends: stage.output_window.clone(),
            column_types: [left_columns, right_columns]
                .map(|columns| columns.iter().map(|column| column.key.ty).collect()),
            batch_rows: context.batch_rows,
            sides: [LEFT, RIGHT].map(|side| JoinSide::new(new_buffer(side), band_column)),
            key_count: spec.keys.len(),
            key_table: prober.new_table(KEY_STATE_WORDS),
            prober,
            cursor: None,
            restored: [LEFT, RIGHT].map(new_buffer),
        }
    }

    /// Starts to join the next pane in which rows arrive or expire. Returns `None` if that pane has not ended.
    fn start_next_pane(&mut self, watermark: i64) -> Option<PaneCursor> {
        self.put_back_restored_rows();
        let pane = self.next_pane()?;
        if self.pane_ends.end_of_value(pane) > watermark {
            return None;
        }

        let [new_left, new_right] = self.sides.each_mut().map(|side| {
            let rows = side.buffer.take_pane(pane);
            side.append_pane(rows)
        });
        // The right side goes first, because the left side may only look its keys up.
        self.assign_key_ids(RIGHT);
        self.assign_key_ids(LEFT);

        // The left rows find the pairs within this pane, so the right rows probe only the left rows of earlier panes.
        let visible_rows = [new_right.end, new_left.start];
        let has_earlier_left_rows = self.sides[LEFT].first_live_row < new_left.start;
        let unprobed = [new_left, if has_earlier_left_rows { new_right } else { 0..0 }];
        Some(PaneCursor { pane, unprobed, visible_rows, probing_side: LEFT, probes: Vec::new() })
    }

    /// Returns the earliest pane in which either side has buffered rows, or has rows that expire.
    fn next_pane(&self) -> Option<i64> {
        let panes = self.sides.iter().zip(self.band.retained_panes).flat_map(|(side, retained_panes)| {
            let expiry_pane = side.first_live_pane().map(|pane| pane.saturating_add(retained_panes));
            [side.buffer.first_pane(), expiry_pane]
        });
        panes.flatten().min()
    }

    /// Moves the rows in `restored` to their sides, in order of pane.
    fn put_back_restored_rows(&mut self) {
        for (side, restored) in self.sides.iter_mut().zip(&mut self.restored) {
            while let Some(pane) = restored.first_pane() {
                let mut rows = restored.take_pane(pane);
                let saved_flags = rows.columns.pop().unwrap_or_default();
                let appended = side.append_pane(rows);
                for (has_matched, saved_flag) in side.has_matched[appended].iter_mut().zip(saved_flags.words) {
                    *has_matched = saved_flag != 0;
                }
            }
        }
    }

    /// Assigns a key id to each row of a side that does not have one yet.
    fn assign_key_ids(&mut self, side: usize) {
        let JoinSide { rows, key_ids, .. } = &mut self.sides[side];
        let columns = rows.column_refs();
        // A side that has no rows may have no columns either.
        let Some(keys) = columns.get(1..=self.key_count) else { return };

        let mut new_rows: Vec<u32> = (key_ids.len() as u32..rows.len as u32).collect();
        for key in keys.iter().filter(|key| key.has_nulls()) {
            keep_if(&mut new_rows, |row| !key.is_null(row as usize));
        }
        key_ids.resize(rows.len, NO_KEY);

        // Left rows that are not kept for later panes are never probed. Such a row needs an id only if the right side
        // has its key, so a lookup is enough.
        if side == LEFT && self.band.retained_panes[LEFT] == 0 {
            let mut set_key_id = |row: u32, state: &[u64]| key_ids[row as usize] = state[KEY_ID_WORD] as u32;
            for chunk in new_rows.chunks(self.batch_rows) {
                self.prober.find(&mut self.key_table, keys, chunk, &mut set_key_id);
            }
            return;
        }

        let initial_key_count = self.key_table.len() as u64;
        let mut last_key_id = initial_key_count;
        for (chunk_index, chunk) in new_rows.chunks(self.batch_rows).enumerate() {
            // If over three quarters of the first chunk had new keys, grow the table once instead of by doubling.
            if chunk_index == 1 && 4 * (last_key_id - initial_key_count) > 3 * self.batch_rows as u64 {
                self.key_table.reserve(new_rows.len() - self.batch_rows);
            }
            self.prober.insert(&mut self.key_table, keys, chunk, 1, |mut probed| {
                probed.for_each_state(KEY_ID_WORD, |row, [key_id]| {
                    // The state of a new key is zero.
                    if *key_id == 0 {
                        last_key_id += 1;
                        *key_id = last_key_id;
                    }
                    key_ids[row] = *key_id as u32;
                });
            });
        }
    }

    /// Returns the minimum band value that a row of the other side must have to match this row.
    #[inline]
    fn min_matching_value(&self, side: usize, row: usize) -> i64 {
        let offset = if side == LEFT { self.band.min_difference } else { -self.band.max_difference };
        self.sides[side].band_value(row).saturating_add(offset)
    }

    /// Returns the maximum band value that a row of the other side may have to match this row.
    #[inline]
    fn max_matching_value(&self, side: usize, row: usize) -> i64 {
        let offset = if side == LEFT { self.band.max_difference } else { -self.band.min_difference };
        self.sides[side].band_value(row).saturating_add(offset)
    }

    /// Starts probes for up to a batch of rows, left rows first. Returns false if all rows of the pane have probed.
    fn start_probes(&mut self, cursor: &mut PaneCursor) -> bool {
        let side = if cursor.unprobed[LEFT].is_empty() { RIGHT } else { LEFT };
        cursor.probing_side = side;
        if cursor.unprobed[side].is_empty() {
            return false;
        }
        for row in cursor.unprobed[side].by_ref().take(self.batch_rows) {
            let key_id = self.sides[side].key_ids[row];
            if key_id != NO_KEY {
                let max_value = self.max_matching_value(side, row);
                let link = self.sides[other_side(side)].chain_head(key_id, max_value, cursor.visible_rows[side]);
                cursor.probes.push(ChainProbe { row: row as u32, link });
            }
        }
        true
    }

    /// Returns the next pairs that have equal keys and are within the band, as parallel lists of left and right rows.
    /// The lists are empty when the pane has no more pairs.
    fn next_pairs(&mut self, cursor: &mut PaneCursor) -> [Vec<u32>; 2] {
        let mut pairs = [Vec::new(), Vec::new()];
        while pairs[LEFT].len() < self.batch_rows {
            if cursor.probes.is_empty() && !self.start_probes(cursor) {
                break;
            }
            // Each probe advances by one link per round. A left row of a filter join needs only one match, and can
            // then stop instead of producing thousands of pairs.
            let side = cursor.probing_side;
            cursor.probes.retain_mut(|probe| {
                let row = probe.row as usize;
                if self.kind == JoinKind::Filter && side == LEFT && self.sides[LEFT].has_matched[row] {
                    return false;
                }
                let min_value = self.min_matching_value(side, row);
                let Some(entry) = self.sides[other_side(side)].follow_link(probe.link, min_value) else { return false };
                pairs[side].push(probe.row);
                pairs[other_side(side)].push(entry.row);
                probe.link = entry.next_link;
                true
            });
            // A filter join returns after each round, so that the matches are recorded before the next round.
            if self.kind == JoinKind::Filter && !pairs[LEFT].is_empty() {
                break;
            }
        }
        pairs
    }

    /// Fills `out` with the given rows of each side. If a side's list is empty, its columns are filled with NULLs.
    fn write_results(&self, left_rows: &[u32], right_rows: &[u32], pane: i64, out: &mut Batch) {
        out.reset(self.column_types.concat().into_iter());
        out.len = left_rows.len().max(right_rows.len());
        out.times = Interval::at_window_end(self.pane_ends.end_of_value(pane));

        let (left_columns, right_columns) = out.columns.split_at_mut(self.column_types[LEFT].len());
        for (side, columns, rows) in [(LEFT, left_columns, left_rows), (RIGHT, right_columns, right_rows)] {
            for (index, column) in columns.iter_mut().enumerate() {
                if rows.is_empty() {
                    column.fill_constant(column.ty, ScalarRef::Null, out.len);
                } else {
                    column.append(&self.sides[side].rows.columns[index], rows);
                }
            }
        }
    }

    /// Fills `out` with the pane's next matches. Returns false when there are no more. One call tests one batch of
    /// pairs, and `out` is empty if none of them matches.
    ///
    /// A filter join only records its matches here. It emits each matched left row once, when the row expires.
    fn emit_matches(&mut self, cursor: &mut PaneCursor, context: EmitContext, out: &mut Batch) -> bool {
        let mut pairs = self.next_pairs(cursor);
        if pairs[LEFT].is_empty() {
            return false;
        }
        self.write_results(&pairs[LEFT], &pairs[RIGHT], cursor.pane, out);
        if let Some(condition) = &mut self.condition {
            let passing = condition.matching_rows(out, context);
            pairs = pairs.map(|rows| passing.iter().map(|&pair| rows[pair as usize]).collect());
            self.write_results(&pairs[LEFT], &pairs[RIGHT], cursor.pane, out);
        }
        for (side, rows) in self.sides.iter_mut().zip(&pairs) {
            for &row in rows {
                side.has_matched[row as usize] = true;
            }
        }
        if self.kind == JoinKind::Filter {
            out.len = 0;
        }
        true
    }

    /// Expires the rows that no pane after `pane` can match, and fills `out` with the next batch of the expired rows
    /// that are emitted without a partner. Returns false when there are no more.
    fn emit_expiring_rows(&mut self, pane: i64, out: &mut Batch) -> bool {
        for side in [LEFT, RIGHT] {
            let rows = self.expire_rows(side, pane);
            if rows.is_empty() {
                continue;
            }
            if side == LEFT {
                self.write_results(&rows, &[], pane, out);
            } else {
                self.write_results(&[], &rows, pane, out);
            }
            return true;
        }
        self.compact_if_half_expired();
        false
    }

    /// Expires rows of one side until a batch of them must be emitted, and returns the rows to emit.
    ///
    /// A filter join emits its matched left rows. An outer join emits the unmatched rows of each side that it
    /// preserves.
    fn expire_rows(&mut self, side: usize, pane: i64) -> Vec<u32> {
        let emits_matched = self.kind == JoinKind::Filter && side == LEFT;
        let emits_unmatched = self.kind.keeps_unmatched(side);
        let state = &mut self.sides[side];
        let expiry_end = state.first_row_after(pane.saturating_sub(self.band.retained_panes[side]));

        let mut rows = Vec::new();
        if emits_matched || emits_unmatched {
            let to_emit = (state.first_live_row..expiry_end).filter(|&row| state.has_matched[row] == emits_matched);
            rows.extend(to_emit.take(self.batch_rows).map(|row| row as u32));
        }
        state.first_live_row = match rows.last() {
            Some(&last_row) => last_row as usize + 1,
            None => expiry_end.max(state.first_live_row),
        };
        rows
    }

    /// Frees the expired rows and all key ids, once at least half of the rows have expired.
    fn compact_if_half_expired(&mut self) {
        let expired_rows: usize = self.sides.iter().map(|side| side.first_live_row).sum();
        let total_rows: usize = self.sides.iter().map(|side| side.rows.len).sum();
        if 2 * expired_rows < total_rows {
            return;
        }
        for side in &mut self.sides {
            side.compact();
        }
        if self.key_table.capacity() <= MAX_CAPACITY_PER_KEY * self.key_table.len() {
            self.key_table.clear();
        } else {
            // The table grew during an earlier burst, so release its memory.
            self.key_table = self.prober.new_table(KEY_STATE_WORDS);
        }
    }

    /// Returns the size of the rows whose pane has ended, with their keys and chains.
    fn joined_bytes(&self) -> usize {
        self.key_table.bytes() + self.sides.iter().map(JoinSide::joined_bytes).sum::<usize>()
    }

    /// Returns the size of the rows whose pane has not been joined yet.
    fn buffered_bytes(&self) -> usize {
        self.sides.iter().map(|side| side.buffer.bytes()).sum()
    }
}

impl Operator for Join {
    fn accept(&mut self, input: OperatorInput) {
        match input.side.checked_sub(JOINED_ROWS) {
            Some(side) => self.restored[side].accept(input),
            None => self.sides[input.side].buffer.accept(input),
        }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        while let Some(mut cursor) = self.cursor.take().or_else(|| self.start_next_pane(context.watermark)) {
            if self.emit_matches(&mut cursor, context, out) || self.emit_expiring_rows(cursor.pane, out) {
                self.cursor = Some(cursor);
                return true;
            }
        }
        false
    }

    /// The joined rows are either in `sides` or, until the first call of `emit` after a restore, in `restored`.
    fn saved_parts(&self) -> Vec<SavedPart> {
        let mut parts = Vec::new();
        for (side, (state, restored)) in self.sides.iter().zip(&self.restored).enumerate() {
            parts.extend(state.buffer.saved_parts().into_iter().map(|part| SavedPart { side, ..part }));
            parts.extend(restored.saved_parts().into_iter().map(|part| SavedPart { side: JOINED_ROWS + side, ..part }));
            parts.extend(SavedPart::divide(
                JOINED_ROWS + side,
                0,
                state.first_live_row..state.rows.len,
                self.batch_rows,
            ));
        }
        parts
    }

    fn save_part(&self, part: &SavedPart) -> Batch {
        let Some(side) = part.side.checked_sub(JOINED_ROWS) else {
            return self.sides[part.side].buffer.save_part(part);
        };
        if self.restored[side].first_pane().is_some() {
            return self.restored[side].save_part(part);
        }
        let state = &self.sides[side];
        let mut matched_column = Column::new(Type::Boolean);
        matched_column.words.extend(state.has_matched[part.items.clone()].iter().copied().map(i64::from));
        let mut saved = part.copy_rows(&state.rows);
        saved.columns.push(matched_column);
        saved
    }

    fn rebind(&mut self, stage: &Stage) {
        if let Operation::Join(spec) = &stage.operation {
            self.condition = spec.condition.as_ref().map(Condition::new);
        }
    }

    fn bytes(&self) -> usize {
        self.joined_bytes() + self.buffered_bytes() + self.restored.iter().map(PaneBuffer::bytes).sum::<usize>()
    }

    fn peak_bytes(&self, _incoming_rows: usize) -> usize {
        self.joined_bytes() + BYTES_PER_BUFFERED_BYTE * self.buffered_bytes()
    }

    /// Evicts only buffered rows. Rows that have been joined stay until they expire.
    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        let free_bytes = max_bytes.saturating_sub(self.joined_bytes());
        for (side, retained_panes) in self.sides.iter_mut().zip(self.band.retained_panes) {
            // Even if the joined rows fill the budget, a new pane gets its share of half of the budget.
            let min_budget = max_bytes / 2 / retained_panes.saturating_add(1) as usize;
            let side_budget = free_bytes.max(min_budget) / 2;
            side.buffer.evict(side_budget / BYTES_PER_BUFFERED_BYTE, incoming_rows, evictions);
        }
    }
}
