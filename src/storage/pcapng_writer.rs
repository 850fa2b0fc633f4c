//! Writes pcapng: one little-endian section, with times in nanoseconds.

use std::collections::HashMap;

use super::pcapng::{BYTE_ORDER_MAGIC, ENHANCED_PACKET, IF_NAME, IF_TSRESOL, INTERFACE_DESCRIPTION, SECTION_HEADER};
use crate::packet::Interface;

const VERSION_1_0: u32 = 1;
const NANOSECONDS: u8 = 9;

/// Each method appends to `out`.
#[derive(Default)]
pub struct PcapngWriter {
    has_begun: bool,
    numbers: HashMap<Interface, u32>,
}

impl PcapngWriter {
    /// Begins the section, unless that is done.
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_begun, true) {
            // The section's length is left unknown.
            block(SECTION_HEADER, [BYTE_ORDER_MAGIC, VERSION_1_0, u32::MAX, u32::MAX], &[], out);
        }
    }

    /// An interface's number. A new one is described first.
    pub fn number(&mut self, interface: &Interface, out: &mut Vec<u8>) -> u32 {
        if let Some(&number) = self.numbers.get(interface) {
            return number;
        }
        self.begin(out);
        let (mut options, name) = (Vec::new(), interface.name.as_ref().map(|name| (IF_NAME, name.as_bytes())));
        for (code, value) in name.into_iter().chain([(IF_TSRESOL, &[NANOSECONDS][..]), (0, &[])]) {
            options.extend([code, value.len() as u16].map(u16::to_le_bytes).as_flattened());
            options.extend(value);
            options.resize(options.len().next_multiple_of(4), 0);
        }
        // A snap length of 0 is no limit.
        block(INTERFACE_DESCRIPTION, [interface.link_number.into(), 0], &options, out);
        let number = self.numbers.len() as u32;
        self.numbers.insert(interface.clone(), number);
        number
    }

    /// libpcap refuses a section that describes no interface.
    pub fn end(&mut self, out: &mut Vec<u8>) {
        if self.numbers.is_empty() {
            self.number(&Interface { name: None, link_number: 1 }, out);
        }
    }

    #[inline]
    pub fn packet(interface: u32, time: i64, len: u32, captured: &[u8], out: &mut Vec<u8>) {
        block(
            ENHANCED_PACKET,
            [interface, (time >> 32) as u32, time as u32, captured.len() as u32, len],
            captured,
            out,
        );
    }
}

#[inline]
fn block<const N: usize>(kind: u32, head: [u32; N], data: &[u8], out: &mut Vec<u8>) {
    let padded = data.len().next_multiple_of(4);
    let length = (12 + 4 * N + padded) as u32;
    out.extend_from_slice([kind, length].map(u32::to_le_bytes).as_flattened());
    out.extend_from_slice(head.map(u32::to_le_bytes).as_flattened());
    let end = out.len() + padded;
    out.extend_from_slice(data);
    out.extend_from_slice(&[0; 4]);
    out.truncate(end);
    out.extend_from_slice(&length.to_le_bytes());
}
