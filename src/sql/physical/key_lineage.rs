//! The relation between an alert's key and the fields of a packet.

use super::expr::Expr;

/// One way by which packets count for an alert.
#[derive(Clone, PartialEq)]
pub struct KeyLineage {
    pub layers: u16,
    pub filter: Vec<Expr>,
    /// The parts of the key that follow from one packet.
    pub parts: Vec<(usize, Expr)>,
}
