//! Stages' state apart from any table or plan, and the form in which it outlasts the process.
//!
//! A checkpoint is [`MAGIC`], a CRC-32 of the rest, and cells in their portable form, of which the first is the version.
//! The layout of each operator's batches and the fingerprints are part of that version.

use crate::types::time::Interval;
use crate::types::{Batch, Column, Completeness, Loss, Losses, Quality, ScalarRef, Type};

const MAGIC: &[u8] = b"wireqlcp";
const VERSION: i64 = 1;

/// The places in these lists are stored.
const QUALITIES: [Quality; 3] = [Quality::Exact, Quality::Estimated, Quality::LowerBound];
const TYPES: [Type; 10] = {
    use Type::*;
    [Boolean, Integer, Float, String, Address, Prefix, Timestamp, Duration, SetSketch, FrequencySketch]
};

/// One stage's state from one shard.
pub struct SavedState {
    pub(super) fingerprint: u64,
    pub(super) batches: Vec<(usize, Batch)>,
    pub(super) losses: Losses,
    pub(super) sample_key: Vec<usize>,
    pub(super) since: i64,
    /// The times in which no process was running, if it has outlasted one.
    pub(super) gaps: Vec<Interval>,
}

pub struct Checkpoint {
    /// Sketches and samples mean nothing under another.
    pub seed: u64,
    /// From when the process ran, to when the last packet in it came.
    pub observed: Interval,
    pub stages: Vec<SavedState>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    #[error("it is damaged")]
    Damaged,
    #[error("it has version {0}, and this wireql reads {VERSION}")]
    Newer(i64),
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

fn words<const N: usize>(words: [i64; N], out: &mut Vec<u8>) {
    words.into_iter().for_each(|word| ScalarRef::Word(word).write(out));
}

fn list<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    let items: Vec<T> = items.into_iter().collect();
    words([items.len() as i64], out);
    items.into_iter().for_each(|item| write(item, out));
}

fn place<T: PartialEq>(among: &[T], item: T) -> i64 {
    among.iter().position(|known| *known == item).unwrap_or(0) as i64
}

struct Reader<I>(I);

impl<'a, I: Iterator<Item = ScalarRef<'a>>> Reader<I> {
    fn words<const N: usize>(&mut self) -> Option<[i64; N]> {
        let mut words = [0; N];
        words.iter_mut().try_for_each(|word| self.0.next()?.word().map(|read| *word = read))?;
        Some(words)
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let [count] = self.words()?;
        (0..count).map(|_| read(self)).collect()
    }

    fn interval(&mut self) -> Option<Interval> {
        self.words().map(|[from, to]| Interval { from, to })
    }

    fn column(&mut self) -> Option<Column> {
        let [ty, cells] = self.words()?;
        let mut column = Column::new(*TYPES.get(ty as usize)?);
        (0..cells).try_for_each(|_| self.0.next().map(|cell| column.push(cell))).map(|()| column)
    }

    fn batch(&mut self) -> Option<(usize, Batch)> {
        let (times, [side, len, weight], columns) = (self.interval()?, self.words()?, self.list(Self::column)?);
        Some((side as usize, Batch { len: len as usize, columns, times, weight: weight as u64, ..Batch::default() }))
    }

    fn loss(&mut self) -> Option<Loss> {
        let (times, [quality, one_in, keys_one_in, hides_rows]) = (self.interval()?, self.words()?);
        let (quality, hides_rows) = (*QUALITIES.get(quality as usize)?, hides_rows != 0);
        Some(Loss {
            times,
            grade: Completeness { quality, one_in: one_in as u32, keys_one_in: keys_one_in as u32, hides_rows },
        })
    }

    fn saved(&mut self) -> Option<SavedState> {
        let ([fingerprint, since], mut losses) = (self.words()?, Losses::default());
        let sample_key = self.list(|reader| reader.words().map(|[at]| at as usize))?;
        let gaps = self.list(Self::interval)?;
        self.list(Self::loss)?.into_iter().for_each(|loss| losses.add(loss));
        Some(SavedState {
            fingerprint: fingerprint as u64,
            batches: self.list(Self::batch)?,
            losses,
            sample_key,
            since,
            gaps,
        })
    }
}

impl SavedState {
    fn write(&self, out: &mut Vec<u8>) {
        words([self.fingerprint as i64, self.since], out);
        list(&self.sample_key, out, |&at, out| words([at as i64], out));
        list(&self.gaps, out, |gap, out| words([gap.from, gap.to], out));
        list(self.losses.iter(), out, |Loss { times, grade }, out| {
            words([times.from, times.to, place(&QUALITIES, grade.quality)], out);
            words([grade.one_in.into(), grade.keys_one_in.into(), grade.hides_rows.into()], out);
        });
        list(&self.batches, out, |(side, batch), out| {
            words([batch.times.from, batch.times.to, *side as i64, batch.len as i64, batch.weight as i64], out);
            list(&batch.columns, out, |column, out| {
                words([place(&TYPES, column.ty), column.len() as i64], out);
                (0..column.len()).for_each(|row| column.cell(row).write(out));
            });
        });
    }
}

impl Checkpoint {
    pub fn write(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[0; 4]].concat();
        words([VERSION, self.seed as i64, self.observed.from, self.observed.to], &mut out);
        list(&self.stages, &mut out, SavedState::write);
        let (head, body) = out[MAGIC.len()..].split_at_mut(4);
        head.copy_from_slice(&checksum(body));
        out
    }

    pub fn read(bytes: &[u8]) -> Result<Checkpoint, CheckpointError> {
        let checked = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (_, body) = checked.filter(|(sum, body)| **sum == checksum(body)).ok_or(CheckpointError::Damaged)?;
        let mut reader = Reader(ScalarRef::read_all(body));
        match reader.words() {
            Some([VERSION]) => {}
            version => {
                return Err(version.map_or(CheckpointError::Damaged, |[version]| CheckpointError::Newer(version)));
            }
        }
        let mut read = || {
            let ([seed], observed) = (reader.words()?, reader.interval()?);
            Some(Checkpoint { seed: seed as u64, observed, stages: reader.list(Reader::saved)? })
        };
        read().ok_or(CheckpointError::Damaged)
    }

    /// Its state for a process that begins at `now`, with the time since it was written as a gap.
    pub fn resumed(mut self, now: i64) -> Vec<SavedState> {
        for saved in &mut self.stages {
            if saved.gaps.is_empty() {
                saved.gaps.push(Interval { from: i64::MIN, to: saved.since.max(self.observed.from) });
            }
            saved.gaps.push(Interval { from: self.observed.to, to: now });
        }
        self.stages
    }
}
