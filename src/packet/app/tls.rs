//! The TLS ClientHello (RFC 8446), with its Server Name Indication (RFC 6066) and ALPN (RFC 7301) extensions.
//!
//! A ClientHello is a handshake message. The record layer can split it into several fragments, each in its own record,
//! and TCP can split the records into segments.

use smallvec::SmallVec;

use super::message::{Framing, MessageBytes};
use super::text::{push_host_name, push_text};
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::to_uint;
use crate::packet::schema::record_field;
use crate::types::Column;

/// A record begins with its content type (1 byte), a protocol version (2) and the length of its fragment (2).
const RECORD_HEADER_BYTES: usize = 5;
const CONTENT_TYPE_HANDSHAKE: u8 = 22;
const MAX_FRAGMENT_BYTES: usize = 1 << 14;

/// A handshake message begins with its type (1 byte) and the length of its body (3).
const HANDSHAKE_HEADER_BYTES: usize = 4;
const HANDSHAKE_TYPE_CLIENT_HELLO: u8 = 1;
const RANDOM_BYTES: usize = 32;

/// The first bytes of every ClientHello, where `None` matches any byte: the type, a length below 64 KiB, and the major
/// version. The version distinguishes a ClientHello from an encrypted handshake message that begins in the same way.
const CLIENT_HELLO_PATTERN: [Option<u8>; 5] =
    [Some(HANDSHAKE_TYPE_CLIENT_HELLO), Some(0), None, None, Some(MAJOR_VERSION)];

pub const EXTENSION_SERVER_NAME: u16 = 0;
pub const EXTENSION_ALPN: u16 = 16;
pub const EXTENSION_SUPPORTED_VERSIONS: u16 = 43;
const NAME_TYPE_HOST_NAME: u8 = 0;

/// The first byte of every version from SSL 3.0 to TLS 1.3.
const MAJOR_VERSION: u8 = 3;
/// The first byte of the versions that the drafts of TLS 1.3 used.
const DRAFT_MAJOR_VERSION: u8 = 0x7f;
const TLS_1_3_MINOR_VERSION: u8 = 4;
/// The values of the field `version`, indexed by minor version.
const VERSION_NAMES: [&str; 5] = ["SSL 3.0", "1.0", "1.1", "1.2", "1.3"];

/// Whether a ClientHello can have this byte at `position`, which is 0 or 1.
pub fn allows_leading_byte(position: usize, byte: u8) -> bool {
    byte == [CONTENT_TYPE_HANDSHAKE, MAJOR_VERSION][position]
}

/// Looks for the records of a ClientHello at the start of some bytes of a TCP stream.
pub fn framing(bytes: &[u8]) -> Framing {
    if !bytes.iter().take(2).enumerate().all(|(position, &byte)| allows_leading_byte(position, byte)) {
        return Framing::NoMatch;
    }
    // The first bytes of the handshake message, which may come from several records.
    let mut head = SmallVec::<[u8; 8]>::new();
    let mut handshake_bytes = 0;
    let mut stream_bytes = 0;
    for record in handshake_records(bytes) {
        head.extend(record.fragment.iter().copied().take(CLIENT_HELLO_PATTERN.len().saturating_sub(handshake_bytes)));
        handshake_bytes += record.fragment.len();
        stream_bytes += RECORD_HEADER_BYTES + record.fragment.len();

        let matches_pattern = head
            .iter()
            .zip(CLIENT_HELLO_PATTERN)
            .all(|(&byte, expected): (&u8, _)| expected.is_none_or(|expected| byte == expected));
        if !matches_pattern || !(1..=MAX_FRAGMENT_BYTES).contains(&record.declared_length) {
            return Framing::NoMatch;
        }
        if let Some(body_length) = head.get(1..HANDSHAKE_HEADER_BYTES).map(to_uint)
            && handshake_bytes >= HANDSHAKE_HEADER_BYTES + body_length as usize
        {
            // `Framing::Complete::body_length` is for an HTTP body. The ClientHello's body is part of `length`.
            return Framing::Complete { length: stream_bytes, body_length: 0 };
        }
    }
    // If a complete record header remains, that record is not a handshake record, so the message cannot be completed.
    if bytes.len() - stream_bytes < RECORD_HEADER_BYTES { Framing::Partial } else { Framing::NoMatch }
}

/// A record of the handshake protocol.
struct HandshakeRecord<'a> {
    /// The length of the fragment, according to the record's header.
    declared_length: usize,
    /// The part of the fragment that is present.
    fragment: &'a [u8],
}

/// The consecutive handshake records at the start of `bytes`. The last record may be incomplete.
fn handshake_records(bytes: &[u8]) -> impl Iterator<Item = HandshakeRecord<'_>> {
    let mut reader = ByteReader::new(bytes);
    std::iter::from_fn(move || {
        let header = reader.read_bytes(RECORD_HEADER_BYTES)?;
        let &[CONTENT_TYPE_HANDSHAKE, MAJOR_VERSION, _, length_high, length_low] = header else { return None };
        let declared_length = usize::from(u16::from_be_bytes([length_high, length_low]));
        Some(HandshakeRecord { declared_length, fragment: reader.read_up_to(declared_length) })
    })
}

/// Returns the handshake message at the start of `bytes`, if it is complete.
pub fn complete_handshake_message(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..HANDSHAKE_HEADER_BYTES + to_uint(bytes.get(1..HANDSHAKE_HEADER_BYTES)?) as usize)
}

