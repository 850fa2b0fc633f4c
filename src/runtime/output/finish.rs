//! Ends a run: drains the sinks and computes the final statistics.

use std::io;

use super::sinks::Sinks;
use crate::metrics::{PacketStats, Stats};
use crate::runtime::settings::Settings;
use crate::runtime::state::RunContext;

/// Waits until the sinks have written everything, and returns the final statistics. Call this after the workers have
/// published their last counters.
///
/// An error in writing the output becomes the run's failure, unless the run has already failed. A broken pipe is not a
/// failure, because it only means that a reader such as `head` has seen enough.
pub fn finish_run(sinks: Sinks, settings: &Settings, run: &RunContext) -> Stats {
    let write_error = sinks.finish(&run.overload, &run.metrics).err();
    let mut stats = run.metrics.stats();
    // The workers know only how much more lateness they would have needed.
    stats.lateness_needed_ns = stats.lateness_needed_ns.saturating_add(settings.lateness_ns);
    if run.handle.has_failed() {
        count_abandoned_packets(&mut stats.packets);
    }

    stats.is_pipe_closed = write_error.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    let write_failure = write_error.filter(|_| !stats.is_pipe_closed).map(|error| error.to_string());
    let history_failure = stats.history.as_ref().and_then(|history| history.error.clone());
    stats.failure = run.handle.failure().map(String::from).or(write_failure).or(history_failure);
    stats
}

/// Counts as dropped the packets that a failed run had read, but that never reached their worker. The outcomes of the
/// packets then add up to `seen` again.
fn count_abandoned_packets(packets: &mut PacketStats) {
    packets.dropped = packets.seen.saturating_sub(packets.shed + packets.late + packets.processed);
    packets.undecoded = packets.undecoded.min(packets.processed);
}
