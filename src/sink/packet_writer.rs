//! `-w`: the packets that a selection matches, written as pcapng.

use std::io;

use super::OutputRow;
use super::queue::SinkQueue;
use crate::packet::Interface;
use crate::storage::PcapngWriter;
use crate::types::ScalarRef;

type Pieces = SinkQueue<Vec<u8>, io::Result<()>>;

/// A section ends at this many interfaces, which on `any` may come and go for ever.
const MAX_INTERFACES: u32 = 1024;

pub struct PacketWriter {
    queue: Pieces,
    writer: PcapngWriter,
    /// The last packet's, with its number.
    interface: Option<(Interface, u32)>,
    piece: Vec<u8>,
    piece_packets: u64,
    /// Whether one frame may give several rows, and the ordinal and the bytes of the last that did.
    pub shares_frames: bool,
    last: (i64, Vec<u8>),
    pub saved: u64,
    /// Dropped because the file could not be written fast enough.
    pub unsaved: u64,
}

impl PacketWriter {
    pub fn new(queue: Pieces) -> PacketWriter {
        let (writer, interface, piece, shares_frames, last) = Default::default();
        let mut saver = PacketWriter {
            queue,
            writer,
            interface,
            piece,
            piece_packets: 0,
            shares_frames,
            last,
            saved: 0,
            unsaved: 0,
        };
        saver.writer.begin(&mut saver.piece);
        saver
    }

    /// Takes a row of an output that [is saved](crate::sql::physical::Output::is_saved). Gives the bytes that are waiting.
    pub fn save(&mut self, row: OutputRow, time: i64) -> usize {
        let cell = |at: usize| row.batch.columns[row.output.columns.len() + at].cell(row.index);
        let (ScalarRef::Long(captured), ScalarRef::Word(len), ScalarRef::Word(link)) = (cell(0), cell(1), cell(2))
        else {
            return 0;
        };
        if self.shares_frames {
            let ordinal = row.batch.columns.last_chunk::<2>().map_or(0, |[ordinals, _]| ordinals.words[row.index]);
            if self.last.0 == ordinal && self.last.1 == captured {
                return 0;
            }
            self.last = (ordinal, captured.into());
        }
        let name = if let ScalarRef::Long(name) = cell(3) { Some(name) } else { None };
        let is_known = |known: &Interface| {
            i64::from(known.link_number) == link && known.name.as_deref().map(str::as_bytes) == name
        };
        let number = match &self.interface {
            Some((known, number)) if is_known(known) => *number,
            last => {
                if last.as_ref().is_some_and(|(_, number)| *number >= MAX_INTERFACES) {
                    self.writer = PcapngWriter::default();
                }
                let name = name.map(|name| String::from_utf8_lossy(name).into_owned());
                let interface = Interface { name, link_number: link as u16 };
                let number = self.writer.number(&interface, &mut self.piece);
                self.interface.insert((interface, number)).1
            }
        };
        PcapngWriter::packet(number, time, len as u32, captured, &mut self.piece);
        self.piece_packets += 1;
        self.piece.len()
    }

    pub fn flush(&mut self) {
        let packets = std::mem::take(&mut self.piece_packets);
        if self.piece.is_empty() || self.queue.push(std::mem::take(&mut self.piece)) {
            self.saved += packets;
        } else {
            // The piece may have described an interface, so the next begins a section of its own.
            (self.writer, self.interface) = Default::default();
            self.unsaved += packets;
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.end(&mut self.piece);
        self.flush();
        self.queue.finish()
    }
}
