//! Implements `--filter`: a tcpdump expression, which libpcap compiles and runs.
//!
//! In tcpdump, `tcp port 80` misses VLAN-tagged packets in a file but matches them in a live capture. wireql avoids
//! this by presenting every frame to the filter as plain Ethernet, without tags, labels or PPPoE headers. The filter
//! then matches the same packets as the equivalent query. The exception is an expression that refers to the link layer,
//! such as `vlan 10`, which sees the unmodified frame.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use crate::capture::sys::{BpfInstruction, libpcap};
use crate::packet::{Frame, LinkType};

/// An expression that contains one of these words refers to the link layer.
const LINK_LAYER_WORDS: [&str; 14] = [
    "vlan", "mpls", "pppoes", "pppoed", "ppp", "wlan", "radio", "link", "0x8100", "0x88a8", "0x9100", "0x8847",
    "0x8848", "0x8864",
];

/// libpcap's link type number for raw IP, which differs from the number that capture files use.
const DLT_RAW: i32 = if cfg!(target_os = "openbsd") { 14 } else { 12 };

/// Selects the class and the addressing mode of an opcode, but not its operand size or its target register.
const LOAD_KIND_MASK: u16 = 0xe6;
/// A load from a fixed offset in the frame.
const LOAD_ABSOLUTE: u16 = 0x20;
/// A load of the frame's length.
#[cfg(target_os = "linux")]
const LOAD_LENGTH: u16 = 0x80;
/// A load from this offset or above reads metadata, such as the frame's direction, that only the kernel has.
const KERNEL_METADATA_OFFSET: u32 = 0xffff_f000;

/// libpcap's `struct bpf_program`.
#[repr(C)]
struct RawBpfProgram {
    len: c_uint,
    instructions: *const BpfInstruction,
}

unsafe extern "C" {
    // The `pcap` crate wraps this function, but its wrapper passes the captured length as the length on the wire.
    fn pcap_offline_filter(program: *const RawBpfProgram, header: *const pcap::PacketHeader, data: *const u8) -> c_int;
}

/// A compiled expression, or a message that explains why it does not compile.
type CompileResult = Result<Vec<BpfInstruction>, String>;

/// A compiled `--filter` expression.
pub struct PcapFilter {
    /// The program for each known link type. An expression such as `ether host ...` is valid for only some link types.
    programs: Vec<(LinkType, CompileResult)>,
    /// Whether the expression refers to the link layer, and therefore runs on unmodified frames.
    uses_link_layer: bool,
    /// The error for the first frame whose link type had no program.
    link_type_error: OnceLock<String>,
}

impl PcapFilter {
    /// Compiles an expression. Fails only if the expression is invalid for every link type.
    pub fn compile(expression: &str) -> Result<PcapFilter, String> {
        let for_ethernet = compile_for_link(expression, LinkType::Ethernet);
        let uses_link_layer = for_ethernet.is_err() || has_link_layer_word(expression);
        let program_for = |link| {
            if uses_link_layer {
                return compile_for_link(expression, link);
            }
            // The Ethernet program runs on every link type, but the expression must also be valid for the real link
            // type. libpcap cannot compile filters for NFLOG, whose packets are raw IP.
            let link = if link == LinkType::Nflog { LinkType::Ip } else { link };
            compile_for_link(expression, link).and(for_ethernet.clone())
        };
        let programs: Vec<_> = LinkType::known().map(|link| (link, program_for(link))).collect();
        match for_ethernet {
            Err(error) if programs.iter().all(|(_, program)| program.is_err()) => Err(error),
            _ => Ok(PcapFilter { programs, uses_link_layer, link_type_error: OnceLock::new() }),
        }
    }

    /// Returns the program for frames of this link type, or the reason why the expression does not apply to them.
    pub fn program_for(&self, link: LinkType) -> Result<&[BpfInstruction], &str> {
        let (_, program) = self.programs.iter().find(|(known, _)| *known == link).ok_or("the link type is unknown")?;
        program.as_deref().map_err(String::as_str)
    }

    /// Returns the Ethernet program if it is safe to run in the kernel.
    ///
    /// The kernel removes the outer VLAN tag before it runs a socket filter. That could change the result of a program
    /// that reads the link layer or the frame's length.
    #[cfg(target_os = "linux")]
    pub fn kernel_program(&self) -> Option<&[BpfInstruction]> {
        if self.uses_link_layer {
            return None;
        }
        let program = self.program_for(LinkType::Ethernet).ok()?;
        let reads_length = program.iter().any(|instruction| instruction.code & LOAD_KIND_MASK == LOAD_LENGTH);
        (!reads_length).then_some(program)
    }

    /// If a frame was dropped because the expression does not apply to its link type, returns the reason.
    pub fn link_type_error(&self) -> Option<&str> {
        self.link_type_error.get().map(String::as_str)
    }

    /// Removes the frames in `frames[first_index..]` that do not match.
    pub fn retain_matching(&self, frames: &mut Vec<Frame>, first_index: usize, buffer: &[u8]) {
        let mut scratch = Vec::new();
        frames.extract_if(first_index.., |frame| !self.matches(frame, buffer, &mut scratch)).for_each(drop);
    }

    /// Runs the filter on one frame. `scratch` is used if the frame has to be rebuilt as plain Ethernet.
    fn matches(&self, frame: &Frame, buffer: &[u8], scratch: &mut Vec<u8>) -> bool {
        let program = match self.program_for(frame.link) {
            Ok(program) => program,
            Err(reason) => {
                self.link_type_error.get_or_init(|| reason.into());
                return false;
            }
        };
        let bytes = if self.uses_link_layer { frame.bytes(buffer) } else { frame.as_plain_ethernet(buffer, scratch) };
        let ts = libc::timeval { tv_sec: 0, tv_usec: 0 };
        let header = pcap::PacketHeader { ts, caplen: bytes.len() as u32, len: frame.len };
        let program = RawBpfProgram { len: program.len() as c_uint, instructions: program.as_ptr() };
        // SAFETY: libpcap compiled the program, and libpcap reads at most `caplen` bytes of the data.
        unsafe { pcap_offline_filter(&program, &header, bytes.as_ptr()) != 0 }
    }
}

fn has_link_layer_word(expression: &str) -> bool {
    let mut words = expression.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| LINK_LAYER_WORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)))
}

fn compile_for_link(expression: &str, link: LinkType) -> CompileResult {
    let link_number = if link == LinkType::Ip { DLT_RAW } else { link.number().into() };
    let compiled = pcap::Capture::dead(pcap::Linktype(link_number))
        .and_then(|capture| capture.compile(expression, true))
        .map_err(libpcap::error_message)?;
    let program: Vec<BpfInstruction> = compiled.get_instructions().iter().map(copy_instruction).collect();
    let reads_kernel_metadata = program.iter().any(|instruction| {
        instruction.code & LOAD_KIND_MASK == LOAD_ABSOLUTE && instruction.constant >= KERNEL_METADATA_OFFSET
    });
    if reads_kernel_metadata {
        return Err("such frames do not record their direction or interface; try `ether src` or `ether dst`".into());
    }
    Ok(program)
}

/// Converts the `pcap` crate's instruction, whose fields are private.
fn copy_instruction(instruction: &pcap::BpfInstruction) -> BpfInstruction {
    // SAFETY: `pcap::BpfInstruction` is a transparent wrapper around C's `bpf_insn`, and our `BpfInstruction` has the
    // same layout as that struct.
    unsafe { *std::ptr::from_ref(instruction).cast::<BpfInstruction>() }
}
