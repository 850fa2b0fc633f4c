//! The header fields that IPv4 and IPv6 both have, at different offsets.

use super::{ipv4, ipv6};

/// The offsets of one field, as `[in IPv4, in IPv6]`. An array lets a reader choose by indexing, without a branch.
pub type VersionOffsets = [usize; 2];

pub const SOURCE_ADDRESS: VersionOffsets = [ipv4::SOURCE_ADDRESS, ipv6::SOURCE_ADDRESS];
pub const DESTINATION_ADDRESS: VersionOffsets = [ipv4::DESTINATION_ADDRESS, ipv6::DESTINATION_ADDRESS];
pub const HOP_LIMIT: VersionOffsets = [ipv4::TIME_TO_LIVE, ipv6::HOP_LIMIT];
pub const NEXT_HEADER: VersionOffsets = [ipv4::PROTOCOL, ipv6::NEXT_HEADER];
/// IPv4's length includes the fixed header. IPv6's length does not.
pub const LENGTH: VersionOffsets = [ipv4::TOTAL_LENGTH, ipv6::PAYLOAD_LENGTH];

// The Differentiated Services code point is the high six bits of IPv4's Type of Service or IPv6's Traffic Class.
pub const DSCP_SHIFT: usize = 2;
pub const DSCP_MASK: i64 = 0x3f;
