//! The state that the threads of a run share.

mod overload_events;
mod packet_tap;
mod recent_results;
mod run_handle;

pub use overload_events::{Cause, Episodes};
pub use packet_tap::{MAX_QUESTIONS, Ticket};
pub use recent_results::{Journal, MAX_ANSWERS};
pub use run_handle::{Control, join_all};

