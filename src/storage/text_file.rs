//! Reads a text file that a user supplies, such as a query file or a lookup table, in whichever encoding it was saved.
//!
//! UTF-8 and UTF-16, with or without a byte-order mark, and Latin-1 are supported. The file may be compressed with gzip.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// How much of an oversized file is read. This is enough to find out whether the file is text at all, which decides
/// the error that is reported.
const OVERSIZED_SAMPLE_BYTES: u64 = 4096;

/// How far past the first non-ASCII byte the encoding detector reads. The detector skips ASCII quickly, but handles
/// only about 5 MB/s from that byte on.
const MAX_DETECTION_BYTES: usize = 64 << 10;

/// A Western European top-level domain, which makes the detector favour Latin-1 (windows-1252) when the text is not
/// UTF-8. Without this hint, the detector mistakes many short Latin-1 texts for other legacy encodings.
const WESTERN_EUROPEAN_TLD: &[u8] = b"uk";

/// Why a text file could not be read. The caller adds the file's name to the message.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it holds a NUL byte, so it is not text")]
    Binary,
    #[error("it is longer than the limit of {0} MiB")]
    TooLong(u64),
}

/// Reads and decodes a text file of at most `max_mib` MiB. All line endings are converted to `\n`.
pub fn read(path: &Path, max_mib: u64) -> Result<String, TextError> {
    let max_bytes = max_mib << 20;
    let file = File::open(path)?;

    // A pipe has no length in its metadata, so the limit is also checked by trying to read one byte too many.
    let is_known_too_long = file.metadata()?.len() > max_bytes;
    let read_limit = if is_known_too_long { OVERSIZED_SAMPLE_BYTES } else { max_bytes + 1 };
    let mut bytes = Vec::new();
    let mut file = BufReader::new(file);
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        MultiGzDecoder::new(file).take(read_limit).read_to_end(&mut bytes)?;
    } else {
        file.take(read_limit).read_to_end(&mut bytes)?;
    }

    let text = decode(&bytes);
    if text.contains('\0') {
        Err(TextError::Binary)
    } else if is_known_too_long || bytes.len() as u64 > max_bytes {
        Err(TextError::TooLong(max_mib))
    } else {
        Ok(text)
    }
}

/// Opens a text file of any length as a stream of UTF-8. The encoding is judged by the start of the file.
pub fn open(path: &Path) -> std::io::Result<impl Read + use<>> {
    let mut file = BufReader::new(File::open(path)?);
    let is_compressed = file.fill_buf()?.starts_with(&GZIP_MAGIC);
    let mut bytes: Box<dyn Read> = if is_compressed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut start = Vec::new();
    bytes.by_ref().take(MAX_DETECTION_BYTES as u64).read_to_end(&mut start)?;
    // The sample may end within a character, so only whole lines are judged. Bytes that are not UTF-8 pass through.
    let lines = start.iter().rposition(|&byte| byte == b'\n').map_or(&start[..], |end| &start[..=end]);
    let encoding = Some(guess_encoding(lines)).filter(|&encoding| encoding != encoding_rs::UTF_8);
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(decoder
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(Cursor::new(start).chain(bytes)))
}

fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        // The manual promises UTF-16 without a byte-order mark, which the libraries do not recognise. Such a file is
        // identified by its first two characters, which are ASCII and so have one zero byte each.
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => UTF_16BE,
        _ => detect_encoding(bytes),
    }
}

/// Decodes the content of a file, and normalises its line endings.
fn decode(bytes: &[u8]) -> String {
    // A byte-order mark overrides the guess here, and is removed. Some tools leave a second mark behind it.
    let (text, _, _) = guess_encoding(bytes).decode(bytes);
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Guesses whether the bytes are UTF-8 or a legacy encoding such as Latin-1.
fn detect_encoding(bytes: &[u8]) -> &'static Encoding {
    let sample_len = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + MAX_DETECTION_BYTES);
    // The sample may end in the middle of a character. That is an error only at the real end of the file.
    let is_whole_file = sample_len == bytes.len();
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[..sample_len], is_whole_file);
    detector.guess(Some(WESTERN_EUROPEAN_TLD), Utf8Detection::Allow)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "prefix,name\n10.0.0.0/8,Zürich\n";

    fn latin1(text: &str) -> Vec<u8> {
        text.chars().map(|character| u8::try_from(character).unwrap()).collect()
    }

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    fn read_content(content: &[u8], max_mib: u64) -> Result<String, TextError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), content).unwrap();
        read(file.path(), max_mib)
    }

    #[test]
    fn decodes_utf8_with_or_without_a_byte_order_mark() {
        for text in ["", "ASCII only", TABLE, "name\n東京\n"] {
            for mark in ["", "\u{feff}", "\u{feff}\u{feff}"] {
                assert_eq!(decode(format!("{mark}{text}").as_bytes()), text);
            }
        }
    }

    #[test]
    fn decodes_utf16_in_either_byte_order_with_or_without_a_mark() {
        for text in ["ASCII only", TABLE, "name\n東京 🗼\n"] {
            for mark in ["", "\u{feff}"] {
                let marked = format!("{mark}{text}");
                assert_eq!(decode(&utf16(&marked, u16::to_le_bytes)), text);
                assert_eq!(decode(&utf16(&marked, u16::to_be_bytes)), text);
            }
        }
    }

    #[test]
    fn decodes_latin1() {
        for name in ["Zürich", "São Paulo", "Þórshöfn", "Crème brûlée", "España", "Tromsø", "½ price", "°C"]
        {
            let text = format!("prefix,name\n10.0.0.0/8,{name}\n");
            assert_eq!(decode(&latin1(&text)), text);
        }
    }

    #[test]
    fn detects_latin1_after_a_long_ascii_start() {
        let text = "\n".repeat(2 * MAX_DETECTION_BYTES) + TABLE;
        assert!(decode(&latin1(&text)) == text);
    }

    #[test]
    fn detects_utf8_when_the_sample_ends_inside_a_character() {
        // The character has three bytes, and the sample's length is not a multiple of three.
        let text = "€".repeat(MAX_DETECTION_BYTES);
        assert!(decode(text.as_bytes()) == text);
    }

    #[test]
    fn converts_all_line_endings() {
        assert_eq!(decode(b"a\r\nb\rc\n"), "a\nb\nc\n");
    }

    #[test]
    fn rejects_binary_and_oversized_files() {
        const MIB: usize = 1 << 20;
        let pcap_header = b"\xd4\xc3\xb2\xa1\x02\x00\x04\x00";
        assert!(matches!(read_content(pcap_header, 1), Err(TextError::Binary)));
        assert!(matches!(read_content(&pcap_header.repeat(MIB / 4), 1), Err(TextError::Binary)));
        assert!(matches!(read_content(&b"a".repeat(MIB + 1), 1), Err(TextError::TooLong(1))));
        assert_eq!(read_content(&b"a".repeat(MIB), 1).unwrap().len(), MIB);
    }
}
