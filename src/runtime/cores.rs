//! The cores that workers may use, pinning to them, and giving way on them.

use core_affinity::CoreId;
use tracing::warn;

/// The cores that this process may run on. Ask before any thread is pinned.
pub fn allowed() -> Vec<usize> {
    let cores: Vec<usize> = core_affinity::get_core_ids().unwrap_or_default().iter().map(|core| core.id).collect();
    if cores.is_empty() { vec![0] } else { cores }
}

pub(super) fn pin(core: usize) {
    if !core_affinity::set_for_current(CoreId { id: core }) {
        warn!("a worker could not be pinned to core {core}, and runs on any");
    }
}

/// For the calling thread, and those that it starts.
#[allow(unsafe_code)]
pub fn yield_to_all() {
    // Elsewhere this would slow the whole process.
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer. It cannot be refused, since it asks for less.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, 19);
    }
}
