//! Ends a run: drains the sinks and computes the final statistics.

use std::io;

use super::sinks::Sinks;
use crate::metrics::{Packets, Stats};
use crate::runtime::settings::Settings;
use crate::runtime::state::Control;

/// Waits for the sinks, and adds everything up.
pub fn finish_run(sinks: Sinks, settings: &Settings, control: &Control) -> Stats {
    let written = sinks.finish(control);
    let mut stats = control.board.stats();
    stats.lateness_needed_ns = stats.lateness_needed_ns.saturating_add(settings.lateness_ns);
    if control.failure().is_some() {
        // What had been read was abandoned on its way to its worker.
        let Packets { seen, shed, late, processed, undecoded, .. } = stats.packets;
        stats.packets = Packets {
            dropped: seen.saturating_sub(shed + late + processed),
            undecoded: undecoded.min(processed),
            ..stats.packets
        };
    }
    stats.is_pipe_closed = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    let unwritten = written.err().filter(|_| !stats.is_pipe_closed).map(|error| error.to_string());
    Stats { failure: control.failure().map(String::from).or(unwritten), ..stats }
}
