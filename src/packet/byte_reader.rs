//! Reads a message from its start to its end, in network order. Nothing here can read past that.

use std::net::IpAddr;

#[derive(Clone, Copy)]
pub struct ByteReader<'a>(pub &'a [u8]);

impl<'a> ByteReader<'a> {
    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline(always)]
    pub fn number(&mut self, length: usize) -> Option<u64> {
        self.take(length).map(number)
    }

    #[inline(always)]
    pub fn word(&mut self) -> Option<u32> {
        self.number(4).map(|word| word as u32)
    }

    /// Some bytes after their length, which has this many.
    #[inline(always)]
    pub fn vector(&mut self, length_bytes: usize) -> Option<ByteReader<'a>> {
        let length = self.number(length_bytes)?;
        self.take(length as usize).map(ByteReader)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[inline(always)]
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Of 4 bytes or 16.
#[inline(always)]
pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
