//! A hash table from key columns to a fixed number of state words, and the means to probe it with a batch of rows.
//!
//! An operator may have many tables with the same key columns, such as one for each open window. A [`GroupTable`]
//! therefore holds only the groups, and the operator has a single [`Prober`] with the key layout and the scratch
//! buffers.

use std::ops::Range;

use super::dictionary::Dictionary;
use super::key::{KeyLayout, NARROW, PackedKeys, WIDE};
use super::packed_table::{ABSENT, PackedTable};
use crate::sql::physical::KeyShape;
use crate::types::{Column, keep_if, simd};

/// The number of key forms. A table stores the groups of each form separately.
pub const FORMS: usize = 2;

/// The location of one group in its table. It stays valid until groups are removed from the table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct GroupRef(usize);

impl GroupRef {
    #[inline(always)]
    pub fn new(form: usize, state_offset: usize) -> GroupRef {
        GroupRef(state_offset * FORMS + form)
    }

    #[inline(always)]
    pub fn form(self) -> usize {
        self.0 % FORMS
    }

    #[inline(always)]
    pub fn state_offset(self) -> usize {
        self.0 / FORMS
    }
}

/// Some groups of one table that all have the same key form.
#[derive(Default)]
pub struct GroupList {
    pub form: usize,
    pub state_offsets: Vec<usize>,
}

impl GroupList {
    pub fn len(&self) -> usize {
        self.state_offsets.len()
    }

    /// Keeps the groups for which `is_kept` returns true, given their states. This does not branch on the result.
    #[inline(always)]
    pub fn retain(&mut self, table: &GroupTable, is_kept: impl Fn(&[u64]) -> bool) {
        let words = table.by_form[self.form].words();
        keep_if(&mut self.state_offsets, |state_offset| is_kept(&words[state_offset..]));
    }

    pub fn iter(&self) -> impl Iterator<Item = GroupRef> {
        self.state_offsets.iter().map(|&state_offset| GroupRef::new(self.form, state_offset))
    }
}

/// The groups of one table. Word 0 of each group's state is its row count.
pub struct GroupTable {
    /// One table for each key form, indexed by `NARROW` and `WIDE`.
    by_form: [PackedTable; FORMS],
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
        for (table, empty_table) in self.by_form.iter_mut().zip(empty.by_form) {
            table.reuse_allocation(empty_table);
        }
    }

    /// Removes every group, and keeps the memory of the entries.
    pub fn clear(&mut self) {
        for table in &mut self.by_form {
            table.clear();
        }
        if self.dictionary.bytes() > 0 {
            self.dictionary = Dictionary::default();
        }
    }

    /// Returns the number of groups.
    pub fn len(&self) -> usize {
        self.by_form.iter().map(PackedTable::len).sum()
    }

    /// Returns the maximum number of bytes by which the table would grow to take `additional` keys, if they all have
    /// the same form and the table already contains keys of that form.
    pub fn growth_bytes(&self, additional: usize) -> usize {
        let in_use = self.by_form.iter().filter(|table| table.len() > 0);
        in_use.map(|table| table.growth_bytes(additional)).max().unwrap_or(0)
    }

    /// Returns the groups of one key form.
    #[inline(always)]
    pub fn form(&self, form: usize) -> &PackedTable {
        &self.by_form[form]
    }

    #[inline(always)]
    pub fn form_mut(&mut self, form: usize) -> &mut PackedTable {
        &mut self.by_form[form]
    }

    /// Returns the words from the start of a group's state to the end of the table.
    #[inline(always)]
    pub fn state(&self, group: GroupRef) -> &[u64] {
        &self.by_form[group.form()].words()[group.state_offset()..]
    }

    #[inline(always)]
    pub fn state_mut(&mut self, group: GroupRef) -> &mut [u64] {
        &mut self.by_form[group.form()].words_mut()[group.state_offset()..]
    }

    /// Iterates over the states of all groups.
    pub fn states_mut(&mut self) -> impl Iterator<Item = &mut [u64]> {
        self.by_form.iter_mut().flat_map(PackedTable::entries_mut).map(|(_, state)| state)
    }

    /// Iterates over all groups: the narrow form first, and the oldest group of each form first.
    pub fn groups(&self) -> impl Iterator<Item = GroupRef> {
        self.by_form.iter().enumerate().flat_map(|(form, table)| {
            (0..table.len()).map(move |position| GroupRef::new(form, table.state_offset(position)))
        })
    }

    /// Replaces `list` with the groups at the start of `positions`, which count groups in the order of
    /// [`Self::groups`]. The list ends early where the key form changes.
    pub fn list_groups(&self, positions: Range<usize>, list: &mut GroupList) {
        let narrow_len = self.by_form[NARROW].len();
        let (form, skipped) = if positions.start < narrow_len { (NARROW, 0) } else { (WIDE, narrow_len) };
        let table = &self.by_form[form];
        list.form = form;
        list.state_offsets.clear();
        let positions = positions.start - skipped..(positions.end - skipped).min(table.len());
        list.state_offsets.extend(positions.map(|position| table.state_offset(position)));
    }

    /// Divides all groups into ranges for [`Self::list_groups`], each of one form and at most `max_len` long.
    pub fn ranges(&self, max_len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let narrow_len = self.by_form[NARROW].len();
        [0..narrow_len, narrow_len..self.len()].into_iter().flat_map(move |positions| {
            positions.clone().step_by(max_len).map(move |start| start..(start + max_len).min(positions.end))
        })
    }

    /// Appends one word, which is 0, to the state of every present and future group. This moves the groups.
    pub fn add_state_word(&mut self) {
        for table in &mut self.by_form {
            table.add_state_word();
        }
    }

    /// Returns the part of [`Self::bytes`] that the strings in the keys take.
    pub fn string_bytes(&self) -> usize {
        self.dictionary.bytes()
    }

    /// Returns the number of groups that the table has room for.
    pub fn capacity(&self) -> usize {
        self.by_form.iter().map(PackedTable::capacity).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of::<GroupTable>() + self.by_form.iter().map(PackedTable::bytes).sum::<usize>() + self.dictionary.bytes()
    }
}

