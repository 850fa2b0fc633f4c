//! Generates the AF_PACKET fanout program, which the kernel runs on each frame to choose a worker.
//!
//! The program works in three steps:
//!
//! 1. Find the IP header, which may follow VLAN tags, MPLS labels or a PPPoE header.
//! 2. Hash the source or the destination address with a seed, modulo the number of workers. A frame that is not IP
//!    belongs to worker 0.
//! 3. If that worker is overloaded, move a random fraction of its frames to other workers.
//!
//! `A` is classic BPF's accumulator, and `X` is its index register. During step 1, `X` holds the offset of the next
//! header, relative to the position that the kernel regards as the network header (`SKF_NET_OFF`).

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_LD, BPF_LDX, BPF_MEM, BPF_MISC,
    BPF_MOD, BPF_MUL, BPF_RET, BPF_RSH, BPF_ST, BPF_TAX, BPF_TXA, BPF_W, BPF_X, BPF_XOR, SKF_AD_PKTTYPE,
    SKF_AD_PROTOCOL, SKF_AD_RANDOM, SKF_NET_OFF,
};

use super::assembler::{Assembler, Label};
use super::kernel_config::{Reassignment, Steering};
use crate::capture::sys::BpfInstruction;
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::link::ethernet::{self, IPV4, IPV6, MPLS_TYPES, PPPOE_SESSION, TAG_BYTES, VLAN_TAG_TYPES};
use crate::packet::link::{mpls, ppp};

// Classic BPF has no loops, so the code is repeated for each tag and each label, up to these limits.
/// This limit does not include the outer tag, which the kernel has already removed.
const MAX_INNER_VLAN_TAGS: usize = 3;
const MAX_MPLS_LABELS: usize = 8;

const PPP_PROTOCOL_BYTES: usize = 2;
const IPV4_ADDRESS_WORDS: u32 = 1;
const IPV6_ADDRESS_WORDS: u32 = 4;

/// Generates a program that returns the index of a worker, from 0 to `workers - 1`.
pub fn program(steering: &Steering, workers: usize, seed: u64) -> Vec<BpfInstruction> {
    let seed = seed as u32;
    let ipv4_address_offset = if steering.uses_destination { ipv4::DESTINATION_ADDRESS } else { ipv4::SOURCE_ADDRESS };
    let ipv6_address_offset = if steering.uses_destination { ipv6::DESTINATION_ADDRESS } else { ipv6::SOURCE_ADDRESS };
    let mut asm = Assembler::default();
    let mut general_path = Label::default();
    let mut hash_ipv4 = Label::default();
    let mut hash_ipv6 = Label::default();
    let mut not_ip = Label::default();
    let mut hashed = Label::default();

    // The fast path, for incoming IPv4. The data of an incoming packet starts at its IP header, and an absolute load
    // costs a fraction of a load that is relative to `SKF_NET_OFF`.
    asm.load_metadata(SKF_AD_PKTTYPE).jump_if(&[libc::PACKET_OUTGOING as u16], &mut general_path);
    asm.load_metadata(SKF_AD_PROTOCOL).jump_unless(&[IPV4], &mut general_path);
    asm.emit(BPF_LD | BPF_W | BPF_ABS, ipv4_address_offset as u32).emit(BPF_ST, 0).jump(&mut hash_ipv4);

    asm.bind(general_path);
    find_ip_header(&mut asm, &mut not_ip);
    load_first_nibble(&mut asm).jump_if(&[6], &mut hash_ipv6).jump_unless(&[4], &mut not_ip);

    store_address(&mut asm, ipv4_address_offset, IPV4_ADDRESS_WORDS);
    asm.bind(hash_ipv4);
    hash_stored_address(&mut asm, IPV4_ADDRESS_WORDS, seed).jump(&mut hashed);

    asm.bind(hash_ipv6);
    store_address(&mut asm, ipv6_address_offset, IPV6_ADDRESS_WORDS);
    hash_stored_address(&mut asm, IPV6_ADDRESS_WORDS, seed).jump(&mut hashed);

    asm.bind(not_ip).emit(BPF_LD | BPF_IMM, 0);

    asm.bind(hashed).alu(BPF_MOD, workers as u32);
    for from_one_worker in steering.reassignments.chunk_by(|a, b| a.from == b.from) {
        reassign(&mut asm, from_one_worker);
    }
    asm.emit(BPF_RET | BPF_A, 0);
    asm.finish()
}

