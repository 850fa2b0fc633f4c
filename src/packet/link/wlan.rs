//! IEEE 802.11 data frames, and the radiotap header that may come before them.

use crate::packet::decode::{DecodeError, Encapsulation, Header, MAC_BYTES, Step, array, byte};

const RADIOTAP_FIXED_BYTES: usize = 8;
const HAS_TIMER: u32 = 1;
const HAS_FLAGS: u32 = 1 << 1;
const HAS_ANOTHER_BITMAP: u32 = 1 << 31;
const TIMER_BYTES: usize = 8;
const PADS_HEADER: u8 = 0x20;

// The first byte of the frame control field.
const VERSION_AND_TYPE: u8 = 0x0f;
const DATA: u8 = 0x08;
const NO_BODY: u8 = 0x40;
const QOS: u8 = 0x80;
// The second.
const TO_DS: u8 = 0x01;
const FROM_DS: u8 = 0x02;
const PROTECTED: u8 = 0x40;
const HT_CONTROL: u8 = 0x80;

const ADDRESSES: [usize; 4] = [4, 10, 16, 24];
const SEQUENCE_CONTROL: usize = 22;
const FIXED_BYTES: usize = 24;
const AGGREGATE: u8 = 0x80;
const SUBFRAME_HEADER_BYTES: usize = 14;

pub fn radiotap(bytes: &[u8]) -> Step {
    let length = usize::from(u16::from_le_bytes(array(bytes, 2)?));
    if bytes[0] != 0 || length < RADIOTAP_FIXED_BYTES {
        return Err(DecodeError::Malformed);
    }
    let header = bytes.get(..length).ok_or(DecodeError::CutShort)?;
    let bitmap = |at: usize| array(header, at).map_or(0, u32::from_le_bytes);
    let (present, mut at) = (bitmap(4), RADIOTAP_FIXED_BYTES);
    while bitmap(at - 4) & HAS_ANOTHER_BITMAP != 0 {
        at += 4;
    }
    if present & HAS_TIMER != 0 {
        at = at.next_multiple_of(TIMER_BYTES) + TIMER_BYTES;
    }
    let is_padded = present & HAS_FLAGS != 0 && byte(header, at).is_ok_and(|flags| flags & PADS_HEADER != 0);
    Ok((length, Header::Wlan { is_padded }))
}

pub fn header(bytes: &[u8], is_padded: bool, envelope: &mut Encapsulation) -> Step {
    // A radio may report a frame that it could not receive, with no bytes.
    let Ok([kind, flags]) = array(bytes, 0) else { return Ok((0, Header::Other)) };
    if kind & VERSION_AND_TYPE != DATA {
        return Ok((0, Header::Other));
    }
    let (destination, source, mut length) = match (flags & TO_DS != 0, flags & FROM_DS != 0) {
        (false, false) => (0, 1, FIXED_BYTES),
        (false, true) => (0, 2, FIXED_BYTES),
        (true, false) => (2, 1, FIXED_BYTES),
        (true, true) => (2, 3, FIXED_BYTES + MAC_BYTES),
    };
    [envelope.destination, envelope.source] = [destination, source].map(|at| array(bytes, ADDRESSES[at]).ok());
    if kind & NO_BODY != 0 {
        return Ok((0, Header::Other));
    } else if flags & PROTECTED != 0 {
        return Err(DecodeError::Encrypted);
    } else if byte(bytes, SEQUENCE_CONTROL)? & 0xf != 0 {
        return Ok((0, Header::Opaque("802.11 fragments")));
    }
    let mut is_aggregate = false;
    if kind & QOS != 0 {
        is_aggregate = byte(bytes, length)? & AGGREGATE != 0;
        length += if flags & HT_CONTROL != 0 { 6 } else { 2 };
    }
    length = length.next_multiple_of(if is_padded { 4 } else { 1 });
    if is_aggregate {
        // A frame is one row, so its first subframe speaks for it.
        length += SUBFRAME_HEADER_BYTES;
    }
    // Nothing says for sure that a mesh control field follows, or a driver's padding, so LLC is looked for.
    let mesh = byte(bytes, length).map_or(0, |flags| 6 + usize::from(flags & 3) * MAC_BYTES);
    let is_snap = |at: &usize| array(bytes, *at) == Ok([0xaa, 0xaa, 0x03]);
    Ok(([length, length.next_multiple_of(4), length + mesh].into_iter().find(is_snap).unwrap_or(length), Header::Llc))
}
