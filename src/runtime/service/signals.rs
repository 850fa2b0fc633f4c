//! Turns SIGINT, SIGTERM and SIGHUP into requests to a run.
//!
//! The first SIGINT or SIGTERM ends the input, after which the run still emits its open windows. A second exits the
//! process at once. SIGHUP requests a reload.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::info;

use crate::log;
use crate::runtime::state::RunHandle;

/// Wrappers such as `timeout` send a signal twice, so a second interrupt counts only after this delay.
const MIN_REPEAT_DELAY: Duration = Duration::from_secs(1);
/// If the process is still running this long after an interrupt, it logs the reason.
const SLOW_EXIT_DELAY: Duration = Duration::from_secs(3);

impl RunHandle {
    /// Starts the `signals` thread, which handles SIGINT and SIGTERM, and also SIGHUP if `allows_reload` is set.
    pub fn catch_signals(self: &Arc<Self>, allows_reload: bool) -> io::Result<()> {
        let signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(allows_reload.then_some(SIGHUP)))?;
        // Ctrl-C often also kills the process that writes to our input pipe. The reader may then see the end of the
        // pipe before the `signals` thread wakes, and must not mistake it for the true end of the input. The flag is
        // therefore set in the signal handler itself.
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.interrupt_flag())?;
        }
        let handle = self.clone();
        thread::Builder::new().name("signals".into()).spawn(move || handle_signals(signals, &handle))?;
        Ok(())
    }
}

/// The body of the `signals` thread, which runs until the process exits.
fn handle_signals(mut signals: Signals, handle: &RunHandle) {
    let mut first_interrupt: Option<Instant> = None;
    for signal in signals.forever() {
        if signal == SIGHUP {
            handle.request_reload();
            continue;
        }
        match first_interrupt {
            None => {
                first_interrupt = Some(Instant::now());
                handle.interrupt();
                let _ = thread::Builder::new().spawn(explain_slow_exit);
            }
            Some(first) if first.elapsed() > MIN_REPEAT_DELAY => {
                // Through the queue, the message cannot prevent the exit even if standard error is blocked.
                let _ = log::start_writer_thread();
                info!("interrupted again: exiting without writing the remaining rows");
                log::flush_briefly();
                std::process::exit(1);
            }
            Some(_) => {}
        }
    }
}

fn explain_slow_exit() {
    thread::sleep(SLOW_EXIT_DELAY);
    info!("still writing the last rows; interrupt again to exit without them");
}
