//! Packs key columns into fixed-width words, and back.
//!
//! A key has two forms. The *narrow* one gives each column only the bits that its usual values
//! need, so that an IPv4 pair is one word. A row that does not fit (IPv6, a NULL, a string, an
//! unusual number) takes the *wide* one, which holds anything. A value always takes the same form.

use super::dictionary::Dictionary;
use crate::sql::physical::KeyShape;
use crate::types::address::IPV6_BYTES;
use crate::types::{Column, ScalarRef, Type, mend_negative};

pub const NARROW: usize = 0;
pub const WIDE: usize = 1;

const TAG_BITS: usize = 2;
const TAGS_PER_WORD: usize = 64 / TAG_BITS;
const LONG_TAG: u64 = 1;
const NULL_TAG: u64 = 2;
/// The bit that marks a row that the narrow form cannot hold.
const MISFIT: u64 = 1 << 63;

struct Place {
    ty: Type,
    narrow_word: usize,
    shift: u32,
    /// The bits that the narrow form has room for.
    mask: u64,
    wide_word: usize,
}

impl Place {
    /// Puts each value into its key's word, and sets [`MISFIT`] where it has too many bits.
    #[inline(always)]
    fn pack(&self, value: impl Fn(usize) -> i64, keys: &mut [u64], excess: &mut [u64]) {
        let (shift, mask, excess) = (self.shift, self.mask, &mut excess[..keys.len()]);
        for at in 0..keys.len() {
            let (value, over) = (value(at) as u64, value(at) as u64 & !mask);
            keys[at] |= value << shift;
            excess[at] |= over | over.wrapping_neg();
        }
    }
}

pub struct Layout {
    places: Vec<Place>,
    /// The words in a key of each form. A wide key begins with its columns' tags.
    pub words: [usize; 2],
}

/// The keys of one form in a batch, and the rows that they came from.
#[derive(Default)]
pub struct Packed {
    pub keys: Vec<u64>,
    pub rows: Vec<u32>,
    planes: Vec<u64>,
}

