//! The XDP program that takes each frame from its receive queue to that queue's AF_XDP socket.
//!
//! It is six instructions, and is attached through a link, so the kernel removes it however this process ends.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

// From `linux/bpf.h`.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const HAS_FRAGS: u32 = 1 << 5;
const RX_QUEUE_INDEX: i16 = 16;
const PSEUDO_MAP_FD: u8 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;
/// From `linux/if_link.h`: run it in the kernel's common code, and not in the driver.
const SKB_MODE: u32 = 1 << 1;

#[repr(C)]
struct EbpfInstruction {
    code: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

fn op(code: u8, [target, source]: [u8; 2], offset: i16, constant: i32) -> EbpfInstruction {
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    EbpfInstruction { code, registers, offset, constant }
}

/// A pointer as the two words that it takes among a command's attributes.
fn pointer<T: ?Sized>(to: &T) -> [u32; 2] {
    bytemuck::cast(std::ptr::from_ref(to).cast::<u8>().expose_provenance() as u64)
}

fn bpf(command: u32, attributes: &[u32]) -> io::Result<RawFd> {
    // SAFETY: the kernel only reads the attributes, and what they point to, which the caller keeps alive.
    let status = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status as RawFd) }
}

fn create(command: u32, attributes: &[u32]) -> io::Result<OwnedFd> {
    // SAFETY: these commands give a new descriptor, which nothing else owns.
    bpf(command, attributes).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Takes a socket for each queue, in order. Frames are redirected until the result is dropped.
pub fn attach(index: u32, sockets: &[RawFd], has_fragments: bool) -> io::Result<OwnedFd> {
    let map = create(MAP_CREATE, &[MAP_TYPE_XSKMAP, 4, 4, sockets.len() as u32])?;
    for (queue, socket) in (0u32..).zip(sockets) {
        bpf(MAP_UPDATE_ELEM, [[map.as_raw_fd() as u32, 0], pointer(&queue), pointer(socket)].as_flattened())?;
    }
    // `return bpf_redirect_map(&map, context->rx_queue_index, XDP_PASS)`
    let code = [
        op(0x61, [2, 1], RX_QUEUE_INDEX, 0),
        op(0x18, [1, PSEUDO_MAP_FD], 0, map.as_raw_fd()),
        op(0, [0, 0], 0, 0),
        op(0xb7, [3, 0], 0, XDP_PASS),
        op(0x85, [0, 0], 0, REDIRECT_MAP),
        op(0x95, [0, 0], 0, 0),
    ];
    let (licence, no_log, flags) = (pointer(c""), [[0; 2]; 2], if has_fragments { HAS_FRAGS } else { 0 });
    let attributes = [[PROG_TYPE_XDP, code.len() as u32], pointer(&code), licence, no_log[0], no_log[1], [0, flags]];
    let program = create(PROG_LOAD, attributes.as_flattened())?;
    let link = |mode| create(LINK_CREATE, &[program.as_raw_fd() as u32, index, ATTACH_XDP, mode]);
    // A driver may refuse for its MTU or its offloads.
    link(0).or_else(|refusal| link(SKB_MODE).map_err(|_| refusal))
}
