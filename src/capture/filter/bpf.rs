//! Assembles classic BPF. Its jumps go only forward, so each names a place that is marked later.

use std::ops::RangeInclusive;

use libc::{BPF_ABS, BPF_ALU, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_SUB, BPF_W};

use super::pcap_filter::BpfInstruction;

pub const RETURN: u32 = BPF_RET | BPF_K;

/// The jumps that are waiting to learn where they lead.
#[derive(Default)]
#[must_use]
pub struct Label(Vec<usize>);

#[derive(Default)]
pub struct Assembler {
    pub program: Vec<BpfInstruction>,
}

impl Assembler {
    pub fn op(&mut self, code: u32, constant: u32) -> &mut Self {
        self.program.push(BpfInstruction { code: code as u16, jump_if_true: 0, jump_if_false: 0, constant });
        self
    }

    /// Loads one of the `SKF_AD_` facts that the kernel knows of a frame.
    pub fn load_metadata(&mut self, item: i32) -> &mut Self {
        self.op(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + item) as u32)
    }

    pub fn jump(&mut self, to: &mut Label) -> &mut Self {
        to.0.push(self.program.len());
        self.op(BPF_JMP | BPF_JA, 0)
    }

    /// A conditional jump reaches only 255 instructions, so it just steps to a plain one or over it.
    fn jump_when(&mut self, is_among: bool, values: &[u16], to: &mut Label) -> &mut Self {
        for (at, &value) in values.iter().enumerate() {
            let later = (values.len() - 1 - at) as u8;
            let (jump_if_true, jump_if_false) = (later + u8::from(!is_among), u8::from(is_among && later == 0));
            let code = (BPF_JMP | BPF_JEQ | BPF_K) as u16;
            self.program.push(BpfInstruction { code, jump_if_true, jump_if_false, constant: value.into() });
        }
        self.jump(to)
    }

    /// Jumps if the accumulator is one of `values`.
    pub fn jump_if(&mut self, values: &[u16], to: &mut Label) -> &mut Self {
        self.jump_when(true, values, to)
    }

    pub fn jump_unless(&mut self, values: &[u16], to: &mut Label) -> &mut Self {
        self.jump_when(false, values, to)
    }

    /// Jumps if the accumulator is in a range, or if it is not. Its value is lost.
    pub fn jump_on_range(&mut self, range: RangeInclusive<u32>, is_within: bool, to: &mut Label) -> &mut Self {
        self.op(BPF_ALU | BPF_SUB | BPF_K, *range.start())
            .skip_if_above(range.end() - range.start(), is_within)
            .jump(to)
    }

    /// Steps over the next instruction if the accumulator is above `constant`, or if it is not.
    pub fn skip_if_above(&mut self, constant: u32, is_above: bool) -> &mut Self {
        let (code, jump_if_true, jump_if_false) =
            ((BPF_JMP | BPF_JGT | BPF_K) as u16, is_above.into(), (!is_above).into());
        self.program.push(BpfInstruction { code, jump_if_true, jump_if_false, constant });
        self
    }

    pub fn mark(&mut self, place: Label) -> &mut Self {
        let here = self.program.len();
        place.0.into_iter().for_each(|jump| self.program[jump].constant = (here - jump - 1) as u32);
        self
    }
}
