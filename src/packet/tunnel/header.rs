//! The result that every tunnel parser returns.

use crate::packet::error::DecodeError;
use crate::packet::link::HeaderKind;

/// A parsed tunnel header.
pub struct TunnelHeader {
    /// The value of the field `tunnel`, such as `vxlan`.
    pub name: &'static str,
    /// The value of the field `tunnel_id`: a VNI, a TEID, a GRE key or an ERSPAN session id.
    pub id: Option<u32>,
    /// The number of bytes from the start of the tunnel's headers to the start of its payload.
    pub length: usize,
    /// The kind of header at the start of the payload.
    pub inner: HeaderKind,
}

/// `Ok(None)` means that the bytes are not this tunnel's header, or are a control message with no packet inside.
pub type TunnelResult = Result<Option<TunnelHeader>, DecodeError>;
