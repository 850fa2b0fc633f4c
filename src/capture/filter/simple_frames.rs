//! Compiles a [`KernelFilter`] to classic BPF, so that the kernel does not copy bytes that no query needs.
//!
//! The generated code first classifies the frame as one of the six kinds of [`SimpleFrame`]: TCP, UDP or ICMP, over
//! IPv4 or IPv6. Within one kind, every field is at a fixed offset, so the predicate is compiled separately for each
//! kind. Many conditions become constants in the process. For example, `protocol = 6 AND destPort = 80` compiles to one
//! comparison of the port for the two TCP kinds, and to an unconditional drop for the other four kinds.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_LD, BPF_LEN, BPF_MISC, BPF_MUL, BPF_RSH, BPF_TAX, BPF_W,
    BPF_X, SKF_AD_VLAN_TAG_PRESENT,
};

use super::assembler::{Assembler, Label};
use super::kernel_config::KernelFilter;
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::link::ethernet::{self, ETHERTYPE, IPV4, IPV6, TAG_BYTES};
use crate::packet::{FieldLocation, PushdownPredicate, SimpleFrame};
use crate::types::RangeTest;

/// The offset of the IP header in a simple frame.
const IP_START: usize = ethernet::HEADER_BYTES;
/// The first byte of an IPv4 header without options: version 4, and a header length of 5 words.
const IPV4_WITHOUT_OPTIONS: u16 = 0x45;
/// The IP version is in the upper four bits of the header's first byte.
const IP_VERSION_MASK: u32 = 0xf0;
const IP_VERSION_6: u16 = 0x60;

/// Emits code that drops or truncates simple frames. The code jumps to `keep_in_full` for every other frame.
pub fn emit_filter(asm: &mut Assembler, filter: &KernelFilter, keep_in_full: &mut Label) {
    // A load beyond the end of a frame makes the kernel drop the frame, so lengths are checked first.
    jump_if_shorter(asm, IP_START + ipv4::HEADER_BYTES, keep_in_full);

    // IPv4, without options and not a fragment.
    let mut not_ipv4 = Label::default();
    load(asm, ETHERTYPE, 2).jump_unless(&[IPV4], &mut not_ipv4);
    load(asm, IP_START, 1).jump_unless(&[IPV4_WITHOUT_OPTIONS], keep_in_full);
    load(asm, IP_START + ipv4::FLAGS_AND_FRAGMENT_OFFSET, 2)
        .alu(BPF_AND, (ipv4::FRAGMENT_OFFSET_MASK | ipv4::MORE_FRAGMENTS).into());
    asm.jump_unless(&[0], keep_in_full);
    load(asm, IP_START + ipv4::PROTOCOL, 1);
    emit_protocol_branches(asm, filter, SimpleFrame::IPV4, keep_in_full);

    // IPv6. `A` still holds the ethertype.
    asm.bind(not_ipv4).jump_unless(&[IPV6], keep_in_full);
    load(asm, IP_START, 1).alu(BPF_AND, IP_VERSION_MASK).jump_unless(&[IP_VERSION_6], keep_in_full);
    load(asm, IP_START + ipv6::NEXT_HEADER, 1);
    emit_protocol_branches(asm, filter, SimpleFrame::IPV6, keep_in_full);
}

/// Emits one branch for each of `kinds`. The code expects the IP protocol number in `A`.
fn emit_protocol_branches(
    asm: &mut Assembler,
    filter: &KernelFilter,
    kinds: [SimpleFrame; 3],
    keep_in_full: &mut Label,
) {
    for kind in kinds {
        let mut next_kind = Label::default();
        let mut reject = Label::default();
        asm.jump_unless(&[kind.protocol.into()], &mut next_kind);
        jump_if_shorter(asm, kind.header_bytes(), keep_in_full);
        if let Some(predicate) = &filter.predicate {
            emit_predicate(asm, predicate, kind, &mut reject);
        }
        if filter.truncates_payloads {
            asm.return_constant(kind.header_bytes() as u32);
        } else {
            asm.jump(keep_in_full);
        }
        asm.bind(reject).return_constant(0);
        asm.bind(next_kind);
    }
    asm.jump(keep_in_full);
}

