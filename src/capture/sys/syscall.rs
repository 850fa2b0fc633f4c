//! Checks the results of system calls, and accesses the socket options that `socket2` does not cover.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use libc::c_int;
use socket2::Socket;

/// Converts the return value of a system call to a result. A negative value means that `errno` holds the error.
pub fn check_status(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Calls `setsockopt`. `T` must have the layout that the kernel expects for the option.
pub fn set_socket_option<T>(socket: &Socket, level: c_int, option: c_int, value: &T) -> io::Result<()> {
    let pointer = std::ptr::from_ref(value).cast();
    let length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the pointer and the length describe `value`, which the kernel only reads.
    check_status(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, length) })
}

/// Calls `getsockopt`. If the kernel's value is shorter than `T`, the rest of the result is zero.
pub fn get_socket_option<T: bytemuck::Pod>(socket: &Socket, level: c_int, option: c_int) -> io::Result<T> {
    let mut value = T::zeroed();
    let mut length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `value`, and any bytes are a valid `Pod` value.
    check_status(unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut value).cast(), &mut length) })?;
    Ok(value)
}