impl Layout {
    pub fn new(shapes: &[KeyShape]) -> Layout {
        let (mut narrow_word, mut used_bits) = (0, 0);
        let mut wide_words = shapes.len().div_ceil(TAGS_PER_WORD).max(1);
        let mut place = |shape: &KeyShape| {
            let bits = u32::from(shape.bits);
            if used_bits + bits > 64 {
                (narrow_word, used_bits) = (narrow_word + 1, 0);
            }
            let mask = !u64::MAX.unbounded_shl(bits);
            let place = Place { ty: shape.ty, narrow_word, shift: used_bits % 64, mask, wide_word: wide_words };
            used_bits += bits;
            wide_words += if shape.ty == Type::Address { 2 } else { 1 };
            place
        };
        Layout { places: shapes.iter().map(&mut place).collect(), words: [narrow_word + 1, wide_words] }
    }

    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.places.iter().map(|place| place.ty)
    }

    /// Packs the keys of the given rows, which must ascend. The packed ones come in any order.
    #[inline(always)]
    pub fn pack(&self, columns: &[&Column], rows: &[u32], dictionary: &mut Dictionary, packed: &mut [Packed; 2]) {
        let ([narrow, wide], words) = (packed, self.words[NARROW]);
        // The wide keys' room is free until the misfits are known.
        let excess = &mut wide.keys;
        excess.clear();
        excess.resize(rows.len(), 0);
        // Each word of the keys is first built in a run of its own, so that the loops are vectorised.
        let planes = if words == 1 { &mut narrow.keys } else { &mut narrow.planes };
        planes.clear();
        planes.resize(rows.len() * words, 0);
        for (column, place) in columns.iter().zip(&self.places) {
            let plane = &mut planes[place.narrow_word * rows.len()..][..rows.len()];
            match (rows.first(), rows.last()) {
                (Some(&first), Some(&last)) if (last - first) as usize == rows.len() - 1 => {
                    let values = &column.words[first as usize..][..rows.len()];
                    place.pack(|at| values[at], plane, excess);
                }
                _ => {
                    let values = &column.words[..];
                    place.pack(|at| values[rows[at] as usize], plane, excess);
                }
            }
            if column.has_nulls() {
                excess
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(excess, &row)| *excess |= MISFIT * u64::from(column.nulls[row as usize]));
            }
        }
        if words > 1 {
            narrow.keys.resize(rows.len() * words, 0);
            for (word, plane) in narrow.planes.chunks(rows.len().max(1)).enumerate() {
                narrow.keys.chunks_exact_mut(words).zip(plane).for_each(|(key, &value)| key[word] = value);
            }
        }
        wide.rows.clear();
        mend_negative(bytemuck::cast_slice_mut(excess), |at, word| {
            wide.rows.push(at as u32);
            word
        });
        // Each misfit's place goes to the last key, so the cost is that of the few and not of all.
        narrow.rows.clear();
        narrow.rows.extend_from_slice(rows);
        for misfit in wide.rows.iter_mut().rev() {
            let (at, last) = (*misfit as usize, narrow.rows.len() - 1);
            (0..words).for_each(|word| narrow.keys[at * words + word] = narrow.keys[last * words + word]);
            *misfit = narrow.rows.swap_remove(at);
        }
        narrow.keys.truncate(narrow.rows.len() * words);
        self.pack_wide(columns, dictionary, wide);
    }

    fn pack_wide(&self, columns: &[&Column], dictionary: &mut Dictionary, wide: &mut Packed) {
        wide.keys.clear();
        wide.keys.resize(wide.rows.len() * self.words[WIDE], 0);
        for (index, (column, place)) in columns.iter().zip(&self.places).enumerate() {
            let (at, tag_word, tag_shift) = (place.wide_word, index / TAGS_PER_WORD, index % TAGS_PER_WORD * TAG_BITS);
            let (words, heap, is_address) = (&column.words[..], &column.heap[..], place.ty == Type::Address);
            for (key, &row) in wide.keys.chunks_exact_mut(self.words[WIDE]).zip(&wide.rows) {
                // Nearly all wide keys are so for their IPv6 addresses.
                if let Some(address) = Column::long_of::<IPV6_BYTES>(heap, words[row as usize]).filter(|_| is_address) {
                    [key[at], key[at + 1]] = bytemuck::cast(*address);
                    key[tag_word] |= LONG_TAG << tag_shift;
                    continue;
                }
                let tag = match column.cell(row as usize) {
                    ScalarRef::Null => NULL_TAG,
                    ScalarRef::Word(word) => {
                        key[at] = word as u64;
                        0
                    }
                    ScalarRef::Long(_) => LONG_TAG,
                };
                key[tag_word] |= tag << tag_shift;
            }
            if place.ty.may_be_long() && !is_address {
                // Rows in a run often share one string, as when it is from a table, and it is looked up once.
                let (keys, rows, width) = (&mut wide.keys, &wide.rows, self.words[WIDE]);
                let word = |key: usize| words[rows[key] as usize];
                let repeats = |key: &usize| *key > 0 && word(*key) == word(key - 1);
                let with_strings = (0..rows.len()).filter(|&key| word(key) < 0);
                let new = with_strings.clone().filter(|key| !repeats(key)).map(|key| (column.long(word(key)), key));
                dictionary.number(new, |number, key| keys[key * width + at] = number);
                with_strings.filter(repeats).for_each(|key| keys[key * width + at] = keys[(key - 1) * width + at]);
            }
        }
    }

    /// Appends to `columns` the keys of one form that end at the given offsets of `words`.
    pub fn unpack(&self, form: usize, words: &[u64], ends: &[usize], dictionary: &Dictionary, columns: &mut [Column]) {
        let keys = ends.iter().map(|&end| &words[end - self.words[form]..end]);
        for (index, (column, place)) in columns.iter_mut().zip(&self.places).enumerate() {
            if form == NARROW {
                column
                    .words
                    .extend(keys.clone().map(|key| (key[place.narrow_word] >> place.shift & place.mask) as i64));
                continue;
            }
            let (at, mut last_string) = (place.wide_word, None);
            for key in keys.clone() {
                let tag = key[index / TAGS_PER_WORD] >> (index % TAGS_PER_WORD * TAG_BITS) & 3;
                let string = (tag == LONG_TAG && place.ty != Type::Address).then(|| key[at]);
                match (tag, string) {
                    (_, Some(_)) if string == last_string => column.push_again(),
                    (_, Some(number)) => column.push(ScalarRef::Long(dictionary.string(number))),
                    (LONG_TAG, _) => column.push(ScalarRef::Long(bytemuck::cast_slice(&key[at..at + 2]))),
                    (NULL_TAG, _) => column.push(ScalarRef::Null),
                    _ => column.push(ScalarRef::Word(key[at] as i64)),
                }
                last_string = string;
            }
        }
    }
}
