//! A column of values of one type.

use super::value::{ScalarRef, Type, word_to_float};

const LENGTH_BITS: u32 = 24;
/// In place of a length, this says that the length is in the word before the bytes.
const HUGE: usize = (1 << LENGTH_BITS) - 1;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Column {
    pub ty: Type,
    /// One word a row. NULL's word is 0, so sums and filters need not look at `nulls`. In a type
    /// that may be long, a negative word refers to `heap`.
    pub words: Vec<i64>,
    /// Empty while no row is NULL.
    pub nulls: Vec<bool>,
    pub heap: Vec<u8>,
}

impl Column {
    pub fn new(ty: Type) -> Column {
        Column { ty, ..Column::default() }
    }

    /// A number's value, whether it is an integer or a float.
    #[inline]
    pub fn number(&self, row: usize) -> f64 {
        if self.ty == Type::Float { word_to_float(self.words[row]) } else { self.words[row] as f64 }
    }

    /// Its cell, but a whole float as the integer that it equals, so that the two hash alike.
    #[inline]
    pub fn cell_by_value(&self, row: usize) -> ScalarRef<'_> {
        let is_whole =
            self.ty == Type::Float && !self.is_null(row) && self.number(row) == self.number(row) as i64 as f64;
        if is_whole && self.number(row) < i64::MAX as f64 {
            ScalarRef::Word(self.number(row) as i64)
        } else {
            self.cell(row)
        }
    }

    /// Empties the column and keeps its memory.
    pub fn reset(&mut self, ty: Type) {
        self.ty = ty;
        self.words.clear();
        self.nulls.clear();
        self.heap.clear();
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn bytes(&self) -> usize {
        self.words.capacity() * size_of::<i64>() + self.nulls.capacity() + self.heap.capacity()
    }

    #[inline]
    pub fn has_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row).is_some_and(|&null| null)
    }

    #[inline]
    pub fn cell(&self, row: usize) -> ScalarRef<'_> {
        let word = self.words[row];
        if self.is_null(row) {
            ScalarRef::Null
        } else if word < 0 && self.ty.may_be_long() {
            ScalarRef::Long(self.long(word))
        } else {
            ScalarRef::Word(word)
        }
    }

    /// The bytes that a negative word refers to.
    #[inline]
    pub fn long(&self, word: i64) -> &[u8] {
        let offset = ((word & i64::MAX) >> LENGTH_BITS) as usize;
        let length = match word as usize & HUGE {
            HUGE => self.heap[..offset].last_chunk().map_or(0, |length| u64::from_le_bytes(*length) as usize),
            length => length,
        };
        &self.heap[offset..offset + length]
    }

    /// The bytes that a word refers to in a heap of values of this length, if it is negative.
    #[inline(always)]
    pub fn long_of<const N: usize>(heap: &[u8], word: i64) -> Option<&[u8; N]> {
        heap.get(usize::try_from((word as u64 ^ 1 << 63) >> LENGTH_BITS).ok()?..)?.first_chunk()
    }

    /// The word that refers to `length` bytes at `offset` of the heap.
    #[inline]
    pub fn long_word(offset: usize, length: usize) -> i64 {
        i64::MIN | (offset << LENGTH_BITS | length) as i64
    }

    #[inline]
    fn store(heap: &mut Vec<u8>, bytes: &[u8]) -> i64 {
        if bytes.len() >= HUGE {
            heap.extend((bytes.len() as u64).to_le_bytes());
        }
        let word = Self::long_word(heap.len(), bytes.len().min(HUGE));
        heap.extend_from_slice(bytes);
        word
    }

    #[inline]
    fn word_for(&mut self, cell: ScalarRef) -> i64 {
        match cell {
            ScalarRef::Word(word) => word,
            ScalarRef::Long(bytes) => Self::store(&mut self.heap, bytes),
            ScalarRef::Null => 0,
        }
    }

    #[inline]
    pub fn push(&mut self, cell: ScalarRef) {
        if cell == ScalarRef::Null || self.has_nulls() {
            self.nulls.resize(self.len(), false);
            self.nulls.push(cell == ScalarRef::Null);
        }
        let word = self.word_for(cell);
        self.words.push(word);
    }

    /// Pushes the last row's value again, with no copy of its bytes.
    #[inline]
    pub fn push_again(&mut self) {
        self.words.extend(self.words.last().copied());
        self.nulls.extend(self.nulls.last().copied());
    }

    #[inline]
    pub fn set(&mut self, row: usize, cell: ScalarRef) {
        if cell == ScalarRef::Null || self.has_nulls() {
            self.nulls.resize(self.len(), false);
            self.nulls[row] = cell == ScalarRef::Null;
        }
        self.words[row] = self.word_for(cell);
    }

    /// Visits the rows that have long values. A kernel can thus treat all as words, and then put these few right.
    #[inline(always)]
    pub fn each_long(&self, mut visit: impl FnMut(usize)) {
        for (block, words) in self.words.chunks(64).enumerate().take_while(|_| self.ty.may_be_long()) {
            let mut negative = signs(words);
            while negative != 0 {
                visit(block * 64 + take_bit(&mut negative));
            }
        }
    }

    /// Replaces the content.
    #[inline(always)]
    pub fn fill(&mut self, ty: Type, values: impl Iterator<Item = Option<i64>> + Clone) {
        self.reset(ty);
        self.extend(values);
    }

    /// The values are read a second time only if the column then has a NULL.
    #[inline(always)]
    pub fn extend(&mut self, values: impl Iterator<Item = Option<i64>> + Clone) {
        let (first, mut any_null) = (self.len(), self.has_nulls());
        self.words.extend(values.clone().map(|value| {
            any_null |= value.is_none();
            value.unwrap_or(0)
        }));
        if any_null {
            self.nulls.resize(first, false);
            self.nulls.extend(values.map(|value| value.is_none()));
        }
    }

    /// Replaces the content with words, each with whether it is there. It suits a column that often has NULLs.
    #[inline(always)]
    pub fn fill_masked(&mut self, ty: Type, values: impl ExactSizeIterator<Item = (i64, bool)>) {
        self.ty = ty;
        self.heap.clear();
        self.words.resize(values.len(), 0);
        self.nulls.resize(values.len(), false);
        let mut are_all_there = true;
        for ((word, null), (value, is_there)) in self.words.iter_mut().zip(&mut self.nulls).zip(values) {
            (*word, *null) = (value & -i64::from(is_there), !is_there);
            are_all_there &= is_there;
        }
        if are_all_there {
            self.nulls.clear();
        }
    }

    /// Makes it `len` words with no NULL, for the caller to overwrite.
    #[inline(always)]
    pub fn overwritten(&mut self, ty: Type, len: usize) -> &mut [i64] {
        self.ty = ty;
        self.nulls.clear();
        self.heap.clear();
        self.words.resize(len, 0);
        &mut self.words[..len]
    }

    /// Makes NULL every row that is NULL in another column of the same length.
    #[inline(always)]
    pub fn take_nulls_of(&mut self, other: &Column) {
        if other.has_nulls() {
            let others = &other.nulls[..];
            // Each loop has items of one width, and so is vectorised well.
            if self.has_nulls() {
                self.nulls.iter_mut().zip(others).for_each(|(null, other)| *null |= other);
            } else {
                self.nulls.extend_from_slice(others);
            }
            self.words.iter_mut().zip(others).for_each(|(word, &null)| *word &= i64::from(null) - 1);
        }
    }

    /// Replaces the content with `len` copies of one value.
    pub fn repeat(&mut self, ty: Type, cell: ScalarRef, len: usize) {
        self.reset(ty);
        if len > 0 {
            self.push(cell);
            self.words.resize(len, self.words[0]);
            self.nulls.resize(if cell == ScalarRef::Null { len } else { 0 }, true);
        }
    }

    /// Appends the given rows of another column of this type.
    pub fn append(&mut self, source: &Column, rows: &[u32]) {
        let first = self.len();
        let words = &source.words[..];
        match consecutive(rows) {
            Some(run) => self.words.extend_from_slice(&words[run]),
            None => self.words.extend(rows.iter().map(|&row| words[row as usize])),
        }
        if source.has_nulls() {
            self.nulls.resize(first, false);
            self.nulls.extend(rows.iter().map(|&row| source.nulls[row as usize]));
        } else if self.has_nulls() {
            self.nulls.resize(self.len(), false);
        }
        if !source.heap.is_empty() {
            // A join repeats one row for each of its partners, and a sketch in it is large.
            let mut last = (0, 0);
            mend_negative(&mut self.words[first..], |_, word| {
                if word != last.0 {
                    last = (word, Self::store(&mut self.heap, source.long(word)));
                }
                last.1
            });
        }
    }
}