/// The parts of a ClientHello that the streams `TLS` and `QUIC` expose.
pub struct ClientHello<'a> {
    pub legacy_version: u16,
    pub cipher_suites: &'a [u8],
    /// The list of extensions, or `None` if the message is truncated.
    pub extensions: Option<&'a [u8]>,
    pub server_name: Option<&'a [u8]>,
    /// ALPN's list of protocols. Each name is preceded by a one-byte length.
    alpn_protocols: Option<ByteReader<'a>>,
    /// The highest version that the client offers, as an index into [`VERSION_NAMES`].
    minor_version: u8,
}

impl<'a> ClientHello<'a> {
    /// Parses the records of a ClientHello, using `handshake_buffer` to join their fragments.
    pub fn parse(message: MessageBytes, handshake_buffer: &'a mut Vec<u8>) -> Option<ClientHello<'a>> {
        handshake_buffer.clear();
        for record in handshake_records(message.bytes) {
            handshake_buffer.extend_from_slice(record.fragment);
        }
        ClientHello::parse_handshake(handshake_buffer, message.is_truncated())
    }

    /// Parses a handshake message.
    ///
    /// A complete message must have valid extensions. A truncated message is accepted if it includes the server name.
    pub fn parse_handshake(message: &'a [u8], is_truncated: bool) -> Option<ClientHello<'a>> {
        let mut handshake = ByteReader::new(message);
        handshake.read_u8().filter(|&handshake_type| handshake_type == HANDSHAKE_TYPE_CLIENT_HELLO)?;
        let body_length = handshake.read_uint(3)? as usize;
        let mut body = ByteReader::new(handshake.read_up_to(body_length));

        let legacy_version = body.read_u16()?;
        let _random = body.read_bytes(RANDOM_BYTES)?;
        let _session_id = body.read_length_prefixed(1)?;
        let cipher_suites = body.read_length_prefixed(2)?.remaining();
        let _compression_methods = body.read_length_prefixed(1)?;

        let mut hello = ClientHello {
            legacy_version,
            cipher_suites,
            extensions: (!is_truncated)
                .then(|| { body }.read_length_prefixed(2).map_or(&[][..], |list| list.remaining())),
            server_name: None,
            alpn_protocols: None,
            minor_version: (legacy_version as u8).min(TLS_1_3_MINOR_VERSION),
        };
        let has_valid_extensions = hello.read_extensions(body).is_some();
        let is_usable = if is_truncated { hello.server_name.is_some() } else { has_valid_extensions };
        is_usable.then_some(hello)
    }

    /// Reads the rest of the body, and keeps what it has found even if it then returns `None` for an invalid extension.
    fn read_extensions(&mut self, mut body: ByteReader<'a>) -> Option<()> {
        // Before TLS 1.3, the list of extensions is optional.
        if body.is_empty() {
            return Some(());
        }
        let list_length = body.read_u16()?;
        let mut extensions = ByteReader::new(body.read_up_to(list_length.into()));
        while !extensions.is_empty() {
            let extension_type = extensions.read_u16()?;
            let mut data = extensions.read_length_prefixed(2)?;
            match extension_type {
                EXTENSION_SERVER_NAME if !data.is_empty() => {
                    let mut names = data.read_length_prefixed(2)?;
                    let name_type = names.read_u8()?;
                    let name = names.read_length_prefixed(2)?.remaining();
                    if name_type == NAME_TYPE_HOST_NAME && !name.is_empty() {
                        self.server_name.get_or_insert(name);
                    }
                }
                EXTENSION_ALPN => self.alpn_protocols = Some(data.read_length_prefixed(2)?),
                EXTENSION_SUPPORTED_VERSIONS => {
                    let (versions, _) = data.read_length_prefixed(1)?.remaining().as_chunks();
                    if let Some(highest) = versions.iter().filter_map(known_minor_version).max() {
                        self.minor_version = highest;
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Returns the names of the ALPN protocols, separated by commas.
    pub fn alpn(&self) -> Option<Vec<u8>> {
        self.alpn_protocols.map(join_protocol_names)
    }

    /// Appends the value of `sni`, `alpn` or `version`.
    pub fn push_field(&self, field: usize, column: &mut Column) {
        match field {
            record_field::SNI => match self.server_name {
                Some(name) => push_host_name(name, &[], column),
                None => push_text(None, column),
            },
            record_field::ALPN => push_text(self.alpn().as_deref(), column),
            _ => push_text(Some(VERSION_NAMES[usize::from(self.minor_version)].as_bytes()), column),
        }
    }
}

/// The minor version of an entry in the `supported_versions` extension. Unknown entries, such as GREASE, have none.
fn known_minor_version(version: &[u8; 2]) -> Option<u8> {
    match *version {
        [MAJOR_VERSION, minor @ ..=TLS_1_3_MINOR_VERSION] => Some(minor),
        [DRAFT_MAJOR_VERSION, _] => Some(TLS_1_3_MINOR_VERSION),
        _ => None,
    }
}

/// Joins the names in an ALPN list with commas.
fn join_protocol_names(mut list: ByteReader) -> Vec<u8> {
    let names: Vec<&[u8]> = std::iter::from_fn(|| Some(list.read_length_prefixed(1)?.remaining())).collect();
    names.join(&b',')
}
