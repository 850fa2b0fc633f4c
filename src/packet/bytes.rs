//! Reads integers and addresses from bytes in network order.
//!
//! The `*_at` functions suit headers with fixed offsets, and fail with [`DecodeError::Truncated`] if the slice is too
//! short. For a format that must be read from start to end, use `ByteReader`.

use std::net::IpAddr;

use super::error::DecodeError;

#[inline]
pub fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], DecodeError> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(DecodeError::Truncated)
}

#[inline]
pub fn u8_at(bytes: &[u8], offset: usize) -> Result<u8, DecodeError> {
    bytes.get(offset).copied().ok_or(DecodeError::Truncated)
}

#[inline]
pub fn u16_at(bytes: &[u8], offset: usize) -> Result<u16, DecodeError> {
    array_at(bytes, offset).map(u16::from_be_bytes)
}

#[inline]
pub fn u32_at(bytes: &[u8], offset: usize) -> Result<u32, DecodeError> {
    array_at(bytes, offset).map(u32::from_be_bytes)
}

/// Converts an unsigned integer of `N` bytes, at most 8, to the `i64` that a column stores.
#[inline(always)]
pub fn to_word<const N: usize>(bytes: &[u8; N]) -> i64 {
    let mut padded = [0; 8];
    padded[8 - N..].copy_from_slice(bytes);
    i64::from_be_bytes(padded)
}

/// Converts an unsigned integer whose length, at most 8 bytes, is known only at run time. An empty slice is 0.
#[inline(always)]
pub fn to_uint(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Converts 4 bytes to an IPv4 address, or 16 bytes to an IPv6 address. Returns `None` for any other length.
#[inline(always)]
pub fn to_ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
