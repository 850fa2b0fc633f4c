//! Reads a generated trace with as little work as possible.

use std::os::unix::fs::FileExt;

const FILE_HEADER_LENGTH: u64 = 24;
const RECORD_HEADER_LENGTH: usize = 16;
/// The buffer is small enough to stay in the CPU cache.
const BUFFER_LENGTH: usize = 128 << 10;

/// Calls `visit` with the Unix second and the captured bytes of each frame. The file must be a little-endian pcap.
#[inline]
pub fn for_each_frame(path: &str, mut visit: impl FnMut(u32, &[u8])) -> std::io::Result<()> {
    let file = std::fs::File::open(path)?;
    let mut buffer = vec![0; BUFFER_LENGTH];
    let mut file_offset = FILE_HEADER_LENGTH;
    loop {
        let filled = file.read_at(&mut buffer, file_offset)?;
        let mut unread = &buffer[..filled];
        while let Some((header, after_header)) = unread.split_first_chunk::<RECORD_HEADER_LENGTH>() {
            let u32_at = |offset: usize| u32::from_le_bytes(header[offset..offset + 4].try_into().unwrap());
            let captured_length = u32_at(8) as usize;
            let Some((frame, after_frame)) = after_header.split_at_checked(captured_length) else { break };
            visit(u32_at(0), frame);
            unread = after_frame;
        }
        if unread.len() == filled {
            return Ok(());
        }
        // The next read starts at the record that did not fit in the buffer.
        file_offset += (filled - unread.len()) as u64;
    }
}
