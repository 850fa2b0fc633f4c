//! The state that the threads of a run share.

mod context;
mod overload_events;
mod packet_tap;
mod recent_results;
mod run_handle;

pub use context::RunContext;
pub use overload_events::{Cause, OverloadEvents};
pub use packet_tap::{MAX_QUESTIONS, TapPermit};
pub use recent_results::{MAX_ANSWERS, RecentResults};
pub use run_handle::{RunHandle, join_all};
