//! Lists the CPU cores that the process may use, pins threads to them, and lowers the priority of threads.

use core_affinity::CoreId;
use tracing::warn;

/// Returns the cores that this process may run on.
///
/// Call this before any thread is pinned, because the result is the affinity of the calling thread.
pub fn allowed() -> Vec<usize> {
    let cores: Vec<usize> = core_affinity::get_core_ids().unwrap_or_default().iter().map(|core| core.id).collect();
    if cores.is_empty() { vec![0] } else { cores }
}

/// Pins the calling thread to `core`, or logs a warning if the system refuses.
pub(super) fn pin_current_thread(core: usize) {
    if !core_affinity::set_for_current(CoreId { id: core }) {
        warn!("cannot pin a worker to core {core}, so it may run on any core");
    }
}

/// Gives the lowest scheduling priority to the calling thread, and to the threads that it starts afterwards.
///
/// This does nothing outside Linux, where the same system call would slow down the whole process.
#[allow(unsafe_code)]
pub fn set_lowest_priority() {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer. Its result is ignored because lowering a priority needs no privilege.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, 19);
    }
}
