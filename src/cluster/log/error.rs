//! The error type of all operations on the log.

use std::fmt::Display;

/// A failure to connect to, read from or write to the log.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct LogError {
    pub(super) message: String,
    /// Whether a retry would fail in the same way, as it would with a wrong password.
    pub is_permanent: bool,
}

impl LogError {
    /// Creates an error after which the caller should reconnect and try again.
    pub fn transient(cause: impl Display) -> LogError {
        LogError { message: format!("cannot use the log: {cause}"), is_permanent: false }
    }

    /// Creates an error that only the operator can fix.
    pub fn permanent(message: impl Display) -> LogError {
        LogError { message: message.to_string(), is_permanent: true }
    }
}
