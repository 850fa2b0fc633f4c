//! Actions: the webhooks and programs that an alert can name in its `to` option.
//!
//! A [`Notifier`] makes one attempt to deliver one message. An [`ActionQueue`] puts a spool and a pool of threads in
//! front of a notifier, keeps the messages of each alert instance in order, and retries according to a [`RetryPolicy`].

mod backlog;
mod notifier;
mod orphans;
mod queue;
mod webhook_format;

pub use backlog::PendingClear;
pub use notifier::{Notifier, http_client};
pub use queue::{ActionQueue, RetryPolicy};
pub use webhook_format::WebhookFormat;
