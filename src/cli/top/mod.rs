//! The terminal interface of `wireql top`, which shows traffic rates, drops and top talkers.
//!
//! `event_loop` handles the keyboard and fetches a status snapshot once a second. `screen` draws a snapshot.

mod event_loop;
mod screen;

pub use event_loop::show;
