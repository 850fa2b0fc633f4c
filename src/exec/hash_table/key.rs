//! Packs key columns into a fixed number of 64-bit words, and unpacks them again.
//!
//! A key has one of two forms. The *narrow* form gives each column only the bits that its usual values need, so that a
//! pair of IPv4 addresses takes one word. A row that does not fit takes the *wide* form, which can hold anything: an
//! IPv6 address, a NULL, a string or an unusually large number. Equal keys always take the same form, so each form can
//! have a hash table of its own.
//!
//! For example, `GROUP BY srcIP, destIP, destPort` has these layouts:
//!
//! ```text
//! narrow   word 0      srcIP in bits 0 to 31, destIP in bits 32 to 63
//!          word 1      destPort in bits 0 to 15
//!
//! wide     word 0      a 2-bit tag for each column: inline value, byte string or NULL
//!          words 1, 2  srcIP
//!          words 3, 4  destIP
//!          word 5      destPort
//! ```
//!
//! A wide key contains an IPv6 address directly. Any other byte string is replaced by its id in a [`Dictionary`].

use super::dictionary::Dictionary;
use crate::sql::physical::KeyShape;
use crate::types::address::IPV6_BYTES;
use crate::types::{Column, ScalarRef, Type, replace_negative_words};

/// The index of the narrow form in an array that has one element for each key form.
pub const NARROW: usize = 0;
/// The index of the wide form in such an array.
pub const WIDE: usize = 1;

const TAG_BITS: usize = 2;
const TAG_MASK: u64 = (1 << TAG_BITS) - 1;
const TAGS_PER_WORD: usize = 64 / TAG_BITS;
const INLINE_TAG: u64 = 0;
const BYTES_TAG: u64 = 1;
const NULL_TAG: u64 = 2;

/// The bit of a row's flag word that is set if the row does not fit the narrow form. This is the sign bit, so that the
/// flagged rows can be found by a vectorised search for negative words.
const NEEDS_WIDE: u64 = 1 << 63;

/// The position of one column within a key of each form.
#[derive(Clone)]
struct KeyField {
    ty: Type,
    /// The index of the column's word in a narrow key.
    narrow_word: usize,
    /// The position of the column's lowest bit in that word.
    shift: u32,
    /// The bits of a value that the narrow form has room for, before the shift.
    mask: u64,
    /// The index of the column's first word in a wide key.
    wide_word: usize,
}

impl KeyField {
    /// Adds `value_at(i)` to `key_words[i]` for each `i`, and sets [`NEEDS_WIDE`] in `flags[i]` if the value is too
    /// large. With `IS_FIRST`, the old contents of both slices are ignored.
    #[inline(always)]
    fn pack<const IS_FIRST: bool>(&self, value_at: impl Fn(usize) -> i64, key_words: &mut [u64], flags: &mut [u64]) {
        let KeyField { shift, mask, .. } = *self;
        let flags = &mut flags[..key_words.len()];
        for index in 0..key_words.len() {
            let value = value_at(index) as u64;
            let excess_bits = value & !mask;
            key_words[index] = if IS_FIRST { 0 } else { key_words[index] } | value << shift;
            // The sign bit of `x | -x` is set exactly when `x` is not zero.
            flags[index] = if IS_FIRST { 0 } else { flags[index] } | excess_bits | excess_bits.wrapping_neg();
        }
    }
}

/// The location of one column's tag in a wide key.
#[derive(Clone, Copy)]
struct TagPosition {
    word: usize,
    shift: usize,
}

impl TagPosition {
    #[inline(always)]
    fn for_column(column_index: usize) -> TagPosition {
        TagPosition { word: column_index / TAGS_PER_WORD, shift: column_index % TAGS_PER_WORD * TAG_BITS }
    }

    /// Sets the tag in a key whose tag bits are still zero.
    #[inline(always)]
    fn set(self, key: &mut [u64], tag: u64) {
        key[self.word] |= tag << self.shift;
    }

    #[inline(always)]
    fn get(self, key: &[u64]) -> u64 {
        (key[self.word] >> self.shift) & TAG_MASK
    }
}

