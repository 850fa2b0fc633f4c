//! Alerts: their life cycle, their messages, and their delivery to syslog, webhooks and programs.

mod action;
mod event;
mod inhibition;
mod pcap;
mod rule;
mod store;
mod syslog;
mod tracker;

pub use action::{Action, Errand, Terms, web_agent};
pub use event::{Datum, Event};
pub use pcap::{Exhibits, Feed, Recorder, Slab, is_exhibit};
pub use rule::Memory;
pub use store::{Request, Silence, Store};
pub use syslog::{Delivery, FACILITIES, Receiver, Style, Syslog};
pub use tracker::Desk;
