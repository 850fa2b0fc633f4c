//! Ends a run: drains the sinks and computes the final statistics.

use std::io;

use super::sinks::Sinks;
use crate::metrics::{PacketStats, Stats};
use crate::runtime::settings::Settings;
use crate::runtime::state::RunContext;

/// Waits for the sinks, and adds everything up.
pub fn finish_run(sinks: Sinks, settings: &Settings, control: &RunContext) -> Stats {
    let written = sinks.finish(control);
    let mut stats = control.metrics.stats();
    stats.lateness_needed_ns = stats.lateness_needed_ns.saturating_add(settings.lateness_ns);
    if control.handle.failure().is_some() {
        // What had been read was abandoned on its way to its worker.
        let PacketStats { seen, shed, late, processed, undecoded, .. } = stats.packets;
        stats.packets = PacketStats {
            dropped: seen.saturating_sub(shed + late + processed),
            undecoded: undecoded.min(processed),
            ..stats.packets
        };
    }
    stats.is_pipe_closed = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    let unwritten = written.err().filter(|_| !stats.is_pipe_closed).map(|error| error.to_string());
    Stats { failure: control.handle.failure().map(String::from).or(unwritten), ..stats }
}
