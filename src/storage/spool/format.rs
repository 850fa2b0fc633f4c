//! The format of a spool file, and the recovery of the intact records from a damaged file.
//!
//! This is a stored format. All numbers are little-endian and 64 bits wide. The file starts with a header:
//!
//! ```text
//! | MAGIC | VERSION | next sequence number | length of the file | CRC-32 of the previous fields |
//! ```
//!
//! Records follow the header. The checksum leaves out the status, which is overwritten when the message has been sent:
//!
//! ```text
//! | RECORD_MAGIC | status | CRC-32 of the rest | sequence number | length of the message | message ... |
//! ```
//!
//! After a damaged record, the reader searches for the next `RECORD_MAGIC` that begins a valid record.
//!
//! # Version 1
//!
//! Version 1 is read but no longer written. It has no checksums. Its header is `MAGIC`, the version, the offset of the
//! first unsent record, and the next sequence number. Each record is a sequence number, a length and the message.

use memchr::memmem;

const MAGIC: u64 = u64::from_le_bytes(*b"wireqlsp");
const VERSION: u64 = 2;
pub const HEADER_BYTES: usize = 40;

const RECORD_MAGIC: &[u8; 8] = b"\xffwqlrec\xfe";
pub const RECORD_HEADER_BYTES: usize = 40;
/// The offset of the status in a record.
pub const STATUS_OFFSET: u64 = 8;
/// The offset in a record at which the checksummed bytes begin.
const CHECKSUMMED_OFFSET: usize = 24;
const UNSENT: u64 = 0;
/// Any other status means that the message is unsent, so damage to a status can repeat a message but not lose it.
pub const SENT: u64 = u64::from_le_bytes(*b"was sent");

const V1_HEADER_BYTES: usize = 32;
const V1_RECORD_HEADER_BYTES: usize = 16;
/// No spool reaches this sequence number, and eight bytes of text always exceed it.
const V1_MAX_SEQUENCE: u64 = 1 << 40;

/// The version of a file that a later release has written.
#[derive(Debug)]
pub struct NewerVersion(pub u64);

/// The contents of a spool file.
#[derive(Default)]
pub struct SpoolContents<'a> {
    /// The sequence number and the message of each intact record that has not been sent, oldest first.
    pub unsent: Vec<(u64, &'a [u8])>,
    pub next_sequence: u64,
    /// An upper bound on the number of messages in the damaged parts, as far as the sequence numbers show it. Each
    /// damaged part counts as at least one message.
    pub damaged_messages: u64,
}

/// One intact record.
struct Record<'a> {
    sequence: u64,
    message: &'a [u8],
    is_sent: bool,
    /// The offset in the file at which the record ends.
    end: usize,
}

pub fn encode_header(next_sequence: u64, file_bytes: u64) -> Vec<u8> {
    let mut header = [MAGIC, VERSION, next_sequence, file_bytes].map(u64::to_le_bytes).concat();
    header.extend(u64::from(crc32fast::hash(&header)).to_le_bytes());
    header
}

pub fn encode_record(sequence: u64, message: &[u8]) -> Vec<u8> {
    let checksummed = [[sequence, message.len() as u64].map(u64::to_le_bytes).as_flattened(), message].concat();
    let status_and_checksum = [UNSENT, crc32fast::hash(&checksummed).into()].map(u64::to_le_bytes);
    [RECORD_MAGIC, status_and_checksum.as_flattened(), &checksummed].concat()
}

/// Reads a file of any released version. Damage is not an error, and is reported in the result.
pub fn decode(file: &[u8]) -> Result<SpoolContents<'_>, NewerVersion> {
    // The checksum is tested first, so that damage to the version is not taken for another version.
    let header = read_u64s(file, 0).and_then(|[_, _, next_sequence, file_bytes, checksum]| {
        let [.., expected] = read_u64s::<5>(&encode_header(next_sequence, file_bytes), 0)?;
        (checksum == expected).then_some((next_sequence, file_bytes))
    });
    match (header, read_u64s(file, 0)) {
        (None, Some([MAGIC, 1])) => return Ok(decode_v1(file)),
        (None, Some([MAGIC, version])) if version > VERSION => return Err(NewerVersion(version)),
        _ => {}
    }

    let next_record = |offset: usize| {
        let mut starts = memmem::find_iter(file.get(offset..)?, RECORD_MAGIC).map(|start| offset + start);
        starts.find_map(|start| Some((start, read_record(file, start)?)))
    };
    let (next_sequence, file_bytes) = header.unwrap_or((1, 0));
    // Without a header, nothing shows whether records are missing from the end.
    let expected_end = if header.is_some() { file.len().max(file_bytes as usize) } else { usize::MAX };
    Ok(collect_records(HEADER_BYTES, expected_end, next_sequence, next_record))
}

/// Reads the records from `offset` to `expected_end`. `next_record` returns the first intact record at or after an
/// offset, with its start.
fn collect_records<'a>(
    mut offset: usize,
    expected_end: usize,
    next_sequence: u64,
    next_record: impl Fn(usize) -> Option<(usize, Record<'a>)>,
) -> SpoolContents<'a> {
    let mut contents = SpoolContents::default();
    let mut last_sequence = None;
    let count_between = |last: Option<u64>, next: u64| last.map_or(1, |last| next.saturating_sub(last + 1).max(1));
    while let Some((start, record)) = next_record(offset) {
        if start > offset {
            contents.damaged_messages += count_between(last_sequence, record.sequence);
        }
        if !record.is_sent {
            contents.unsent.push((record.sequence, record.message));
        }
        last_sequence = Some(record.sequence.min(u64::MAX - 1));
        offset = record.end;
    }
    if offset < expected_end {
        contents.damaged_messages += count_between(last_sequence, next_sequence);
    }
    contents.next_sequence = next_sequence.max(last_sequence.map_or(1, |last| last + 1));
    contents
}

