//! The capture of one raised key, and the folder that such captures are kept in.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use tracing::warn;

use crate::packet::{Frame, Frames, Interface};
use crate::storage::{PcapngWriter, replace_file};
use crate::types::time::SECOND;

/// A capture reaches this far after its trigger, and at most this far before it.
const AFTER_NS: i64 = 10 * SECOND;
const BEFORE_NS: i64 = 60 * SECOND;
/// The most bytes of packets on either side of the trigger.
const SIDE_BYTES: usize = 2 << 20;

/// Some frames with a copy of their bytes.
#[derive(Default)]
pub struct Slab {
    list: Vec<Frame>,
    buffer: Vec<u8>,
    interfaces: Vec<Interface>,
}

impl Slab {
    pub fn copy(&mut self, frames: Frames, rows: impl Iterator<Item = usize>) {
        self.list.clear();
        self.buffer.clear();
        if self.interfaces != frames.interfaces {
            self.interfaces = frames.interfaces.into();
        }
        for mut frame in rows.map(|row| frames.list[row]) {
            let bytes = frame.bytes(frames.buffer);
            frame.start = self.buffer.len() as u32;
            self.list.push(frame);
            self.buffer.extend_from_slice(bytes);
        }
    }

    pub fn frames(&self) -> Frames<'_> {
        Frames { list: &self.list, buffer: &self.buffer, interfaces: &self.interfaces }
    }

    pub fn lend(&mut self, take: impl FnOnce(&mut Vec<Frame>, &[u8], &[Interface])) {
        take(&mut self.list, &self.buffer, &self.interfaces);
    }

    /// With a mark for each frame.
    pub fn bytes(&self) -> usize {
        self.buffer.capacity() + self.list.capacity() * (size_of::<Frame>() + size_of::<u64>())
    }
}

struct RecordedPacket {
    frame: Frame,
    interface: Interface,
    bytes: Vec<u8>,
}

pub struct AlertPcap {
    file: String,
    trigger: i64,
    marks: Vec<u64>,
    most_packets: usize,
    /// The last packets up to the trigger and the first after it, each side with its bytes.
    sides: [(VecDeque<RecordedPacket>, usize); 2],
    is_complete: bool,
}

impl AlertPcap {
    pub fn new(file: String, trigger: i64, marks: Vec<u64>, most_packets: usize) -> AlertPcap {
        AlertPcap { file, trigger, marks, most_packets, sides: Default::default(), is_complete: false }
    }

    /// Takes the next frames, each of which has a mark. Half of the room is for those up to the trigger.
    pub fn take(&mut self, slab: &Slab, marks: &[u64]) {
        let mut last = None;
        for (frame, _) in slab.list.iter().zip(marks).filter(|(_, mark)| self.marks.contains(mark)) {
            let (distance, bytes) = (frame.time - self.trigger, frame.bytes(&slab.buffer));
            // A frame is there once for each of its marks.
            let is_repeated = self.marks.len() > 1 && last.replace((frame.time, bytes)) == Some((frame.time, bytes));
            let [before, after] = &mut self.sides;
            self.is_complete |= distance > AFTER_NS
                || (distance > 0 && (before.0.len() + after.0.len() >= self.most_packets || after.1 >= SIDE_BYTES));
            if self.is_complete {
                return;
            }
            let interface = slab.interfaces.get(usize::from(frame.interface));
            let Some(interface) = interface.filter(|_| distance >= -BEFORE_NS && !is_repeated) else { continue };
            let side = if distance > 0 { &mut *after } else { &mut *before };
            side.0.push_back(RecordedPacket { frame: *frame, interface: interface.clone(), bytes: bytes.into() });
            side.1 += bytes.len();
            let most = self.most_packets.div_ceil(2).min(self.most_packets - after.0.len());
            while before.0.len() > most || before.1 > SIDE_BYTES {
                before.1 -= before.0.pop_front().map_or(0, |oldest| oldest.bytes.len());
            }
        }
    }

    pub fn is_over(&self, now: i64) -> bool {
        self.is_complete || now > self.trigger.saturating_add(AFTER_NS + SECOND)
    }

    fn pcapng(self) -> Vec<u8> {
        let (mut writer, mut out) = (PcapngWriter::default(), Vec::new());
        let mut packets: Vec<RecordedPacket> = self.sides.into_iter().flat_map(|(packets, _)| packets).collect();
        packets.sort_by_key(|packet| packet.frame.time);
        for RecordedPacket { frame, interface, bytes } in packets {
            PcapngWriter::packet(writer.number(&interface, &mut out), frame.time, frame.len, &bytes, &mut out);
        }
        writer.end(&mut out);
        out
    }
}

pub struct PcapDirectory {
    folder: PathBuf,
    most_bytes: u64,
    /// Its captures, oldest first, with their sizes.
    kept: VecDeque<(PathBuf, u64)>,
    /// How many were saved, and how many could not be.
    pub counts: Arc<[AtomicU64; 2]>,
}

/// Whether a name is that of an alert's capture. No other file in the folder is ever touched.
pub fn is_exhibit(name: &str) -> bool {
    name.strip_suffix(".pcapng").is_some_and(|id| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

impl PcapDirectory {
    pub fn open(folder: &Path, most_bytes: u64) -> io::Result<PcapDirectory> {
        fs::create_dir_all(folder)?;
        let own = fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_exhibit));
        let describe = |entry: fs::DirEntry| {
            entry.metadata().ok().and_then(|found| Some((found.modified().ok()?, entry.path(), found.len())))
        };
        let mut all: Vec<_> = own.filter_map(describe).collect();
        all.sort();
        let kept = all.into_iter().map(|(_, path, bytes)| (path, bytes)).collect();
        Ok(PcapDirectory { folder: folder.into(), most_bytes, kept, counts: Arc::default() })
    }

    pub fn save(&mut self, exhibit: AlertPcap) {
        let (path, content) = (self.folder.join(&exhibit.file), exhibit.pcapng());
        self.kept.retain(|(known, _)| *known != path);
        let mut total = content.len() as u64 + self.kept.iter().map(|(_, bytes)| bytes).sum::<u64>();
        while let Some((oldest, bytes)) = self.kept.pop_front_if(|_| total > self.most_bytes) {
            total -= bytes;
            let _ = fs::remove_file(oldest);
        }
        let written = replace_file(&path, &content);
        self.counts[usize::from(written.is_err())].fetch_add(1, SeqCst);
        match written {
            Ok(_) => self.kept.push_back((path, content.len() as u64)),
            Err(error) => warn!("cannot save the capture {}: {error}", path.display()),
        }
    }
}
