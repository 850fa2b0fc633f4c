//! GRE (RFC 1701, 2784 and 2890, and PPTP's in RFC 2637), and the three types of ERSPAN that it carries.

use super::tunnel::Tunnel;
use crate::packet::decode::{DecodeError, Header, byte, half, word};
use crate::packet::link::ethernet;

const CHECKSUM: u16 = 0x8000;
const ROUTING: u16 = 0x4000;
const KEY: u16 = 0x2000;
const SEQUENCE: u16 = 0x1000;
const ACKNOWLEDGMENT: u16 = 0x0080;
const VERSION: u16 = 0x0007;
const PPTP: u16 = 1;

const ERSPAN: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;
const WCCP: u16 = 0x883e;
const SESSION_ID: u16 = 0x03ff;

pub fn header(bytes: &[u8]) -> Result<Option<Tunnel>, DecodeError> {
    let (flags, protocol) = (half(bytes, 0)?, half(bytes, 2)?);
    let size_if = |bits: u16| if flags & bits != 0 { 4 } else { 0 };
    let is_pptp = match flags & VERSION {
        0 => false,
        PPTP => true,
        _ => return Ok(None),
    };
    let key_at = 4 + size_if(CHECKSUM | ROUTING);
    // In PPTP, only the key's second half names the call.
    let id = (flags & KEY != 0).then(|| word(bytes, key_at)).transpose()?;
    let id = id.map(|key| if is_pptp { key & 0xffff } else { key });
    let mut length = key_at + size_if(KEY) + size_if(SEQUENCE) + if is_pptp { size_if(ACKNOWLEDGMENT) } else { 0 };
    if flags & ROUTING != 0 {
        while let entry @ 1.. = byte(bytes, length + 3)? {
            length += 4 + usize::from(entry);
        }
        length += 4;
    }
    let rest = bytes.get(length..).ok_or(DecodeError::CutShort)?;
    let session = || half(rest, 2).map(|bits| Some((bits & SESSION_ID).into()));
    let (name, id, more, inner) = match protocol {
        // Type I has no header of its own, and is known by having no sequence number.
        ERSPAN if flags & SEQUENCE == 0 => ("erspan", None, 0, Header::Ethernet),
        ERSPAN | ERSPAN_III if byte(rest, 0)? >> 4 == 1 => ("erspan", session()?, 8, Header::Ethernet),
        ERSPAN | ERSPAN_III => {
            let bits = half(rest, 10)?;
            let inner = match bits >> 10 & 0x1f {
                0 => Header::Ethernet,
                2 => Header::Ip,
                _ => return Err(DecodeError::UnknownEncapsulation),
            };
            // The last bit announces a subheader that is the platform's own.
            ("erspan", session()?, if bits & 1 == 1 { 20 } else { 12 }, inner)
        }
        // Version 2 puts a word before the packet, and says so nowhere.
        WCCP => ("gre", id, if byte(rest, 0)? >> 4 == 4 { 0 } else { 4 }, Header::Ip),
        ..ethernet::MIN_ETHERTYPE => return Ok(None),
        _ => ("gre", id, 0, ethernet::header_of(protocol)),
    };
    Ok(Some(Tunnel { name, id, length: length + more, inner }))
}