/// Emits code that falls through if a frame of this kind matches `predicate`, and otherwise jumps to `no_match`.
fn emit_predicate(asm: &mut Assembler, predicate: &PushdownPredicate, kind: SimpleFrame, no_match: &mut Label) {
    if let Some(matches) = constant_result(predicate, kind) {
        if !matches {
            asm.jump(no_match);
        }
        return;
    }
    match predicate {
        PushdownPredicate::All(terms) => {
            for term in terms {
                emit_predicate(asm, term, kind, no_match);
            }
        }
        PushdownPredicate::Any(terms) => {
            // The whole predicate is not constant, so any constant term is false and can be left out.
            let mut matched = Label::default();
            for term in terms.iter().filter(|term| constant_result(term, kind).is_none()) {
                let mut next_term = Label::default();
                emit_predicate(asm, term, kind, &mut next_term);
                asm.jump(&mut matched).bind(next_term);
            }
            asm.jump(no_match).bind(matched);
        }
        &PushdownPredicate::Field(field, RangeTest { mask, low, high, is_within }) => {
            load_field(asm, kind, field);
            asm.alu(BPF_AND, mask as u32);
            let [low, high] = [low, high].map(|bound| bound.clamp(0, u32::MAX.into()) as u32);
            if is_within {
                asm.jump_unless_in_range(low..=high, no_match);
            } else {
                asm.jump_if_in_range(low..=high, no_match);
            }
        }
        // All frames of one kind have the same layers, so `constant_result` has already handled this case.
        PushdownPredicate::Layers(_) => {}
    }
}

/// Returns the result of `predicate` if it is the same for all frames of this kind.
fn constant_result(predicate: &PushdownPredicate, kind: SimpleFrame) -> Option<bool> {
    // One false term decides an AND, and one true term decides an OR.
    let combine = |terms: &[PushdownPredicate], deciding_result: bool| {
        let results: Vec<_> = terms.iter().map(|term| constant_result(term, kind)).collect();
        if results.contains(&Some(deciding_result)) {
            Some(deciding_result)
        } else if results.contains(&None) {
            None
        } else {
            Some(!deciding_result)
        }
    };
    match predicate {
        PushdownPredicate::All(terms) => combine(terms, false),
        PushdownPredicate::Any(terms) => combine(terms, true),
        PushdownPredicate::Layers(layers) => Some(kind.layers() & layers != 0),
        &PushdownPredicate::Field(field, RangeTest { mask, low, high, is_within }) => match kind.locate(field) {
            FieldLocation::Null => Some(false),
            // The kernel cannot read this field, so the frame must be kept for the workers to test.
            FieldLocation::Unknown => Some(true),
            FieldLocation::Constant(value) => Some((low..=high).contains(&(value & mask)) == is_within),
            FieldLocation::Bits { .. } | FieldLocation::FrameLength => {
                // The field is an unsigned number of at most 32 bits, so it is never in a range beyond those values.
                let is_range_unreachable = low.max(0) > high.min(u32::MAX.into());
                is_range_unreachable.then_some(!is_within)
            }
        },
    }
}

/// Loads a field into `A`. The field must be either a part of a header or the length of the frame.
fn load_field(asm: &mut Assembler, kind: SimpleFrame, field: usize) {
    if let FieldLocation::Bits { offset, bytes, shift, mask } = kind.locate(field) {
        load(asm, offset, bytes).alu(BPF_RSH, shift).alu(BPF_AND, mask);
    } else {
        // The length on the wire includes the VLAN tag that the kernel may have removed.
        asm.load_metadata(SKF_AD_VLAN_TAG_PRESENT).alu(BPF_MUL, TAG_BYTES as u32).emit(BPF_MISC | BPF_TAX, 0);
        load_frame_length(asm).emit(BPF_ALU | BPF_ADD | BPF_X, 0);
    }
}

/// Loads the big-endian number at `offset` in the frame into `A`. `bytes` must be 1, 2 or 4.
fn load(asm: &mut Assembler, offset: usize, bytes: usize) -> &mut Assembler {
    let size = [BPF_B, BPF_H, BPF_W][bytes.ilog2() as usize];
    asm.emit(BPF_LD | BPF_ABS | size, offset as u32)
}

fn load_frame_length(asm: &mut Assembler) -> &mut Assembler {
    asm.emit(BPF_LD | BPF_W | BPF_LEN, 0)
}

/// Jumps to `target` if the frame is shorter than `min_bytes`. Overwrites `A`.
fn jump_if_shorter(asm: &mut Assembler, min_bytes: usize, target: &mut Label) {
    load_frame_length(asm).jump_if_in_range(0..=min_bytes as u32 - 1, target);
}
