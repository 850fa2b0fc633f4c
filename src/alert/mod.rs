//! Alerts: their life cycle, their messages, and their delivery to syslog, webhooks and programs.

mod action;
mod event;
mod inhibition;
mod pcap;
mod rule;
mod store;
mod syslog;
mod tracker;

pub use action::{Action, Notifier, RetryPolicy, web_agent};
pub use event::{AlertEvent, FieldValue};
pub use pcap::{KeyMatcher, PcapDirectory, RecorderFeed, RecorderHandle, Slab, is_exhibit};
pub use rule::RuleSnapshot;
pub use store::{AlertStore, OperatorRequest, Silence};
pub use syslog::{DeliveryStats, FACILITIES, MessageStyle, Syslog, SyslogReceiver};
pub use tracker::AlertTracker;
