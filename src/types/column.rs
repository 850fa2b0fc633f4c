//! A column: the values of one field for all the rows of a batch.
//!
//! # Layout
//!
//! A column has one `i64` *word* for each row. Most values are stored inline, in the word itself. Strings, IPv6
//! addresses, IPv6 prefixes and sketches are stored in the column's `heap`, and their word is a *heap word* that refers
//! to them. This is an address column with four rows:
//!
//! ```text
//! row  value        nulls  words                           heap
//!  0   192.0.2.1    false  0xc000_0201
//!  1   2001:db8::1  false  (offset 0, length 16)  ------>  20 01 0d b8 ... 00 01
//!  2   NULL         true   0
//!  3   2001:db8::2  false  (offset 16, length 16) ------>  20 01 0d b8 ... 00 02
//! ```
//!
//! A heap word has its sign bit set:
//!
//! ```text
//!  63  62                      24 23              0
//! +---+--------------------------+-----------------+
//! | 1 |   offset in the heap     | length in bytes |
//! +---+--------------------------+-----------------+
//! ```
//!
//! The inline values of a type that [may hold bytes](Type::may_hold_bytes) are never negative, so the sign
//! distinguishes the two cases. In the other types, a negative word is an ordinary value. Several rows may refer to the
//! same bytes.
//!
//! This layout lets a kernel process every row as a plain integer in a vectorised loop, and then correct the few rows
//! that have a heap word.

use std::ops::Range;

use super::value::{ScalarRef, Type, word_to_float};

/// The width of a heap word's length field.
const LENGTH_BITS: u32 = 24;
const LENGTH_MASK: usize = (1 << LENGTH_BITS) - 1;
/// The length field of a value that is too long for the field. The real length is stored in the heap, in the 8 bytes
/// before the value.
const OVERSIZED_LENGTH: usize = LENGTH_MASK;
const SIGN_BIT: u64 = 1 << 63;

/// The number of words whose signs are collected in one `u64`.
const BLOCK_LEN: usize = 64;

/// A sequence of values of one type. The module's documentation describes the layout.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Column {
    pub ty: Type,
    /// One word for each row. The word of a NULL is 0, so sums and filters do not need to read `nulls`.
    pub words: Vec<i64>,
    /// Whether each row is NULL. The vector stays empty until a row is NULL, and from then on is as long as `words`.
    pub nulls: Vec<bool>,
    /// The bytes that the heap words refer to.
    pub heap: Vec<u8>,
}

// Reading.
impl Column {
    pub fn new(ty: Type) -> Column {
        Column { ty, ..Column::default() }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Returns the size of the column's buffers, including their unused capacity.
    pub fn allocated_bytes(&self) -> usize {
        self.words.capacity() * size_of::<i64>() + self.nulls.capacity() + self.heap.capacity()
    }

    /// Returns whether the column may contain a NULL. The result can be true although no row is NULL, for example after
    /// [`Self::set`] has overwritten the only NULL.
    #[inline]
    pub fn has_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row).is_some_and(|&is_null| is_null)
    }

    /// Returns whether every row is certain to have the same value as the first.
    pub fn is_uniform(&self) -> bool {
        fn are_all_equal<T: Copy + PartialEq + bytemuck::NoUninit>(items: &[T]) -> bool {
            let bytes: &[u8] = bytemuck::cast_slice(items);
            items.len() < 2 || bytes[size_of::<T>()..] == bytes[..bytes.len() - size_of::<T>()]
        }
        are_all_equal(&self.words) && are_all_equal(&self.nulls)
    }

    /// Returns the value of a row.
    #[inline]
    pub fn scalar(&self, row: usize) -> ScalarRef<'_> {
        let word = self.words[row];
        if self.is_null(row) {
            ScalarRef::Null
        } else if word < 0 && self.ty.may_hold_bytes() {
            ScalarRef::Bytes(self.heap_slice(word))
        } else {
            ScalarRef::Inline(word)
        }
    }

    /// Returns the value of a row in a form in which equal numbers hash alike: a float such as 3.0 becomes the
    /// integer 3. All other values are returned unchanged.
    #[inline]
    pub fn canonical_scalar(&self, row: usize) -> ScalarRef<'_> {
        self.scalar(row).canonical(self.ty)
    }

    /// Returns the value of a row of an integer or float column as a float. A NULL is returned as 0.
    #[inline]
    pub fn f64_at(&self, row: usize) -> f64 {
        if self.ty == Type::Float { word_to_float(self.words[row]) } else { self.words[row] as f64 }
    }

    /// Calls `visit` with the index of each row that has a heap word.
    #[inline(always)]
    pub fn for_each_heap_row(&self, mut visit: impl FnMut(usize)) {
        if !self.ty.may_hold_bytes() {
            return;
        }
        for (block, words) in self.words.chunks(BLOCK_LEN).enumerate() {
            let mut negative = sign_bits(words);
            while negative != 0 {
                visit(block * BLOCK_LEN + pop_lowest_bit(&mut negative));
            }
        }
    }
}

