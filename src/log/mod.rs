//! Sets up logging to standard error. The rest of the crate logs with the `tracing` macros.

mod writer;

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
pub use writer::{flush, flush_briefly, set_progress_bar_visible, start_writer_thread, write_verbatim};

thread_local! {
    static IS_THREAD_MUTED: Cell<bool> = const { Cell::new(false) };
}
static IS_SUPPRESSED: AtomicBool = AtomicBool::new(false);

/// Installs the global subscriber. Events from dependencies are not logged.
pub fn init() {
    let lines = tracing_subscriber::fmt::layer().event_format(LineFormat).with_writer(|| writer::LineWriter);
    // This fails only if a program that calls `main` has installed its own subscriber, which then gets the events.
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(dynamic_filter_fn(|_, _| !IS_THREAD_MUTED.get() && !IS_SUPPRESSED.load(Relaxed)))
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO))
        .try_init();
}

/// Discards everything that the calling thread logs from now on.
///
/// The threads of an ad hoc query call this, because their warnings do not concern the monitor's operator.
pub fn mute_thread() {
    IS_THREAD_MUTED.set(true);
}

/// Runs `work`, and discards what any thread logs in the meantime.
pub fn suppressed<T>(work: impl FnOnce() -> T) -> T {
    IS_SUPPRESSED.store(true, Relaxed);
    let result = work();
    IS_SUPPRESSED.store(false, Relaxed);
    result
}

/// Formats an event as `wireql: warning: the message`. Informational events have no level label.
struct LineFormat;

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<S, N>, mut line: format::Writer, event: &Event) -> fmt::Result {
        let label = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        write!(line, "wireql: {label}")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
