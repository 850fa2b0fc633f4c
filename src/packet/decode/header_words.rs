//! Copies the most used header bytes of a batch of frames into arrays of 64-bit words.
//!
//! Reading one field from one frame takes about 25 instructions, mostly to locate the header and to check bounds. A
//! plan that reads many fields therefore copies the headers once. Each field is then a shift and a mask, which the
//! compiler turns into vector instructions.

use super::frame::{Frame, Frames};
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::layer;

/// The offset in the IP header of the first byte of [`HeaderRow::network`].
const NETWORK_WORD_OFFSET: usize = 2;
const ARRAYS: usize = 6;

/// The words of one frame. The bytes of a header are big-endian, and are arbitrary where the header was not captured.
#[derive(Clone, Copy)]
pub struct HeaderRow {
    /// The frame's layers, offsets, protocol and number of transport bytes.
    layout: i64,
    /// The frame's start in the buffer, and its captured length in the high half.
    extent: i64,
    /// Bytes 2 to 9 of the IP header.
    network: i64,
    /// Bytes 0 to 7 and 8 to 15 of the transport header.
    pub transport: [i64; 2],
    /// The IPv4 source address in the high half, and the destination address in the low half.
    pub addresses: i64,
}

/// Returns `length` bytes from `offset` in a big-endian word.
#[inline(always)]
fn bytes_of(word: i64, offset: usize, length: usize) -> i64 {
    ((word as u64) << (8 * offset) >> (64 - 8 * length)) as i64
}

impl HeaderRow {
    #[inline(always)]
    fn load(frame: &Frame, buffer: &[u8]) -> [i64; ARRAYS] {
        let start = frame.start as usize;
        let network = bytes_at::<8>(buffer, start + usize::from(frame.network_offset) + NETWORK_WORD_OFFSET);
        let transport: [[u8; 8]; 2] =
            bytemuck::cast(bytes_at::<16>(buffer, start + usize::from(frame.transport_offset)));
        let layout = i64::from(frame.layers)
            | i64::from(frame.network_offset) << 16
            | i64::from(frame.transport_offset) << 32
            | i64::from(frame.protocol) << 48
            | i64::from(frame.transport_bytes) << 56;
        [
            layout,
            i64::from(frame.start) | i64::from(frame.caplen) << 32,
            i64::from_be_bytes(network),
            i64::from_be_bytes(transport[0]),
            i64::from_be_bytes(transport[1]),
            i64::from_be_bytes(bytemuck::cast(frame.ipv4_addresses)),
        ]
    }

    #[inline(always)]
    pub fn layers(self) -> i64 {
        self.layout & 0xffff
    }

    /// Whether the frame has any of the given [`layer`] bits.
    #[inline(always)]
    pub fn has(self, layers: u16) -> bool {
        self.layout & i64::from(layers) != 0
    }

    #[inline(always)]
    pub fn protocol(self) -> i64 {
        bytes_of(self.layout, 1, 1)
    }

    #[inline(always)]
    pub fn transport_offset(self) -> i64 {
        bytes_of(self.layout, 2, 2)
    }

    #[inline(always)]
    pub fn network_offset(self) -> i64 {
        bytes_of(self.layout, 4, 2)
    }

    #[inline(always)]
    pub fn start(self) -> i64 {
        bytes_of(self.extent, 4, 4)
    }

    #[inline(always)]
    pub fn caplen(self) -> i64 {
        bytes_of(self.extent, 0, 4)
    }

    /// The length of the IP packet, and whether that length is valid. It is valid for any ordinary IP packet.
    #[inline(always)]
    pub fn total_length(self) -> (i64, bool) {
        let ipv4_length = bytes_of(self.network, ipv4::TOTAL_LENGTH - NETWORK_WORD_OFFSET, 2);
        let ipv6_length =
            bytes_of(self.network, ipv6::PAYLOAD_LENGTH - NETWORK_WORD_OFFSET, 2) + ipv6::HEADER_BYTES as i64;
        (
            if self.has(layer::IPV6) { ipv6_length } else { ipv4_length },
            self.has(layer::PROTOCOL) & !self.has(layer::MERGED),
        )
    }