// Heap words.
impl Column {
    /// Returns the heap word that refers to `length` bytes at `offset` in the heap.
    #[inline]
    pub fn heap_word(offset: usize, length: usize) -> i64 {
        i64::MIN | (offset << LENGTH_BITS | length) as i64
    }

    /// Returns the bytes that a heap word refers to.
    #[inline]
    pub fn heap_slice(&self, word: i64) -> &[u8] {
        let offset = ((word & i64::MAX) >> LENGTH_BITS) as usize;
        let length = match word as usize & LENGTH_MASK {
            OVERSIZED_LENGTH => {
                self.heap[..offset].last_chunk().map_or(0, |length| u64::from_le_bytes(*length) as usize)
            }
            length => length,
        };
        &self.heap[offset..offset + length]
    }

    /// Returns the `N` bytes that a heap word refers to, or `None` if the word is inline.
    ///
    /// This is a fast path for values of a known length, such as IPv6 addresses. It ignores the word's length field.
    #[inline(always)]
    pub fn heap_array<const N: usize>(heap: &[u8], word: i64) -> Option<&[u8; N]> {
        // Flipping the sign bit turns an inline word into an offset beyond any heap, so the bounds check rejects it.
        let offset = usize::try_from((word as u64 ^ SIGN_BIT) >> LENGTH_BITS).ok()?;
        heap.get(offset..)?.first_chunk()
    }

    /// Appends `bytes` to `heap`, and returns their heap word.
    #[inline]
    fn store_in_heap(heap: &mut Vec<u8>, bytes: &[u8]) -> i64 {
        if bytes.len() >= OVERSIZED_LENGTH {
            heap.extend((bytes.len() as u64).to_le_bytes());
        }
        let word = Self::heap_word(heap.len(), bytes.len().min(OVERSIZED_LENGTH));
        heap.extend_from_slice(bytes);
        word
    }

    /// Returns the word for a value, after copying the value to the heap if it is not inline.
    #[inline]
    fn store(&mut self, value: ScalarRef) -> i64 {
        match value {
            ScalarRef::Inline(word) => word,
            ScalarRef::Bytes(bytes) => Self::store_in_heap(&mut self.heap, bytes),
            ScalarRef::Null => 0,
        }
    }
}

// Writing.
impl Column {
    /// Removes all rows and sets the type. The buffers keep their capacity.
    pub fn reset(&mut self, ty: Type) {
        self.ty = ty;
        self.words.clear();
        self.nulls.clear();
        self.heap.clear();
    }

    #[inline]
    pub fn push(&mut self, value: ScalarRef) {
        if value == ScalarRef::Null || self.has_nulls() {
            self.nulls.resize(self.len(), false);
            self.nulls.push(value == ScalarRef::Null);
        }
        let word = self.store(value);
        self.words.push(word);
    }

    /// Appends the value of the last row again, without copying its bytes. An empty column stays empty.
    #[inline]
    pub fn repeat_last(&mut self) {
        self.words.extend(self.words.last().copied());
        self.nulls.extend(self.nulls.last().copied());
    }

