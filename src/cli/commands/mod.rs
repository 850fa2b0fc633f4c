//! The subcommands. `query`, `sensor`, `test` and `top` adjust the options and then call `run`.

pub mod alerts;
pub mod check;
#[cfg(feature = "cluster")]
pub mod cluster;
#[cfg(not(feature = "cluster"))]
pub mod cluster_disabled;
pub mod doctor;
pub mod explain;
pub mod fields;
pub mod history;
pub mod manual;
pub mod mitigate;
pub mod model;
pub mod query;
pub mod run;
mod sample_alert;
pub mod sensor;
pub mod sets;
pub mod test;
pub mod top;
pub mod tune;

#[cfg(not(feature = "cluster"))]
pub use cluster_disabled as cluster;
