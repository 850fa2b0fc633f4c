//! The low level: the part of the plan that runs in each capture worker.
//!
//! The low level consists of the edges that leave the packet streams. [`PacketNeeds`] lists the columns that the
//! decoder must fill for those edges. [`LowLevel::push`] then takes each decoded batch through these steps:
//!
//! 1. Under load, `sampler` takes a separate sample of the batch for each class of edges.
//! 2. For flow records, `prorate` divides each record among the windows that it spans.
//! 3. The `EdgeSender` filters, projects, pre-aggregates and routes the rows. It calls `timing` to drop late packets
//!    and to assign the other packets to windows.
//!
//! [`PacketMatcher`] is separate from this path. It finds the packets that belong in an alert's pcap.
//!
//! A batch of packets has one column for each field in `packet::schema::field`, at that field's index. The columns that
//! no edge reads are left empty.

mod needs;
mod packet_matcher;
mod pipeline;
mod prorate;
mod sampler;
mod slow_edges;
mod timing;

pub use needs::PacketNeeds;
pub use packet_matcher::PacketMatcher;
pub use pipeline::LowLevel;
pub use sampler::key_sample_hash;
