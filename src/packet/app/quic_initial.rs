//! The Initial packets of QUIC versions 1 (RFC 9000 and RFC 9001) and 2 (RFC 9369): their header, protection and frames.
//!
//! The keys of an Initial packet are derived from a connection ID in the client's first packet, so any observer can remove
//! its protection. No other kind of packet is decrypted.

use ring::aead::quic::{AES_128, HeaderProtectionKey};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, KeyType, Prk, Salt};

use crate::packet::byte_reader::ByteReader;

const LONG_HEADER_FORM: u8 = 0x80;
const MAX_CONNECTION_ID_BYTES: usize = 20;
const MAX_PACKET_NUMBER_BYTES: usize = 4;
const SAMPLE_BYTES: usize = 16;

/// What differs between the versions.
pub struct Version {
    /// The value of the field `version`.
    pub number: i64,
    code: u32,
    /// The Long Packet Type of an Initial packet.
    initial_type: u8,
    salt: &'static [u8; 20],
    label_prefix: &'static [u8],
}

static VERSIONS: [Version; 2] = [
    Version {
        number: 1,
        code: 1,
        initial_type: 0,
        salt: b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
        label_prefix: b"quic ",
    },
    Version {
        number: 2,
        code: 0x6b33_43cf,
        initial_type: 1,
        salt: b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
        label_prefix: b"quicv2 ",
    },
];

/// Whether an Initial packet of either version can start with this byte. The fixed bit may be 0 (RFC 9287).
pub fn may_start_initial(first_byte: u8) -> bool {
    first_byte & LONG_HEADER_FORM != 0 && VERSIONS.iter().any(|version| version.initial_type == packet_type(first_byte))
}

fn packet_type(first_byte: u8) -> u8 {
    first_byte >> 4 & 3
}

/// Reads a variable-length integer, whose first two bits give its length.
fn read_varint(reader: &mut ByteReader) -> Option<u64> {
    let length = 1 << (reader.remaining().first()? >> 6);
    Some(reader.read_uint(length)? & (u64::MAX >> (66 - 8 * length)))
}

/// The unprotected fields at the start of an Initial packet.
pub struct InitialHeader<'a> {
    pub version: &'static Version,
    pub destination_id: &'a [u8],
    pub source_id: &'a [u8],
    /// The packet and the rest of its datagram.
    bytes: &'a [u8],
    after_ids: ByteReader<'a>,
}

impl<'a> InitialHeader<'a> {
    /// Returns the header if `bytes` starts with an Initial packet of a known version.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<InitialHeader<'a>> {
        let mut reader = ByteReader::new(bytes);
        let (first_byte, code) = (reader.read_u8()?, reader.read_u32()?);
        let version = VERSIONS.iter().find(|version| version.code == code)?;
        if first_byte & LONG_HEADER_FORM == 0 || packet_type(first_byte) != version.initial_type {
            return None;
        }
        let mut read_id =
            || Some(reader.read_length_prefixed(1)?.remaining()).filter(|id| id.len() <= MAX_CONNECTION_ID_BYTES);
        Some(InitialHeader { version, destination_id: read_id()?, source_id: read_id()?, bytes, after_ids: reader })
    }

    /// Returns the protected packet, and the bytes that follow it. Returns `None` if the packet is cut short.
    pub fn split_packet(&self) -> Option<(ProtectedPacket<'a>, &'a [u8])> {
        let mut reader = self.after_ids;
        let token_length = read_varint(&mut reader)?;
        reader.read_bytes(token_length.try_into().ok()?)?;
        let length = read_varint(&mut reader)?;
        let number_offset = self.bytes.len() - reader.remaining().len();
        let end = number_offset + reader.read_bytes(length.try_into().ok()?)?.len();
        Some((ProtectedPacket { version: self.version, bytes: &self.bytes[..end], number_offset }, reader.remaining()))
    }
}

struct OutputLength(usize);

impl KeyType for OutputLength {
    fn len(&self) -> usize {
        self.0
    }
}

/// HKDF-Expand-Label of TLS 1.3, with an empty context. The label is the concatenation of `label`.
fn expand_label<const N: usize>(secret: &Prk, label: [&[u8]; 2]) -> Option<[u8; N]> {
    const PREFIX: &[u8] = b"tls13 ";
    let lengths = [0, N as u8, (PREFIX.len() + label[0].len() + label[1].len()) as u8];
    let mut output = [0; N];
    secret.expand(&[&lengths, PREFIX, label[0], label[1], &[0]], OutputLength(N)).ok()?.fill(&mut output).ok()?;
    Some(output)
}

