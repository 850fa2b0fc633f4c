//! Encodes packets as pcapng, in one little-endian section with timestamps in nanoseconds.

use std::collections::HashMap;

use super::pcapng::{
    BLOCK_FRAMING_BYTES, BYTE_ORDER_MAGIC, END_OF_OPTIONS, ENHANCED_PACKET, IF_NAME, IF_TSRESOL, INTERFACE_DESCRIPTION,
    SECTION_HEADER,
};
use crate::packet::Interface;

/// Major version 1 and minor version 0, as two little-endian 16-bit fields.
const VERSION_1_0: u32 = 1;
/// The value of `if_tsresol` for a resolution of 10^-9 seconds.
const NANOSECOND_RESOLUTION: u8 = 9;
const NO_SNAP_LIMIT: u32 = 0;
const LINKTYPE_ETHERNET: u16 = 1;

/// Encodes one pcapng section. The writer does no I/O: each method appends its blocks to `out`.
#[derive(Default)]
pub struct PcapngWriter {
    has_section_header: bool,
    /// The ID of each interface that has been described so far.
    interface_ids: HashMap<Interface, u32>,
}

impl PcapngWriter {
    /// Writes the section header, unless it has already been written.
    pub fn begin_section(&mut self, out: &mut Vec<u8>) {
        if !self.has_section_header {
            self.has_section_header = true;
            // The last two words are the 64-bit length of the section. All ones means that the length is unknown.
            write_block(SECTION_HEADER, [BYTE_ORDER_MAGIC, VERSION_1_0, u32::MAX, u32::MAX], &[], out);
        }
    }

    /// Returns the ID of `interface` in this section. If the interface is new, writes its description first.
    pub fn interface_id(&mut self, interface: &Interface, out: &mut Vec<u8>) -> u32 {
        if let Some(&id) = self.interface_ids.get(interface) {
            return id;
        }
        self.begin_section(out);
        let mut options = Vec::new();
        if let Some(name) = &interface.name {
            write_option(IF_NAME, name.as_bytes(), &mut options);
        }
        write_option(IF_TSRESOL, &[NANOSECOND_RESOLUTION], &mut options);
        write_option(END_OF_OPTIONS, &[], &mut options);
        write_block(INTERFACE_DESCRIPTION, [interface.link_number.into(), NO_SNAP_LIMIT], &options, out);

        let id = self.interface_ids.len() as u32;
        self.interface_ids.insert(interface.clone(), id);
        id
    }

    /// Completes the section. libpcap rejects a section without an interface, so an empty section gets a placeholder.
    pub fn end_section(&mut self, out: &mut Vec<u8>) {
        if self.interface_ids.is_empty() {
            self.interface_id(&Interface { name: None, link_number: LINKTYPE_ETHERNET }, out);
        }
    }

    /// Writes a packet. `interface_id` must come from [`Self::interface_id`].
    #[inline]
    pub fn write_packet(interface_id: u32, time_ns: i64, wire_len: u32, captured: &[u8], out: &mut Vec<u8>) {
        let fields = [interface_id, (time_ns >> 32) as u32, time_ns as u32, captured.len() as u32, wire_len];
        write_block(ENHANCED_PACKET, fields, captured, out);
    }
}

/// Appends one option to `options`, which must hold only complete options.
fn write_option(code: u16, value: &[u8], options: &mut Vec<u8>) {
    options.extend(code.to_le_bytes());
    options.extend((value.len() as u16).to_le_bytes());
    options.extend(value);
    options.resize(options.len().next_multiple_of(4), 0);
}

/// Appends a block whose body consists of the fixed `fields`, followed by `data` and its padding.
#[inline]
fn write_block<const N: usize>(block_type: u32, fields: [u32; N], data: &[u8], out: &mut Vec<u8>) {
    let padded_len = data.len().next_multiple_of(4);
    let block_len = (BLOCK_FRAMING_BYTES + 4 * N + padded_len) as u32;
    out.extend_from_slice([block_type, block_len].map(u32::to_le_bytes).as_flattened());
    out.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened());
    let body_end = out.len() + padded_len;
    out.extend_from_slice(data);
    // Pad with a fixed-size write, and then remove the excess.
    out.extend_from_slice(&[0; 4]);
    out.truncate(body_end);
    out.extend_from_slice(&block_len.to_le_bytes());
}
