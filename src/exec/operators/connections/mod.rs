//! Connection tracking, which produces the rows of the `CONN` stream.
//!
//! Packets are sharded by a flow hash that is the same in both directions, so one shard receives all packets of a
//! connection, from all workers. The shard puts the packets back in order of their ordinals, and applies each to its
//! connection. A connection emits a final row when it ends, and an interim row for each active timeout that it lasts.
//!
//! The end of a connection depends only on the times of its own packets. A timer merely discovers that the end has
//! passed. The rows therefore depend neither on how often watermarks arrive, nor on the shard's other connections.
//!
//! - `packet` defines the connection key, and the fields that are kept of a packet.
//! - `connection` is the state machine of one connection, and its result row.
//! - `table` is the hash table of open connections.
//! - `operator` orders the packets, runs the timers, emits the rows and evicts.
//!
//! # Batch layouts
//!
//! ```text
//! input    second | flow hash | source address | destination address | source port | destination port | protocol
//!                 | bytes | TCP flags | sequence number | time | arrival watermark | ordinal
//! results  second | flow hash | the columns of CONN... | history start
//! saved    0      | flow hash | the bytes of a `ConnectionRow` or of a `TrackedPacket`
//! ```
//!
//! The history start is the earliest time at which packet loss could have changed the row. Saved state is the raw
//! memory of `repr(C)` structs, so the order and the sizes of their fields are part of the checkpoint format.

mod connection;
mod operator;
mod packet;
mod table;

pub use operator::Connections;
