//! Describes a plan: as text for `wireql explain`, and as JSON for the console's diagram.
//!
//! The text is the `Display` form of a [`Plan`](crate::sql::physical::Plan), and `docs/architecture.md` has an example.
//! `text.rs` writes its sections in order, and each of the larger sections has a file of its own. `phrases.rs` holds
//! the wording that several sections share.

mod cluster;
mod high_level;
mod json;
mod low_level;
mod phrases;
mod text;

pub use json::plan_to_json;
