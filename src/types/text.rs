//! Reads a text file as editors save it: UTF-8 or UTF-16, with or without a mark, or Latin-1.

use std::fs::File;
use std::io::Read;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it holds a NUL byte, so it is not text")]
    Binary,
    #[error("it is longer than the limit of {0} MiB")]
    TooLong(u64),
}

/// Every line of the result ends in a plain line feed.
pub fn read(path: &Path, most_mib: u64) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    let (file, most) = (File::open(path)?, most_mib << 20);
    // Of one that is known to be too long, the start is enough to tell whether it is text at all.
    let is_known_long = file.metadata()?.len() > most;
    let is_too_long =
        file.take(if is_known_long { 4096 } else { most + 1 }).read_to_end(&mut bytes)? as u64 > most || is_known_long;
    let text = decode(bytes);
    if text.contains('\0') {
        Err(TextError::Binary)
    } else if is_too_long {
        Err(TextError::TooLong(most_mib))
    } else {
        Ok(text)
    }
}

fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes[..] {
        // Without a mark, UTF-16 shows by the zero half of its first two characters.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => {
            String::from_utf8(bytes).unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect())
        }
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
