//! Writes the packets that a query selects to the pcapng file of `-w`.
//!
//! After the selected columns, a batch of a [saved](crate::sql::physical::Output::saves_packets) output has these columns:
//!
//! | Position | Content |
//! |---|---|
//! | 0 | The captured bytes of the frame |
//! | 1 | The length of the frame on the wire |
//! | 2 | The link type |
//! | 3 | The name of the interface, or NULL |
//! | The last three | The packet's arrival watermark, ordinal and time |

use std::io;

use super::queue::SinkQueue;
use super::row::OutputRow;
use crate::packet::Interface;
use crate::storage::PcapngWriter;
use crate::types::ScalarRef;

const BYTES_COLUMN: usize = 0;
const WIRE_LEN_COLUMN: usize = 1;
const LINK_TYPE_COLUMN: usize = 2;
const INTERFACE_NAME_COLUMN: usize = 3;

/// A new pcapng section begins after this many interfaces. A capture on `any` can see an unlimited number of
/// interfaces over time, and the writer has to remember those of the current section.
const MAX_INTERFACES: u32 = 1024;

/// The queue of encoded buffers for the thread that writes the file.
type FileQueue = SinkQueue<Vec<u8>, io::Result<()>>;

/// An interface that the current pcapng section has described.
struct DescribedInterface {
    interface: Interface,
    /// The id by which the section's packets refer to the interface.
    id: u32,
}

/// Identifies a frame, in order to recognise further rows from the same frame.
#[derive(Default)]
struct FrameIdentity {
    ordinal: i64,
    bytes: Vec<u8>,
}

/// Encodes packets into a buffer, and passes each full buffer to the thread that writes the file.
pub struct PacketWriter {
    queue: FileQueue,
    encoder: PcapngWriter,
    /// The interface of the previous packet, which is usually also that of the next packet.
    last_interface: Option<DescribedInterface>,
    /// The pcapng blocks that have not been queued yet.
    buffer: Vec<u8>,
    buffered_packets: u64,
    /// Whether one frame can produce several rows, as when a segment holds two DNS messages. Such a frame is
    /// saved only once.
    pub has_several_rows_per_frame: bool,
    /// The last frame that was saved. This is updated only if one frame can produce several rows.
    last_frame: FrameIdentity,
    pub saved_packets: u64,
    /// The number of packets that were dropped because the file could not be written fast enough.
    pub dropped_packets: u64,
}

impl PacketWriter {
    pub fn new(queue: FileQueue) -> PacketWriter {
        let mut encoder = PcapngWriter::default();
        let mut buffer = Vec::new();
        encoder.begin_section(&mut buffer);
        PacketWriter {
            queue,
            encoder,
            last_interface: None,
            buffer,
            buffered_packets: 0,
            has_several_rows_per_frame: false,
            last_frame: FrameIdentity::default(),
            saved_packets: 0,
            dropped_packets: 0,
        }
    }

    /// Adds the packet of a row to the buffer.
    ///
    /// Returns the size of the buffer, so that the caller can decide when to flush, or 0 if the row was skipped.
    pub fn save(&mut self, row: OutputRow, time: i64) -> usize {
        let packet_value = |position: usize| row.scalar(row.output.columns.len() + position);
        let ScalarRef::Bytes(bytes) = packet_value(BYTES_COLUMN) else { return 0 };
        let ScalarRef::Inline(wire_len) = packet_value(WIRE_LEN_COLUMN) else { return 0 };
        let ScalarRef::Inline(link_type) = packet_value(LINK_TYPE_COLUMN) else { return 0 };
        if self.has_several_rows_per_frame {
            let ordinal = row.batch.columns.last_chunk().map_or(0, |[ordinals, _times]| ordinals.words[row.index]);
            if self.last_frame.ordinal == ordinal && self.last_frame.bytes == bytes {
                return 0;
            }
            self.last_frame = FrameIdentity { ordinal, bytes: bytes.into() };
        }
        let interface_name = match packet_value(INTERFACE_NAME_COLUMN) {
            ScalarRef::Bytes(name) => Some(name),
            _ => None,
        };
        let interface_id = self.interface_id(link_type, interface_name);
        PcapngWriter::write_packet(interface_id, time, wire_len as u32, bytes, &mut self.buffer);
        self.buffered_packets += 1;
        self.buffer.len()
    }

    /// Returns the pcapng id of an interface, and describes the interface first if it is new to the section.
    #[inline]
    fn interface_id(&mut self, link_type: i64, name: Option<&[u8]>) -> u32 {
        if let Some(DescribedInterface { interface, id }) = &self.last_interface {
            if i64::from(interface.link_number) == link_type && interface.name.as_deref().map(str::as_bytes) == name {
                return *id;
            }
            if *id >= MAX_INTERFACES {
                // A new encoder begins a new section.
                self.encoder = PcapngWriter::default();
            }
        }
        let name = name.map(|name| String::from_utf8_lossy(name).into_owned());
        let interface = Interface { name, link_number: link_type as u16 };
        let id = self.encoder.interface_id(&interface, &mut self.buffer);
        self.last_interface = Some(DescribedInterface { interface, id });
        id
    }

    /// Queues the buffer for writing. If the queue drops the buffer, its packets are counted as dropped.
    pub fn flush(&mut self) {
        let packets = std::mem::take(&mut self.buffered_packets);
        if self.buffer.is_empty() || self.queue.push(std::mem::take(&mut self.buffer)) {
            self.saved_packets += packets;
        } else {
            // The dropped buffer may have described an interface, so the next buffer must begin a new section.
            self.encoder = PcapngWriter::default();
            self.last_interface = None;
            self.dropped_packets += packets;
        }
    }

    /// Writes the remaining packets, and returns any error from writing the file.
    pub fn finish(mut self) -> io::Result<()> {
        self.encoder.end_section(&mut self.buffer);
        self.flush();
        self.queue.finish()
    }
}