/// The rows as a range, if each is the one after the last.
#[inline(always)]
fn consecutive(rows: &[u32]) -> Option<std::ops::Range<usize>> {
    let (&first, &last) = rows.first().zip(rows.last())?;
    let is_run = last.wrapping_sub(first) as usize == rows.len() - 1
        && rows.iter().zip(first..).fold(true, |all, (&row, expected)| all & (row == expected));
    is_run.then_some(first as usize..last as usize + 1)
}

/// A bit for each of up to 64 words, set where it is negative.
#[inline(always)]
fn signs(words: &[i64]) -> u64 {
    let signs =
        |words: &[i64]| words.iter().enumerate().fold(0u64, |bits, (at, &word)| bits | u64::from(word < 0) << at);
    // A length that is known lets the loop be unrolled into vector instructions.
    words.first_chunk::<64>().map_or_else(|| signs(words), |all| signs(all))
}

/// Clears the lowest bit that is set, and gives its place.
#[inline(always)]
fn take_bit(bits: &mut u64) -> usize {
    let at = bits.trailing_zeros() as usize;
    *bits &= *bits - 1;
    at
}

/// Replaces each negative word, given its place and itself.
///
/// Such words are the few long values among many short ones. They are found 64 at a time with no
/// branch on each, since that branch would be mispredicted.
#[inline(always)]
pub fn mend_negative(words: &mut [i64], mut mend: impl FnMut(usize, i64) -> i64) {
    for (block, words) in words.chunks_mut(64).enumerate() {
        let mut negative = signs(words);
        while negative != 0 {
            let at = take_bit(&mut negative);
            words[at] = mend(block * 64 + at, words[at]);
        }
    }
}
