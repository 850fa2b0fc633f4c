//! Reads a text file as editors save it: UTF-8 or UTF-16, with or without a mark, or Latin-1.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::Failure;
use crate::gsql::Source;

const MAX_BYTES: usize = 4 << 20;

pub fn read(path: &Path) -> Result<Source, Failure> {
    let failure =
        |reason: &dyn std::fmt::Display| Failure::usage(format_args!("cannot read {}: {reason}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(&error))?;
    let is_too_long = bytes.len() > MAX_BYTES;
    let text = decode(bytes);
    if text.contains('\0') {
        return Err(failure(&"it holds a NUL byte, so it is not text; a capture goes after -r"));
    } else if is_too_long {
        return Err(failure(&"it is longer than the limit of 4 MiB"));
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace(char::is_control, "_");
    Ok(Source { origin: path.display().to_string(), stem, text })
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
