//! MAC addresses and their text form.

use crate::packet::bytes::to_word;

pub const MAC_BYTES: usize = 6;

pub type MacAddress = [u8; MAC_BYTES];

/// Formats an address as `aa:bb:cc:dd:ee:ff`, without allocating.
pub fn format_mac(address: MacAddress) -> [u8; 17] {
    const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
    let address = to_word(&address);
    std::array::from_fn(|position| {
        if position % 3 == 2 {
            return b':';
        }
        // The digits are numbered from 0 to 11, and digit 0 is bits 44 to 47 of the address.
        let digit = position - position / 3;
        HEX_DIGITS[(address >> (44 - 4 * digit) & 0xf) as usize]
    })
}
