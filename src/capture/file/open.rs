//! Opens one capture file or pipe, and detects its compression and format from its content.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use super::chunk_series::ChunkSeries;
use super::compression::{ByteSource, Compression};
use super::cursor::ChunkCursor;
use super::error::FileError;
use super::format::{CaptureFormat, FILE_HEADER_BYTES, Pcap, Pcapng};
use super::regular_file::{ReadProgress, RegularFile};
use crate::capture::filter::PcapFilter;
use crate::packet::LinkType;

/// Formats that are often mistaken for pcap. Each entry has the format's first bytes, and advice for the user.
const OTHER_FORMATS: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip archive; unpack it with `unzip`"),
    (b"snoop\0", "a snoop capture; convert it with `editcap`"),
    (b"GMBU", "a Network Monitor capture; convert it with `editcap`"),
    (b"XCP\0", "a Sniffer capture; convert it with `editcap`"),
    (b"\x34\xcd\xb2\xa1", "a pcap file of an old Linux variant; convert it with `editcap`"),
    (b"\xa1\xb2\xcd\x34", "a pcap file of an old Linux variant; convert it with `editcap`"),
];

/// An open capture whose header has been read. The capture may be a file, a pipe, or a merge of several of these.
pub struct CaptureFile {
    /// The name to use in messages.
    pub name: String,
    pub input: CaptureInput,
    pub cursor: ChunkCursor,
    /// The size on disk in bytes, or `None` for a pipe.
    pub size: Option<u64>,
    /// How much of `size` has been read.
    pub progress: ReadProgress,
}

/// The source of the bytes that follow a capture's header.
pub enum CaptureInput {
    /// An uncompressed regular file. Any worker can read any part of it.
    Seekable(RegularFile),
    /// Several such files that follow one another in time.
    Series(Box<dyn ChunkSeries>),
    /// Any other input. One thread must read it in order.
    Stream(ByteSource),
}

/// When a regular file holds a file descriptor. Standard input and pipes always hold their descriptors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DescriptorUse {
    KeepOpen,
    /// This is slower, but allows any number of files to be merged within the limit on open files.
    ReopenForEachRead,
}

impl CaptureFile {
    /// Opens the file at `path`, or standard input if the path is `-`, and reads its header.
    pub fn open(path: &Path, progress: &ReadProgress, descriptor_use: DescriptorUse) -> Result<CaptureFile, FileError> {
        let is_stdin = path == "-";
        let mut file = if is_stdin { File::from(io::stdin().as_fd().try_clone_to_owned()?) } else { File::open(path)? };
        if file.is_terminal() {
            return Err(FileError::Terminal);
        }
        let metadata = file.metadata()?;
        let mut header = read_header(&file)?;
        let header_len = header.len() as u64;

        // Standard input can be a regular file that has been partly read already. Such a file is treated as a pipe.
        let is_seekable = metadata.is_file() && file.stream_position()? == header_len;
        let size = is_seekable.then_some(metadata.len());
        let mut input = if is_seekable {
            let kept_file = (descriptor_use == DescriptorUse::KeepOpen || is_stdin).then_some(file);
            CaptureInput::Seekable(RegularFile::new(kept_file, path, &metadata, header_len, progress.clone()))
        } else {
            CaptureInput::Stream(Box::new(file))
        };

        let mut name = display_name(path);
        if let Some(compression) = Compression::detect(&header) {
            let mut decompressed = compression.decompress(io::Cursor::new(header).chain(input.into_reader()))?;
            header = read_header(&mut decompressed)?;
            input = CaptureInput::Stream(decompressed);
            // The suffix shows that the byte offsets in messages refer to the decompressed data.
            name += " (unpacked)";
        }
        Ok(CaptureFile { name, input, cursor: detect_format(header)?, size, progress: progress.clone() })
    }

    /// Creates a capture from an input that reads as pcapng, and of which nothing has been read.
    pub fn from_pcapng_stream(name: String, input: CaptureInput, size: Option<u64>, progress: ReadProgress) -> Self {
        let format = CaptureFormat::Pcapng(Pcapng::default());
        let cursor = ChunkCursor { format, partial_record: Vec::new(), offset: 0 };
        CaptureFile { name, input, cursor, size, progress }
    }

    /// Creates a capture that has no packets.
    pub fn empty() -> CaptureFile {
        CaptureFile::from_pcapng_stream(
            String::new(),
            CaptureInput::Stream(Box::new(io::empty())),
            None,
            ReadProgress::default(),
        )
    }

    /// Fails if this is a pcap file and `filter` is not valid for its link type.
    ///
    /// A pcapng file cannot be checked in advance, because it may describe a new interface at any point.
    pub fn check_filter(&self, filter: &PcapFilter) -> Result<(), FileError> {
        if let CaptureFormat::Pcap(pcap) = &self.cursor.format
            && let Err(reason) = filter.program_for(pcap.link())
        {
            return Err(FileError::Filter(reason.into()));
        }
        Ok(())
    }
}

impl CaptureInput {
    /// Converts any kind of input to a sequential reader.
    pub fn into_reader(self) -> ByteSource {
        match self {
            CaptureInput::Seekable(file) => Box::new(file),
            CaptureInput::Series(series) => series.into_reader(),
            CaptureInput::Stream(bytes) => bytes,
        }
    }
}

/// Returns the name to use for `path` in messages.
///
/// The names of the files in a directory are untrusted, so control characters are replaced.
pub fn display_name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string().replace(char::is_control, "?") }
}

/// Reads the first [`FILE_HEADER_BYTES`] bytes, or fewer if the input is shorter.
fn read_header(reader: impl Read) -> Result<Vec<u8>, FileError> {
    let mut header = Vec::new();
    match reader.take(FILE_HEADER_BYTES as u64).read_to_end(&mut header) {
        Ok(_) => Ok(header),
        // Only a decompressor reports the end of its input as an error.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FileError::TruncatedCompression),
        Err(error) => Err(error.into()),
    }
}

/// Detects the format from the first [`FILE_HEADER_BYTES`] bytes of a capture, and returns the cursor after them.
pub fn detect_format(header: Vec<u8>) -> Result<ChunkCursor, FileError> {
    if let Some(pcap) = Pcap::from_header(&header) {
        if pcap.link() == LinkType::Unknown {
            return Err(FileError::UnsupportedLinkType(pcap.interface.link_number));
        }
        let offset = header.len() as u64;
        return Ok(ChunkCursor { format: CaptureFormat::Pcap(pcap), partial_record: Vec::new(), offset });
    }
    let is_pcapng = Pcapng::has_magic(&header);
    if is_pcapng && header.len() == FILE_HEADER_BYTES {
        // pcapng has no separate file header. The bytes are the start of the first block.
        return Ok(ChunkCursor { format: CaptureFormat::Pcapng(Pcapng::default()), partial_record: header, offset: 0 });
    }
    Err(match OTHER_FORMATS.iter().find(|(magic, _)| header.starts_with(magic)) {
        Some((_, advice)) => FileError::OtherFormat(advice),
        None if header.is_empty() => FileError::Empty,
        None if is_pcapng || Pcap::has_magic(&header) => FileError::TruncatedHeader,
        None => FileError::NotCapture,
    })
}
