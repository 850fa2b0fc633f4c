//! A table of groups with their aggregate states, and the operations that every aggregating operator needs on it.

use super::aggregates::{Aggregates, RowKind};
use super::pruned_state::Pruning;
use super::state_arena::StateArena;
use crate::exec::hash_table::{FORMS, GroupList, GroupTable, ProbedRows, Prober};
use crate::sql::physical::KeyShape;
use crate::types::{Column, Type};

/// The groups of one window, or the long-lived groups of one operator.
pub struct Groups {
    pub table: GroupTable,
    pub arena: StateArena,
    /// Present once the groups have been pruned. Each state then has one more word.
    pub(super) pruning: Option<Box<Pruning>>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_pruned(&self) -> bool {
        self.pruning.is_some()
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.arena.bytes() + self.pruning.as_ref().map_or(0, |pruning| pruning.bytes())
    }

    /// Returns the size of the key strings and the heap states, which a limit on the number of groups does not bound.
    pub fn variable_bytes(&self) -> usize {
        self.table.string_bytes() + self.arena.bytes()
    }

    /// Returns the number of bytes by which `incoming_rows` more rows may grow the groups.
    pub fn growth_bytes(&self, incoming_rows: usize) -> usize {
        // Heap states and strings grow by doubling.
        self.table.growth_bytes(incoming_rows) + self.variable_bytes()
    }

    /// Returns whether the heap states take more memory than the table does.
    pub fn is_mostly_heap_states(&self) -> bool {
        self.arena.bytes() > self.table.bytes()
    }

    /// Removes every group, and keeps the table's memory. The groups must not have been pruned.
    pub fn clear(&mut self) {
        self.table.clear();
        self.arena = StateArena::default();
    }
}

/// Adds rows to, and reads rows from, the [`Groups`] that have one list of keys and aggregates.
///
/// The `columns` of each method start with the keys, and continue with the arguments, the partial states or the
/// results.
pub struct Grouper {
    pub prober: Prober,
    pub aggregates: Aggregates,
    /// The number of words in a group's state: those of the aggregates, followed by any that the operator uses.
    pub(super) state_words: usize,
    /// The buffer for the rows that pass an admission filter.
    admitted_rows: Vec<u32>,
}

impl Grouper {
    /// Each group gets `extra_words` words for the operator's own use, from [`Aggregates::state_words`] on.
    pub fn new(keys: &[KeyShape], aggregates: Aggregates, extra_words: usize) -> Grouper {
        let state_words = aggregates.state_words() + extra_words;
        Grouper { prober: Prober::new(keys), aggregates, state_words, admitted_rows: Vec::new() }
    }

    pub fn key_count(&self) -> usize {
        self.prober.layout.column_count()
    }

    /// Returns the types of the keys, followed by the types of the partial states or of the results.
    pub fn column_types(&self, is_partial: bool) -> Vec<Type> {
        let mut types: Vec<Type> = self.prober.layout.types().collect();
        if is_partial {
            types.extend(&self.aggregates.partial_types);
        } else {
            types.extend(self.aggregates.result_types());
        }
        types
    }

    pub fn new_groups(&self) -> Groups {
        Groups { table: self.prober.new_table(self.state_words), arena: StateArena::default(), pruning: None }
    }

    /// Adds rows to their groups. `rows` must be in ascending order.
    pub fn add(&mut self, groups: &mut Groups, columns: &[&Column], rows: &[u32], kind: RowKind) {
        let value_columns = &columns[self.key_count()..];
        self.probe(groups, columns, rows, kind, |mut probed, aggregates, arena| {
            aggregates.add(&mut probed, value_columns, kind, arena);
        });
    }

    /// Finds or creates the group of each row, and leaves it to `add` to call [`Aggregates::add`].
    ///
    /// If the groups have been pruned, the rows that the admission filter rejects are left out.
    pub fn probe(
        &mut self,
        groups: &mut Groups,
        columns: &[&Column],
        rows: &[u32],
        kind: RowKind,
        mut add: impl FnMut(ProbedRows, &Aggregates, &mut StateArena),
    ) {
        let Groups { table, arena, pruning } = groups;
        let key_columns = &columns[..self.key_count()];
        if let Some(pruning) = pruning {
            pruning.admit(&mut self.prober, table, columns, rows, kind, &mut self.admitted_rows);
        }
        let rows = if pruning.is_some() { &self.admitted_rows } else { rows };
        let old_lens: [usize; FORMS] = std::array::from_fn(|form| table.form(form).len());
        self.prober
            .insert(table, key_columns, rows, kind.probe_weight(), |probed| add(probed, &self.aggregates, arena));
        if let Some(pruning) = pruning {
            pruning.mark_new_groups(table, old_lens);
        }
    }

    /// Appends the keys and the partial states of some groups to `columns`.
    pub fn write_partials(&self, groups: &Groups, form: usize, state_offsets: &[usize], columns: &mut [Column]) {
        let (key_columns, state_columns) = columns.split_at_mut(self.key_count());
        self.prober.read_keys(&groups.table, form, state_offsets, key_columns);
        self.aggregates.write_partials(groups.table.form(form).words(), state_offsets, &groups.arena, state_columns);
    }

    /// Appends the keys and the results of some groups to `columns`.
    pub fn write_results(&self, groups: &Groups, form: usize, state_offsets: &[usize], columns: &mut [Column]) {
        let (key_columns, result_columns) = columns.split_at_mut(self.key_count());
        let words = groups.table.form(form).words();
        self.prober.read_keys(&groups.table, form, state_offsets, key_columns);
        self.aggregates.finish(words, state_offsets, &groups.arena, &mut *result_columns);
        if let Some(pruning) = &groups.pruning {
            let max_missing_rows = state_offsets.iter().map(|&offset| pruning.max_missing_weight(&words[offset..]));
            self.aggregates.widen_margins(result_columns, max_missing_rows);
        }
    }

    /// Calls [`Self::write_partials`] if `is_partial` is set, or else [`Self::write_results`].
    pub fn write(&self, groups: &Groups, list: &GroupList, is_partial: bool, columns: &mut [Column]) {
        if is_partial {
            self.write_partials(groups, list.form, &list.state_offsets, columns);
        } else {
            self.write_results(groups, list.form, &list.state_offsets, columns);
        }
    }

    /// Keeps the groups for which `is_kept(form, state, arena)` returns true, and frees the others. This moves the
    /// groups.
    pub fn retain(&self, groups: &mut Groups, mut is_kept: impl FnMut(usize, &[u64], &StateArena) -> bool) {
        let mut old_arena = std::mem::take(&mut groups.arena);
        let has_heap_states = old_arena.bytes() > 0;
        self.prober.retain(&mut groups.table, |form, state| {
            let is_kept = is_kept(form, state, &old_arena);
            if has_heap_states && is_kept {
                self.aggregates.move_heap_states(state, &mut old_arena, &mut groups.arena);
            }
            is_kept
        });
    }
}
