//! Joins, OVER, top-N and connection tracking.

mod connections;
mod join;
mod over;
mod top_n;

pub use connections::Connections;
pub use join::Join;
pub use over::Over;
pub use top_n::TopN;
