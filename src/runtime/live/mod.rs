//! Runs a plan over live interfaces.

mod interfaces;
mod load_monitor;
mod pipeline;
mod rebalancer;
mod run;
mod shared;
mod supervisor;
mod wall_clock;
mod worker;

pub use interfaces::Interfaces;
pub use run::{Live, OtherSockets, run_live};
#[cfg(test)]
pub use {
    run::shard_round,
    shared::{Command, LiveShared},
    wall_clock::VIRTUAL,
    worker::LiveWorker,
};
