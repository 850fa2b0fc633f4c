//! Converts between the names of network interfaces and the kernel's indexes for them.

#![allow(unsafe_code)]

use std::ffi::CString;

/// The name that stands for all interfaces, as in `-i any`.
pub const ANY_INTERFACE: &str = "any";

/// The index that stands for all interfaces. No real interface has this index.
pub const ALL_INTERFACES: u32 = 0;

/// Returns the index of the interface with this name, or `None` if there is no such interface.
pub fn interface_index(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: `name` is a C string that outlives the call.
    let index = unsafe { libc::if_nametoindex(name.as_ptr()) };
    (index != 0).then_some(index)
}

/// Returns the index to capture on for `-i name`. Unlike [`interface_index`], this also accepts `any`.
pub fn capture_index(name: &str) -> Option<u32> {
    interface_index(name).or((name == ANY_INTERFACE).then_some(ALL_INTERFACES))
}

/// Returns the name of the interface with this index, or `None` if there is no such interface.
#[cfg(target_os = "linux")]
pub fn interface_name(index: u32) -> Option<String> {
    let mut buffer = [0u8; libc::IFNAMSIZ];
    // SAFETY: the buffer has the size that the call requires. If the call fails, the buffer keeps its zeros.
    unsafe { libc::if_indextoname(index, buffer.as_mut_ptr().cast()) };
    let name = std::ffi::CStr::from_bytes_until_nul(&buffer).ok()?;
    (!name.is_empty()).then(|| name.to_string_lossy().into_owned())
}
