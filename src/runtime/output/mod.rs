//! Merges the shards' results and passes them to the sinks.

mod alert_dispatch;
mod finish;
mod key_matcher;
mod merger;
mod provenance;
mod sinks;
mod uplink;

pub use alert_dispatch::{ActionMode, AlertDispatcher};
pub use finish::finish_run;
pub use merger::Merger;
pub use sinks::Sinks;
pub use uplink::Uplink;
