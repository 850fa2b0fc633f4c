//! A cursor that reads a message from start to end, in network byte order.

use super::bytes::to_uint;

/// The unread part of a message. Every method that reads returns `None` if too few bytes remain.
#[derive(Clone, Copy)]
pub struct ByteReader<'a> {
    remaining: &'a [u8],
}

impl<'a> ByteReader<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> ByteReader<'a> {
        ByteReader { remaining: bytes }
    }

    /// The bytes that have not been read yet.
    #[inline(always)]
    pub fn remaining(&self) -> &'a [u8] {
        self.remaining
    }

    pub fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Whether only zeros remain, or nothing at all.
    #[inline]
    pub fn is_only_padding(&self) -> bool {
        self.remaining.iter().all(|&byte| byte == 0)
    }

    #[inline(always)]
    pub fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.remaining.split_off(..length)
    }

    /// Reads `length` bytes, or all that remain if there are fewer.
    #[inline(always)]
    pub fn read_up_to(&mut self, length: usize) -> &'a [u8] {
        let (bytes, remaining) = self.remaining.split_at(length.min(self.remaining.len()));
        self.remaining = remaining;
        bytes
    }

    /// Reads an unsigned integer of `length` bytes, at most 8.
    #[inline(always)]
    pub fn read_uint(&mut self, length: usize) -> Option<u64> {
        self.read_bytes(length).map(to_uint)
    }

    #[inline(always)]
    pub fn read_u8(&mut self) -> Option<u8> {
        self.read_uint(1).map(|value| value as u8)
    }

    #[inline(always)]
    pub fn read_u16(&mut self) -> Option<u16> {
        self.read_uint(2).map(|value| value as u16)
    }

    #[inline(always)]
    pub fn read_u32(&mut self) -> Option<u32> {
        self.read_uint(4).map(|value| value as u32)
    }

    /// Reads a length of `prefix_bytes` bytes, and returns a reader of that many following bytes.
    #[inline(always)]
    pub fn read_length_prefixed(&mut self, prefix_bytes: usize) -> Option<ByteReader<'a>> {
        let length = self.read_uint(prefix_bytes)?;
        self.read_bytes(length as usize).map(ByteReader::new)
    }
}
