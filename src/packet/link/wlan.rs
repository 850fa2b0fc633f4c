//! IEEE 802.11 data frames, and the radiotap header that can precede them.

use super::encapsulation::{Encapsulation, HeaderKind, HeaderResult, ParsedHeader};
use super::ethernet::llc;
use super::mac::MAC_BYTES;
use crate::packet::bytes::{array_at, u8_at};
use crate::packet::error::DecodeError;

/// The radiotap header. Its integers are little-endian.
mod radiotap {
    // The offsets of the fixed fields.
    pub const VERSION: usize = 0;
    pub const LENGTH: usize = 2;
    /// The first of the bitmaps that list which optional fields are present.
    pub const PRESENT: usize = 4;

    pub const FIXED_BYTES: usize = 8;
    pub const BITMAP_BYTES: usize = 4;
    /// The length of the TSFT (timer) field, and also its alignment.
    pub const TSFT_BYTES: usize = 8;

    // The bits of a bitmap.
    pub const HAS_TSFT: u32 = 1;
    pub const HAS_FLAGS: u32 = 1 << 1;
    pub const HAS_ANOTHER_BITMAP: u32 = 1 << 31;

    /// The bit of the Flags field that indicates padding between the 802.11 header and its payload.
    pub const FLAG_DATA_PAD: u8 = 0x20;
}

// The offsets of the 802.11 header's fields.
const FRAME_CONTROL: usize = 0;
const ADDRESS_1: usize = 4;
const ADDRESS_2: usize = 10;
const ADDRESS_3: usize = 16;
const SEQUENCE_CONTROL: usize = 22;
const ADDRESS_4: usize = 24;

/// The length of a header with three addresses and no optional fields.
const BASE_HEADER_BYTES: usize = 24;
const QOS_CONTROL_BYTES: usize = 2;
const HT_CONTROL_BYTES: usize = 4;
const A_MSDU_SUBFRAME_HEADER_BYTES: usize = 14;
/// The length of a Mesh Control field without extension addresses.
const MESH_CONTROL_BYTES: usize = 6;
/// A driver that pads the header pads it to a multiple of this length.
const PADDED_ALIGNMENT: usize = 4;

// The first byte of Frame Control: the protocol version, the type and the subtype.
const VERSION_AND_TYPE_MASK: u8 = 0x0f;
const VERSION_0_DATA: u8 = 0x08;
const SUBTYPE_NO_DATA: u8 = 0x40;
const SUBTYPE_QOS: u8 = 0x80;

// The second byte of Frame Control: the flags.
const TO_DS: u8 = 0x01;
const FROM_DS: u8 = 0x02;
const PROTECTED_FRAME: u8 = 0x40;
const HAS_HT_CONTROL: u8 = 0x80;

// Bits in the first bytes of Sequence Control, QoS Control and Mesh Control.
const FRAGMENT_NUMBER_MASK: u8 = 0x0f;
const A_MSDU_PRESENT: u8 = 0x80;
const ADDRESS_EXTENSION_MODE_MASK: u8 = 0x03;

/// Parses a radiotap header. The only optional field that matters is the flag for a padded 802.11 header.
pub fn parse_radiotap(bytes: &[u8]) -> HeaderResult {
    let length = usize::from(u16::from_le_bytes(array_at(bytes, radiotap::LENGTH)?));
    if bytes[radiotap::VERSION] != 0 || length < radiotap::FIXED_BYTES {
        return Err(DecodeError::Malformed);
    }
    let header = bytes.get(..length).ok_or(DecodeError::Truncated)?;
    let bitmap_at = |offset: usize| array_at(header, offset).map_or(0, u32::from_le_bytes);
    let present = bitmap_at(radiotap::PRESENT);

    // The optional fields follow the last bitmap. Only TSFT can come before Flags.
    let mut flags_offset = radiotap::FIXED_BYTES;
    while bitmap_at(flags_offset - radiotap::BITMAP_BYTES) & radiotap::HAS_ANOTHER_BITMAP != 0 {
        flags_offset += radiotap::BITMAP_BYTES;
    }
    if present & radiotap::HAS_TSFT != 0 {
        flags_offset = flags_offset.next_multiple_of(radiotap::TSFT_BYTES) + radiotap::TSFT_BYTES;
    }
    let is_padded = present & radiotap::HAS_FLAGS != 0
        && u8_at(header, flags_offset).is_ok_and(|flags| flags & radiotap::FLAG_DATA_PAD != 0);
    Ok(ParsedHeader::new(length, HeaderKind::Wlan { is_padded }))
}

