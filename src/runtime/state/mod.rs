//! The state that the threads of a run share with each other and with the console.
//!
//! [`RunContext`] bundles the parts:
//!
//! - [`RunHandle`] starts threads, and carries the requests to stop, fail or reload.
//! - [`OverloadEvents`] detects when shedding or eviction starts and stops.
//! - [`RecentResults`] keeps recent rows and alerts for the console.
//! - `PacketTap` copies live frames to ad hoc queries.

mod context;
mod operator_actions;
mod overload_events;
mod packet_tap;
mod recent_alert;
mod recent_incident;
mod recent_results;
mod result_table;
mod run_handle;
mod template_cache;

pub use context::RunContext;
pub use operator_actions::{ActionOutcome, ActionRequest, OperatorAction, OperatorActionQueue};
pub use overload_events::{OverloadCause, OverloadEvents};
pub use packet_tap::{MAX_AD_HOC_QUERIES, TapPermit};
pub use recent_results::{MAX_AD_HOC_ROWS, OperatorState, RecentResults};
pub use result_table::MAX_TEXT_BYTES;
pub use run_handle::{RunHandle, join_all};
pub use template_cache::{ExportersByPort, TemplateCache};
