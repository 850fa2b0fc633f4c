//! Checks that the files and the names of release 0.1.0 still work. `tests/stored/README.md` describes the fixtures.
//!
//! No test here depends on the wording of a log message, an error message or a help text.

#[cfg(target_os = "linux")]
mod alert_state;
#[cfg(target_os = "linux")]
mod checkpoints;
#[cfg(all(target_os = "linux", feature = "cluster"))]
mod cluster_log;
mod fixtures;
mod input_names;
#[cfg(target_os = "linux")]
mod live_run;
mod names;
#[cfg(target_os = "linux")]
mod output_names;
