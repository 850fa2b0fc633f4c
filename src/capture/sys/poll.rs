//! Waits for input on several sockets at once.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::time::Duration;

/// Sleeps until one of the sockets has frames or an error, or until `timeout` has passed.
///
/// The function may return early, because it ignores errors from `poll`.
pub fn wait_readable(descriptors: impl Iterator<Item = RawFd>, timeout: Duration) {
    let mut poll_fds: Vec<_> = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let timeout_ms = timeout.as_millis() as libc::c_int;
    // SAFETY: the pointer and the length describe `poll_fds`, which outlives the call.
    unsafe { libc::poll(poll_fds.as_mut_ptr(), poll_fds.len() as libc::nfds_t, timeout_ms) };
}
