//! The state of one sensor, as derived from the log entries that have been read so far.
//!
//! **These types are a stored format.** They are saved as JSON in every snapshot, so the `serde` attributes pin the
//! names of the fields and the shapes of the arrays.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cluster::log::{MAX_CHUNK_BYTES, SensorFrame};
use crate::types::time::Interval;

/// If a sensor has more absences than this, its two oldest absences are merged.
const MAX_ABSENCES: usize = 16;
/// The number of earlier incarnations that are remembered in addition to the current incarnation.
const MAX_EARLIER_INCARNATIONS: usize = 32;

/// The progress of one sensor.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SensorState {
    pub name: String,
    /// For every window that ends by this time, the sensor's rows have either arrived or been recorded as lost.
    #[serde(rename = "end")]
    pub complete_until: i64,
    /// Whether the sensor captures live, as opposed to reading a file.
    pub is_live: bool,
    /// The value of [`SensorFrame::lag_ns`] in the first frame of the newest incarnation.
    pub lag_ns: i64,
    /// The intervals for which the sensor's rows are missing. They determine the `missing_sensors` of each row.
    pub absences: Vec<Interval>,
    /// The known incarnations. The current incarnation is last.
    pub incarnations: Vec<Incarnation>,
    /// Whether a frame or a batch has been lost since the sensor's last end frame.
    pub has_gap: bool,
    /// Every selected packet with a smaller ordinal has arrived.
    pub ordinal: i64,
    /// Set when the sensor reports the end of its input.
    #[serde(rename = "ended")]
    pub input_end: Option<InputEnd>,
    /// The extent of the sensor's accepted rows.
    #[serde(rename = "reach")]
    pub rows_until: EdgeTimes,
    /// The value of `rows_until` when the sensor started to read its file again. Earlier rows are duplicates.
    #[serde(rename = "repeats_until")]
    pub duplicates_until: EdgeTimes,
    /// The pieces of a chunk whose last piece has not yet arrived.
    #[serde(skip)]
    pub pieces: Vec<Vec<u8>>,
}

impl SensorState {
    /// Creates the state of a sensor that joins when the windows up to `closed_until` have already closed.
    pub fn new(name: String, closed_until: i64) -> SensorState {
        SensorState { name, complete_until: closed_until, ordinal: closed_until, ..SensorState::default() }
    }

    /// Returns where the sensor's input ended or, if the input has not ended, how far the sensor has progressed.
    pub fn input_end_so_far(&self) -> InputEnd {
        self.input_end
            .unwrap_or(InputEnd { observed_until: self.complete_until, last_packet_time: self.complete_until })
    }

    /// Makes the incarnation of `frame`, which must be new, the current incarnation.
    pub fn add_incarnation(&mut self, frame: &SensorFrame) {
        let excess = self.incarnations.len().saturating_sub(MAX_EARLIER_INCARNATIONS);
        self.incarnations.drain(..excess);
        self.incarnations.push(Incarnation { id: frame.incarnation, next_frame_number: 0 });
        self.is_live = frame.live_since.is_some();
        self.lag_ns = frame.lag_ns;
        self.pieces = Vec::new();
        // A sensor that reads a file starts again from the file's first packet, and resends its rows.
        self.duplicates_until = if self.is_live { EdgeTimes::default() } else { self.rows_until.clone() };
    }

    /// Records the arrival of a frame of the current incarnation, and detects whether any frames were skipped.
    pub fn record_frame_number(&mut self, frame_number: u64) {
        let Some(current) = self.incarnations.last_mut() else { return self.record_gap() };
        let expected = std::mem::replace(&mut current.next_frame_number, frame_number.saturating_add(1));
        if frame_number != expected {
            self.record_gap();
        }
    }

    /// Adds a piece to the unfinished chunk. Returns the whole compressed chunk if the piece completes it.
    pub fn add_piece(&mut self, piece_index: u32, piece: Vec<u8>, is_last_piece: bool) -> Option<Vec<u8>> {
        let buffered_bytes: usize = self.pieces.iter().map(Vec::len).sum();
        if piece_index as usize != self.pieces.len() || buffered_bytes > MAX_CHUNK_BYTES {
            self.record_gap();
            return None;
        }
        if is_last_piece && self.pieces.is_empty() {
            return Some(piece);
        }
        self.pieces.push(piece);
        is_last_piece.then(|| std::mem::take(&mut self.pieces).concat())
    }

    /// Records that a frame was lost, and discards the unfinished chunk. The next end frame bounds the loss.
    fn record_gap(&mut self) {
        self.has_gap = true;
        self.pieces = Vec::new();
    }

    /// Adds an absence. The absence is merged with the latest absence unless it starts after that absence has ended.
    pub fn record_absence(&mut self, times: Interval) {
        match self.absences.last_mut() {
            Some(latest) if times.from <= latest.to => {
                latest.from = latest.from.min(times.from);
                latest.to = latest.to.max(times.to);
            }
            _ => self.absences.push(times),
        }
        if self.absences.len() > MAX_ABSENCES {
            let oldest = self.absences.remove(0);
            self.absences[0].from = oldest.from;
        }
    }
}

/// One run of a sensor, from its start or a clock step to its exit or the next clock step.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct Incarnation {
    pub id: u64,
    /// A frame with a smaller number is a duplicate.
    pub next_frame_number: u64,
}

impl From<(u64, u64)> for Incarnation {
    fn from((id, next_frame_number): (u64, u64)) -> Incarnation {
        Incarnation { id, next_frame_number }
    }
}

impl From<Incarnation> for (u64, u64) {
    fn from(incarnation: Incarnation) -> (u64, u64) {
        (incarnation.id, incarnation.next_frame_number)
    }
}

/// The times at which the input of one sensor, or of all sensors, ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[i64; 2]", into = "[i64; 2]")]
pub struct InputEnd {
    /// The end of the span of event time that the input covers.
    pub observed_until: i64,
    pub last_packet_time: i64,
}

impl From<[i64; 2]> for InputEnd {
    fn from([observed_until, last_packet_time]: [i64; 2]) -> InputEnd {
        InputEnd { observed_until, last_packet_time }
    }
}

impl From<InputEnd> for [i64; 2] {
    fn from(end: InputEnd) -> [i64; 2] {
        [end.observed_until, end.last_packet_time]
    }
}

/// The latest time that has been recorded for each edge, by edge index.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EdgeTimes(BTreeMap<usize, i64>);

impl EdgeTimes {
    pub fn get(&self, edge: usize) -> Option<i64> {
        self.0.get(&edge).copied()
    }

    /// Records `time` for the edge, unless the edge already has a later time.
    pub fn extend_to(&mut self, edge: usize, time: i64) {
        let latest = self.0.entry(edge).or_insert(time);
        *latest = time.max(*latest);
    }
}
