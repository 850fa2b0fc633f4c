//! Generates the filters of AF_PACKET sockets.
//!
//! The kernel runs a socket's filter on each frame. The result is the number of bytes to capture. A result of 0
//! drops the frame.

use libc::{
    ARPHRD_ETHER, ARPHRD_LOOPBACK, BPF_ABS, BPF_H, BPF_LD, SKF_AD_HATYPE, SKF_AD_PKTTYPE, SKF_AD_PROTOCOL,
    SKF_AD_VLAN_TAG_PRESENT,
};

use super::assembler::{Assembler, Label, RETURN_CONSTANT};
use super::kernel_config::KernelFilter;
use super::simple_frames;
use crate::capture::sys::{BpfInstruction, MAX_SNAP_BYTES};
use crate::packet::link::ethernet::{ETHERTYPE, IPV4, IPV6, MPLS_TYPES, PPPOE_SESSION};

const PACKET_OUTGOING: u16 = libc::PACKET_OUTGOING as u16;

/// Generates the filter of a capture socket. `pcap_program` is the program of `--filter`, if there is one.
///
/// The workers apply `--filter` to every frame, so running it in the kernel only saves work. The kernel therefore
/// applies it only to frames that the workers would see in the same form: Ethernet frames in which, after the kernel
/// has removed one VLAN tag, an IP header follows directly.
pub fn for_capture(kernel_filter: &KernelFilter, pcap_program: Option<&[BpfInstruction]>) -> Vec<BpfInstruction> {
    let mut asm = Assembler::default();
    let mut accept = Label::default();

    // A loopback interface shows each packet twice, as sent and as received. Drop the sent copy.
    let mut not_loopback_copy = Label::default();
    asm.load_metadata(SKF_AD_PKTTYPE).jump_unless(&[PACKET_OUTGOING], &mut not_loopback_copy);
    asm.load_metadata(SKF_AD_HATYPE).jump_unless(&[ARPHRD_LOOPBACK], &mut not_loopback_copy);
    asm.return_constant(0);
    asm.bind(not_loopback_copy);

    // The remaining steps assume an Ethernet header.
    asm.load_metadata(SKF_AD_HATYPE).jump_unless(&[ARPHRD_ETHER, ARPHRD_LOOPBACK], &mut accept);
    if *kernel_filter != KernelFilter::default() {
        let mut keep_in_full = Label::default();
        simple_frames::emit_filter(&mut asm, kernel_filter, &mut keep_in_full);
        asm.bind(keep_in_full);
    }
    if let Some(pcap_program) = pcap_program {
        asm.emit(BPF_LD | BPF_H | BPF_ABS, ETHERTYPE as u32).jump_unless(&[IPV4, IPV6], &mut accept);
        for &instruction in pcap_program {
            // Where libpcap's program accepts a frame, replace its snap length with ours.
            let accepts = u32::from(instruction.code) == RETURN_CONSTANT && instruction.constant != 0;
            asm.push(if accepts { BpfInstruction { constant: MAX_SNAP_BYTES, ..instruction } } else { instruction });
        }
    }
    asm.bind(accept).return_constant(MAX_SNAP_BYTES);
    asm.finish()
}

/// Generates a filter that accepts the incoming frames of protocols that this host does not handle.
///
/// The host may count such a frame in the interface's `rx_dropped` even though the frame was captured. The link monitor
/// uses this filter to subtract those frames from that counter.
///
/// The host counts untagged frames only if the interface has an ingress filter. Untagged MPLS and PPPoE frames are
/// therefore not accepted: they can make up all the traffic of a link, and subtracting them would hide any real loss.
pub fn for_unhandled_protocols(host_has_ipv6: bool) -> Vec<BpfInstruction> {
    let handled_protocols: &[u16] = if host_has_ipv6 { &[IPV4, IPV6] } else { &[IPV4] };
    let mut asm = Assembler::default();
    let mut accept = Label::default();
    let mut reject = Label::default();
    asm.load_metadata(SKF_AD_PKTTYPE).jump_if(&[PACKET_OUTGOING], &mut reject);
    asm.load_metadata(SKF_AD_PROTOCOL).jump_if(handled_protocols, &mut reject);
    asm.jump_unless(&[MPLS_TYPES[0], PPPOE_SESSION], &mut accept);
    asm.load_metadata(SKF_AD_VLAN_TAG_PRESENT).jump_if(&[0], &mut reject);
    // The frames are only counted, so one byte is enough.
    asm.bind(accept).return_constant(1);
    asm.bind(reject).return_constant(0);
    asm.finish()
}
