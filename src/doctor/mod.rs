//! Looks at a sample of a source's traffic, and says in plain words what is odd about it.

mod examine;
mod finding;
mod home;
mod interface_checks;
mod survey;
mod time_checks;
mod traffic_checks;

pub use examine::{examine_file, examine_interface};
pub use home::Home;
