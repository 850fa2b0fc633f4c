//! The reasons why a frame cannot be decoded.

/// Why the decoder could not read all of a frame's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The link type of the capture is not supported.
    UnknownLink,
    /// The frame uses an encapsulation that may contain IP but is not supported, such as MACsec or TRILL.
    UnknownEncapsulation,
    /// The frame is a protected 802.11 frame.
    Encrypted,
    /// The captured bytes end inside a header.
    Truncated,
    /// A header has an impossible value, or the frame ended inside a header on the wire.
    Malformed,
    /// The packet is inside more nested tunnels than the decoder opens.
    NestedTooDeep,
}

impl DecodeError {
    /// Every error, in the order of declaration. Arrays of counters are indexed by `error as usize`.
    pub const ALL: [DecodeError; 6] = [
        DecodeError::UnknownLink,
        DecodeError::UnknownEncapsulation,
        DecodeError::Encrypted,
        DecodeError::Truncated,
        DecodeError::Malformed,
        DecodeError::NestedTooDeep,
    ];

    /// The name of the error in `--stats` and in the metrics. These names are released and must not change.
    pub fn name(self) -> &'static str {
        match self {
            DecodeError::UnknownLink => "unknown_link_type",
            DecodeError::UnknownEncapsulation => "unknown_encapsulation",
            DecodeError::Encrypted => "encrypted_link",
            DecodeError::Truncated => "header_cut_short",
            DecodeError::Malformed => "malformed_header",
            DecodeError::NestedTooDeep => "nested_too_deep",
        }
    }
}
