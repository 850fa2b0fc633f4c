//! A table from key columns to words of state: the slots of both key forms, and their strings.

use super::dictionary::Dictionary;
use super::key::{Layout, NARROW, Packed, WIDE};
use super::slots::{ABSENT, Slots};
use crate::sql::physical::KeyShape;
use crate::types::{Column, simd};

/// What an operator needs to use any of its tables: the key layout, and room for one batch.
pub struct Prober {
    pub layout: Layout,
    packed: [Packed; 2],
    states: Vec<usize>,
}

/// Some rows of a batch, and where in `words` the state of each one's key begins.
pub struct Hits<'a> {
    pub rows: &'a [u32],
    pub states: &'a [usize],
    pub words: &'a mut [u64],
}

impl Hits<'_> {
    /// Visits each row with the `N` words at `offset` of its state.
    #[inline(always)]
    pub fn each<const N: usize>(&mut self, offset: usize, mut visit: impl FnMut(usize, &mut [u64; N])) {
        for (&row, &state) in self.rows.iter().zip(self.states) {
            if let Some(words) = self.words[state + offset..].first_chunk_mut() {
                visit(row as usize, words);
            }
        }
    }
}

pub struct GroupTable {
    forms: [Slots; 2],
    dictionary: Dictionary,
}

impl Prober {
    pub fn new(keys: &[KeyShape]) -> Prober {
        Prober { layout: Layout::new(keys), packed: Default::default(), states: Vec::new() }
    }

    /// An empty table. The first word of state is the table's own count of each key's rows.
    pub fn table(&self, state_words: usize) -> GroupTable {
        GroupTable {
            forms: self.layout.words.map(|words| Slots::new(words, state_words)),
            dictionary: Dictionary::default(),
        }
    }

    /// Adds the rows' keys, each row counting `weight`, and passes their states to `update`.
    pub fn insert(
        &mut self,
        table: &mut GroupTable,
        keys: &[&Column],
        rows: &[u32],
        weight: u64,
        update: impl FnMut(Hits),
    ) {
        self.visit(table, keys, rows, |slots, keys, states| slots.insert(keys, weight, states), update);
    }

    /// Passes each row whose key is there to `found`, with the words from its state on.
    pub fn find(&mut self, table: &mut GroupTable, keys: &[&Column], rows: &[u32], mut found: impl FnMut(u32, &[u64])) {
        self.visit(table, keys, rows, Slots::find, |hits| {
            let present = hits.rows.iter().zip(hits.states).filter(|(_, state)| **state != ABSENT);
            present.for_each(|(&row, &state)| found(row, &hits.words[state..]));
        });
    }

    fn visit(
        &mut self,
        table: &mut GroupTable,
        keys: &[&Column],
        rows: &[u32],
        probe: impl Fn(&mut Slots, &[u64], &mut Vec<usize>),
        mut visit: impl FnMut(Hits),
    ) {
        simd::widened(
            #[inline(always)]
            || self.layout.pack(keys, rows, &mut table.dictionary, &mut self.packed),
        );
        for (slots, packed) in table.forms.iter_mut().zip(&self.packed).filter(|(_, packed)| !packed.rows.is_empty()) {
            probe(slots, &packed.keys, &mut self.states);
            visit(Hits { rows: &packed.rows, states: &self.states, words: slots.words_mut() });
        }
    }

    /// Takes up to `most` keys out of the table into the empty `keys`, and passes their states to `read`.
    pub fn drain(
        &mut self,
        table: &mut GroupTable,
        most: usize,
        keys: &mut [Column],
        read: impl FnOnce(&[u64], &[usize]),
    ) -> usize {
        let form = if table.forms[NARROW].len() > 0 { NARROW } else { WIDE };
        table.forms[form].drain(most, &mut self.states, |words, states| {
            self.layout.unpack(form, words, states, &table.dictionary, keys);
            read(words, states);
        });
        if table.len() == 0 {
            table.dictionary = Dictionary::default();
        }
        self.states.len()
    }
}

impl GroupTable {
    /// Makes room for this many more keys of the usual form.
    pub fn reserve(&mut self, more: usize) {
        self.forms[NARROW].reserve(more);
    }

    /// Moves into the room of an emptied table from the same prober, and so need not grow to its size.
    pub fn take_room_of(&mut self, empty: GroupTable) {
        self.forms.iter_mut().zip(empty.forms).for_each(|(own, empty)| own.take_room_of(empty));
    }

    pub fn clear(&mut self) {
        self.forms.iter_mut().for_each(Slots::clear);
        self.dictionary = Dictionary::default();
    }

    pub fn len(&self) -> usize {
        self.forms.iter().map(Slots::len).sum()
    }

    /// The most that it would add to make room for `more` keys of one form.
    pub fn growth_bytes(&self, more: usize) -> usize {
        self.forms.iter().filter(|slots| slots.len() > 0).map(|slots| slots.growth_bytes(more)).max().unwrap_or(0)
    }

    pub fn states(&self) -> impl Iterator<Item = &[u64]> {
        self.forms.iter().flat_map(Slots::states)
    }

    pub fn string_bytes(&self) -> usize {
        self.dictionary.bytes()
    }

    pub fn capacity(&self) -> usize {
        self.forms.iter().map(Slots::capacity).sum()
    }

    pub fn bytes(&self) -> usize {
        size_of::<GroupTable>() + self.forms.iter().map(Slots::bytes).sum::<usize>() + self.dictionary.bytes()
    }
}