/// The packed keys of the rows of one batch that take the same form.
#[derive(Clone, Default)]
pub struct PackedKeys {
    /// The words of all the keys, one key after another.
    pub keys: Vec<u64>,
    /// The row that each key came from.
    pub rows: Vec<u32>,
    /// A scratch buffer that holds word 0 of every narrow key, then word 1 of every narrow key, and so on.
    planes: Vec<u64>,
}

/// Describes how a list of key columns is packed in both forms.
#[derive(Clone)]
pub struct KeyLayout {
    fields: Vec<KeyField>,
    /// The number of words in a key, indexed by [`NARROW`] and [`WIDE`].
    pub key_words: [usize; 2],
}

impl KeyLayout {
    pub fn new(shapes: &[KeyShape]) -> KeyLayout {
        let mut fields = Vec::with_capacity(shapes.len());
        let mut narrow_word = 0;
        let mut used_bits = 0;
        // A wide key begins with its tags.
        let mut wide_words = shapes.len().div_ceil(TAGS_PER_WORD).max(1);
        for shape in shapes {
            let bits = u32::from(shape.bits);
            // A column never spans two words of a narrow key.
            if used_bits + bits > u64::BITS {
                narrow_word += 1;
                used_bits = 0;
            }
            fields.push(KeyField {
                ty: shape.ty,
                narrow_word,
                shift: used_bits % u64::BITS,
                mask: !u64::MAX.unbounded_shl(bits),
                wide_word: wide_words,
            });
            used_bits += bits;
            wide_words += if shape.ty == Type::Address { 2 } else { 1 };
        }
        KeyLayout { fields, key_words: [narrow_word + 1, wide_words] }
    }

    pub fn column_count(&self) -> usize {
        self.fields.len()
    }

