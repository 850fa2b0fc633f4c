//! The memory limit for which a plan is compiled.

use std::fmt;

#[derive(Clone, Copy)]
pub struct MemoryLimit {
    pub bytes: usize,
    /// The number of workers that share the limit.
    pub workers: usize,
    /// The flag that sets the limit, for error messages.
    pub flag: &'static str,
}

impl Default for MemoryLimit {
    fn default() -> MemoryLimit {
        MemoryLimit { bytes: usize::MAX, workers: 1, flag: "--memory" }
    }
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({:.0} MiB)", self.flag, self.bytes as f64 / f64::from(1 << 20))
    }
}
