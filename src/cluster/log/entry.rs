//! Defines the entries of the log, and encodes them.
//!
//! An entry is the byte [`FORMAT_VERSION`], followed by one of these structs in postcard's encoding. **The entries are
//! a stored format.** Postcard stores no names, so fields and variants can be renamed. Any change to their order or to
//! their types needs a new version.
//!
//! All times are in nanoseconds since 1970.

use std::io::Read;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::exec::EdgeLoss;
use crate::types::time::Interval;

pub const FORMAT_VERSION: u8 = 1;
/// The maximum size of one piece of a chunk, and of one part of a snapshot. A frame with a piece of this size still
/// fits in the 1 MB that a NATS server accepts by default.
pub const MAX_PIECE_BYTES: usize = 768 << 10;
pub const MAX_CHUNK_BATCHES: usize = 4096;
/// The maximum size of a chunk that an aggregator accepts, both before and after decompression.
pub const MAX_CHUNK_BYTES: usize = 1 << 30;
const ZSTD_LEVEL: i32 = 1;

/// An entry that a sensor writes. Every frame repeats the sensor's details, so a reader can start at any frame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SensorFrame {
    /// The hash of the sensor's plan and seed. The aggregators refuse a frame whose digest differs from theirs.
    pub plan_digest: u64,
    /// The name of the sensor.
    pub sensor: String,
    /// A random id that changes whenever the sensor starts, and whenever its clock steps back.
    pub incarnation: u64,
    /// The wall-clock time at which the incarnation started, or `None` if the sensor reads a file.
    pub live_since: Option<i64>,
    /// How far the sensor's watermark trails its packets: `--lateness`, plus the flow timeout if it receives flows.
    pub lag_ns: i64,
    /// The start of the sensor's current window, which is the `until` of the incarnation's previous end frame.
    pub window_start: i64,
    /// The position of the frame within its incarnation, from 0. The number reveals duplicate frames and lost frames.
    pub frame_number: u64,
    pub content: FrameContent,
}

/// The three kinds of [`SensorFrame`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FrameContent {
    /// The sensor is running, and has nothing else to send.
    Heartbeat,
    /// One piece of a chunk. A *chunk* is a list of batches that were packed and then compressed together.
    Rows {
        /// The position of the piece within its chunk, from 0.
        piece_index: u32,
        /// A slice of the compressed chunk.
        body: Vec<u8>,
        /// The batches of the whole chunk. The list is empty in every piece but the last.
        batches: Vec<BatchHeader>,
    },
    End(EndFrame),
}

/// Describes one batch of a chunk, so that the leader can accept or drop the batch without decompressing the chunk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BatchHeader {
    /// The index of the plan's edge that carries the batch.
    pub edge: usize,
    /// The event times that the batch covers.
    pub times: Interval,
    pub row_count: u32,
}

/// Declares that the sensor has sent all of its rows for every window that ends by `until`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndFrame {
    /// A window boundary, or `END` at the end of the sensor's input.
    pub until: i64,
    /// The sensor has sent every selected packet that has a smaller ordinal.
    pub ordinal: i64,
    /// The span of event time that the sensor's input covers, as far as its ends are known.
    pub observed: Interval,
    /// The time of the sensor's last packet. The value has a meaning only at the end of the input.
    pub last_packet_time: i64,
    /// The end of the latest batch that the incarnation has sent, ignoring batches that span the whole input. If the
    /// log has lost a frame, only the windows up to this time or up to `until` can be affected.
    pub rows_until: i64,
    /// The losses since the previous end frame.
    pub losses: Vec<EdgeLoss>,
}

/// Closes every window that ends by `until`, without waiting for the sensors that have not ended those windows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seal {
    pub until: i64,
}

/// A clock reading that the leader appends to the log and later reads back.
///
/// Two probes from the same connection prove that the log accepted writes during the time between them. A sensor that
/// has no frame between the two probes was therefore silent for that long.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probe {
    /// A random id of the process that wrote the probe. A leader uses only its own probes.
    pub writer_id: u64,
    /// A random id of the writer's connection. The writer opens a new connection after every error.
    pub connection_id: u64,
    /// The time since the connection opened, on the writer's monotonic clock.
    pub connection_age_ns: i64,
    /// The wall-clock time at which the probe was written.
    pub wall_clock: i64,
}

/// Records how far the output is complete, and where to find the snapshot that a restart needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    /// The hash of the aggregators' plan and seed.
    pub plan_digest: u64,
    /// All rows and alerts that result from the entries up to this sequence number have been written or sent.
    pub sequence: u64,
    /// Every window that ends by this time had closed. The value is `END` if the whole run has finished.
    pub closed_until: i64,
    /// The sequence numbers of the snapshot's parts, in order.
    pub snapshot_parts: Vec<u64>,
}

/// The reason why an entry cannot be decoded. The message is the end of a sentence, as in "its frame is damaged".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("is damaged")]
    Corrupt,
    #[error("has format {0}, and this wireql reads {FORMAT_VERSION}")]
    UnsupportedVersion(u8),
}

pub fn encode(entry: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(entry, vec![FORMAT_VERSION]).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, EntryError> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, rest)) => postcard::from_bytes(rest).map_err(|_| EntryError::Corrupt),
        Some((&version, _)) => Err(EntryError::UnsupportedVersion(version)),
        None => Err(EntryError::Corrupt),
    }
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, ZSTD_LEVEL).unwrap_or_default()
}

/// Reverses [`compress`]. Returns `None` if the data is corrupt, or if the result would exceed `max_bytes`.
pub fn decompress(compressed: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let decoder = zstd::Decoder::with_buffer(compressed).ok()?;
    let mut bytes = Vec::new();
    decoder.take(max_bytes as u64 + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() <= max_bytes).then_some(bytes)
}

/// Returns the message for two hosts whose plan digests differ. `opening` is a phrase such as "the aggregators have".
pub fn plan_mismatch_message(opening: &str, their_digest: u64, our_digest: u64) -> String {
    format!(
        "{opening} plan {their_digest:016x}, and not {our_digest:016x}; \
         all hosts need the same queries, --param, --select, --split-by and --seed"
    )
}
