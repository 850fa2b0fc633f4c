//! What the kernel need not copy for us: the bodies of plain frames, and on request those that no query wants.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_K, BPF_LD, BPF_LEN, BPF_MISC, BPF_MUL, BPF_RSH, BPF_TAX,
    BPF_W, BPF_X,
};

use super::bpf::{Assembler, Label, RETURN};
use super::kernel_config::KernelFilter;
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::link::ethernet::{self, ETHERTYPE, IPV4, IPV6, TAG_BYTES};
use crate::packet::{Position, PushdownPredicate, SimpleFrame};
use crate::types::RangeTest;

const AND: u32 = BPF_ALU | BPF_AND | BPF_K;

/// Cuts or rejects plain Ethernet frames. Any that is to be captured whole goes on to `whole`.
pub fn assemble(code: &mut Assembler, screen: &KernelFilter, whole: &mut Label) {
    const IP: usize = ethernet::HEADER_BYTES;
    let mut not_v4 = Label::default();
    // A load past a frame's end would reject it.
    skip_shorter(code, IP + ipv4::HEADER_BYTES, whole);
    load(code, ETHERTYPE, 2).jump_unless(&[IPV4], &mut not_v4);
    load(code, IP, 1).jump_unless(&[0x45], whole);
    load(code, IP + ipv4::FRAGMENT, 2).op(AND, (ipv4::OFFSET_MASK | ipv4::MORE_FRAGMENTS).into());
    load(code.jump_unless(&[0], whole), IP + ipv4::PROTOCOL, 1);
    by_protocol(code, screen, SimpleFrame::IPV4, whole);
    code.mark(not_v4).jump_unless(&[IPV6], whole);
    load(code, IP, 1).op(AND, 0xf0).jump_unless(&[0x60], whole);
    by_protocol(load(code, IP + ipv6::NEXT_HEADER, 1), screen, SimpleFrame::IPV6, whole);
}

/// Takes the protocol in A.
fn by_protocol(code: &mut Assembler, screen: &KernelFilter, kinds: [SimpleFrame; 3], whole: &mut Label) {
    for plain in kinds {
        let [mut other, mut unwanted] = <[Label; 2]>::default();
        skip_shorter(code.jump_unless(&[plain.protocol.into()], &mut other), plain.header_bytes(), whole);
        screen.wanted.iter().for_each(|wanted| test(code, wanted, plain, &mut unwanted));
        if screen.cuts_bodies {
            code.op(RETURN, plain.header_bytes() as u32)
        } else {
            code.jump(whole)
        };
        code.mark(unwanted).op(RETURN, 0).mark(other);
    }
    code.jump(whole);
}

fn load(code: &mut Assembler, offset: usize, bytes: usize) -> &mut Assembler {
    code.op(BPF_LD | BPF_ABS | [BPF_B, BPF_H, BPF_W][bytes.ilog2() as usize], offset as u32)
}

fn skip_shorter(code: &mut Assembler, bytes: usize, to: &mut Label) {
    code.op(BPF_LD | BPF_W | BPF_LEN, 0).jump_on_range(0..=bytes as u32 - 1, true, to);
}

/// Its result, if that is the same in all frames of this kind.
fn verdict(wanted: &PushdownPredicate, plain: SimpleFrame) -> Option<bool> {
    let of_terms = |terms: &[PushdownPredicate], deciding: bool| {
        let verdicts: Vec<_> = terms.iter().map(|term| verdict(term, plain)).collect();
        if verdicts.contains(&Some(deciding)) {
            Some(deciding)
        } else {
            (!verdicts.contains(&None)).then_some(!deciding)
        }
    };
    match wanted {
        PushdownPredicate::All(terms) => of_terms(terms, false),
        PushdownPredicate::Any(terms) => of_terms(terms, true),
        PushdownPredicate::Layers(layers) => Some(plain.layers() & layers != 0),
        &PushdownPredicate::Field(field, RangeTest { mask, low, high, is_within }) => match plain.position(field) {
            Position::Null => Some(false),
            Position::Unknown => Some(true),
            Position::Constant(word) => Some((low..=high).contains(&(word & mask)) == is_within),
            _ => (low.max(0) > high.min(u32::MAX.into())).then_some(!is_within),
        },
    }
}

/// Goes on if the frame passes, and otherwise jumps.
fn test(code: &mut Assembler, wanted: &PushdownPredicate, plain: SimpleFrame, failed: &mut Label) {
    match (verdict(wanted, plain), wanted) {
        (Some(false), _) => _ = code.jump(failed),
        (None, PushdownPredicate::All(terms)) => terms.iter().for_each(|term| test(code, term, plain, failed)),
        (None, PushdownPredicate::Any(terms)) => {
            let mut passed = Label::default();
            for term in terms.iter().filter(|term| verdict(term, plain).is_none()) {
                let mut next = Label::default();
                test(code, term, plain, &mut next);
                code.jump(&mut passed).mark(next);
            }
            code.jump(failed).mark(passed);
        }
        (None, &PushdownPredicate::Field(field, RangeTest { mask, low, high, is_within })) => {
            if let Position::Bits { offset, bytes, shift, mask } = plain.position(field) {
                load(code, offset, bytes).op(BPF_ALU | BPF_RSH | BPF_K, shift).op(AND, mask);
            } else {
                // The length on the wire has the tag that the kernel took out.
                code.load_metadata(libc::SKF_AD_VLAN_TAG_PRESENT).op(BPF_ALU | BPF_MUL | BPF_K, TAG_BYTES as u32);
                code.op(BPF_MISC | BPF_TAX, 0).op(BPF_LD | BPF_W | BPF_LEN, 0).op(BPF_ALU | BPF_ADD | BPF_X, 0);
            }
            let [low, high] = [low, high].map(|end| end.clamp(0, u32::MAX.into()) as u32);
            code.op(AND, mask as u32).jump_on_range(low..=high, !is_within, failed);
        }
        _ => {}
    }
}