/// The result of a probe: some rows of a batch, and the location of the group state that each row belongs to.
pub struct ProbedRows<'a> {
    /// The key form of all the rows.
    pub form: usize,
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
        let words = self.words.get_mut(offset..).unwrap_or_default();
        for (&row, &state_offset) in self.rows.iter().zip(self.state_offsets) {
            if let Some(state) = words.get_mut(state_offset..state_offset + N).and_then(<[u64]>::first_chunk_mut) {
                visit(row as usize, state);
            }
        }
    }
}

/// Returns whether `rows`, which must not be empty, all have the same word. Equal strings may have different words.
fn is_constant(column: &Column, rows: &[u32]) -> bool {
    let first = rows[0] as usize;
    rows.iter().all(|&row| column.words[row as usize] == column.words[first])
        && (!column.has_nulls() || rows.iter().all(|&row| column.nulls[row as usize] == column.nulls[first]))
}

/// Creates, probes and reads the [`GroupTable`]s that have one list of key columns.
#[derive(Clone)]
pub struct Prober {
    pub layout: KeyLayout,
    /// The packed keys of the current batch, indexed by `NARROW` and `WIDE`.
    packed: [PackedKeys; FORMS],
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
            by_form: self.layout.key_words.map(|key_words| PackedTable::new(key_words, state_words)),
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
        mut update: impl FnMut(ProbedRows),
    ) {
        // A key such as the interface's name is often the same for a whole batch, and then needs only one probe.
        let is_one_group = rows.len() > 1 && key_columns.iter().all(|column| is_constant(column, rows));
        self.pack(table, key_columns, if is_one_group { &rows[..1] } else { rows }, true);
        for (form, (table, packed)) in table.by_form.iter_mut().zip(&self.packed).enumerate() {
            if packed.rows.is_empty() {
                continue;
            }
            let (rows, weight) =
                if is_one_group { (rows, weight * rows.len() as u64) } else { (&*packed.rows, weight) };
            table.insert_all(&packed.keys, weight, &mut self.state_offsets);
            self.state_offsets.resize(rows.len(), self.state_offsets[0]);
            update(ProbedRows { form, rows, state_offsets: &self.state_offsets, words: table.words_mut() });
        }
    }

    /// Finds or creates the group of each row, and returns the groups in the order of `rows`. No row count changes.
    pub fn locate(&mut self, table: &mut GroupTable, key_columns: &[&Column], rows: &[u32]) -> Vec<GroupRef> {
        let (Some(&first_row), Some(&last_row)) = (rows.first(), rows.last()) else { return Vec::new() };
        let mut by_row = vec![GroupRef::default(); (last_row - first_row) as usize + 1];
        self.insert(table, key_columns, rows, 0, |probed| {
            for (&row, &state_offset) in probed.rows.iter().zip(probed.state_offsets) {
                by_row[(row - first_row) as usize] = GroupRef::new(probed.form, state_offset);
            }
        });
        rows.iter().map(|&row| by_row[(row - first_row) as usize]).collect()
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
        self.pack(table, key_columns, rows, false);
        for (table, packed) in table.by_form.iter_mut().zip(&self.packed) {
            table.find_all(&packed.keys, &mut self.state_offsets);
            let words = table.words();
            for (&row, &state_offset) in packed.rows.iter().zip(&self.state_offsets) {
                if state_offset != ABSENT {
                    on_match(row, &words[state_offset..]);
                }
            }
        }
    }

    fn pack(&mut self, table: &mut GroupTable, key_columns: &[&Column], rows: &[u32], adds_strings: bool) {
        simd::dispatch(
            #[inline(always)]
            || self.layout.pack(key_columns, rows, &mut table.dictionary, adds_strings, &mut self.packed),
        );
    }

    /// Appends the keys of some groups of one form to `key_columns`.
    pub fn read_keys(&self, table: &GroupTable, form: usize, state_offsets: &[usize], key_columns: &mut [Column]) {
        // Each key ends where its state begins.
        self.layout.unpack(form, table.by_form[form].words(), state_offsets, &table.dictionary, key_columns);
    }

    /// Keeps the groups for which `is_kept(form, state)` returns true, and frees the memory of the other groups and of
    /// their strings. The function sees the groups in the order of [`GroupTable::groups`]. This moves the groups.
    pub fn retain(&self, table: &mut GroupTable, mut is_kept: impl FnMut(usize, &mut [u64]) -> bool) {
        table.by_form[NARROW].retain(|_, state| is_kept(NARROW, state));

        let old_dictionary = std::mem::take(&mut table.dictionary);
        table.by_form[WIDE].retain(|key, state| {
            let is_kept = is_kept(WIDE, state);
            if is_kept {
                self.layout.replace_string_ids(key, |id| table.dictionary.copy_from(&old_dictionary, id));
            }
            is_kept
        });
    }
}