fn read_record(file: &[u8], start: usize) -> Option<Record<'_>> {
    let [_, status, checksum, sequence, length] = read_u64s(file, start)?;
    let message = file.get(start + RECORD_HEADER_BYTES..)?.get(..usize::try_from(length).ok()?)?;
    let end = start + RECORD_HEADER_BYTES + message.len();
    let is_intact = u64::from(crc32fast::hash(&file[start + CHECKSUMMED_OFFSET..end])) == checksum;
    is_intact.then_some(Record { sequence, message, is_sent: status == SENT, end })
}

/// Without checksums, a record counts as intact if its length leads to the end of the file or to another record.
fn decode_v1(file: &[u8]) -> SpoolContents<'_> {
    let [_, _, first_unsent, next_sequence] = read_u64s(file, 0).unwrap_or_default();
    let is_sequence = |sequence: u64| (1..V1_MAX_SEQUENCE).contains(&sequence);
    let read_record = |start: usize| {
        let [sequence, length] =
            read_u64s(file, start).filter(|&[sequence, length]| is_sequence(sequence) && length > 0)?;
        let message = file.get(start + V1_RECORD_HEADER_BYTES..)?.get(..usize::try_from(length).ok()?)?;
        let end = start + V1_RECORD_HEADER_BYTES + message.len();
        let is_followed = read_u64s(file, end).is_none_or(|[next]| is_sequence(next));
        is_followed.then_some(Record { sequence, message, is_sent: false, end })
    };
    let next_record = |offset: usize| (offset..file.len()).find_map(|start| Some((start, read_record(start)?)));

    // If the offset of the first unsent record is damaged, every record is sent again.
    let offset = usize::try_from(first_unsent).unwrap_or(usize::MAX);
    let is_offset_valid = offset >= V1_HEADER_BYTES && (offset == file.len() || read_record(offset).is_some());
    let start = if is_offset_valid { offset } else { V1_HEADER_BYTES };
    let mut contents = collect_records(start, file.len(), next_sequence.min(V1_MAX_SEQUENCE), next_record);
    contents.damaged_messages = contents.damaged_messages.max((!is_offset_valid).into());
    contents
}

/// Reads `N` little-endian numbers at `offset`. Returns `None` if `bytes` is too short.
fn read_u64s<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u64; N]> {
    let (words, _) = bytes.get(offset..)?.as_chunks();
    Some(words.first_chunk::<N>()?.map(u64::from_le_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGES: u64 = 6;

    fn message(sequence: u64) -> Vec<u8> {
        format!("the text of message number {sequence}").into_bytes()
    }

    fn encode_file() -> Vec<u8> {
        let records: Vec<u8> =
            (1..=MESSAGES).flat_map(|sequence| encode_record(sequence, &message(sequence))).collect();
        [encode_header(MESSAGES + 1, (HEADER_BYTES + records.len()) as u64), records].concat()
    }

    /// Returns the number of recovered messages, and the number that are reported as damaged.
    fn recover(file: &[u8]) -> (u64, u64) {
        let contents = decode(file).unwrap();
        assert!(contents.unsent.iter().all(|&(sequence, text)| text == message(sequence)));
        (contents.unsent.len() as u64, contents.damaged_messages)
    }

    #[test]
    fn a_flipped_bit_loses_at_most_one_message_and_is_reported() {
        let file = encode_file();
        assert_eq!(recover(&file), (MESSAGES, 0));
        for bit in 0..8 * file.len() {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let (recovered, reported) = recover(&damaged);
            assert!(recovered >= MESSAGES - 1 && recovered + reported >= MESSAGES, "bit {bit}");
        }
    }

    #[test]
    fn a_truncated_file_keeps_its_complete_records_and_is_reported() {
        let file = encode_file();
        let record_bytes = RECORD_HEADER_BYTES + message(1).len();
        for len in 0..file.len() {
            let (recovered, reported) = recover(&file[..len]);
            assert_eq!(recovered as usize, len.saturating_sub(HEADER_BYTES) / record_bytes);
            assert!(reported > 0 && (recovered == 0 || recovered + reported == MESSAGES), "{len} bytes");
        }
    }

    #[test]
    fn a_version_1_file_is_read_past_a_damaged_length() {
        let mut file = [MAGIC, 1, V1_HEADER_BYTES as u64, 1].map(u64::to_le_bytes).concat();
        for sequence in 1..=MESSAGES {
            file.extend([sequence, message(sequence).len() as u64].map(u64::to_le_bytes).as_flattened());
            file.extend(message(sequence));
        }
        assert_eq!(recover(&file), (MESSAGES, 0));
        file[V1_HEADER_BYTES + 10] ^= 1;
        assert_eq!(recover(&file), (MESSAGES - 1, 1));
    }

    #[test]
    fn a_newer_version_is_refused() {
        let file = [MAGIC, VERSION + 1, 0, 0, 0].map(u64::to_le_bytes).concat();
        assert!(matches!(decode(&file), Err(NewerVersion(3))));
    }
}