    /// Whether the packet is a fragment, and whether that answer is valid. It is not valid after IPv6 extension headers.
    #[inline(always)]
    pub fn is_fragment(self) -> (bool, bool) {
        let field = bytes_of(self.network, ipv4::FLAGS_AND_FRAGMENT_OFFSET - NETWORK_WORD_OFFSET, 2);
        let is_ipv4_fragment =
            self.has(layer::IPV4) & (field & i64::from(ipv4::MORE_FRAGMENTS | ipv4::FRAGMENT_OFFSET_MASK) != 0);
        let has_no_extensions = self.transport_offset() == self.network_offset() + ipv6::HEADER_BYTES as i64;
        (is_ipv4_fragment, self.has(layer::PROTOCOL) & (self.has(layer::IPV4) | has_no_extensions))
    }

    /// The field of `length` bytes at `offset` in the transport header, and whether the frame has that field. The
    /// protocol must be one of `layers`, and the field must lie within one of the two words.
    #[inline(always)]
    pub fn transport_field(self, layers: u16, offset: usize, length: usize) -> (i64, bool) {
        let is_present = self.has(layers) & (bytes_of(self.layout, 0, 1) >= (offset + length) as i64);
        (bytes_of(self.transport[offset / 8], offset % 8, length), is_present)
    }
}

/// Returns `N` bytes of the buffer, with zeros for those beyond its end.
#[inline(always)]
fn bytes_at<const N: usize>(buffer: &[u8], offset: usize) -> [u8; N] {
    #[cold]
    fn padded<const N: usize>(buffer: &[u8], offset: usize) -> [u8; N] {
        std::array::from_fn(|index| buffer.get(offset + index).copied().unwrap_or(0))
    }
    match buffer.get(offset..offset + N).and_then(<[u8]>::first_chunk) {
        Some(bytes) => *bytes,
        None => padded(buffer, offset),
    }
}

/// The words of a batch of frames, with one array for each word of a [`HeaderRow`].
#[derive(Default)]
pub struct HeaderWords {
    /// The arrays never shrink, and only their first `len` words are in use.
    arrays: [Vec<i64>; ARRAYS],
    len: usize,
}

/// The words of some consecutive frames.
#[derive(Clone, Copy)]
pub struct HeaderSlice<'a>([&'a [i64]; ARRAYS]);

impl HeaderWords {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Replaces the words with those of `selected`, whose bytes are in the buffer of `frames`.
    #[inline(always)]
    pub fn load<'f>(&mut self, frames: Frames, selected: impl ExactSizeIterator<Item = &'f Frame>) {
        let len = selected.len();
        self.len = len;
        for array in &mut self.arrays {
            array.resize(array.len().max(len), 0);
        }
        let [a, b, c, d, e, f] = &mut self.arrays;
        let (a, b, c, d, e, f) =
            (&mut a[..len], &mut b[..len], &mut c[..len], &mut d[..len], &mut e[..len], &mut f[..len]);
        for (index, frame) in (0..len).zip(selected) {
            [a[index], b[index], c[index], d[index], e[index], f[index]] = HeaderRow::load(frame, frames.buffer);
        }
    }

    pub fn slice(&self, start: usize, len: usize) -> HeaderSlice<'_> {
        HeaderSlice(self.arrays.each_ref().map(|array| &array[start..start + len]))
    }
}

impl HeaderSlice<'_> {
    /// Replaces each item of `out`, which has one for each frame, with `compute(row)`. `compute` should not branch.
    #[inline(always)]
    pub fn map_into<T>(self, out: &mut [T], mut compute: impl FnMut(HeaderRow) -> T) {
        let len = out.len();
        // Slices of equal length let the compiler remove the bounds checks, and the loads of the unused words.
        let [a, b, c, d, e, f] = self.0;
        let (a, b, c, d, e, f) = (&a[..len], &b[..len], &c[..len], &d[..len], &e[..len], &f[..len]);
        for index in 0..len {
            let transport = [d[index], e[index]];
            out[index] = compute(HeaderRow {
                layout: a[index],
                extent: b[index],
                network: c[index],
                transport,
                addresses: f[index],
            });
        }
    }
}
