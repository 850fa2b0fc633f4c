//! Thin wrappers around the system calls and libpcap functions that the rest of `capture` uses.

mod bpf_instruction;
mod interface;
pub mod libpcap;
#[cfg(target_os = "linux")]
mod packet_socket;
mod poll;
#[cfg(target_os = "linux")]
mod syscall;
#[cfg(target_os = "linux")]
pub mod xdp_program;

pub use bpf_instruction::BpfInstruction;
#[cfg(target_os = "linux")]
pub use interface::{ALL_INTERFACES, interface_index, interface_name};
pub use interface::{ANY_INTERFACE, capture_index};
pub use libpcap::MAX_SNAP_BYTES;
#[cfg(target_os = "linux")]
pub use packet_socket::PacketSocket;
pub use poll::wait_readable;
#[cfg(target_os = "linux")]
pub use syscall::{check_status, get_socket_option, set_socket_option};
