//! `--filter`: a tcpdump expression, compiled and run by libpcap.
//!
//! The kernel runs a filter after it has taken the VLAN tag out, so that `tcp port 80` matches
//! tagged frames. To mean the same on a file, a filter here sees frames without their tags, unless
//! it speaks of `vlan` itself.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use crate::packet::link::{MAC_BYTES, TAG_BYTES, TAGS};
use crate::packet::{Frame, Link};

/// libpcap's number for each link that a filter can be compiled for.
const LINKS: [(Link, i32); 5] =
    [(Link::Ethernet, 1), (Link::Cooked, 113), (Link::Cooked2, 276), (Link::Loopback, 0), (Link::Ip, 12)];

/// One instruction of classic BPF, as both libpcap and the kernel lay it out.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Instruction {
    pub code: u16,
    pub jump_if_true: u8,
    pub jump_if_false: u8,
    pub constant: u32,
}

#[repr(C)]
struct RawProgram {
    len: c_uint,
    instructions: *const Instruction,
}

unsafe extern "C" {
    // The pcap crate's wrapper takes the captured length for the length on the wire.
    fn pcap_offline_filter(program: *const RawProgram, header: *const pcap::PacketHeader, data: *const u8) -> c_int;
}

pub struct Filter {
    pub(super) expression: String,
    /// For each of [`LINKS`]. An expression such as `ether host ...` suits only some.
    programs: Vec<Result<Vec<Instruction>, String>>,
    pub(super) sees_tags: bool,
    misfit: OnceLock<String>,
}

impl Filter {
    pub fn compile(expression: &str) -> Result<Filter, String> {
        let programs: Vec<_> = LINKS.iter().map(|&(_, number)| compile(expression, number)).collect();
        if let Some(Err(error)) = programs.first().filter(|_| programs.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let sees_tags = expression.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "vlan");
        Ok(Filter { expression: expression.into(), programs, sees_tags, misfit: OnceLock::new() })
    }

    pub(super) fn program(&self, link: Link) -> Result<&[Instruction], &str> {
        let at = LINKS.iter().position(|(known, _)| *known == link).ok_or("the link type is unknown")?;
        self.programs[at].as_deref().map_err(String::as_str)
    }

    /// Why some frame's link did not suit the filter, so that the frame was left out.
    pub fn misfit(&self) -> Option<&str> {
        self.misfit.get().map(String::as_str)
    }

    /// Removes the frames from `first` on that do not match.
    pub(super) fn retain(&self, frames: &mut Vec<Frame>, first: usize, buffer: &[u8]) {
        let mut untagged = Vec::new();
        frames.extract_if(first.., |frame| !self.matches(frame, buffer, &mut untagged)).for_each(drop);
    }

    fn matches(&self, frame: &Frame, buffer: &[u8], untagged: &mut Vec<u8>) -> bool {
        let note = |reason: &&str| _ = self.misfit.get_or_init(|| (*reason).into());
        let Ok(program) = self.program(frame.link).inspect_err(note) else { return false };
        let mut bytes = frame.bytes(buffer);
        let (addresses, rest) = bytes.split_at(bytes.len().min(2 * MAC_BYTES));
        let is_tag = |tag: &&[u8; TAG_BYTES]| TAGS.contains(&u16::from_be_bytes([tag[0], tag[1]]));
        let hides_tags = frame.link == Link::Ethernet && !self.sees_tags;
        let tag_bytes = if hides_tags { rest.as_chunks().0.iter().take_while(is_tag).count() * TAG_BYTES } else { 0 };
        if tag_bytes > 0 {
            untagged.clear();
            untagged.extend(addresses.iter().chain(&rest[tag_bytes..]));
            bytes = untagged;
        }
        let ts = libc::timeval { tv_sec: 0, tv_usec: 0 };
        let header =
            pcap::PacketHeader { ts, caplen: bytes.len() as u32, len: frame.len.saturating_sub(tag_bytes as u32) };
        let program = RawProgram { len: program.len() as c_uint, instructions: program.as_ptr() };
        // SAFETY: the program is libpcap's own, and it reads no more than `caplen` bytes of the data.
        unsafe { pcap_offline_filter(&program, &header, bytes.as_ptr()) != 0 }
    }
}

fn compile(expression: &str, link_number: i32) -> Result<Vec<Instruction>, String> {
    let program = pcap::Capture::dead(pcap::Linktype(link_number)).and_then(|dead| dead.compile(expression, true));
    let program = program.map_err(super::libpcap::describe)?;
    // SAFETY: `BpfInstruction` is a transparent wrapper of C's `bpf_insn`, which `Instruction` mirrors.
    let copy = |instruction: &pcap::BpfInstruction| unsafe { *std::ptr::from_ref(instruction).cast::<Instruction>() };
    Ok(program.get_instructions().iter().map(copy).collect())
}
