//! The interface of a destination for result rows.

use std::io;

use super::row::Row;

/// Writes result rows somewhere. Each sink runs on its own thread, behind a bounded queue.
///
/// A run over a file waits for a slow sink. A live run drops the rows that do not fit in the queue, and counts them.
pub trait Sink: Send + 'static {
    /// Writes some rows, in the order of the output. The rows count as delivered when the call returns, so flush any
    /// buffer first. After an error, the rows are counted as lost, and the sink still receives the later rows.
    fn write(&mut self, rows: &[Row]) -> io::Result<()>;

    /// Completes the output at the end of the run.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}
