//! `wireql sensor`: a run that appends its partial rows to the cluster's log.

use super::{cluster, run};
use crate::cli::config::Options;
use crate::cli::failure::Failure;

pub fn sensor(options: &Options) -> Result<(), Failure> {
    cluster::validate_sensor(options)?;
    run::run(options)
}
