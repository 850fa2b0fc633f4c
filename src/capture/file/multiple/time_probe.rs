//! Finds out how far the times of a file reach, without reading all of a large file.

use crate::capture::file::cursor::ChunkCursor;
use crate::capture::file::format::CaptureFormat;
use crate::capture::file::regular_file::RegularFile;

/// A file is examined in this many evenly spaced samples, of which the last is its end.
const SAMPLES: u64 = 8;
const SAMPLE_BYTES: u64 = 32 << 10;

/// Returns the latest due time in the samples of a file, or `None` if the records at its end cannot be found. `format`
/// is the state of the format after the file's first packets.
pub fn latest_due_time(file: &RegularFile, first_cursor: &ChunkCursor, format: &CaptureFormat) -> Option<i64> {
    let is_small = file.size() <= SAMPLES * SAMPLE_BYTES;
    let (sample_count, sample_bytes) =
        if is_small { (1, file.size() - first_cursor.offset) } else { (SAMPLES, SAMPLE_BYTES) };
    let mut buffer = vec![0; sample_bytes as usize];
    let mut latest = i64::MIN;
    for sample in 1..=sample_count {
        let offset = file.size() - file.size() / sample_count * (sample_count - sample) - sample_bytes;
        if file.fill_at(&mut buffer, offset).1.is_some() {
            return None;
        }
        let mut format = if is_small { &first_cursor.format } else { format }.clone();
        let start = if is_small { 0 } else { format.guess_record_start(&buffer, 0)? };
        let mut previous_time = i64::MIN;
        let walk_end = format.walk(&buffer, start..buffer.len(), |record| {
            latest = latest.max(previous_time.min(record.time));
            previous_time = record.time;
        });
        if walk_end.corruption.is_some() || (sample == sample_count && walk_end.offset != buffer.len()) {
            return None;
        }
        // The last packet of a file is due at its own time.
        latest = latest.max(if sample == sample_count { previous_time } else { i64::MIN });
    }
    Some(latest)
}
