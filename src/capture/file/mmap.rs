//! Maps a file into memory, which avoids the copy that `read` would make.
//!
//! Accessing a mapped page raises SIGBUS if the file has shrunk or the page cannot be read. The signal handler in this
//! module replaces such a page with zeros, and records the fault. The caller then discards what it has decoded, and
//! continues with ordinary reads, which report the real error.
//!
//! The handler finds the mappings in a global array, which limits the number of files that can be mapped at a time.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use libc::{c_int, c_void, siginfo_t};
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

/// The entry of one mapping in [`MAPPINGS`]. Both addresses are 0 if the entry is free.
struct MappedRange {
    start: AtomicUsize,
    end: AtomicUsize,
    /// Whether the handler has replaced a page of the mapping.
    has_faulted: AtomicBool,
}

static MAPPINGS: [MappedRange; 64] = [const {
    MappedRange { start: AtomicUsize::new(0), end: AtomicUsize::new(0), has_faulted: AtomicBool::new(false) }
}; 64];
/// The page size, which is stored here because the handler cannot safely call `sysconf`.
static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A read-only mapping of a file, which survives SIGBUS.
pub struct FileMapping {
    map: Mmap,
    range: &'static MappedRange,
}

impl FileMapping {
    /// Maps the first `size` bytes of a file. Returns `None` if that fails, or if too many files are mapped.
    pub fn new(file: &File, size: u64) -> Option<Arc<FileMapping>> {
        let length = usize::try_from(size).ok()?;
        if !install_sigbus_handler() {
            return None;
        }
        // SAFETY: another process could change the bytes while they are mapped. The bytes are only ever parsed as
        // untrusted input, with a bounds check on every access.
        let map = unsafe { MmapOptions::new().len(length).map(file) }.ok()?;
        let range = MAPPINGS
            .iter()
            .find(|range| range.start.compare_exchange(0, map.as_ptr().addr(), SeqCst, SeqCst).is_ok())?;
        range.has_faulted.store(false, SeqCst);
        range.end.store(map.as_ptr_range().end.addr(), SeqCst);
        // The parts of the file that are not yet cached are then read into huge pages, which are much cheaper to map.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Some(Arc::new(FileMapping { map, range }))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Returns whether any page has been replaced with zeros.
    pub fn has_faulted(&self) -> bool {
        self.range.has_faulted.load(SeqCst)
    }

    /// Removes a range from the resident memory of the process. The range can still be read afterwards.
    pub fn release(&self, range: Range<usize>) {
        // SAFETY: the pages are never written. Each page holds either the file's bytes or the handler's zeros, so it
        // has the same content when it is next accessed.
        let _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        // The start is cleared last, because that frees the entry.
        self.range.end.store(0, SeqCst);
        self.range.start.store(0, SeqCst);
    }
}

/// Installs [`handle_sigbus`] on the first call. Returns whether the handler is installed.
fn install_sigbus_handler() -> bool {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` requires.
    *IS_INSTALLED.get_or_init(|| unsafe {
        PAGE_BYTES.store(libc::sysconf(libc::_SC_PAGESIZE) as usize, SeqCst);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle_sigbus as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) == 0
    })
}

/// If the fault is in a mapping, maps a page of zeros there, so that the faulting access succeeds when it is retried.
extern "C" fn handle_sigbus(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let address = unsafe { (*info).si_addr() };
    let contains_address =
        |range: &&MappedRange| (range.start.load(SeqCst)..range.end.load(SeqCst)).contains(&address.addr());
    if let Some(range) = MAPPINGS.iter().find(contains_address) {
        range.has_faulted.store(true, SeqCst);
        let page_bytes = PAGE_BYTES.load(SeqCst);
        let page = address.wrapping_byte_sub(address.addr() % page_bytes);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
        // SAFETY: `mmap` is a plain system call, and so is safe in a signal handler. The page that it replaces belongs
        // to our own mapping, which stays readable.
        if unsafe { libc::mmap(page, page_bytes, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            return;
        }
    }
    // The fault cannot be fixed. It recurs when the handler returns, and the default action then ends the process.
    // SAFETY: `signal` is async-signal-safe.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}
