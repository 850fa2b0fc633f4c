//! `--filter`: a tcpdump expression, compiled and run by libpcap.
//!
//! In tcpdump, `tcp port 80` misses packets behind a VLAN tag in a file and finds them live. Here a
//! filter sees every frame as plain Ethernet, and so matches the packets that a query would, unless
//! it speaks of the link's headers itself.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use crate::packet::{Frame, LinkType};

/// An expression with one of these words sees frames as they are.
const LINK_WORDS: [&str; 14] = [
    "vlan", "mpls", "pppoes", "pppoed", "ppp", "wlan", "radio", "link", "0x8100", "0x88a8", "0x9100", "0x8847",
    "0x8848", "0x8864",
];
/// libpcap's own number for raw IP, which is not that of the files.
const DLT_RAW: i32 = if cfg!(target_os = "openbsd") { 14 } else { 12 };
/// The bits of an instruction's class and mode, and their values in two kinds of load.
const LOAD_BITS: u16 = 0xe6;
const LOAD_ABSOLUTE: u16 = 0x20;
const LOAD_LENGTH: u16 = 0x80;
/// Offsets from here on are facts that only the kernel has.
const METADATA: u32 = 0xffff_f000;

/// One instruction of classic BPF, as both libpcap and the kernel lay it out.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BpfInstruction {
    pub code: u16,
    pub jump_if_true: u8,
    pub jump_if_false: u8,
    pub constant: u32,
}

#[repr(C)]
struct RawProgram {
    len: c_uint,
    instructions: *const BpfInstruction,
}

unsafe extern "C" {
    // The pcap crate's wrapper takes the captured length for the length on the wire.
    fn pcap_offline_filter(program: *const RawProgram, header: *const pcap::PacketHeader, data: *const u8) -> c_int;
}

type BpfProgram = Result<Vec<BpfInstruction>, String>;

pub struct PcapFilter {
    /// For each known link. An expression such as `ether host ...` suits only some.
    programs: Vec<(LinkType, BpfProgram)>,
    sees_link: bool,
    misfit: OnceLock<String>,
}

impl PcapFilter {
    pub fn compile(expression: &str) -> Result<PcapFilter, String> {
        let plain = compile(expression, LinkType::Ethernet);
        let mut words = expression.split(|c: char| !c.is_ascii_alphanumeric());
        let sees_link = plain.is_err() || words.any(|word| LINK_WORDS.iter().any(|w| w.eq_ignore_ascii_case(word)));
        let program = |link| match link {
            _ if sees_link => compile(expression, link),
            // libpcap has no filters for NFLOG, whose packets are bare IP.
            LinkType::Nflog => compile(expression, LinkType::Ip).and(plain.clone()),
            _ => compile(expression, link).and(plain.clone()),
        };
        let programs: Vec<_> = LinkType::known().map(|link| (link, program(link))).collect();
        match plain {
            Err(error) if programs.iter().all(|(_, program)| program.is_err()) => Err(error),
            _ => Ok(PcapFilter { programs, sees_link, misfit: OnceLock::new() }),
        }
    }

    pub fn program(&self, link: LinkType) -> Result<&[BpfInstruction], &str> {
        let (_, program) = self.programs.iter().find(|(known, _)| *known == link).ok_or("the link type is unknown")?;
        program.as_deref().map_err(String::as_str)
    }

    /// Its program for Ethernet, unless a missing VLAN tag could change the answer.
    pub fn for_kernel(&self) -> Option<&[BpfInstruction]> {
        let program = self.program(LinkType::Ethernet).ok().filter(|_| !self.sees_link)?;
        program.iter().all(|step| step.code & LOAD_BITS != LOAD_LENGTH).then_some(program)
    }

    /// Why some frame's link did not suit the filter, so that the frame was left out.
    pub fn misfit(&self) -> Option<&str> {
        self.misfit.get().map(String::as_str)
    }

    /// Removes the frames from `first` on that do not match.
    pub fn retain(&self, frames: &mut Vec<Frame>, first: usize, buffer: &[u8]) {
        let mut room = Vec::new();
        frames.extract_if(first.., |frame| !self.matches(frame, buffer, &mut room)).for_each(drop);
    }

    fn matches(&self, frame: &Frame, buffer: &[u8], room: &mut Vec<u8>) -> bool {
        let note = |reason: &&str| _ = self.misfit.get_or_init(|| (*reason).into());
        let Ok(program) = self.program(frame.link).inspect_err(note) else { return false };
        let bytes = if self.sees_link { frame.bytes(buffer) } else { frame.as_plain_ethernet(buffer, room) };
        let ts = libc::timeval { tv_sec: 0, tv_usec: 0 };
        let header = pcap::PacketHeader { ts, caplen: bytes.len() as u32, len: frame.len };
        let program = RawProgram { len: program.len() as c_uint, instructions: program.as_ptr() };
        // SAFETY: the program is libpcap's own, and it reads no more than `caplen` bytes of the data.
        unsafe { pcap_offline_filter(&program, &header, bytes.as_ptr()) != 0 }
    }
}

fn compile(expression: &str, link: LinkType) -> BpfProgram {
    let link_number = if link == LinkType::Ip { DLT_RAW } else { link.number().into() };
    let program = pcap::Capture::dead(pcap::Linktype(link_number)).and_then(|dead| dead.compile(expression, true));
    let program = program.map_err(crate::capture::live::describe)?;
    // SAFETY: `BpfInstruction` is a transparent wrapper of C's `bpf_insn`, which `Instruction` mirrors.
    let copy =
        |instruction: &pcap::BpfInstruction| unsafe { *std::ptr::from_ref(instruction).cast::<BpfInstruction>() };
    let program: Vec<BpfInstruction> = program.get_instructions().iter().map(copy).collect();
    if program.iter().any(|step| step.code & LOAD_BITS == LOAD_ABSOLUTE && step.constant >= METADATA) {
        return Err("such frames do not record their direction or interface; try `ether src` or `ether dst`".into());
    }
    Ok(program)
}
