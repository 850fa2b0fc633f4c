//! Opens a capture file or pipe, and tells its format by its content.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::format::ByteOrder;
use super::pcap_file::{FILE_HEADER_BYTES, Pcap};
use super::pcapng_file::{Pcapng, SECTION_HEADER};
use super::{Chunk, Cursor, Filter, Format};
use crate::packet::Link;

/// The first bytes of compressed files, each with the program that unpacks it.
const COMPRESSED: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ", "xz"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"BZh", "bzip2"),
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
    #[error("it is not a pcap or pcapng capture")]
    NotCapture,
    #[error("it is compressed; unpack it on the way in, as in `{0} -dc FILE | wireql ... -r -`")]
    Compressed(&'static str),
    #[error("its link type, {0}, is not supported; the supported ones are {supported}", supported = Link::SUPPORTED)]
    UnknownLink(u32),
    #[error("--filter does not apply to its link type: {0}")]
    Filter(String),
}

/// The bytes that follow a file's first few.
pub enum Input {
    /// Any worker can read any part.
    Seekable(Seekable),
    Pipe(File),
}

pub struct Seekable {
    file: File,
    /// As it was when opened. A capture that is still being written is read that far.
    pub size: u64,
}

pub struct CaptureFile {
    pub name: String,
    pub input: Input,
    pub cursor: Cursor,
}

impl CaptureFile {
    /// What messages call the file at `path`.
    pub fn name_of(path: &Path) -> String {
        if path == "-" { "standard input".into() } else { path.display().to_string() }
    }

    pub fn open(path: &Path, filter: Option<&Filter>) -> Result<CaptureFile, FileError> {
        let mut file =
            if path == "-" { File::from(io::stdin().as_fd().try_clone_to_owned()?) } else { File::open(path)? };
        if file.is_terminal() {
            return Err(FileError::Terminal);
        }
        let mut header = Vec::new();
        (&file).take(FILE_HEADER_BYTES as u64).read_to_end(&mut header)?;
        let cursor = recognise(header)?;
        if let (Format::Pcap(pcap), Some(filter)) = (&cursor.format, filter) {
            filter.program(Link::from_number(pcap.link_number)).map_err(|error| FileError::Filter(error.into()))?;
        }
        let metadata = file.metadata()?;
        let is_seekable = metadata.is_file() && file.stream_position()? == FILE_HEADER_BYTES as u64;
        let input =
            if is_seekable { Input::Seekable(Seekable { file, size: metadata.len() }) } else { Input::Pipe(file) };
        Ok(CaptureFile { name: CaptureFile::name_of(path), input, cursor })
    }
}

/// The cursor after a file's first bytes.
pub(super) fn recognise(header: Vec<u8>) -> Result<Cursor, FileError> {
    if let Some(pcap) = Pcap::from_header(&header) {
        if Link::from_number(pcap.link_number) == Link::Unknown {
            return Err(FileError::UnknownLink(pcap.link_number));
        }
        return Ok(Cursor { format: Format::Pcap(pcap), carry: Vec::new(), offset: header.len() as u64 });
    }
    let is_pcapng = ByteOrder::default().u32(&header, 0) == Some(SECTION_HEADER);
    if is_pcapng && header.len() == FILE_HEADER_BYTES {
        return Ok(Cursor { format: Format::Pcapng(Pcapng::default()), carry: header, offset: 0 });
    }
    Err(match COMPRESSED.iter().find(|(magic, _)| header.starts_with(magic)) {
        Some((_, program)) => FileError::Compressed(program),
        None if header.is_empty() => FileError::Empty,
        None if is_pcapng || Pcap::magic(&header).is_some() => FileError::CutHeader,
        None => FileError::NotCapture,
    })
}

impl Seekable {
    /// There is always one, if only an empty one to end the input.
    pub fn chunks(&self, chunk_bytes: usize) -> u64 {
        self.size.div_ceil(chunk_bytes as u64).max(1)
    }

    /// Chunks begin at multiples of their size, so that reads keep to the page cache's pages.
    pub fn load(&self, index: u64, chunk_bytes: usize, chunk: &mut Chunk) {
        let [start, end] =
            [index, index + 1].map(|index| (index * chunk_bytes as u64).min(self.size).max(FILE_HEADER_BYTES as u64));
        chunk.load((end - start) as usize, |buffer| {
            let mut filled = 0;
            while filled < buffer.len() {
                match self.file.read_at(&mut buffer[filled..], start + filled as u64) {
                    Ok(0) => return (filled, Some(io::Error::other("the file shrank while it was being read"))),
                    Ok(length) => filled += length,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return (filled, Some(error)),
                }
            }
            (filled, None)
        });
    }
}