    /// Overwrites the value of a row. The bytes of the old value stay in the heap until the column is reset.
    #[inline]
    pub fn set(&mut self, row: usize, value: ScalarRef) {
        if value == ScalarRef::Null || self.has_nulls() {
            self.nulls.resize(self.len(), false);
            self.nulls[row] = value == ScalarRef::Null;
        }
        self.words[row] = self.store(value);
    }

    /// Replaces all rows with the given words. `None` is NULL.
    #[inline(always)]
    pub fn fill(&mut self, ty: Type, values: impl Iterator<Item = Option<i64>> + Clone) {
        self.reset(ty);
        self.extend(values);
    }

    /// Appends the given words. `None` is NULL.
    ///
    /// If the column then has a NULL, `values` is iterated a second time to fill `nulls`.
    #[inline(always)]
    pub fn extend(&mut self, values: impl Iterator<Item = Option<i64>> + Clone) {
        let old_len = self.len();
        let mut has_nulls = self.has_nulls();
        self.words.extend(values.clone().map(|value| {
            has_nulls |= value.is_none();
            value.unwrap_or(0)
        }));
        if has_nulls {
            self.nulls.resize(old_len, false);
            self.nulls.extend(values.map(|value| value.is_none()));
        }
    }

    /// Replaces all rows with the given `(word, is_present)` pairs. A row that is not present is NULL.
    ///
    /// This makes a single pass without branches, so it suits a column that often has NULLs better than [`Self::fill`].
    #[inline(always)]
    pub fn fill_masked(&mut self, ty: Type, values: impl ExactSizeIterator<Item = (i64, bool)>) {
        self.ty = ty;
        self.heap.clear();
        self.words.resize(values.len(), 0);
        self.nulls.resize(values.len(), false);
        let mut are_all_present = true;
        for ((word, is_null), (value, is_present)) in self.words.iter_mut().zip(&mut self.nulls).zip(values) {
            // The mask is all ones for a present value and zero for a NULL.
            *word = value & -i64::from(is_present);
            *is_null = !is_present;
            are_all_present &= is_present;
        }
        if are_all_present {
            self.nulls.clear();
        }
    }

    /// Replaces all rows with `compute(row)` for each of `len` rows. `None` is NULL, and is assumed to be rare: the first
    /// pass can be vectorised, and `compute` is called again for every row only if there was a NULL.
    #[inline(always)]
    pub fn fill_computed(&mut self, ty: Type, len: usize, compute: impl Fn(usize) -> Option<i64>) {
        let mut missing = 0;
        for (row, word) in (0..len).zip(self.resize_for_overwrite(ty, len)) {
            let value = compute(row);
            missing |= i64::from(value.is_none());
            *word = value.unwrap_or(0);
        }
        if missing != 0 {
            self.nulls.extend((0..len).map(|row| compute(row).is_none()));
        }
    }

    /// Replaces all rows with `len` copies of one value.
    pub fn fill_constant(&mut self, ty: Type, value: ScalarRef, len: usize) {
        self.reset(ty);
        if len > 0 {
            self.push(value);
            self.words.resize(len, self.words[0]);
            self.nulls.resize(if value == ScalarRef::Null { len } else { 0 }, true);
        }
    }

    /// Resizes the column to `len` rows without NULLs, and returns their words. The words may hold stale values, so the
    /// caller must overwrite all of them.
    #[inline(always)]
    pub fn resize_for_overwrite(&mut self, ty: Type, len: usize) -> &mut [i64] {
        self.ty = ty;
        self.nulls.clear();
        self.heap.clear();
        self.words.resize(len, 0);
        &mut self.words[..len]
    }

    /// Sets to NULL every row that is NULL in `other`, which must have the same length.
    #[inline(always)]
    pub fn propagate_nulls_from(&mut self, other: &Column) {
        if other.has_nulls() {
            let other_nulls = &other.nulls[..];
            // The flags and the words are updated in separate loops, because a loop vectorises best when all the items
            // that it writes have the same width.
            if self.has_nulls() {
                self.nulls.iter_mut().zip(other_nulls).for_each(|(is_null, is_other_null)| *is_null |= is_other_null);
            } else {
                self.nulls.extend_from_slice(other_nulls);
            }
            // The mask is zero for a NULL and all ones otherwise.
            self.words.iter_mut().zip(other_nulls).for_each(|(word, &is_null)| *word &= i64::from(is_null) - 1);
        }
    }

