//! DNS (RFC 1035, with the longer response code of RFC 6891).

use std::net::IpAddr;

use super::{Content, Framing, push_text};
use crate::packet::byte_reader;
use crate::packet::byte_reader::ByteReader;
use crate::packet::schema::record_field::*;
use crate::types::{Column, ScalarRef, address};

pub const PORT: u16 = 53;
/// With those of multicast DNS and LLMNR.
pub const PORTS: [u16; 3] = [PORT, 5353, 5355];

const HEADER_BYTES: usize = 12;
/// As text, which is two less than on the wire.
const MAX_NAME_BYTES: usize = 253;
const MAX_POINTERS: usize = 32;
const POINTER: u8 = 0xc0;
const A: u64 = 1;
const AAAA: u64 = 28;
const OPT: u64 = 41;

pub struct Dns<'a> {
    /// The id, the flags, and the four counts.
    header: [u16; 6],
    length: usize,
    name: &'a [u8],
    /// The question's type and class.
    question: Option<[u64; 2]>,
    answers: ByteReader<'a>,
    high_rcode: u64,
}

struct Record<'a> {
    kind: u64,
    ttl: u64,
    data: &'a [u8],
}

/// Over TCP, a message follows its length.
pub fn framing(bytes: &[u8]) -> Framing {
    let mut rest = ByteReader(bytes);
    match rest.number(2).map(|length| length as usize) {
        Some(..HEADER_BYTES) => Framing::Other,
        // A segment from the middle of a message could pass for a length, but seldom for a count of 0 or 1 too.
        _ if bytes.get(6..8).is_some_and(|questions| byte_reader::number(questions) > 1) => Framing::Other,
        Some(length) if length <= rest.0.len() => Framing::Whole(2 + length, 0),
        _ => Framing::Part,
    }
}

/// Writes out the name that begins at `at`. A pointer may only lead back, so none can make a loop.
fn expand(message: &[u8], mut at: usize, name: &mut Vec<u8>) -> Option<()> {
    let (mut pointers, mut began) = (0, at);
    name.clear();
    loop {
        match *message.get(at)? {
            0 => break,
            length @ 1..64 => {
                name.extend_from_slice(message.get(at + 1..=at + usize::from(length))?);
                (name.len() <= MAX_NAME_BYTES).then(|| name.push(b'.'))?;
                at += 1 + usize::from(length);
            }
            high @ POINTER.. => {
                at = usize::from(high - POINTER) << 8 | usize::from(*message.get(at + 1)?);
                (at < began && pointers < MAX_POINTERS).then_some(())?;
                (pointers, began) = (pointers + 1, at);
            }
            _ => return None,
        }
    }
    if name.pop().is_none() {
        name.push(b'.');
    }
    name.make_ascii_lowercase();
    Some(())
}

#[inline]
fn skip_name(rest: &mut ByteReader) -> Option<()> {
    loop {
        match rest.number(1)? as u8 {
            0 => return Some(()),
            length @ 1..64 => rest.take(length.into())?,
            POINTER.. => return rest.take(1).map(drop),
            _ => return None,
        };
    }
}

#[inline]
fn record<'a>(rest: &mut ByteReader<'a>) -> Option<Record<'a>> {
    skip_name(rest)?;
    let (kind, _class, ttl) = (rest.number(2)?, rest.take(2)?, rest.number(4)?);
    Some(Record { kind, ttl, data: rest.vector(2)?.0 })
}

impl<'a> Dns<'a> {
    /// Of one that was cut, the question must be there, and the records count as far as they go.
    #[inline]
    pub fn read(Content { bytes, uncut_length }: Content<'a>, name: &'a mut Vec<u8>) -> Option<Dns<'a>> {
        let mut rest = ByteReader(bytes);
        let head = rest.take(HEADER_BYTES)?;
        let header: [u16; 6] = std::array::from_fn(|at| u16::from_be_bytes([head[2 * at], head[2 * at + 1]]));
        let mut question = None;
        for _ in 0..header[2] {
            skip_name(&mut rest)?;
            question = question.or(Some([rest.number(2)?, rest.number(2)?]));
        }
        if question.is_some() {
            expand(bytes, HEADER_BYTES, name)?;
        }
        let (answers, mut high_rcode, is_truncated) = (rest, 0, header[1] & 1 << 9 != 0);
        for _ in 0..header[3..].iter().map(|&count| usize::from(count)).sum() {
            match record(&mut rest) {
                Some(Record { kind: OPT, ttl, .. }) => high_rcode = ttl >> 24,
                Some(_) => {}
                None if uncut_length.is_some() || is_truncated => break,
                None => return None,
            }
        }
        Some(Dns { header, length: uncut_length.unwrap_or(bytes.len()), name, question, answers, high_rcode })
    }

    fn answers(&self) -> impl Iterator<Item = Record<'a>> {
        let mut rest = self.answers;
        (0..self.header[3]).map_while(move |_| record(&mut rest))
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let has_address = |record: &Record| matches!((record.kind, record.data.len()), (A, 4) | (AAAA, 16));
        self.answers().filter(has_address).filter_map(|record| byte_reader::address(record.data))
    }

    #[inline]
    pub fn push(&self, field: usize, column: &mut Column) {
        let [id, flags, _, answers, authorities, additionals] = self.header.map(u64::from);
        let bit = |place: u32| Some(flags >> place & 1);
        let number = match field {
            QNAME => return push_text(self.question.map(|_| self.name), column),
            ANSWER_IP => return address::push(self.addresses().next(), column),
            ANSWER_IPS => {
                let all = self.addresses().map(|address| address.to_string()).collect::<Vec<_>>().join(",");
                return push_text(Some(all.as_bytes()).filter(|all| !all.is_empty()), column);
            }
            QTYPE => self.question.map(|[kind, _]| kind),
            QCLASS => self.question.map(|[_, class]| class),
            QUERY_ID => Some(id),
            IS_RESPONSE => bit(15),
            OPCODE => Some(flags >> 11 & 0xf),
            RCODE => (flags >> 15 == 1).then_some(self.high_rcode << 4 | flags & 0xf),
            AUTHORITATIVE => bit(10),
            TRUNCATED => bit(9),
            RECURSION_DESIRED => bit(8),
            RECURSION_AVAILABLE => bit(7),
            DNS_FLAGS => Some(flags),
            ANSWER_COUNT => Some(answers),
            AUTHORITY_COUNT => Some(authorities),
            ADDITIONAL_COUNT => Some(additionals),
            ANSWER_TTL => self.answers().map(|record| record.ttl).min(),
            _ => Some(self.length as u64),
        };
        column.push(number.map_or(ScalarRef::Null, |number| ScalarRef::Word(number as i64)));
    }
}
