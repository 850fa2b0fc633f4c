//! What a table remembers once it has been pruned: the error bound and the admission filter. `pruning` explains both.

use super::admission::AdmissionFilter;
use super::aggregates::RowKind;
use crate::exec::hash_table::{FORMS, GroupTable, Prober};
use crate::types::{Column, ScalarRef, hash, keep_if};

/// The state of a table that has been pruned.
pub struct Pruning {
    /// The index of the word that holds a group's missing weight. It is the last word of the state.
    pub missing_word: usize,
    /// The bound, without the part that the filter's generations add.
    pub base_bound: u64,
    /// A row of at most this weight is light.
    pub light_weight: u64,
    /// There is no filter if the weight is an aggregate, because the weight of a single row is then unknown.
    pub filter: Option<AdmissionFilter>,
    pub seed: u64,
    /// The number of rows that the filter has rejected since the count was last taken.
    pub rejected_rows: usize,
}

impl Pruning {
    pub fn bytes(&self) -> usize {
        self.filter.as_ref().map_or(0, AdmissionFilter::bytes)
    }

    /// Returns the maximum weight that a key without a group can have lost.
    pub fn bound(&self) -> u64 {
        let generations = self.filter.as_ref().map_or(0, |filter| filter.swaps + 1);
        self.base_bound.saturating_add(generations.saturating_mul(self.light_weight))
    }

    /// Returns the maximum weight that a group can have lost.
    pub fn max_missing_weight(&self, state: &[u64]) -> u64 {
        state[self.missing_word]
    }

    /// Replaces `admitted` with the rows that have a group, that are not light, or whose key was seen recently.
    pub fn admit(
        &mut self,
        prober: &mut Prober,
        table: &mut GroupTable,
        columns: &[&Column],
        rows: &[u32],
        kind: RowKind,
        admitted: &mut Vec<u32>,
    ) {
        admitted.clear();
        admitted.extend_from_slice(rows);
        let (Some(filter), Some(&last_row)) = (&mut self.filter, rows.last()) else { return };
        let (key_columns, value_columns) = columns.split_at(prober.layout.column_count());

        let mut is_admitted = vec![false; last_row as usize + 1];
        prober.find(table, key_columns, rows, |row, _| is_admitted[row as usize] = true);
        let weight_of = |row: usize| match kind {
            RowKind::Input { weight } => weight,
            RowKind::Partials => value_columns[0].words[row] as u64,
        };
        let mut candidates = rows.to_vec();
        keep_if(&mut candidates, |row| {
            is_admitted[row as usize] |= weight_of(row as usize) > self.light_weight;
            !is_admitted[row as usize]
        });

        let mut hashes = vec![self.seed; candidates.len()];
        for column in key_columns {
            for (key_hash, &row) in hashes.iter_mut().zip(&candidates) {
                *key_hash = match column.scalar(row as usize) {
                    ScalarRef::Inline(word) => hash::mix(*key_hash, word as u64),
                    value => hash::hash_scalar(*key_hash, value),
                };
            }
        }
        for key_hash in &mut hashes {
            *key_hash = hash::mix(*key_hash, self.seed);
        }
        let step = filter.max_keys_per_call();
        for (hashes, candidates) in hashes.chunks(step).zip(candidates.chunks(step)) {
            filter.record_all(hashes, |index, is_known| is_admitted[candidates[index] as usize] = is_known);
        }
        keep_if(admitted, |row| is_admitted[row as usize]);
        self.rejected_rows += rows.len() - admitted.len();
    }

    /// Stores the missing weight in the groups that follow the first `old_lens[form]` groups of each form.
    pub fn mark_new_groups(&self, table: &mut GroupTable, old_lens: [usize; FORMS]) {
        let bound = self.bound();
        for (form, old_len) in old_lens.into_iter().enumerate() {
            let table = table.form_mut(form);
            for position in old_len..table.len() {
                let offset = table.state_offset(position) + self.missing_word;
                table.words_mut()[offset] = bound;
            }
        }
    }
}
