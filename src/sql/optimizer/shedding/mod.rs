//! Decides how each query is sampled under load, how early it is sampled, and what that does to its rows.
//!
//! There are two sampling methods:
//!
//! - Most queries are *sampled by packet*. They see one packet in N, and count each packet N times.
//! - A query that needs every packet of a group is *sampled by key*. It sees all the packets of one key in N, chosen by
//!   a hash of the key. For example, a query for flows without a FIN would be wrong about any flow whose FIN was shed.
//!
//! The result is a [`SheddingPlan`](crate::sql::physical::SheddingPlan). `keys.rs` chooses the method for each stage,
//! `estimates.rs` decides whether the results are then estimates or only lower bounds, and `classes.rs` groups the
//! edges into sampling classes and ranks the classes.

mod classes;
mod estimates;
mod keys;

pub use classes::plan_shedding;
