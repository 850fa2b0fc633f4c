//! A hash table from key columns to a fixed number of state words, and the means to probe it with a batch of rows.
//!
//! An operator may have many tables with the same key columns, such as one for each open window. A [`GroupTable`]
//! therefore holds only the groups, and the operator has a single [`Prober`] with the key layout and the scratch
//! buffers.

use super::dictionary::Dictionary;
use super::key::{KeyLayout, NARROW, PackedKeys, WIDE};
use super::slots::{ABSENT, SlotTable};
use crate::sql::physical::KeyShape;
use crate::types::{Column, simd};

/// The groups of one table. Word 0 of each group's state is its row count, which the table maintains.
pub struct GroupTable {
    /// One table for each key form, indexed by `NARROW` and `WIDE`.
    by_form: [SlotTable; 2],
    /// The strings that the wide keys refer to.
    dictionary: Dictionary,
}

impl GroupTable {
    /// Makes room for `additional` keys of the narrow form, which most keys have.
    pub fn reserve(&mut self, additional: usize) {
        self.by_form[NARROW].reserve(additional);
    }

    /// Takes over the allocations of `empty` where they are larger, so that this table need not grow to that size step
    /// by step. Both tables must come from the same prober and have the same number of state words.
    pub fn reuse_allocations(&mut self, empty: GroupTable) {
        for (slots, empty_slots) in self.by_form.iter_mut().zip(empty.by_form) {
            slots.reuse_allocation(empty_slots);
        }
    }

    /// Removes every group, and keeps the memory of the slots.
    pub fn clear(&mut self) {
        for slots in &mut self.by_form {
            slots.clear();
        }
        self.dictionary = Dictionary::default();
    }

    /// Returns the number of groups.
    pub fn len(&self) -> usize {
        self.by_form.iter().map(SlotTable::len).sum()
    }

    /// Returns the maximum number of bytes by which the table would grow to take `additional` keys, if they all have
    /// the same form and the table already contains keys of that form.
    pub fn growth_bytes(&self, additional: usize) -> usize {
        let in_use = self.by_form.iter().filter(|slots| slots.len() > 0);
        in_use.map(|slots| slots.growth_bytes(additional)).max().unwrap_or(0)
    }

    /// Iterates over the state of every group.
    pub fn states(&self) -> impl Iterator<Item = &[u64]> {
        self.by_form.iter().flat_map(SlotTable::states)
    }

    /// Returns the part of [`Self::bytes`] that the strings in the keys take.
    pub fn string_bytes(&self) -> usize {
        self.dictionary.bytes()
    }

    /// Returns the number of slots, free or occupied.
    pub fn capacity(&self) -> usize {
        self.by_form.iter().map(SlotTable::capacity).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of::<GroupTable>() + self.by_form.iter().map(SlotTable::bytes).sum::<usize>() + self.dictionary.bytes()
    }
}

/// The result of a probe: some rows of a batch, and the location of the group state that each row belongs to.
pub struct ProbedRows<'a> {
    pub rows: &'a [u32],
    /// For each of `rows`, the index in `words` at which its group's state begins.
    pub state_offsets: &'a [usize],
    /// The memory of the table.
    pub words: &'a mut [u64],
}

impl ProbedRows<'_> {
    /// Calls `visit(row, words)` for each row, with the `N` words that begin at `offset` within its group's state.
    #[inline(always)]
    pub fn for_each_state<const N: usize>(&mut self, offset: usize, mut visit: impl FnMut(usize, &mut [u64; N])) {
        for (&row, &state_offset) in self.rows.iter().zip(self.state_offsets) {
            if let Some(words) = self.words[state_offset + offset..].first_chunk_mut() {
                visit(row as usize, words);
            }
        }
    }
}

/// Creates, probes and drains the [`GroupTable`]s that have one list of key columns.
pub struct Prober {
    pub layout: KeyLayout,
    /// The packed keys of the current batch, indexed by `NARROW` and `WIDE`.
    packed: [PackedKeys; 2],
    /// The buffer for the state offsets of the current batch.
    state_offsets: Vec<usize>,
}

