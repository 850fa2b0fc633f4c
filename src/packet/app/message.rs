//! The types that describe the bytes of a message before it is parsed.

/// The result of looking for a message of one protocol at the start of some bytes of a TCP stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Framing {
    /// The bytes do not begin with a message of this protocol.
    NoMatch,
    /// The bytes could be the start of a message, but more are needed.
    Partial,
    /// The bytes begin with a complete message.
    Complete {
        length: usize,
        /// The number of bytes to skip between this message and the next. Only HTTP has a body.
        body_length: usize,
    },
}

/// The captured bytes of one message.
#[derive(Clone, Copy)]
pub struct MessageBytes<'a> {
    pub bytes: &'a [u8],
    /// `Some` if the end of the message is missing. For DNS, the value is the length of the whole message. For the
    /// other protocols, that length is not needed, and the value is 0.
    pub untruncated_length: Option<usize>,
}

impl MessageBytes<'_> {
    #[inline]
    pub fn is_truncated(self) -> bool {
        self.untruncated_length.is_some()
    }
}
