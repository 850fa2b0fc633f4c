//! The classic BPF programs that the kernel runs for us: which frames to capture, and for which worker.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_K, BPF_LD, BPF_LDX, BPF_MEM,
    BPF_MISC, BPF_MOD, BPF_MUL, BPF_RET, BPF_RSH, BPF_ST, BPF_TAX, BPF_TXA, BPF_W, BPF_X, BPF_XOR, SKF_NET_OFF,
};

use super::bpf::{Assembler, Label, RETURN};
use super::kernel_config::{KernelFilter, Steering};
use super::pcap_filter::BpfInstruction;
use crate::capture::SNAP_BYTES;
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::link::ethernet::{self, ETHERTYPE, IPV4, IPV6, MPLS, PPPOE_SESSION, TAG_BYTES, TAGS};
use crate::packet::link::{mpls, ppp};

/// How many VLAN tags are looked past, beyond the one that the kernel has removed; and how many labels.
const INNER_TAGS: usize = 3;
const LABELS: usize = 8;
const OUTGOING: [u16; 1] = [libc::PACKET_OUTGOING as u16];

pub fn reject_all() -> Vec<BpfInstruction> {
    let mut code = Assembler::default();
    code.op(RETURN, 0);
    code.program
}

/// A socket's filter. What it returns is the snap length.
///
/// `--filter` has the last word in the workers. Here it only turns away the frames that it sees
/// as they will: plain Ethernet and IP, once the kernel has taken a tag out.
pub fn intake(screen: &KernelFilter, filter: Option<&[BpfInstruction]>) -> Vec<BpfInstruction> {
    let (mut code, [mut once, mut accept]) = (Assembler::default(), <[Label; 2]>::default());
    // Loopback shows each packet as sent and again as received.
    code.load_metadata(libc::SKF_AD_PKTTYPE).jump_unless(&OUTGOING, &mut once);
    code.load_metadata(libc::SKF_AD_HATYPE).jump_unless(&[libc::ARPHRD_LOOPBACK], &mut once).op(RETURN, 0).mark(once);
    code.load_metadata(libc::SKF_AD_HATYPE).jump_unless(&[libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK], &mut accept);
    if *screen != KernelFilter::default() {
        let mut whole = Label::default();
        super::kernel_filter::assemble(&mut code, screen, &mut whole);
        code.mark(whole);
    }
    if let Some(filter) = filter {
        code.op(BPF_LD | BPF_H | BPF_ABS, ETHERTYPE as u32).jump_unless(&[IPV4, IPV6], &mut accept);
        let accepts = |step: &BpfInstruction| u32::from(step.code) == RETURN && step.constant != 0;
        let widened = |&step: &BpfInstruction| {
            if accepts(&step) { BpfInstruction { constant: SNAP_BYTES, ..step } } else { step }
        };
        code.program.extend(filter.iter().map(widened));
    }
    code.mark(accept).op(RETURN, SNAP_BYTES);
    code.program
}

/// Accepts the arriving frames that the host may count as dropped for having no protocol for them.
///
/// It counts untagged ones only under an ingress filter, so those that can make up a link's whole
/// traffic are left out: they would cancel any real loss.
pub fn unwanted(host_has_ipv6: bool) -> Vec<BpfInstruction> {
    let (mut code, [mut wanted, mut unwanted]) = (Assembler::default(), <[Label; 2]>::default());
    code.load_metadata(libc::SKF_AD_PKTTYPE).jump_if(&OUTGOING, &mut wanted);
    code.load_metadata(libc::SKF_AD_PROTOCOL).jump_if(&[IPV4, IPV6][..1 + usize::from(host_has_ipv6)], &mut wanted);
    code.jump_unless(&[MPLS[0], PPPOE_SESSION], &mut unwanted);
    code.load_metadata(libc::SKF_AD_VLAN_TAG_PRESENT).jump_if(&[0], &mut wanted);
    code.mark(unwanted).op(RETURN, 1).mark(wanted).op(RETURN, 0);
    code.program
}

