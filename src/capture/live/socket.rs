//! One worker's share of a live interface, and waiting on several.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::time::Duration;

use crate::packet::{Frame, Interface};

/// The longest that a captured frame waits in the kernel for others to join it.
pub const BLOCK_TIMEOUT: Duration = Duration::from_millis(50);

/// Takes some frames, the buffer that holds their bytes, and the interfaces that they number.
pub type FrameConsumer<'a> = &'a mut dyn FnMut(&mut Vec<Frame>, &[u8], &[Interface]);

pub struct SocketCounters {
    /// The frames that have come, and those of them that the kernel had no room for.
    pub arrived: u64,
    pub dropped: u64,
}

pub trait CaptureSocket: Send {
    fn descriptors(&self) -> Vec<RawFd>;

    /// Passes the next block of frames to `take`. False if none is ready.
    fn read(&mut self, take: FrameConsumer) -> bool;

    /// Since the last call.
    fn take_counts(&mut self) -> SocketCounters;

    /// How much of its ring is waiting to be read, from 0 to 1.
    fn fill(&self) -> f64;

    /// Whether its interface has gone, so that only a new socket could capture on one of that name.
    fn is_orphaned(&self) -> bool;

    /// Lets no more frames in, so that those already captured can be read to their end.
    fn close_intake(&mut self);
}

/// Sleeps until one of the sockets has frames or an error, or for `timeout`.
pub fn wait_readable(descriptors: impl Iterator<Item = RawFd>, timeout: Duration) {
    let mut polled: Vec<_> = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    // SAFETY: the pointer and the length are those of one live vector. A failure only ends the wait early.
    unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, timeout.as_millis() as libc::c_int) };
}

/// The kernel's number for an interface.
pub fn interface_index(name: &str) -> Option<u32> {
    let name = std::ffi::CString::new(name).ok()?;
    // SAFETY: the name is a C string that outlives the call.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|&index| index != 0)
}

#[cfg(target_os = "linux")]
pub fn interface_name(index: u32) -> Option<String> {
    let mut name = [0u8; libc::IFNAMSIZ];
    // SAFETY: the buffer has the size that the call needs. If it fails, the name stays empty.
    unsafe { libc::if_indextoname(index, name.as_mut_ptr().cast()) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok().filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().into_owned())
}
