//! Merges the light groups of a window that has too many groups into remainder rows, so that totals stay right.
//!
//! A *pattern* is a key in which some of the foldable columns match any value. For example, the groups of a SYN flood
//! from spoofed addresses all match `srcIP = *, srcPort = *, destIP = 192.0.2.7, destPort = 80`. Only the groups that
//! match a pattern are folded, so a single packet between two other hosts keeps its own row during the flood.
//!
//! The patterns are found in a sample of the groups. Each remainder row stands for its own pattern, so the groups are the
//! only state, and a checkpoint needs nothing more.

use std::collections::BTreeMap;

use crate::sql::physical::Fold;
use crate::types::{Batch, ScalarRef, SeededHashMap, hash};

const SAMPLE_ROWS: usize = 4096;
/// One pass adds at most this many patterns that are chosen one by one.
const MAX_NEW_PATTERNS: usize = 1024;
/// A pattern is split only if its parts replace this many groups each, and take at most this fraction of the target.
const MIN_ROWS_PER_PART: usize = 8;

/// The hashes of the patterns, by the flags of the columns that they fold.
#[derive(Default)]
struct Patterns(BTreeMap<(u32, i64), SeededHashMap<u64, ()>>);

impl Patterns {
    fn insert(&mut self, flags: i64, hash: u64) {
        self.0.entry((flags.count_ones(), flags)).or_default().insert(hash, ());
    }

    /// Returns the flags of the narrowest pattern that matches a row, or 0.
    fn find(&self, hashes: &KeyHashes, row: usize) -> i64 {
        let mut matching = self.0.iter().filter(|((_, flags), set)| set.contains_key(&hashes.pattern(row, *flags)));
        matching.next().map_or(0, |((_, flags), _)| *flags)
    }
}

/// For each row, the hash of each foldable column, followed by one hash of all the other keys.
struct KeyHashes {
    words: Vec<u64>,
    width: usize,
}

impl KeyHashes {
    fn new(partials: &Batch, key_count: usize, fold: &Fold) -> KeyHashes {
        let width = fold.columns.len() + 1;
        let mut words = vec![0u64; partials.len * width];
        for (index, column) in partials.columns.iter().enumerate().skip(1).take(key_count) {
            let position = fold.columns.iter().position(|&folded| folded == index).unwrap_or(width - 1);
            for (row, hashes) in words.chunks_exact_mut(width).enumerate() {
                hashes[position] = hashes[position].wrapping_add(hash::hash_key_part(index, column.scalar(row)));
            }
        }
        KeyHashes { words, width }
    }

    /// Returns the hash of a row's key without the columns in `flags`. A collision only folds one more group.
    fn pattern(&self, row: usize, flags: i64) -> u64 {
        let hashes = self.words[row * self.width..][..self.width].iter().enumerate();
        hashes.filter(|(position, _)| flags >> position & 1 == 0).fold(0, |sum, (_, hash)| sum.wrapping_add(*hash))
    }
}

