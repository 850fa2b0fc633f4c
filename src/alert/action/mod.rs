//! Webhooks and programs that alerts trigger.

mod notifier;
mod queue;

pub use notifier::{Errand, web_agent};
pub use queue::{Action, Terms};