impl Prober {
    pub fn new(keys: &[KeyShape]) -> Prober {
        Prober { layout: KeyLayout::new(keys), packed: Default::default(), state_offsets: Vec::new() }
    }

    /// Creates an empty table in which each group has `state_words` words of state, including the row count in word 0.
    pub fn new_table(&self, state_words: usize) -> GroupTable {
        GroupTable {
            by_form: self.layout.key_words.map(|key_words| SlotTable::new(key_words, state_words)),
            dictionary: Dictionary::default(),
        }
    }

    /// Finds or creates the group of each row, and adds `weight` to the group's row count.
    ///
    /// Then calls `update` so that the caller can change the rest of the states. There is one call for each key form
    /// that occurs, so the rows arrive in no particular order. `rows` must be in ascending order.
    pub fn insert(
        &mut self,
        table: &mut GroupTable,
        key_columns: &[&Column],
        rows: &[u32],
        weight: u64,
        update: impl FnMut(ProbedRows),
    ) {
        let probe = |slots: &mut SlotTable, keys: &[u64], state_offsets: &mut Vec<usize>| {
            slots.insert(keys, weight, state_offsets);
        };
        self.pack_and_probe(table, key_columns, rows, probe, update);
    }

    /// Calls `on_match(row, state)` for each row whose key is in the table. The slice begins with the group's state,
    /// and extends to the end of the table. `rows` must be in ascending order.
    pub fn find(
        &mut self,
        table: &mut GroupTable,
        key_columns: &[&Column],
        rows: &[u32],
        mut on_match: impl FnMut(u32, &[u64]),
    ) {
        self.pack_and_probe(table, key_columns, rows, SlotTable::find, |probed| {
            for (&row, &state_offset) in probed.rows.iter().zip(probed.state_offsets) {
                if state_offset != ABSENT {
                    on_match(row, &probed.words[state_offset..]);
                }
            }
        });
    }

    /// Packs the keys of `rows`. Then, for each key form that occurs, runs `probe` and passes its result to `visit`.
    fn pack_and_probe(
        &mut self,
        table: &mut GroupTable,
        key_columns: &[&Column],
        rows: &[u32],
        probe: impl Fn(&mut SlotTable, &[u64], &mut Vec<usize>),
        mut visit: impl FnMut(ProbedRows),
    ) {
        simd::dispatch(
            #[inline(always)]
            || self.layout.pack(key_columns, rows, &mut table.dictionary, &mut self.packed),
        );
        for (slots, packed) in table.by_form.iter_mut().zip(&self.packed) {
            if !packed.rows.is_empty() {
                probe(slots, &packed.keys, &mut self.state_offsets);
                visit(ProbedRows { rows: &packed.rows, state_offsets: &self.state_offsets, words: slots.words_mut() });
            }
        }
    }

    /// Removes up to `max_groups` groups from the table, and returns their number.
    ///
    /// Writes their keys to `key_columns`, which must be empty, and calls `read(words, state_offsets)` with their
    /// states in the same order. Once draining has begun, no key may be inserted until the table is empty.
    pub fn drain(
        &mut self,
        table: &mut GroupTable,
        max_groups: usize,
        key_columns: &mut [Column],
        read: impl FnOnce(&[u64], &[usize]),
    ) -> usize {
        let form = if table.by_form[NARROW].len() > 0 { NARROW } else { WIDE };
        table.by_form[form].drain(max_groups, &mut self.state_offsets, |words, state_offsets| {
            // Each key ends where its state begins.
            self.layout.unpack(form, words, state_offsets, &table.dictionary, key_columns);
            read(words, state_offsets);
        });
        if table.len() == 0 {
            table.dictionary = Dictionary::default();
        }
        self.state_offsets.len()
    }
}