/// Emits code that sets `X` to the offset at which an IP header should be, or jumps to `not_ip`.
fn find_ip_header(asm: &mut Assembler, not_ip: &mut Label) {
    let mut found = Label::default();
    let mut pppoe = Label::default();
    asm.load_metadata(SKF_AD_PROTOCOL).emit(BPF_LDX | BPF_IMM, 0);
    skip_vlan_tags(asm);
    asm.jump_if(&[IPV4, IPV6], &mut found).jump_if(&[PPPOE_SESSION], &mut pppoe).jump_unless(&MPLS_TYPES, not_ip);

    skip_mpls_labels(asm);
    // A first nibble of 0 marks the control word of a pseudowire, which is followed by an Ethernet header.
    load_first_nibble(asm).jump_unless(&[0], &mut found);
    advance(asm, mpls::CONTROL_WORD_BYTES + ethernet::HEADER_BYTES);
    load_preceding_ethertype(asm);
    skip_vlan_tags(asm);
    asm.jump(&mut found);

    asm.bind(pppoe);
    advance(asm, ppp::PPPOE_HEADER_BYTES + PPP_PROTOCOL_BYTES);
    asm.bind(found);
}

/// Advances `X` past any VLAN tags. The code expects an ethertype in `A`, and leaves the innermost ethertype there.
fn skip_vlan_tags(asm: &mut Assembler) {
    let mut untagged = Label::default();
    for _ in 0..MAX_INNER_VLAN_TAGS {
        asm.jump_unless(&VLAN_TAG_TYPES, &mut untagged);
        advance(asm, TAG_BYTES);
        load_preceding_ethertype(asm);
    }
    asm.bind(untagged);
}

/// Advances `X` past a stack of MPLS labels.
fn skip_mpls_labels(asm: &mut Assembler) {
    let mut bottom_of_stack = Label::default();
    for _ in 0..MAX_MPLS_LABELS {
        advance(asm, mpls::ENTRY_BYTES);
        // The bottom-of-stack flag is the lowest bit of the entry's third byte, which is two bytes behind `X`.
        load(asm, BPF_B, -2).alu(BPF_AND, 1).jump_if(&[1], &mut bottom_of_stack);
    }
    asm.bind(bottom_of_stack);
}

/// Copies the address at `X + offset` to scratch memory. The copy is necessary because hashing overwrites `X`.
fn store_address(asm: &mut Assembler, offset: usize, words: u32) {
    for word in 0..words {
        load(asm, BPF_W, offset as i32 + 4 * word as i32).emit(BPF_ST, word);
    }
}

/// Hashes the first `words` words of scratch memory into `A`.
fn hash_stored_address(asm: &mut Assembler, words: u32, seed: u32) -> &mut Assembler {
    const XOR_WITH_X: u32 = BPF_ALU | BPF_XOR | BPF_X;
    asm.emit(BPF_LD | BPF_IMM, seed);
    for word in 0..words {
        // A = (A ^ scratch[word]) * 0x9e3779b1
        asm.emit(BPF_LDX | BPF_MEM, word).emit(XOR_WITH_X, 0).alu(BPF_MUL, 0x9e37_79b1);
        // A ^= A >> 15
        asm.emit(BPF_MISC | BPF_TAX, 0).alu(BPF_RSH, 15).emit(XOR_WITH_X, 0);
    }
    // The upper bits of a product are the best mixed.
    asm.alu(BPF_MUL, 0x85eb_ca6b).alu(BPF_RSH, 16)
}

/// Emits the reassignments of one worker. The code falls through, with `A` unchanged, if `A` is another worker's index.
///
/// One random number decides among all the reassignments. With fractions of 0.1 and 0.2, for example, the lowest tenth
/// of the random numbers selects the first target, the next fifth selects the second, and the rest keep their worker.
fn reassign(asm: &mut Assembler, reassignments: &[Reassignment]) {
    let worker = reassignments[0].from;
    let mut other_worker = Label::default();
    asm.jump_unless(&[worker as u16], &mut other_worker).load_metadata(SKF_AD_RANDOM);
    let mut cumulative_fraction = 0.0;
    for reassignment in reassignments {
        cumulative_fraction += reassignment.fraction;
        let threshold = (cumulative_fraction * f64::from(u32::MAX)) as u32;
        asm.skip_next_if_above(threshold).return_constant(reassignment.to as u32);
    }
    asm.return_constant(worker as u32);
    asm.bind(other_worker);
}

/// Loads the number at `X + offset` into `A`. `size` is `BPF_B`, `BPF_H` or `BPF_W`.
fn load(asm: &mut Assembler, size: u32, offset: i32) -> &mut Assembler {
    asm.emit(BPF_LD | size | BPF_IND, (SKF_NET_OFF + offset) as u32)
}

/// Loads the upper four bits of the byte at `X`. In an IP header, these bits are the version.
fn load_first_nibble(asm: &mut Assembler) -> &mut Assembler {
    load(asm, BPF_B, 0).alu(BPF_RSH, 4)
}

/// Loads the ethertype that ends the Ethernet header or VLAN tag before `X`.
fn load_preceding_ethertype(asm: &mut Assembler) {
    load(asm, BPF_H, -2);
}

/// Adds `bytes` to `X`. Overwrites `A`.
fn advance(asm: &mut Assembler, bytes: usize) {
    asm.emit(BPF_MISC | BPF_TXA, 0).alu(BPF_ADD, bytes as u32).emit(BPF_MISC | BPF_TAX, 0);
}
