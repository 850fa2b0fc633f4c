//! The entries of the log. Each is a byte of [`VERSION`] and then one of these structures in postcard's encoding,
//! so their fields and the order of those are part of that version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::types::Loss;
use crate::types::time::Interval;

pub const VERSION: u8 = 1;
/// With the rest of a frame, this is within the megabyte that a broker takes by default.
pub const PIECE_BYTES: usize = 768 << 10;
/// The most batches in a chunk, and the most bytes that its rows may have, packed or not.
pub const MAX_BATCHES: usize = 4096;
pub const MAX_ROWS_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SensorFrame {
    pub plan: u64,
    pub sensor: String,
    /// New whenever the sensor starts, or its clock is set back.
    pub incarnation: u64,
    /// Unless it reads a file, when that was.
    pub live_since: Option<i64>,
    /// How far its windows are behind its packets.
    pub lag_ns: i64,
    /// Where the window begins that it is in: at the last end that it gave.
    pub window: i64,
    /// It counts all the frames of an incarnation, from 0.
    pub chunk: u64,
    pub content: FrameContent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FrameContent {
    /// The sensor is at work.
    Pulse,
    /// A piece of some packed batches. The last piece lists them.
    Rows {
        piece: u32,
        body: Vec<u8>,
        listed: Vec<Listed>,
    },
    End(End),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub edge: usize,
    pub times: Interval,
    pub rows: u32,
}

/// Closes the sensor's part of every window that ends by `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub until: i64,
    pub ordinal: i64,
    pub observed: Interval,
    /// At the end of its input, its latest packet's time.
    pub latest: i64,
    /// No row that it has sent is of a later time, but for those of the whole input.
    pub reach: i64,
    pub losses: Vec<(usize, Loss)>,
}

/// Closes every window that ends by then, without the sensors that have not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seal {
    pub until: i64,
}

/// Shows an aggregator, when it reads it back, how long the log had been taking writes by that place in it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub writer: u64,
    /// New after each failure.
    pub spell: u64,
    pub open_ns: i64,
    pub wall_clock: i64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("is damaged")]
    Damaged,
    #[error("has format {0}, and this wireql reads {VERSION}")]
    Version(u8),
}

pub fn encode(entry: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(entry, vec![VERSION]).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, EntryError> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => postcard::from_bytes(rest).map_err(|_| EntryError::Damaged),
        Some((&other, _)) => Err(EntryError::Version(other)),
        None => Err(EntryError::Damaged),
    }
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).unwrap_or_default()
}

/// `None` if it is damaged, or would have more than `most` bytes.
pub fn expand(bytes: &[u8], most: usize) -> Option<Vec<u8>> {
    use std::io::Read;
    let mut whole = Vec::new();
    zstd::Decoder::with_buffer(bytes).ok()?.take(most as u64 + 1).read_to_end(&mut whole).ok()?;
    Some(whole).filter(|whole| whole.len() <= most)
}

pub fn other_plan(whose: &str, theirs: u64, ours: u64) -> String {
    format!(
        "{whose} plan {theirs:016x}, and not {ours:016x}; all hosts need the same queries, --param, --select, --split-by and --seed"
    )
}
