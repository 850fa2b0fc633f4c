//! An assembler for classic BPF.
//!
//! A classic BPF program has an accumulator `A`, an index register `X`, and 16 words of scratch memory. All jumps go
//! forward, so a jump is emitted before its target is known. The jump names a [`Label`], and [`Assembler::bind`] fills
//! in the distance later. This example accepts only IPv4 frames:
//!
//! ```text
//! let mut reject = Label::default();
//! asm.load_metadata(SKF_AD_PROTOCOL).jump_unless(&[IPV4], &mut reject);
//! asm.return_constant(MAX_SNAP_BYTES);
//! asm.bind(reject).return_constant(0);
//! ```

use std::ops::RangeInclusive;

use libc::{BPF_ABS, BPF_ALU, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_SUB, BPF_W, SKF_AD_OFF};

use crate::capture::sys::BpfInstruction;

/// The opcode that ends the program with a constant result.
pub const RETURN_CONSTANT: u32 = BPF_RET | BPF_K;

/// A jump target whose position is not yet known. Every label must be passed to [`Assembler::bind`].
#[derive(Default)]
#[must_use]
pub struct Label {
    /// The positions of the jumps that lead to this label.
    jumps: Vec<usize>,
}

/// Builds a program. Each method appends instructions, and returns the assembler so that calls can be chained.
#[derive(Default)]
pub struct Assembler {
    program: Vec<BpfInstruction>,
}

impl Assembler {
    pub fn finish(self) -> Vec<BpfInstruction> {
        self.program
    }

    /// Appends an instruction that has already been assembled.
    pub fn push(&mut self, instruction: BpfInstruction) -> &mut Self {
        self.program.push(instruction);
        self
    }

    /// Appends any instruction other than a conditional jump.
    pub fn emit(&mut self, opcode: u32, constant: u32) -> &mut Self {
        self.push(BpfInstruction { code: opcode as u16, jump_if_true: 0, jump_if_false: 0, constant })
    }

    /// Applies an arithmetic operation, such as `BPF_AND`, to `A` and a constant. The result replaces `A`.
    pub fn alu(&mut self, operation: u32, constant: u32) -> &mut Self {
        self.emit(BPF_ALU | operation | BPF_K, constant)
    }

    /// Ends the program with `result`.
    pub fn return_constant(&mut self, result: u32) -> &mut Self {
        self.emit(RETURN_CONSTANT, result)
    }

    /// Loads an item of the kernel's metadata about the frame into `A`. `item` is an `SKF_AD_*` constant.
    pub fn load_metadata(&mut self, item: i32) -> &mut Self {
        self.emit(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + item) as u32)
    }

    /// Places `label` at the next instruction, and points all the jumps to the label at that instruction.
    pub fn bind(&mut self, label: Label) -> &mut Self {
        let target = self.program.len();
        for jump in label.jumps {
            self.program[jump].constant = (target - jump - 1) as u32;
        }
        self
    }

    /// Jumps unconditionally.
    ///
    /// This is the only instruction that refers to a label. A conditional jump can skip at most 255 instructions, so
    /// the other methods use conditional jumps only to reach or to skip an unconditional jump that follows them.
    pub fn jump(&mut self, target: &mut Label) -> &mut Self {
        target.jumps.push(self.program.len());
        self.emit(BPF_JMP | BPF_JA, 0)
    }

    /// Jumps if `A` equals one of `values`.
    pub fn jump_if(&mut self, values: &[u16], target: &mut Label) -> &mut Self {
        for (index, &value) in values.iter().enumerate() {
            let remaining = (values.len() - 1 - index) as u8;
            // A match goes to the jump. If the last value does not match either, the jump is skipped.
            self.compare(BPF_JEQ, value.into(), remaining, u8::from(remaining == 0));
        }
        self.jump(target)
    }

    /// Jumps if `A` equals none of `values`.
    pub fn jump_unless(&mut self, values: &[u16], target: &mut Label) -> &mut Self {
        for (index, &value) in values.iter().enumerate() {
            let remaining = (values.len() - 1 - index) as u8;
            // A match skips the remaining comparisons and the jump.
            self.compare(BPF_JEQ, value.into(), remaining + 1, 0);
        }
        self.jump(target)
    }

    /// Jumps if `A` is in `range`. Overwrites `A`.
    pub fn jump_if_in_range(&mut self, range: RangeInclusive<u32>, target: &mut Label) -> &mut Self {
        // A value below the start of the range wraps around, so one unsigned comparison checks both ends.
        self.alu(BPF_SUB, *range.start()).skip_next_if_above(range.end() - range.start()).jump(target)
    }

    /// Jumps if `A` is outside `range`. Overwrites `A`.
    pub fn jump_unless_in_range(&mut self, range: RangeInclusive<u32>, target: &mut Label) -> &mut Self {
        self.alu(BPF_SUB, *range.start()).skip_next_unless_above(range.end() - range.start()).jump(target)
    }

    /// Skips the next instruction if `A` is greater than `limit`.
    pub fn skip_next_if_above(&mut self, limit: u32) -> &mut Self {
        self.compare(BPF_JGT, limit, 1, 0)
    }

    fn skip_next_unless_above(&mut self, limit: u32) -> &mut Self {
        self.compare(BPF_JGT, limit, 0, 1)
    }

    /// Compares `A` with `constant`, and skips `jump_if_true` or `jump_if_false` instructions.
    fn compare(&mut self, condition: u32, constant: u32, jump_if_true: u8, jump_if_false: u8) -> &mut Self {
        self.push(BpfInstruction { code: (BPF_JMP | condition | BPF_K) as u16, jump_if_true, jump_if_false, constant })
    }
}