pub struct ProtectedPacket<'a> {
    version: &'static Version,
    bytes: &'a [u8],
    /// The offset of the packet number, where the protected part begins.
    number_offset: usize,
}

impl ProtectedPacket<'_> {
    /// Returns the number and the frames of a client's packet, or `None` if the keys of `original_id` do not authenticate
    /// it. `expected_number` supplies the high bits of the packet number, which the header omits.
    pub fn decrypt(&self, original_id: &[u8], expected_number: u64) -> Option<(u64, Vec<u8>)> {
        let Version { salt, label_prefix, .. } = *self.version;
        let sample = self.bytes.get(self.number_offset + MAX_PACKET_NUMBER_BYTES..)?.get(..SAMPLE_BYTES)?;
        let initial_secret = Salt::new(HKDF_SHA256, salt).extract(original_id);
        let secret = Prk::new_less_safe(HKDF_SHA256, &expand_label::<32>(&initial_secret, [b"client ", b"in"])?);

        let header_key =
            HeaderProtectionKey::new(&AES_128, &expand_label::<16>(&secret, [label_prefix, b"hp"])?).ok()?;
        let [first_mask, number_mask @ ..] = header_key.new_mask(sample).ok()?;
        let first_byte = self.bytes[0] ^ (first_mask & 0x0f);
        let number_bytes = usize::from(first_byte & 3) + 1;
        let (header, payload) = self.bytes.split_at(self.number_offset + number_bytes);
        let mut header = header.to_vec();
        header[0] = first_byte;
        let mut low_bits = 0;
        for (byte, mask) in header[self.number_offset..].iter_mut().zip(number_mask) {
            *byte ^= mask;
            low_bits = low_bits << 8 | u64::from(*byte);
        }
        let number = nearest_packet_number(low_bits, number_bytes, expected_number);

        let mut nonce = expand_label::<12>(&secret, [label_prefix, b"iv"])?;
        nonce[4..].iter_mut().zip(number.to_be_bytes()).for_each(|(byte, number_byte)| *byte ^= number_byte);
        let key = UnboundKey::new(&AES_128_GCM, &expand_label::<16>(&secret, [label_prefix, b"key"])?).ok()?;
        let mut frames = payload.to_vec();
        let nonce = Nonce::assume_unique_for_key(nonce);
        let length = LessSafeKey::new(key).open_in_place(nonce, Aad::from(&header), &mut frames).ok()?.len();
        frames.truncate(length);
        Some((number, frames))
    }
}

/// Returns the packet number with the given low bytes that is closest to the expected number.
fn nearest_packet_number(low_bits: u64, byte_count: usize, expected: u64) -> u64 {
    let range = 1u64 << (8 * byte_count);
    let lowest = (expected + 1).saturating_sub(range / 2);
    lowest + (low_bits.wrapping_sub(lowest) & (range - 1))
}

/// Calls `on_data` with the offset and the data of each CRYPTO frame. Returns `None` if a frame is invalid, or if `on_data`
/// returns `None`.
pub fn read_crypto_frames(frames: &[u8], mut on_data: impl FnMut(u64, &[u8]) -> Option<()>) -> Option<()> {
    const PADDING: u8 = 0x00;
    const PING: u8 = 0x01;
    const ACK: u8 = 0x02;
    const ACK_WITH_ECN: u8 = 0x03;
    const CRYPTO: u8 = 0x06;
    const CONNECTION_CLOSE: u8 = 0x1c;

    let mut reader = ByteReader::new(frames);
    let skip_varints = |reader: &mut ByteReader, count: u64| (0..count).try_for_each(|_| read_varint(reader).map(drop));
    while let Some(frame_type) = reader.read_u8() {
        match frame_type {
            PADDING | PING => {}
            ACK | ACK_WITH_ECN => {
                skip_varints(&mut reader, 2)?;
                let range_count = read_varint(&mut reader)?;
                skip_varints(&mut reader, 1 + 2 * range_count + if frame_type == ACK { 0 } else { 3 })?;
            }
            CRYPTO => {
                let (offset, length) = (read_varint(&mut reader)?, read_varint(&mut reader)?);
                on_data(offset, reader.read_bytes(length.try_into().ok()?)?)?;
            }
            CONNECTION_CLOSE => {
                skip_varints(&mut reader, 2)?;
                let reason_length = read_varint(&mut reader)?;
                reader.read_bytes(reason_length.try_into().ok()?)?;
            }
            _ => return None,
        }
    }
    Some(())
}
