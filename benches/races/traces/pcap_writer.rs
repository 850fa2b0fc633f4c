//! Writes a pcap file of Ethernet frames with microsecond timestamps.

use std::fs::File;
use std::io::{self, BufWriter, Write};

const MAGIC: u32 = 0xa1b2_c3d4;
const VERSION_2_4: u32 = 0x0004_0002;
const LINKTYPE_ETHERNET: u32 = 1;
const MICROS_PER_SECOND: u64 = 1_000_000;

/// A pcap file that is being written.
pub struct PcapWriter {
    file: BufWriter<File>,
    start_seconds: u64,
}

impl PcapWriter {
    /// Creates the file. `start_seconds` is the Unix time at which the trace starts.
    pub fn create(path: &str, snap_length: u32, start_seconds: u64) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(4 << 20, File::create(path)?);
        for word in [MAGIC, VERSION_2_4, 0, 0, snap_length, LINKTYPE_ETHERNET] {
            file.write_all(&word.to_le_bytes())?;
        }
        Ok(PcapWriter { file, start_seconds })
    }

    /// Appends a frame. `elapsed_us` counts from the start of the trace.
    pub fn write(&mut self, elapsed_us: u64, captured: &[u8], wire_length: usize) -> io::Result<()> {
        let seconds = self.start_seconds + elapsed_us / MICROS_PER_SECOND;
        for word in [seconds, elapsed_us % MICROS_PER_SECOND, captured.len() as u64, wire_length as u64] {
            self.file.write_all(&(word as u32).to_le_bytes())?;
        }
        self.file.write_all(captured)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.flush()
    }
}
