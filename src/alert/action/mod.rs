//! Webhooks and programs that alerts trigger.

mod notifier;
mod queue;

pub use notifier::{Notifier, web_agent};
pub use queue::{Action, RetryPolicy};
