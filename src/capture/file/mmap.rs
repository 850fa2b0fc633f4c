//! A file mapped into memory, which spares the copy that reading it would make.
//!
//! To touch a page that the file has lost, or that cannot be read, raises SIGBUS. The handler here puts
//! zeros in its place and notes the fault, after which the file is read in the plain way and gives its real error.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use libc::{c_int, c_void, siginfo_t};
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

/// The addresses of the one mapping that there may be at a time, and whether a page of it has been lost.
static START: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(0);
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Mapping(Mmap);

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid record, and both calls are safe in a handler. The page that is
    // replaced is part of our own mapping, which stays readable.
    unsafe {
        let (address, page_bytes) = ((*info).si_addr().addr(), PAGE_BYTES.load(SeqCst));
        let (page, flags) = (
            (*info).si_addr().wrapping_byte_sub(address % page_bytes),
            libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED,
        );
        if (START.load(SeqCst)..END.load(SeqCst)).contains(&address) {
            HAS_FAULTED.store(true, SeqCst);
            if libc::mmap(page, page_bytes, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                return;
            }
        }
        // The fault is not ours. It comes again at once, and then ends the process as usual.
        libc::signal(signal, libc::SIG_DFL);
    }
}

fn is_guarded() -> bool {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: all zeros is a valid action, and the handler has the signature that SA_SIGINFO asks for.
    *IS_INSTALLED.get_or_init(|| unsafe {
        PAGE_BYTES.store(libc::sysconf(libc::_SC_PAGESIZE) as usize, SeqCst);
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) == 0
    })
}

impl Mapping {
    /// `None` where the file cannot be mapped, or another is.
    pub fn of(file: &File, size: u64) -> Option<Arc<Mapping>> {
        // SAFETY: another process could change the bytes. They are only ever parsed, with every access checked.
        let map = unsafe { MmapOptions::new().len(size.try_into().ok().filter(|_| is_guarded())?).map(file) }.ok()?;
        START.compare_exchange(0, map.as_ptr().addr(), SeqCst, SeqCst).ok()?;
        HAS_FAULTED.store(false, SeqCst);
        END.store(map.as_ptr_range().end.addr(), SeqCst);
        // What is not cached yet then comes in large pages, which cost far less to map.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Some(Arc::new(Mapping(map)))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether some of its bytes have read as zeros.
    pub fn has_faulted(&self) -> bool {
        HAS_FAULTED.load(SeqCst)
    }

    /// Stops these bytes from counting as the process's memory. They can still be read.
    pub fn release(&self, bytes: Range<usize>) {
        // SAFETY: the pages are the file's, or zeros, and come back as they were.
        let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, bytes.start, bytes.len()) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        END.store(0, SeqCst);
        START.store(0, SeqCst);
    }
}