    /// Returns the types of the key columns.
    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.fields.iter().map(|field| field.ty)
    }

    /// Returns the number of words in a wide key, which is the largest that a key can be.
    pub fn wide_key_words(&self) -> usize {
        self.key_words[WIDE]
    }

    /// Packs the keys of `rows`, which must be in ascending order, into `packed[NARROW]` and `packed[WIDE]`.
    ///
    /// The packed keys are in no particular order. New strings are added to `dictionary` if `adds_strings` is set.
    #[inline(always)]
    pub fn pack(
        &self,
        columns: &[&Column],
        rows: &[u32],
        dictionary: &mut Dictionary,
        adds_strings: bool,
        packed: &mut [PackedKeys; 2],
    ) {
        let [narrow, wide] = packed;
        // The wide form has no planes, so that buffer holds the flags.
        let flags = &mut wide.planes;
        self.pack_narrow(columns, rows, narrow, flags);
        self.remove_wide_rows(narrow, flags, &mut wide.rows);
        self.pack_wide(columns, dictionary, adds_strings, wide);
    }

    /// Packs every row in the narrow form. Fills `flags` with one word for each row, in which [`NEEDS_WIDE`] is set if
    /// the row does not fit.
    #[inline(always)]
    fn pack_narrow(&self, columns: &[&Column], rows: &[u32], narrow: &mut PackedKeys, flags: &mut Vec<u64>) {
        let key_words = self.key_words[NARROW];
        flags.resize(rows.len(), 0);

        // Each word of the keys is first built in a contiguous plane, so that the loops are vectorised. Keys of one
        // word have only one plane, which can be built in place.
        let planes = if key_words == 1 { &mut narrow.keys } else { &mut narrow.planes };
        planes.resize(rows.len() * key_words, 0);
        // The first column overwrites the flags and the first plane.
        planes[if columns.is_empty() { 0 } else { rows.len() }..].fill(0);
        if columns.is_empty() {
            flags.fill(0);
        }
        for (column_index, (column, field)) in columns.iter().zip(&self.fields).enumerate() {
            let plane = &mut planes[field.narrow_word * rows.len()..][..rows.len()];
            match (rows.first(), rows.last()) {
                // The rows are consecutive, so the values can be read as a slice.
                (Some(&first), Some(&last)) if (last - first) as usize == rows.len() - 1 => {
                    let values = &column.words[first as usize..][..rows.len()];
                    match column_index {
                        0 => field.pack::<true>(|index| values[index], plane, flags),
                        _ => field.pack::<false>(|index| values[index], plane, flags),
                    }
                }
                _ => {
                    let values = &column.words[..];
                    match column_index {
                        0 => field.pack::<true>(|index| values[rows[index] as usize], plane, flags),
                        _ => field.pack::<false>(|index| values[rows[index] as usize], plane, flags),
                    }
                }
            }
            if column.has_nulls() {
                for (flag, &row) in flags.iter_mut().zip(rows) {
                    *flag |= NEEDS_WIDE * u64::from(column.nulls[row as usize]);
                }
            }
        }

        // Interleave the planes into keys. The loop for two planes can be vectorised.
        if key_words == 2 {
            narrow.keys.resize(2 * rows.len(), 0);
            let (first_words, second_words) = narrow.planes.split_at(rows.len());
            for (key, (&first, &second)) in
                narrow.keys.as_chunks_mut().0.iter_mut().zip(first_words.iter().zip(second_words))
            {
                *key = [first, second];
            }
        } else if key_words > 2 {
            narrow.keys.resize(rows.len() * key_words, 0);
            for (word, plane) in narrow.planes.chunks(rows.len().max(1)).enumerate() {
                for (key, &value) in narrow.keys.chunks_exact_mut(key_words).zip(plane) {
                    key[word] = value;
                }
            }
        }
        narrow.rows.clear();
        narrow.rows.extend_from_slice(rows);
    }

    /// Removes the rows that are flagged with [`NEEDS_WIDE`] from `narrow`, and replaces `wide_rows` with them.
    #[inline(always)]
    fn remove_wide_rows(&self, narrow: &mut PackedKeys, flags: &mut [u64], wide_rows: &mut Vec<u32>) {
        let key_words = self.key_words[NARROW];

        // First collect the indexes in `narrow` of the flagged rows. The flags themselves are left unchanged.
        wide_rows.clear();
        replace_negative_words(bytemuck::cast_slice_mut(flags), |index, flag| {
            wide_rows.push(index as u32);
            flag
        });

        // Then replace each index with its row. The last narrow key fills each gap, so the cost depends only on the
        // number of wide rows. The gaps are filled from the back, so the key that moves is never itself flagged.
        for entry in wide_rows.iter_mut().rev() {
            let gap = *entry as usize;
            let last = narrow.rows.len() - 1;
            for word in 0..key_words {
                narrow.keys[gap * key_words + word] = narrow.keys[last * key_words + word];
            }
            *entry = narrow.rows.swap_remove(gap);
        }
        narrow.keys.truncate(narrow.rows.len() * key_words);
    }

    /// Packs the rows in `wide.rows` into `wide.keys`.
    fn pack_wide(&self, columns: &[&Column], dictionary: &mut Dictionary, adds_strings: bool, wide: &mut PackedKeys) {
        wide.keys.clear();
        wide.keys.resize(wide.rows.len() * self.key_words[WIDE], 0);
        for (column_index, (column, field)) in columns.iter().zip(&self.fields).enumerate() {
            let offset = field.wide_word;
            let tag_position = TagPosition::for_column(column_index);
            let is_address = field.ty == Type::Address;
            let words = &column.words[..];
            let heap = &column.heap[..];
            for (key, &row) in wide.keys.chunks_exact_mut(self.key_words[WIDE]).zip(&wide.rows) {
                // Nearly all wide keys are wide because of an IPv6 address, so that case has a fast path.
                if let Some(address) = Column::heap_array::<IPV6_BYTES>(heap, words[row as usize])
                    && is_address
                {
                    [key[offset], key[offset + 1]] = bytemuck::cast(*address);
                    tag_position.set(key, BYTES_TAG);
                    continue;
                }
                let tag = match column.scalar(row as usize) {
                    ScalarRef::Null => NULL_TAG,
                    ScalarRef::Inline(word) => {
                        key[offset] = word as u64;
                        INLINE_TAG
                    }
                    // `pack_strings` writes the string's id.
                    ScalarRef::Bytes(_) => BYTES_TAG,
                };
                tag_position.set(key, tag);
            }
            if field.ty.may_hold_bytes() && !is_address {
                self.pack_strings(column, offset, dictionary, adds_strings, wide);
            }
        }
    }

    /// Writes the dictionary id of each byte string in `column` to the word at `offset` of its wide key.
    fn pack_strings(
        &self,
        column: &Column,
        offset: usize,
        dictionary: &mut Dictionary,
        adds_strings: bool,
        wide: &mut PackedKeys,
    ) {
        let PackedKeys { keys, rows, .. } = wide;
        let key_words = self.key_words[WIDE];
        let words = &column.words[..];
        let word_at = |index: usize| words[rows[index] as usize];
        let string_indexes = (0..rows.len()).filter(|&index| word_at(index) < 0);

        // Consecutive rows often refer to the same string, for example when it comes from a lookup table. Only the
        // first row of such a run is looked up in the dictionary, and the others copy the id from the key before them.
        let repeats_previous = |&index: &usize| index > 0 && word_at(index) == word_at(index - 1);
        let run_starts = string_indexes.clone().filter(|index| !repeats_previous(index));
        let strings = run_starts.map(|index| (column.heap_slice(word_at(index)), index));
        dictionary.look_up_all(strings, adds_strings, |id, index| keys[index * key_words + offset] = id);
        for index in string_indexes.filter(repeats_previous) {
            keys[index * key_words + offset] = keys[(index - 1) * key_words + offset];
        }
    }

    /// Replaces the id of each string in a wide key with `replace(id)`.
    pub fn replace_string_ids(&self, key: &mut [u64], mut replace: impl FnMut(u64) -> u64) {
        for (column_index, field) in self.fields.iter().enumerate() {
            if field.ty != Type::Address && TagPosition::for_column(column_index).get(key) == BYTES_TAG {
                key[field.wide_word] = replace(key[field.wide_word]);
            }
        }
    }

    /// Appends keys of one `form` to `columns`. Each key occupies the words just before one of the offsets in
    /// `key_ends`.
    pub fn unpack(
        &self,
        form: usize,
        words: &[u64],
        key_ends: &[usize],
        dictionary: &Dictionary,
        columns: &mut [Column],
    ) {
        let keys = key_ends.iter().map(|&end| &words[end - self.key_words[form]..end]);
        for (column_index, (column, field)) in columns.iter_mut().zip(&self.fields).enumerate() {
            if form == NARROW {
                let values = keys.clone().map(|key| ((key[field.narrow_word] >> field.shift) & field.mask) as i64);
                column.words.extend(values);
                if column.has_nulls() {
                    column.nulls.resize(column.len(), false);
                }
            } else {
                unpack_wide_column(keys.clone(), field, TagPosition::for_column(column_index), dictionary, column);
            }
        }
    }
}

/// Appends one field of each wide key to `column`.
fn unpack_wide_column<'a>(
    keys: impl Iterator<Item = &'a [u64]>,
    field: &KeyField,
    tag_position: TagPosition,
    dictionary: &Dictionary,
    column: &mut Column,
) {
    let offset = field.wide_word;
    let mut previous_string_id = None;
    for key in keys {
        let tag = tag_position.get(key);
        let string_id = (tag == BYTES_TAG && field.ty != Type::Address).then(|| key[offset]);
        match (tag, string_id) {
            // A string that repeats the previous row's shares its bytes.
            (_, Some(_)) if string_id == previous_string_id => column.repeat_last(),
            (_, Some(id)) => column.push(ScalarRef::Bytes(dictionary.get(id))),
            // A byte string with no id is an IPv6 address.
            (BYTES_TAG, None) => column.push(ScalarRef::Bytes(bytemuck::cast_slice(&key[offset..offset + 2]))),
            (NULL_TAG, None) => column.push(ScalarRef::Null),
            _ => column.push(ScalarRef::Inline(key[offset] as i64)),
        }
        previous_string_id = string_id;
    }
}