/// The fanout program: a keyed hash of one address chooses a worker, who may spill the frame to another.
/// What is not IP belongs to the first worker.
///
/// Throughout, X is the offset of the next header from the kernel's own idea of the network header.
pub fn by_address(Steering { uses_destination, spills }: &Steering, workers: usize, seed: u64) -> Vec<BpfInstruction> {
    let mut code = Assembler::default();
    let [mut ip, mut pppoe, mut bottom, mut v6, mut other, mut hashed] = <[Label; 6]>::default();
    let [mut general, mut stored] = <[Label; 2]>::default();
    let offsets = if *uses_destination { [ipv4::DESTINATION, ipv6::DESTINATION] } else { [ipv4::SOURCE, ipv6::SOURCE] };
    // An arriving packet begins at its IP header, and a load from there costs a fraction of one from SKF_NET_OFF.
    code.load_metadata(libc::SKF_AD_PKTTYPE).jump_if(&OUTGOING, &mut general);
    code.load_metadata(libc::SKF_AD_PROTOCOL).jump_unless(&[IPV4], &mut general);
    code.op(BPF_LD | BPF_W | BPF_ABS, offsets[0] as u32).op(BPF_ST, 0).jump(&mut stored).mark(general);
    code.load_metadata(libc::SKF_AD_PROTOCOL).op(BPF_LDX | BPF_IMM, 0);
    skip_tags(&mut code);
    code.jump_if(&[IPV4, IPV6], &mut ip).jump_if(&[PPPOE_SESSION], &mut pppoe).jump_unless(&MPLS, &mut other);
    for _ in 0..LABELS {
        advance(&mut code, mpls::ENTRY_BYTES);
        load(&mut code, BPF_B, -2).op(BPF_ALU | BPF_AND | BPF_K, 1).jump_if(&[1], &mut bottom);
    }
    // A first digit of 0 is the control word of a pseudowire, which an Ethernet header follows.
    load(code.mark(bottom), BPF_B, 0).op(BPF_ALU | BPF_RSH | BPF_K, 4).jump_unless(&[0], &mut ip);
    advance(&mut code, mpls::CONTROL_WORD_BYTES + ethernet::HEADER_BYTES);
    load(&mut code, BPF_H, -2);
    skip_tags(&mut code);
    code.jump(&mut ip).mark(pppoe);
    advance(&mut code, ppp::PPPOE_BYTES + 2);

    load(code.mark(ip), BPF_B, 0).op(BPF_ALU | BPF_RSH | BPF_K, 4).jump_if(&[6], &mut v6).jump_unless(&[4], &mut other);
    hash_words(store_words(&mut code, offsets[0], 1).mark(stored), 1, seed as u32).jump(&mut hashed);
    hash_words(store_words(code.mark(v6), offsets[1], 4), 4, seed as u32).jump(&mut hashed);
    code.mark(other).op(BPF_LD | BPF_IMM, 0).mark(hashed).op(BPF_ALU | BPF_MOD | BPF_K, workers as u32);
    for spills in spills.chunk_by(|a, b| a.from == b.from) {
        let (from, mut next, mut spilled) = (spills[0].from, Label::default(), 0.0);
        code.jump_unless(&[from as u16], &mut next).load_metadata(libc::SKF_AD_RANDOM);
        for spill in spills {
            spilled += spill.share;
            code.skip_if_above((spilled * f64::from(u32::MAX)) as u32, true).op(RETURN, spill.to as u32);
        }
        code.op(RETURN, from as u32).mark(next);
    }
    code.op(BPF_RET | BPF_A, 0);
    code.program
}

/// Loads from `offset` past X.
fn load(code: &mut Assembler, size: u32, offset: i32) -> &mut Assembler {
    code.op(BPF_LD | size | BPF_IND, (SKF_NET_OFF + offset) as u32)
}

fn advance(code: &mut Assembler, bytes: usize) {
    code.op(BPF_MISC | BPF_TXA, 0).op(BPF_ALU | BPF_ADD | BPF_K, bytes as u32).op(BPF_MISC | BPF_TAX, 0);
}

/// Given an ethertype in A, leaves there the first that is no tag's.
fn skip_tags(code: &mut Assembler) {
    let mut untagged = Label::default();
    for _ in 0..INNER_TAGS {
        advance(code.jump_unless(&TAGS, &mut untagged), TAG_BYTES);
        load(code, BPF_H, -2);
    }
    code.mark(untagged);
}

/// Copies the 32-bit words at `offset` past X to scratch memory, because hashing them needs X.
fn store_words(code: &mut Assembler, offset: usize, words: u32) -> &mut Assembler {
    for word in 0..words {
        load(code, BPF_W, offset as i32 + 4 * word as i32).op(BPF_ST, word);
    }
    code
}

/// Leaves in A a hash of the words in scratch memory.
fn hash_words(code: &mut Assembler, words: u32, seed: u32) -> &mut Assembler {
    const XOR_WITH_X: u32 = BPF_ALU | BPF_XOR | BPF_X;
    code.op(BPF_LD | BPF_IMM, seed);
    for word in 0..words {
        code.op(BPF_LDX | BPF_MEM, word).op(XOR_WITH_X, 0).op(BPF_ALU | BPF_MUL | BPF_K, 0x9e37_79b1);
        code.op(BPF_MISC | BPF_TAX, 0).op(BPF_ALU | BPF_RSH | BPF_K, 15).op(XOR_WITH_X, 0);
    }
    code.op(BPF_ALU | BPF_MUL | BPF_K, 0x85eb_ca6b).op(BPF_ALU | BPF_RSH | BPF_K, 16)
}