    /// Replaces the column with one of `len` rows, in which row `rows[i]` has the value of row `i` of `values`. The
    /// other rows are NULL if their type may hold bytes, and otherwise may also have the word 0.
    pub fn scatter(&mut self, values: Column, rows: &[u32], len: usize) {
        self.reset(values.ty);
        self.words.resize(len, 0);
        for (&row, &word) in rows.iter().zip(&values.words) {
            self.words[row as usize] = word;
        }
        if values.has_nulls() || values.ty.may_hold_bytes() {
            self.nulls.resize(len, true);
            for (index, &row) in rows.iter().enumerate() {
                self.nulls[row as usize] = values.is_null(index);
            }
        }
        self.heap = values.heap;
    }

    /// Appends the given rows of `source`, which must have the same type.
    pub fn append(&mut self, source: &Column, rows: &[u32]) {
        let old_len = self.len();
        let source_words = &source.words[..];
        match as_contiguous_range(rows) {
            Some(range) => self.words.extend_from_slice(&source_words[range]),
            None => self.words.extend(rows.iter().map(|&row| source_words[row as usize])),
        }

        if source.has_nulls() {
            self.nulls.resize(old_len, false);
            self.nulls.extend(rows.iter().map(|&row| source.nulls[row as usize]));
        } else if self.has_nulls() {
            self.nulls.resize(self.len(), false);
        }

        // The copied heap words still refer to the heap of `source`, so their bytes must be copied too.
        if !source.heap.is_empty() {
            // Repeats of a value share one copy. A join repeats a row for each match, and the row may hold a large
            // sketch.
            let mut last_source_word = 0;
            let mut last_new_word = 0;
            replace_negative_words(&mut self.words[old_len..], |_, source_word| {
                if source_word != last_source_word {
                    last_new_word = Self::store_in_heap(&mut self.heap, source.heap_slice(source_word));
                    last_source_word = source_word;
                }
                last_new_word
            });
        }
    }
}

/// Replaces each negative word with `replace(index, word)`.
///
/// The negative words are normally a few heap words among many inline values. They are located 64 at a time from a mask
/// of sign bits, because a branch on each word would often be mispredicted.
#[inline(always)]
pub fn replace_negative_words(words: &mut [i64], mut replace: impl FnMut(usize, i64) -> i64) {
    for (block, words) in words.chunks_mut(BLOCK_LEN).enumerate() {
        let mut negative = sign_bits(words);
        while negative != 0 {
            let index = pop_lowest_bit(&mut negative);
            words[index] = replace(block * BLOCK_LEN + index, words[index]);
        }
    }
}

/// Returns the row indexes as a range if they are consecutive and ascending, such as `[4, 5, 6]`.
#[inline(always)]
fn as_contiguous_range(rows: &[u32]) -> Option<Range<usize>> {
    let (&first, &last) = rows.first().zip(rows.last())?;
    // Unlike `all`, `fold` has no early exit, and so can be vectorised.
    let is_contiguous = last.wrapping_sub(first) as usize == rows.len() - 1
        && rows.iter().zip(first..).fold(true, |all_match, (&row, expected)| all_match & (row == expected));
    is_contiguous.then_some(first as usize..last as usize + 1)
}

/// Returns a mask in which bit `i` is set if `words[i]` is negative. There must be at most 64 words.
#[inline(always)]
fn sign_bits(words: &[i64]) -> u64 {
    let collect_signs =
        |words: &[i64]| words.iter().enumerate().fold(0u64, |bits, (index, &word)| bits | u64::from(word < 0) << index);
    // A full block has a length that is known at compile time, so its loop is unrolled into vector instructions.
    words.first_chunk::<BLOCK_LEN>().map_or_else(|| collect_signs(words), |full_block| collect_signs(full_block))
}

/// Clears the lowest set bit, and returns its position.
#[inline(always)]
fn pop_lowest_bit(bits: &mut u64) -> usize {
    let position = bits.trailing_zeros() as usize;
    *bits &= *bits - 1;
    position
}
