//! The results of parsing the headers of either IP version.

/// The protocol and position of the data that follows all IP headers, including options and extension headers.
pub struct IpPayload {
    pub protocol: u8,
    /// The offset of the data from the start of the IP header.
    pub offset: usize,
    /// Whether the packet is a fragment other than the first. Such a fragment has no transport header.
    pub is_later_fragment: bool,
}

/// The fragmentation fields of a packet. The default describes an IPv6 packet that has no Fragment header.
#[derive(Clone, Copy, Default)]
pub struct Fragment {
    /// The Fragment Offset, converted from the header's units of 8 bytes.
    pub offset_bytes: u16,
    pub more_fragments: bool,
    pub identification: Option<u32>,
}

impl Fragment {
    /// The unit of the Fragment Offset field in both IP versions.
    pub const OFFSET_UNIT_BYTES: u16 = 8;

    /// Whether the packet is a fragment, first or later, and not a complete datagram.
    pub fn is_fragmented(self) -> bool {
        self.more_fragments || self.offset_bytes != 0
    }
}
