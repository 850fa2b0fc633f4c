//! A BGP speaker that only announces routes: blackholes (RFC 7999), diversions and Flowspec rules (RFC 8955 and 8956).
//!
//! The caller gives the [`BgpSpeaker`] the complete set of routes that it wants. One thread for each peer keeps a session
//! open, and sends whatever differs from that set. Routes from the peers are discarded unread. The `bgpkit-parser` crate
//! encodes and decodes the messages.

mod flow_rule;
mod messages;
mod route;
mod session;
mod settings;
mod socket;
mod speaker;

pub use flow_rule::{FlowRule, MATCHED_TCP_FLAGS};
pub use route::{Method, Route};
pub use settings::{BgpSettings, Community, PeerSettings, RouteAttributes};
pub use socket::MAX_PASSWORD_BYTES;
pub use speaker::{BgpSpeaker, SessionChange};