/// Parses an 802.11 header. Only an unencrypted data frame leads to a further header.
pub fn parse_header(bytes: &[u8], is_padded: bool, encapsulation: &mut Encapsulation) -> HeaderResult {
    const NOT_IP: HeaderResult = Ok(ParsedHeader::new(0, HeaderKind::NotIp));

    // A radio can report a frame that it failed to receive. Such a frame has no bytes, which is not an error.
    let Ok([frame_type, flags]) = array_at(bytes, FRAME_CONTROL) else { return NOT_IP };
    if frame_type & VERSION_AND_TYPE_MASK != VERSION_0_DATA {
        return NOT_IP;
    }

    // The meaning of each address depends on whether the frame goes to or comes from the distribution system.
    let (destination_offset, source_offset, mut length) = match (flags & TO_DS != 0, flags & FROM_DS != 0) {
        (false, false) => (ADDRESS_1, ADDRESS_2, BASE_HEADER_BYTES),
        (false, true) => (ADDRESS_1, ADDRESS_3, BASE_HEADER_BYTES),
        (true, false) => (ADDRESS_3, ADDRESS_2, BASE_HEADER_BYTES),
        (true, true) => (ADDRESS_3, ADDRESS_4, BASE_HEADER_BYTES + MAC_BYTES),
    };
    encapsulation.destination_mac = array_at(bytes, destination_offset).ok();
    encapsulation.source_mac = array_at(bytes, source_offset).ok();

    if frame_type & SUBTYPE_NO_DATA != 0 {
        return NOT_IP;
    }
    if flags & PROTECTED_FRAME != 0 {
        return Err(DecodeError::Encrypted);
    }
    if u8_at(bytes, SEQUENCE_CONTROL)? & FRAGMENT_NUMBER_MASK != 0 {
        return Ok(ParsedHeader::new(0, HeaderKind::Unsupported("802.11 fragments")));
    }

    let mut is_a_msdu = false;
    if frame_type & SUBTYPE_QOS != 0 {
        is_a_msdu = u8_at(bytes, length)? & A_MSDU_PRESENT != 0;
        length += QOS_CONTROL_BYTES;
        if flags & HAS_HT_CONTROL != 0 {
            length += HT_CONTROL_BYTES;
        }
    }
    if is_padded {
        length = length.next_multiple_of(PADDED_ALIGNMENT);
    }
    if is_a_msdu {
        // An A-MSDU aggregates several packets. A frame produces one row, so only the first packet is decoded.
        length += A_MSDU_SUBFRAME_HEADER_BYTES;
    }
    Ok(ParsedHeader::new(find_llc(bytes, length), HeaderKind::Llc))
}

/// The offset of the LLC header that follows an 802.11 header of `header_bytes` bytes.
///
/// No flag reliably indicates a driver's padding or a Mesh Control field, so this function looks for the start of a
/// SNAP header at each possible offset. If there is none, the LLC header is assumed to follow immediately.
fn find_llc(bytes: &[u8], header_bytes: usize) -> usize {
    const SNAP_START: [u8; 3] = [llc::SAP_SNAP, llc::SAP_SNAP, llc::UNNUMBERED_INFORMATION];
    let mesh_control_bytes = u8_at(bytes, header_bytes)
        .map_or(0, |mesh_flags| MESH_CONTROL_BYTES + usize::from(mesh_flags & ADDRESS_EXTENSION_MODE_MASK) * MAC_BYTES);
    let candidates = [header_bytes, header_bytes.next_multiple_of(PADDED_ALIGNMENT), header_bytes + mesh_control_bytes];
    candidates.into_iter().find(|&offset| array_at(bytes, offset) == Ok(SNAP_START)).unwrap_or(header_bytes)
}
