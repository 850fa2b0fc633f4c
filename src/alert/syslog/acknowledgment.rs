//! Finds out which messages the receiver's TCP has acknowledged.
//!
//! Syslog has no acknowledgments of its own, and a write succeeds as soon as the local kernel has buffered it. If the
//! receiver's host has vanished, every message in that buffer is lost.
#![allow(unsafe_code)]

use std::io;
use std::net::TcpStream;

/// Returns the number of bytes that have been written to `stream`, and that the peer has not acknowledged.
#[cfg(target_os = "linux")]
pub fn unacknowledged_bytes(stream: &TcpStream) -> io::Result<usize> {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket, this request is `SIOCOUTQ`, which writes one `int` through the pointer.
    if unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(bytes as usize)
}

/// Other systems have no common way to ask, so a message counts as acknowledged once it has been written.
#[cfg(not(target_os = "linux"))]
pub fn unacknowledged_bytes(_stream: &TcpStream) -> io::Result<usize> {
    Ok(0)
}
