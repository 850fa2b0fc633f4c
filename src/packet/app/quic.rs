//! The stream `QUIC`, which has a row for the ClientHello of each QUIC connection.
//!
//! A client may spread its ClientHello over several CRYPTO frames and Initial packets, in any order. Those packets have the
//! same source connection ID, but their destination connection ID changes once the server has answered.

use super::ja4::ja4;
use super::quic_initial::{InitialHeader, ProtectedPacket, may_start_initial, read_crypto_frames};
use super::stream_buffer::StreamBuffer;
use super::text::normalise_host_name;
use super::tls::{ClientHello, complete_handshake_message};
use crate::extension::{
    DataType, DecodeError, Packet, RowWriter, Selection, StreamDecoder, StreamSchema, Transport, Value,
};
use crate::packet::ip::transport::MIN_UNPRIVILEGED_PORT;
use crate::types::hash;

/// Real clients send at most about 4 KiB in a few dozen frames. The limits bound what one forged packet can allocate.
const MAX_HELLO_BYTES: u64 = 16 << 10;
const MAX_CRYPTO_FRAMES: usize = 512;

pub struct QuicDecoder;

impl QuicDecoder {
    pub fn schema() -> StreamSchema {
        StreamSchema::new("QUIC", Transport::Udp)
            .description("The ClientHello of each QUIC connection, on any port")
            .first_byte(may_start_initial)
            .field(
                "sni",
                DataType::String,
                "The server name that the client requests, in lower case and without a final dot",
            )
            .field(
                "alpn",
                DataType::String,
                "The application protocols that the client offers, separated by commas, such as 'h3'",
            )
            .field("version", DataType::Integer, "The version of QUIC: 1 or 2")
            .field("ja4", DataType::String, "The JA4 fingerprint of the client")
    }
}

/// The Initial packets of one client.
#[derive(Default)]
pub struct Handshake {
    /// The destination connection ID from which the keys are derived.
    original_id: Option<Box<[u8]>>,
    expected_packet_number: u64,
    /// The CRYPTO data so far, until the ClientHello is complete.
    crypto: Option<Box<StreamBuffer>>,
    crypto_frames: usize,
    /// Whether the ClientHello under the current keys has been decoded or rejected.
    is_done: bool,
    /// The hash of the ClientHello that was reported. A client repeats it under new keys after a Retry.
    reported_hash: Option<u64>,
}

impl Handshake {
    /// Returns the frames of a packet, and whether the packet has replaced an unfinished handshake.
    fn decrypt(&mut self, header: &InitialHeader, packet: &ProtectedPacket) -> Option<(Vec<u8>, bool)> {
        let known = self.original_id.as_ref().and_then(|id| packet.decrypt(id, self.expected_packet_number));
        if let Some((number, frames)) = known {
            self.expected_packet_number = self.expected_packet_number.max(number + 1);
            return Some((frames, false));
        }

        let (number, frames) = packet.decrypt(header.destination_id, 0)?;
        let restarted = Handshake {
            original_id: Some(header.destination_id.into()),
            expected_packet_number: number + 1,
            reported_hash: self.reported_hash,
            ..Handshake::default()
        };
        Some((frames, std::mem::replace(self, restarted).crypto.is_some()))
    }

    /// Stores the CRYPTO frames of a packet, and writes the row if they complete the ClientHello.
    fn add_frames(&mut self, frames: &[u8], version: i64, rows: &mut RowWriter) -> Result<(), DecodeError> {
        let mut crypto = self.crypto.take();
        let is_valid = read_crypto_frames(frames, |offset, data| {
            self.crypto_frames += 1;
            (self.crypto_frames <= MAX_CRYPTO_FRAMES && offset + data.len() as u64 <= MAX_HELLO_BYTES).then(|| {
                crypto.get_or_insert_with(|| Box::new(StreamBuffer::new(None, 0, 0))).insert(offset as u32, data)
            })
        });
        if is_valid.is_none() {
            self.is_done = true;
            return Err(DecodeError::Malformed);
        }
        let Some(message) = crypto.as_ref().and_then(|crypto| complete_handshake_message(crypto.contiguous())) else {
            self.crypto = crypto;
            return Ok(());
        };

        self.is_done = true;
        let hello = ClientHello::parse_handshake(message, false).ok_or(DecodeError::Malformed)?;
        let message_hash = hash::mix_bytes(0, message);
        if self.reported_hash.replace(message_hash) == Some(message_hash) {
            return Ok(());
        }
        let text = |text: Option<Vec<u8>>| text.map_or(Value::Null, |text| Value::String(text.into()));
        rows.push(|field| match field {
            "sni" => text(hello.server_name.map(normalise_host_name)),
            "alpn" => text(hello.alpn()),
            "ja4" => ja4(&hello, 'q').map_or(Value::Null, Value::from),
            _ => Value::Integer(version),
        })
    }
}

impl StreamDecoder for QuicDecoder {
    type State = Handshake;

    fn select(&self, packet: &Packet) -> Selection {
        let is_from_server =
            packet.source_port < MIN_UNPRIVILEGED_PORT && packet.destination_port >= MIN_UNPRIVILEGED_PORT;
        match InitialHeader::parse(packet.payload) {
            Some(header) if !is_from_server => Selection::Message(hash::mix_bytes(0, header.source_id)),
            _ => Selection::Skip,
        }
    }

    fn decode(&self, handshake: &mut Handshake, packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError> {
        let mut result = Ok(());
        let mut rest = packet.payload;
        // A datagram can hold several packets.
        while let Some(header) = InitialHeader::parse(rest) {
            if handshake.is_done && handshake.original_id.as_deref() == Some(header.destination_id) {
                break;
            }
            let cut_short = if packet.is_truncated { DecodeError::Incomplete } else { DecodeError::Malformed };
            let protected;
            (protected, rest) = header.split_packet().ok_or(cut_short)?;

            let Some((frames, has_replaced_unfinished)) = handshake.decrypt(&header, &protected) else {
                // Between two high ports, the packet may just as well be a server's, which has other keys.
                return if packet.destination_port < MIN_UNPRIVILEGED_PORT {
                    Err(DecodeError::Malformed)
                } else {
                    result
                };
            };
            if has_replaced_unfinished {
                result = Err(DecodeError::Incomplete);
            }
            if !handshake.is_done {
                handshake.add_frames(&frames, header.version.number, rows)?;
            }
        }
        result
    }

    fn is_pending(handshake: &Handshake) -> bool {
        handshake.crypto.is_some()
    }

    fn heap_bytes(handshake: &Handshake) -> usize {
        // Each frame that arrives out of order takes two words.
        let range_bytes = handshake.crypto_frames * 2 * size_of::<usize>();
        handshake.crypto.as_ref().map_or(0, |crypto| size_of::<StreamBuffer>() + crypto.allocated_bytes() + range_bytes)
    }
}

/// Reads `frames` as the decrypted payload of an Initial packet, and computes every field.
#[cfg(any(test, fuzzing))]
pub fn fuzz_quic_frames(frames: &[u8]) {
    let schema = QuicDecoder::schema();
    let fields = Vec::from_iter(&schema.fields);
    let _ = Handshake::default().add_frames(frames, 1, &mut RowWriter::new(&fields, &mut Vec::new(), &mut |_| {}));
}
