//! The classic BPF programs that the kernel runs for us: which frames to capture, and for which worker.

use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_LDX, BPF_MEM};
use libc::{BPF_MISC, BPF_MUL, BPF_RET, BPF_RSH, BPF_ST, BPF_TAX, BPF_W, BPF_X, BPF_XOR, SKF_AD_OFF, SKF_NET_OFF};

use super::SNAP_BYTES;
use super::filter::Instruction;
use crate::packet::link::{self, TAG_BYTES, TAGS};
use crate::packet::{ipv4, ipv6};

/// How many VLAN tags are looked past, beyond the one that the kernel has removed.
const INNER_TAGS: usize = 2;

fn statement(code: u32, constant: u32) -> Instruction {
    Instruction { code: code as u16, jump_if_true: 0, jump_if_false: 0, constant }
}

fn jump_if(value: impl Into<u32>, when_equal: usize, otherwise: usize) -> Instruction {
    Instruction {
        jump_if_true: when_equal as u8,
        jump_if_false: otherwise as u8,
        ..statement(BPF_JMP | BPF_JEQ | BPF_K, value.into())
    }
}

fn load_metadata(item: i32) -> Instruction {
    statement(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + item) as u32)
}

fn load_network(size: u32, mode: u32, offset: usize) -> Instruction {
    statement(BPF_LD | size | mode, (SKF_NET_OFF + offset as i32) as u32)
}

pub fn reject_all() -> Vec<Instruction> {
    vec![statement(BPF_RET | BPF_K, 0)]
}

/// A socket's filter. What it returns is the snap length.
pub fn intake(filter: Option<&[Instruction]>, is_loopback: bool) -> Vec<Instruction> {
    let mut program = Vec::new();
    if is_loopback {
        // Loopback shows each packet as sent and again as received.
        program.extend([load_metadata(libc::SKF_AD_PKTTYPE), jump_if(libc::PACKET_OUTGOING, 0, 1)]);
        program.extend(reject_all());
    }
    let accept = statement(BPF_RET | BPF_K, SNAP_BYTES);
    let widened = |&step: &Instruction| if step.code == accept.code && step.constant != 0 { accept } else { step };
    program.extend(filter.unwrap_or(&[accept]).iter().map(widened));
    program
}

/// The fanout program: a keyed hash of one address, which the kernel takes modulo the workers.
/// What is not IP goes to the first worker.
pub fn by_address(uses_destination: bool, seed: u64) -> Vec<Instruction> {
    // X is the offset of the IP header, and A the ethertype that names it.
    let mut program = vec![load_metadata(libc::SKF_AD_PROTOCOL), statement(BPF_LDX | BPF_IMM, 0)];
    for depth in 0..INNER_TAGS {
        program.extend(TAGS.iter().enumerate().map(|(at, &tag)| match TAGS.len() - 1 - at {
            0 => jump_if(tag, 0, 2),
            later => jump_if(tag, later, 0),
        }));
        program.push(load_network(BPF_H, BPF_ABS, depth * TAG_BYTES + 2));
        program.push(statement(BPF_LDX | BPF_IMM, ((depth + 1) * TAG_BYTES) as u32));
    }
    let (v4, v6) = if uses_destination { (ipv4::DESTINATION, ipv6::DESTINATION) } else { (ipv4::SOURCE, ipv6::SOURCE) };
    for (ethertype, offset, words) in [(link::IPV4, v4, 1), (link::IPV6, v6, 4)] {
        let hash = hash_words(offset, words, seed as u32);
        program.push(jump_if(ethertype, 0, hash.len()));
        program.extend(hash);
    }
    program.extend(reject_all());
    program
}

/// Returns a hash of the 32-bit words at `offset` past X.
fn hash_words(offset: usize, words: u32, seed: u32) -> Vec<Instruction> {
    let copy_to_x = statement(BPF_MISC | BPF_TAX, 0);
    let xor_with_x = statement(BPF_ALU | BPF_XOR | BPF_X, 0);
    let mut program = Vec::new();
    // The words go to scratch memory first, because hashing them needs X.
    for word in 0..words {
        program.extend([load_network(BPF_W, BPF_IND, offset + 4 * word as usize), statement(BPF_ST, word)]);
    }
    program.push(statement(BPF_LD | BPF_IMM, seed));
    for word in 0..words {
        program.extend([
            statement(BPF_LDX | BPF_MEM, word),
            xor_with_x,
            statement(BPF_ALU | BPF_MUL | BPF_K, 0x9e37_79b1),
        ]);
        program.extend([copy_to_x, statement(BPF_ALU | BPF_RSH | BPF_K, 15), xor_with_x]);
    }
    program.extend([statement(BPF_ALU | BPF_MUL | BPF_K, 0x85eb_ca6b), statement(BPF_ALU | BPF_RSH | BPF_K, 16)]);
    program.push(statement(BPF_RET | BPF_A, 0));
    program
}