/// Sets some keys of the light groups to NULL, so that about `target_rows` distinct keys remain.
///
/// `partials` has all the groups of one window, and `weights` ranks them. With `adds_patterns` unset, only the patterns
/// of the existing remainder rows are applied.
pub fn fold_partials(
    partials: &mut Batch,
    weights: &[u64],
    key_count: usize,
    fold: &Fold,
    target_rows: usize,
    adds_patterns: bool,
) {
    let hashes = KeyHashes::new(partials, key_count, fold);
    let Some((flag_column, key_columns)) = partials.columns.split_last_mut() else { return };
    let all_flags = &mut flag_column.words;

    let mut patterns = Patterns::default();
    for (row, flags) in all_flags.iter().enumerate().filter(|(_, flags)| **flags & Fold::COLUMN_FLAGS != 0) {
        patterns.insert(flags & Fold::COLUMN_FLAGS, hashes.pattern(row, flags & Fold::COLUMN_FLAGS));
    }
    let mut matches: Vec<i64> = (0..partials.len).map(|row| patterns.find(&hashes, row)).collect();
    for (flags, &matched) in all_flags.iter_mut().zip(&matches) {
        let is_new_match = matched != 0 && *flags & Fold::CHECKED == 0;
        *flags |= Fold::CHECKED | if is_new_match { Fold::PARTLY_FOLDED } else { 0 };
    }

    // Remainder rows count as unmatched here, so that a wider pattern can replace many of them.
    let is_remainder = |row: usize| all_flags[row] & Fold::COLUMN_FLAGS != 0;
    let mut unmatched: Vec<usize> = (0..partials.len).filter(|&row| matches[row] == 0 || is_remainder(row)).collect();
    if adds_patterns && unmatched.len() > target_rows {
        let new_patterns = choose_patterns(&hashes, &unmatched, target_rows);
        let mut rows_by_pattern: SeededHashMap<(i64, u64), Vec<usize>> = SeededHashMap::default();
        unmatched.retain(|&row| {
            let found = new_patterns.find(&hashes, row);
            if found != 0 {
                rows_by_pattern.entry((found, hashes.pattern(row, found))).or_default().push(row);
            }
            found == 0
        });
        let matched_rows: usize = rows_by_pattern.values().map(Vec::len).sum();
        for ((flags, _), rows) in rows_by_pattern {
            let max_parts = (target_rows * rows.len() / matched_rows).min(rows.len()) / MIN_ROWS_PER_PART;
            let flags = narrow_pattern(&hashes, &rows, flags, max_parts);
            rows.into_iter().for_each(|row| matches[row] = flags);
        }
    }

    // The heaviest of the matching groups get the room that is left, or else a tenth of the target.
    let room = target_rows.saturating_sub(unmatched.len()).max(target_rows / 10);
    let mut matching_weights: Vec<u64> =
        (0..partials.len).filter(|&row| matches[row] != 0).map(|row| weights[row]).collect();
    if matching_weights.is_empty() {
        return;
    }
    let rank = room.min(matching_weights.len() - 1);
    let max_folded_weight = *matching_weights.select_nth_unstable_by(rank, |a, b| b.cmp(a)).1;
    for row in (0..partials.len).filter(|&row| matches[row] != 0 && weights[row] <= max_folded_weight) {
        all_flags[row] |= matches[row];
        for (_, &column) in fold.columns.iter().enumerate().filter(|(position, _)| matches[row] >> position & 1 == 1) {
            key_columns[column].set(row, ScalarRef::Null);
        }
    }
}

/// Returns the flags of a pattern without the columns that have few values in its `rows`, so that the pattern splits into at
/// most `max_parts` patterns. A flood against a whole subnet then keeps one remainder row for each victim.
fn narrow_pattern(hashes: &KeyHashes, rows: &[usize], mut flags: i64, max_parts: usize) -> i64 {
    let count_parts = |flags: i64| {
        let mut parts: SeededHashMap<u64, ()> = SeededHashMap::default();
        let fits = rows.iter().all(|&row| {
            parts.insert(hashes.pattern(row, flags), ());
            parts.len() <= max_parts
        });
        fits.then_some((parts.len(), flags))
    };
    loop {
        let narrower =
            (0..hashes.width - 1).map(|position| flags & !(1 << position)).filter(|&it| it != flags && it != 0);
        match narrower.filter_map(count_parts).min() {
            Some((_, narrower)) => flags = narrower,
            None => return flags,
        }
    }
}

/// Chooses patterns that leave about `target_rows` of `rows` unmatched.
///
/// Each step takes the pattern with the most matches in the sample. A pattern's count is halved for each column that it
/// folds, so a pattern that loses less detail wins unless it matches far fewer groups.
fn choose_patterns(hashes: &KeyHashes, rows: &[usize], target_rows: usize) -> Patterns {
    let mut sample: Vec<usize> = rows.iter().copied().step_by(rows.len().div_ceil(SAMPLE_ROWS)).collect();
    let target_in_sample = sample.len() * target_rows / rows.len();
    let all_flags = || 1..1i64 << (hashes.width - 1);

    let mut counts: SeededHashMap<(i64, u64), usize> = SeededHashMap::default();
    for &row in &sample {
        all_flags().for_each(|flags| *counts.entry((flags, hashes.pattern(row, flags))).or_default() += 1);
    }
    // A pattern that matches only one group would remove nothing.
    counts.retain(|_, count| *count > 1);

    let mut patterns = Patterns::default();
    for _ in 0..MAX_NEW_PATTERNS {
        let score = |&(&(flags, hash), &count): &(&(i64, u64), &usize)| {
            (count.saturating_sub(1) << Fold::MAX_COLUMNS >> flags.count_ones(), -flags, hash)
        };
        let Some((&(flags, hash), 2..)) = counts.iter().max_by_key(score) else { break };
        patterns.insert(flags, hash);
        for row in sample.extract_if(.., |&mut row| hashes.pattern(row, flags) == hash) {
            for flags in all_flags() {
                counts.entry((flags, hashes.pattern(row, flags))).and_modify(|count| *count -= 1);
            }
        }
        if sample.len() <= target_in_sample {
            break;
        }
    }
    patterns
}
