//! Loads and attaches the XDP program that redirects each frame to the AF_XDP socket of its receive queue.
//!
//! The program has only six instructions, so it is assembled here and loaded with the `bpf` system call. It is attached
//! through a BPF link. The kernel detaches the program when the link's descriptor is closed, so the interface returns
//! to normal even if the process crashes or is killed.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

// Constants from `linux/bpf.h`.
const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_PROG_LOAD: u32 = 5;
const BPF_LINK_CREATE: u32 = 28;
const BPF_MAP_TYPE_XSKMAP: u32 = 17;
const BPF_PROG_TYPE_XDP: u32 = 6;
const BPF_XDP: u32 = 37;
const BPF_F_XDP_HAS_FRAGS: u32 = 1 << 5;
const BPF_PSEUDO_MAP_FD: u8 = 1;
const BPF_FUNC_REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;
/// The offset of `rx_queue_index` in `struct xdp_md`.
const RX_QUEUE_INDEX_OFFSET: i16 = 16;

/// From `linux/if_link.h`. Runs the program in the kernel's generic code instead of in the driver.
const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;

// eBPF opcodes.
const LOAD_U32: u8 = 0x61;
/// This instruction takes two slots. The second slot holds the upper half of the constant.
const LOAD_CONSTANT_64: u8 = 0x18;
const MOVE_CONSTANT: u8 = 0xb7;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

// eBPF registers. R1 holds the program's context on entry, and R1 to R3 hold the arguments of a call.
const R1: u8 = 1;
const R2: u8 = 2;
const R3: u8 = 3;

/// One eBPF instruction, with the layout of the kernel's `bpf_insn`.
#[repr(C)]
struct EbpfInstruction {
    opcode: u8,
    /// The destination and source registers, as two 4-bit fields.
    registers: u8,
    offset: i16,
    constant: i32,
}

impl EbpfInstruction {
    fn new(opcode: u8, destination: u8, source: u8, offset: i16, constant: i32) -> EbpfInstruction {
        // The order of C bit fields depends on the byte order.
        let registers =
            if cfg!(target_endian = "little") { source << 4 | destination } else { destination << 4 | source };
        EbpfInstruction { opcode, registers, offset, constant }
    }
}

/// Attaches the program to an interface, and returns the BPF link. Frames are redirected until the link is dropped.
///
/// `sockets` has one AF_XDP socket for each receive queue, in queue order. `is_multi_buffer` must be set if a frame can
/// span several buffers.
pub fn attach(interface_index: u32, sockets: &[RawFd], is_multi_buffer: bool) -> io::Result<OwnedFd> {
    let socket_map = create_socket_map(sockets)?;
    let program = load_program(&socket_map, is_multi_buffer)?;
    let link = |flags| bpf_create(BPF_LINK_CREATE, &[program.as_raw_fd() as u32, interface_index, BPF_XDP, flags]);
    // A driver may reject the program because of its MTU or its offloads. If the generic mode fails too, the driver's
    // error is reported.
    link(0).or_else(|driver_error| link(XDP_FLAGS_SKB_MODE).map_err(|_| driver_error))
}

/// Creates the map from a queue's index to its socket.
fn create_socket_map(sockets: &[RawFd]) -> io::Result<OwnedFd> {
    const KEY_BYTES: u32 = 4;
    const VALUE_BYTES: u32 = 4;
    let map = bpf_create(BPF_MAP_CREATE, &[BPF_MAP_TYPE_XSKMAP, KEY_BYTES, VALUE_BYTES, sockets.len() as u32])?;
    for (queue_index, socket) in (0u32..).zip(sockets) {
        let attributes = [[map.as_raw_fd() as u32, 0], pointer_attribute(&queue_index), pointer_attribute(socket)];
        bpf(BPF_MAP_UPDATE_ELEM, attributes.as_flattened())?;
    }
    Ok(map)
}

/// Loads the equivalent of `return bpf_redirect_map(&socket_map, context->rx_queue_index, XDP_PASS);`.
fn load_program(socket_map: &OwnedFd, is_multi_buffer: bool) -> io::Result<OwnedFd> {
    let instructions = [
        EbpfInstruction::new(LOAD_U32, R2, R1, RX_QUEUE_INDEX_OFFSET, 0),
        EbpfInstruction::new(LOAD_CONSTANT_64, R1, BPF_PSEUDO_MAP_FD, 0, socket_map.as_raw_fd()),
        EbpfInstruction::new(0, 0, 0, 0, 0),
        EbpfInstruction::new(MOVE_CONSTANT, R3, 0, 0, XDP_PASS),
        EbpfInstruction::new(CALL, 0, 0, 0, BPF_FUNC_REDIRECT_MAP),
        EbpfInstruction::new(EXIT, 0, 0, 0, 0),
    ];
    let flags = if is_multi_buffer { BPF_F_XDP_HAS_FRAGS } else { 0 };
    let attributes = [
        [BPF_PROG_TYPE_XDP, instructions.len() as u32], // prog_type, insn_cnt
        pointer_attribute(&instructions),               // insns
        pointer_attribute(c""),                         // license
        [0, 0],                                         // log_level, log_size
        [0, 0],                                         // log_buf
        [0, flags],                                     // kern_version, prog_flags
    ];
    bpf_create(BPF_PROG_LOAD, attributes.as_flattened())
}

/// Returns the address of `value` as the two 32-bit words that a pointer occupies in `bpf_attr`.
fn pointer_attribute<T: ?Sized>(value: &T) -> [u32; 2] {
    bytemuck::cast(std::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64)
}

/// Makes the `bpf` system call. `attributes` holds the leading fields of the command's `bpf_attr`.
fn bpf(command: u32, attributes: &[u32]) -> io::Result<RawFd> {
    // SAFETY: for the commands in this file, the kernel only reads the attributes and the memory that they point to.
    // The caller keeps that memory alive.
    let status = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status as RawFd) }
}

/// Runs a `bpf` command that creates an object, and returns the object's descriptor.
fn bpf_create(command: u32, attributes: &[u32]) -> io::Result<OwnedFd> {
    let descriptor = bpf(command, attributes)?;
    // SAFETY: the command returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
