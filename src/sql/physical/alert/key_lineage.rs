//! The relation between an alert's key and the fields of a packet, which selects the packets for an alert pcap.

use crate::sql::physical::expr::Expr;

/// One path through the plan by which packets contribute to an alert. An alert on a union or a join can have several.
///
/// A packet belongs to a raised key if it has one of the `layers`, passes the `filter`, and agrees with the key on
/// every one of the `key_parts`.
#[derive(Clone, PartialEq)]
pub struct KeyLineage {
    /// A mask of [`layer`](crate::packet::layer) bits.
    pub layers: u16,
    /// The conditions on the packet's fields.
    pub filter: Vec<Expr>,
    /// The parts of the key that can be computed from the fields of a single packet.
    pub key_parts: Vec<KeyPart>,
}

/// One column of an alert's key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KeyPart {
    /// The position of the column within the key.
    pub position: usize,
    /// The expression that computes the column's value.
    pub expr: Expr,
}
