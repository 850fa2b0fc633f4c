//! Opens a capture file or pipe, and tells its format by its content.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use super::chunk::ChunkCursor;
use super::compression::{ByteSource, Compression};
use super::format::{ByteOrder, CaptureFormat};
use super::pcap::{FILE_HEADER_BYTES, Pcap};
use super::pcapng::Pcapng;
use super::regular_file::{ReadProgress, RegularFile};
use crate::capture::filter::PcapFilter;
use crate::packet::LinkType;
use crate::storage::pcapng::SECTION_HEADER;

/// The first bytes of what people take for captures, each with what it is and what makes a capture of it.
const LOOKALIKES: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip archive; unpack it with `unzip`"),
    (b"snoop\0", "a snoop capture; convert it with `editcap`"),
    (b"GMBU", "a Network Monitor capture; convert it with `editcap`"),
    (b"XCP\0", "a Sniffer capture; convert it with `editcap`"),
    (b"\x34\xcd\xb2\xa1", "a pcap file of an old Linux variant; convert it with `editcap`"),
    (b"\xa1\xb2\xcd\x34", "a pcap file of an old Linux variant; convert it with `editcap`"),
];

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is a terminal; pipe a capture in, as in `tcpdump -w - | wireql ... -r -`")]
    Terminal,
    #[error("it is empty")]
    Empty,
    #[error("it ends inside its header")]
    CutHeader,
    #[error("its compressed data is cut off before any of it can be unpacked")]
    CutPacked,
    #[error("it is not a pcap or pcapng capture")]
    NotCapture,
    #[error("it is {0}")]
    Lookalike(&'static str),
    #[error("it holds no capture file")]
    NoCaptures,
    #[error("its link type, {0}, is not supported; the supported ones are {supported}", supported = LinkType::SUPPORTED)]
    UnknownLink(u16),
    #[error("--filter does not apply to its link type: {0}")]
    Filter(String),
}

/// The bytes that follow a file's first few.
pub enum CaptureInput {
    /// Any worker can read any part.
    Seekable(RegularFile),
    /// One thread must read it in order.
    Stream(ByteSource),
}

pub struct CaptureFile {
    pub name: String,
    pub input: CaptureInput,
    pub cursor: ChunkCursor,
    /// The bytes on disk. A pipe has none.
    pub size: Option<u64>,
    pub progress: ReadProgress,
}

impl CaptureFile {
    /// What messages call the file at `path`. A name in a folder is not ours, and may hold anything.
    pub fn name_of(path: &Path) -> String {
        if path == "-" { "standard input".into() } else { path.display().to_string().replace(char::is_control, "?") }
    }

    /// A capture that has no packets.
    pub fn empty() -> CaptureFile {
        CaptureFile::of_pcapng(String::new(), Box::new(io::empty()), None, ReadProgress::default())
    }

    pub fn of_pcapng(name: String, bytes: ByteSource, size: Option<u64>, progress: ReadProgress) -> CaptureFile {
        let cursor = ChunkCursor { format: CaptureFormat::Pcapng(Pcapng::default()), carry: Vec::new(), offset: 0 };
        CaptureFile { name, input: CaptureInput::Stream(bytes), cursor, size, progress }
    }

    /// Unless it `stays_open`, a regular file holds a descriptor only while it is read from.
    pub fn open(path: &Path, progress: &ReadProgress, stays_open: bool) -> Result<CaptureFile, FileError> {
        let is_stdin = path == "-";
        let mut file = if is_stdin { File::from(io::stdin().as_fd().try_clone_to_owned()?) } else { File::open(path)? };
        if file.is_terminal() {
            return Err(FileError::Terminal);
        }
        let (metadata, mut header) = (file.metadata()?, read_header(&file)?);
        let (mut name, mut size) = (CaptureFile::name_of(path), None);
        let mut input = if metadata.is_file() && file.stream_position()? == header.len() as u64 {
            let mut stored =
                RegularFile::new((stays_open || is_stdin).then_some(file), path, &metadata, progress.clone());
            (stored.position, size) = (header.len() as u64, Some(metadata.len()));
            CaptureInput::Seekable(stored)
        } else {
            CaptureInput::Stream(Box::new(file))
        };
        if let Some(compression) = Compression::of(&header) {
            let mut bytes = compression.unpack(io::Cursor::new(header).chain(input.into_bytes()))?;
            header = read_header(&mut bytes)?;
            input = CaptureInput::Stream(bytes);
            // Byte offsets are those of the content.
            name += " (unpacked)";
        }
        Ok(CaptureFile { name, input, cursor: recognise(header)?, size, progress: progress.clone() })
    }

    /// Refuses a file whose one link the filter does not suit.
    pub fn check(&self, filter: Option<&PcapFilter>) -> Result<(), FileError> {
        let (CaptureFormat::Pcap(pcap), Some(filter)) = (&self.cursor.format, filter) else { return Ok(()) };
        filter.program(pcap.link()).map(drop).map_err(|error| FileError::Filter(error.into()))
    }
}

impl CaptureInput {
    pub fn into_bytes(self) -> ByteSource {
        match self {
            CaptureInput::Seekable(stored) => Box::new(stored),
            CaptureInput::Stream(bytes) => bytes,
        }
    }
}

fn read_header(bytes: impl Read) -> Result<Vec<u8>, FileError> {
    let mut header = Vec::new();
    match bytes.take(FILE_HEADER_BYTES as u64).read_to_end(&mut header) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FileError::CutPacked),
        read => Ok(read.map(|_| header)?),
    }
}

/// The cursor after a file's first bytes.
pub fn recognise(header: Vec<u8>) -> Result<ChunkCursor, FileError> {
    if let Some(pcap) = Pcap::from_header(&header) {
        if pcap.link() == LinkType::Unknown {
            return Err(FileError::UnknownLink(pcap.interface.link_number));
        }
        return Ok(ChunkCursor { format: CaptureFormat::Pcap(pcap), carry: Vec::new(), offset: header.len() as u64 });
    }
    let is_pcapng = ByteOrder::default().u32(&header, 0) == Some(SECTION_HEADER);
    if is_pcapng && header.len() == FILE_HEADER_BYTES {
        return Ok(ChunkCursor { format: CaptureFormat::Pcapng(Pcapng::default()), carry: header, offset: 0 });
    }
    Err(match LOOKALIKES.iter().find(|(magic, _)| header.starts_with(magic)) {
        Some((_, what)) => FileError::Lookalike(what),
        None if header.is_empty() => FileError::Empty,
        None if is_pcapng || Pcap::magic(&header).is_some() => FileError::CutHeader,
        None => FileError::NotCapture,
    })
}
