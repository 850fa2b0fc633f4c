//! What stands for `cluster.rs` in a build without that feature.

use std::convert::Infallible;
use std::sync::Arc;

use crate::cli::Failure;
use crate::cli::config::Options;
use crate::metrics::Stats;
use crate::runtime::{RunContext, Settings, Sinks};
use crate::sql::physical::Plan;

pub struct FrameSender(Infallible);

impl FrameSender {
    pub fn finish(self) {}
}

fn refuse<T>() -> Result<T, Failure> {
    Err(Failure::usage("this wireql runs on one host only; build it with `--features cluster`"))
}

pub fn broker(_: &Options) -> Result<Infallible, Failure> {
    refuse()
}

pub fn attach(
    _: Option<Infallible>,
    _: &Options,
    _: (&Plan, &Settings),
    _: &mut Sinks,
    _: &Arc<RunContext>,
) -> Result<FrameSender, Failure> {
    refuse()
}

pub fn sensor(_: &Options) -> Result<(), Failure> {
    refuse()
}

pub fn traffic(_: &Stats, _: Option<u64>) -> String {
    String::new()
}

pub fn aggregate(_: &Options) -> Result<(), Failure> {
    refuse()
}
