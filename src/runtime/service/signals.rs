//! What SIGINT, SIGTERM and SIGHUP do to a run.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::info;

use crate::runtime::state::RunHandle;

/// Wrappers such as `timeout` send one signal twice, so a second counts only after this long.
const REPEAT_AFTER: Duration = Duration::from_secs(1);

/// An exit that takes this long is explained.
const SLOW_EXIT: Duration = Duration::from_secs(3);

impl RunHandle {
    /// From now on SIGINT and SIGTERM end the input, and if `reloads`, SIGHUP asks for a reload.
    pub fn catch_signals(self: &Arc<Self>, reloads: bool) -> io::Result<()> {
        let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(reloads.then_some(SIGHUP)))?;
        // One signal often ends the writer of a pipe too, and that end must not be taken for the input's own
        // before the thread below has woken.
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        let (run, mut first_interrupt) = (self.clone(), None);
        let handle = move |signal| {
            if signal == SIGHUP {
                run.request_reload();
            } else if first_interrupt.is_none() {
                first_interrupt = Some(Instant::now());
                run.interrupt();
                let _ = thread::Builder::new().spawn(|| {
                    thread::sleep(SLOW_EXIT);
                    info!("still writing the last rows; interrupt again to leave without them");
                });
            } else if first_interrupt.is_some_and(|first: Instant| first.elapsed() > REPEAT_AFTER) {
                info!("interrupted again: leaving without the rows that are still waiting");
                crate::log::flush_briefly();
                std::process::exit(1);
            }
        };
        thread::Builder::new().name("signals".into()).spawn(move || signals.forever().for_each(handle)).map(drop)
    }
}
