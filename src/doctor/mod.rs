//! `wireql doctor`, which examines the traffic of a file or an interface, and reports anything that would make query
//! results empty or misleading. `docs/doctor.md` lists the checks and their thresholds.
//!
//! The entry points, [`examine_file()`] and [`examine_interface()`], both work in two steps:
//!
//! 1. They read frames as a run with the same settings would, and count their properties in a `Survey`.
//! 2. They run the checks in the `*_checks` modules, which add findings to a `DoctorReport`.
//!
//! Operators read the findings when something is already wrong. Each finding therefore states what was observed and how
//! it affects results, and comes with a fix.

mod examine_exporters;
mod examine_file;
mod examine_interface;
mod home_table;
mod interface_checks;
mod report;
mod survey;
mod time_checks;
mod traffic_checks;

pub use examine_exporters::examine_flow_sockets;
pub use examine_file::examine_file;
pub use examine_interface::examine_interface;
pub use home_table::HomeTable;
