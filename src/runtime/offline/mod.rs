//! Runs a plan over capture files.

mod chunk_reader;
mod limits;
mod run;
mod worker;

pub use limits::Limits;
pub use run::run_file;
