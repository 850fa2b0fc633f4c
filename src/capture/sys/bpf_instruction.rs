//! The instruction format of classic BPF.

/// One instruction of classic BPF. The layout is that of libpcap's `bpf_insn` and of the kernel's `sock_filter`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BpfInstruction {
    /// The operation, as a combination of `BPF_*` constants.
    pub code: u16,
    /// For a conditional jump, the number of instructions to skip if the condition is true.
    pub jump_if_true: u8,
    /// For a conditional jump, the number of instructions to skip if the condition is false.
    pub jump_if_false: u8,
    /// The operand, which the C structs call `k`.
    pub constant: u32,
}
