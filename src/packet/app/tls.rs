//! TLS's ClientHello (RFC 8446), with its server name (RFC 6066) and ALPN (RFC 7301).

use super::{Content, Framing, push_name, push_text};
use crate::packet::byte_reader;
use crate::packet::byte_reader::ByteReader;
use crate::packet::schema::record_field::{ALPN, SNI};
use crate::types::Column;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const RECORD_HEADER_BYTES: usize = 5;
const MAX_RECORD_BYTES: usize = 1 << 14;
const SERVER_NAME: u64 = 0;
const PROTOCOLS: u64 = 16;
const SUPPORTED_VERSIONS: u64 = 43;
const VERSIONS: [&str; 5] = ["SSL 3.0", "1.0", "1.1", "1.2", "1.3"];

#[derive(Default)]
pub struct Hello<'a> {
    name: Option<&'a [u8]>,
    protocols: Option<ByteReader<'a>>,
    /// The second byte of the highest version.
    minor: u8,
}

/// The handshake's bytes in each record, as far as they are there.
fn fragments(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut rest = ByteReader(bytes);
    std::iter::from_fn(move || {
        let &[HANDSHAKE, 3, _, high, low] = rest.take(RECORD_HEADER_BYTES)? else { return None };
        let length = usize::from(u16::from_be_bytes([high, low]));
        Some((length, rest.take(length.min(rest.0.len()))?))
    })
}

/// A ClientHello may be cut into records, as well as into segments.
pub fn framing(bytes: &[u8]) -> Framing {
    if !bytes.iter().zip([HANDSHAKE, 3]).all(|(own, usual)| *own == usual) {
        return Framing::Other;
    }
    let (mut head, mut got, mut used) = (Vec::new(), 0, 0);
    for (length, fragment) in fragments(bytes) {
        head.extend(fragment.iter().take(6usize.saturating_sub(got)));
        (got, used) = (got + fragment.len(), used + RECORD_HEADER_BYTES + fragment.len());
        // The version that follows tells a ClientHello from an encrypted message that begins alike.
        let is_like = |(own, usual): (&u8, Option<u8>)| usual.is_none_or(|usual| *own == usual);
        let is_hello = head.iter().zip([Some(CLIENT_HELLO), Some(0), None, None, Some(3)]).all(is_like);
        if !is_hello || !(1..=MAX_RECORD_BYTES).contains(&length) {
            return Framing::Other;
        } else if head.get(1..4).is_some_and(|length| got >= 4 + byte_reader::number(length) as usize) {
            return Framing::Whole(used, 0);
        }
    }
    if bytes.len() - used < RECORD_HEADER_BYTES { Framing::Part } else { Framing::Other }
}

impl<'a> Hello<'a> {
    /// Of one that was cut, the server's name must be there.
    pub fn read(Content { bytes, uncut_length }: Content, joined: &'a mut Vec<u8>) -> Option<Hello<'a>> {
        joined.clear();
        fragments(bytes).for_each(|(_, fragment)| joined.extend_from_slice(fragment));
        let (mut rest, mut hello) = (ByteReader(joined), Hello::default());
        let length = rest.number(4)? as usize & 0xff_ffff;
        let mut rest = ByteReader(&rest.0[..length.min(rest.0.len())]);
        hello.minor = (rest.number(2)? as u8).min(VERSIONS.len() as u8 - 1);
        let (_random, _session, _ciphers, _compressions) =
            (rest.take(32)?, rest.vector(1)?, rest.vector(2)?, rest.vector(1)?);
        let is_sound = hello.read_extensions(rest).is_some();
        if uncut_length.is_some() { hello.name.is_some() } else { is_sound }.then_some(hello)
    }

    fn read_extensions(&mut self, mut rest: ByteReader<'a>) -> Option<()> {
        if !rest.is_empty() {
            let length = rest.number(2)? as usize;
            rest = ByteReader(&rest.0[..length.min(rest.0.len())]);
        }
        while !rest.is_empty() {
            match (rest.number(2)?, rest.vector(2)?) {
                (SERVER_NAME, mut data) if !data.is_empty() => {
                    let mut names = data.vector(2)?;
                    let (kind, name) = (names.number(1)?, names.vector(2)?);
                    self.name = self.name.or(Some(name.0).filter(|name| kind == 0 && !name.is_empty()));
                }
                (PROTOCOLS, mut data) => self.protocols = Some(data.vector(2)?),
                (SUPPORTED_VERSIONS, mut data) => {
                    let known = |version: &[u8; 2]| match *version {
                        [3, minor @ ..5] => Some(minor),
                        // A draft of 1.3.
                        [0x7f, _] => Some(4),
                        _ => None,
                    };
                    self.minor = data.vector(1)?.0.as_chunks().0.iter().filter_map(known).max().unwrap_or(self.minor);
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn push(&self, field: usize, column: &mut Column) {
        match (field, self.name) {
            (SNI, Some(name)) => push_name(name, &[], column),
            (SNI, None) => push_text(None, column),
            (ALPN, _) => {
                let list =
                    |mut rest: ByteReader| Vec::from_iter(std::iter::from_fn(|| Some(rest.vector(1)?.0))).join(&b',');
                push_text(self.protocols.map(list).as_deref(), column);
            }
            _ => push_text(Some(VERSIONS[usize::from(self.minor)].as_bytes()), column),
        }
    }
}
