//! A regular file, read as far as it went when it was opened.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::chunk::Chunk;
use super::mmap::Mapping;
use super::pcap::FILE_HEADER_BYTES;
use crate::storage::{identity, uninterrupted};

/// A mapping's pages are given back in stretches of this size, one behind the one that is being read.
const RELEASED_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the file {0} while it was being read")]
pub struct Changed(pub &'static str);

/// How many bytes of the input's files have been read.
#[derive(Clone, Default)]
pub struct ReadProgress(Arc<AtomicU64>);

impl ReadProgress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub struct RegularFile {
    /// With none, it is opened anew for each read.
    file: Option<File>,
    path: PathBuf,
    identity: (u64, u64),
    pub size: u64,
    /// Where [`Read`] goes on.
    pub position: u64,
    progress: ReadProgress,
    mapping: Option<Arc<Mapping>>,
}

impl RegularFile {
    pub fn new(file: Option<File>, path: &Path, metadata: &Metadata, progress: ReadProgress) -> RegularFile {
        RegularFile {
            file,
            path: path.into(),
            identity: identity(metadata),
            size: metadata.len(),
            position: 0,
            progress,
            mapping: None,
        }
    }

    /// From now on, chunks are not copied if that can be helped.
    pub fn map(&mut self) {
        self.mapping = self.file.as_ref().and_then(|file| Mapping::of(file, self.size));
    }

    /// Why bytes that were taken from the mapping may not have been the file's.
    pub fn doubt(&self) -> Option<io::Error> {
        let mapping = self.mapping.as_ref()?;
        // The rest of the page in which it now ends reads as zeros, with no fault.
        if self.file.as_ref()?.metadata().is_ok_and(|metadata| metadata.len() < self.size) {
            return Some(io::Error::other(Changed("shrank")));
        }
        mapping.has_faulted().then(|| io::Error::other(Changed("could not be read in part, or was replaced")))
    }

    /// There is always one, if only an empty one to end the input.
    pub fn chunks(&self, chunk_bytes: usize) -> u64 {
        self.size.div_ceil(chunk_bytes as u64).max(1)
    }

    /// Chunks begin at multiples of their size, so that reads keep to the page cache's pages.
    pub fn load(&self, index: u64, chunk_bytes: usize, chunk: &mut Chunk) {
        let [start, end] =
            [index, index + 1].map(|index| (index * chunk_bytes as u64).min(self.size).max(FILE_HEADER_BYTES as u64));
        if let Some(mapping) = self.mapping.as_ref().filter(|mapping| !mapping.has_faulted() && end <= self.size) {
            let [done, reached] =
                [start, end].map(|offset| (offset as usize / RELEASED_BYTES).saturating_sub(1) * RELEASED_BYTES);
            if done < reached {
                mapping.release(done.saturating_sub(RELEASED_BYTES)..reached);
            }
            self.progress.0.fetch_add(end - start, Relaxed);
            return chunk.view(mapping, start as usize..end as usize);
        }
        chunk.load((end - start) as usize, |buffer| {
            let mut filled = 0;
            while filled < buffer.len() {
                match self.read_at(&mut buffer[filled..], start + filled as u64) {
                    Ok(length) => filled += length,
                    Err(error) => return (filled, Some(error)),
                }
            }
            (filled, None)
        });
    }

    /// Reads at least one of some bytes that the file is known to have had.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let reopened;
        let file = match &self.file {
            Some(file) => file,
            None => {
                reopened = File::open(&self.path)?;
                if identity(&reopened.metadata()?) != self.identity {
                    return Err(io::Error::other(Changed("was replaced")));
                }
                &reopened
            }
        };
        let length = uninterrupted(|| file.read_at(buffer, offset))?;
        self.progress.0.fetch_add(length as u64, Relaxed);
        if length == 0 { Err(io::Error::other(Changed("shrank"))) } else { Ok(length) }
    }
}

impl Read for RegularFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let length = if wanted == 0 { 0 } else { self.read_at(&mut buffer[..wanted], self.position)? };
        self.position += length as u64;
        Ok(length)
    }
}
