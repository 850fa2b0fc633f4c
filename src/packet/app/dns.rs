//! DNS messages (RFC 1035), including the extended response code of EDNS (RFC 6891).

use std::net::IpAddr;

use super::message::{Framing, MessageBytes};
use super::text::push_text;
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::{to_ip_address, u16_at};
use crate::packet::decode::Frames;
use crate::packet::ip::transport::udp;
use crate::packet::layer;
use crate::packet::schema::record_field;
use crate::types::{Column, ScalarRef, address};

pub const PORT: u16 = 53;
/// The ports of DNS, multicast DNS and LLMNR, which all use the same message format.
pub const UDP_PORTS: [u16; 3] = [PORT, 5353, 5355];

/// Over TCP, each message is preceded by its length.
pub const TCP_LENGTH_PREFIX_BYTES: usize = 2;

// The offsets of the header's fields.
const ID: usize = 0;
const FLAGS: usize = 2;
const QDCOUNT: usize = 4;
const ANCOUNT: usize = 6;
const NSCOUNT: usize = 8;
const ARCOUNT: usize = 10;

const HEADER_BYTES: usize = 12;

// The parts of the header's flags.
const QR: u16 = 1 << 15;
const OPCODE_SHIFT: u32 = 11;
const OPCODE_MASK: u16 = 0xf;
const AA: u16 = 1 << 10;
const TC: u16 = 1 << 9;
const RD: u16 = 1 << 8;
const RA: u16 = 1 << 7;
const RCODE_MASK: u16 = 0xf;

// The types of resource record.
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
const TYPE_OPT: u16 = 41;

/// The maximum length of a name as text. On the wire the limit is 255 bytes, because the first label's length byte and
/// the final zero byte have no counterpart in the text.
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: u8 = 63;
/// If both high bits of a label's length byte are set, the byte begins a compression pointer.
const POINTER_TAG: u8 = 0xc0;
/// The maximum number of compression pointers that are followed in one name.
const MAX_POINTERS: usize = 32;

/// The DNS message in the frame with index `row`, which must be a UDP datagram to or from one of [`UDP_PORTS`].
#[inline]
pub fn dns_datagram<'a>(frames: &Frames<'a>, row: u32) -> Option<MessageBytes<'a>> {
    let packet = frames.view(row);
    let udp_length = packet.transport_field::<2>(layer::UDP, udp::LENGTH)?;
    let payload = packet.payload()?;
    // UDP's length covers the whole message, even in a first fragment or a truncated frame. It is ignored if it is too
    // small to cover the UDP header.
    let length = usize::try_from(udp_length - udp::HEADER_BYTES as i64).unwrap_or(payload.len());
    Some(MessageBytes {
        bytes: &payload[..length.min(payload.len())],
        untruncated_length: (payload.len() < length).then_some(length),
    })
}

/// Looks for a length-prefixed DNS message at the start of some bytes of a TCP stream.
pub fn framing(bytes: &[u8]) -> Framing {
    let Ok(length) = u16_at(bytes, 0).map(usize::from) else { return Framing::Partial };
    // Any two bytes from the middle of a message look like a length, but they are seldom also followed by a question
    // count of 0 or 1.
    let has_many_questions = u16_at(bytes, TCP_LENGTH_PREFIX_BYTES + QDCOUNT).is_ok_and(|count| count > 1);
    if length < HEADER_BYTES || has_many_questions {
        Framing::NoMatch
    } else if TCP_LENGTH_PREFIX_BYTES + length <= bytes.len() {
        Framing::Complete { length: TCP_LENGTH_PREFIX_BYTES + length, body_length: 0 }
    } else {
        Framing::Partial
    }
}

/// A parsed DNS message.
pub struct DnsMessage<'a> {
    header: DnsHeader,
    /// The length of the whole message, even if it was truncated.
    length: usize,
    first_question: Option<DnsQuestion<'a>>,
    /// The bytes from the start of the answer section. The answers are parsed again for each field that needs them.
    answer_section: ByteReader<'a>,
    /// The high 8 bits of the 12-bit response code, from the OPT record.
    extended_rcode: u64,
}

/// The fixed header. The counts are those that the header declares, whether or not the entries are present.
struct DnsHeader {
    id: u16,
    flags: u16,
    question_count: u16,
    answer_count: u16,
    authority_count: u16,
    additional_count: u16,
}

/// An entry of the question section.
#[derive(Clone, Copy)]
struct DnsQuestion<'a> {
    /// The name as lower-case text.
    name: &'a [u8],
    qtype: u16,
    qclass: u16,
}

/// The parts of a resource record that some field needs.
struct ResourceRecord<'a> {
    record_type: u16,
    ttl: u32,
    data: &'a [u8],
}

impl<'a> DnsMessage<'a> {
    /// Parses a message, using `name_buffer` to hold the name in its first question.
    ///
    /// The header and all questions must be present. If the capture truncated the message, or the sender set the TC
    /// flag, records may be missing, and the records that are present are used.
    #[inline]
    pub fn parse(message: MessageBytes<'a>, name_buffer: &'a mut Vec<u8>) -> Option<DnsMessage<'a>> {
        let mut reader = ByteReader::new(message.bytes);
        let header = DnsHeader::read(&mut reader)?;

        let mut first_type_and_class = None;
        for _ in 0..header.question_count {
            skip_name(&mut reader)?;
            let qtype = reader.read_u16()?;
            let qclass = reader.read_u16()?;
            first_type_and_class.get_or_insert((qtype, qclass));
        }
        let mut first_question = None;
        if let Some((qtype, qclass)) = first_type_and_class {
            decompress_name(message.bytes, HEADER_BYTES, name_buffer)?;
            first_question = Some(DnsQuestion { name: name_buffer, qtype, qclass });
        }

        let answer_section = reader;
        let may_lack_records = message.is_truncated() || header.flags & TC != 0;
        let mut extended_rcode = 0;
        for _ in 0..header.record_count() {
            match ResourceRecord::read(&mut reader) {
                // An OPT record stores the extended response code in the high byte of its TTL field.
                Some(ResourceRecord { record_type: TYPE_OPT, ttl, .. }) => extended_rcode = u64::from(ttl >> 24),
                Some(_) => {}
                None if may_lack_records => break,
                None => return None,
            }
        }
        let length = message.untruncated_length.unwrap_or(message.bytes.len());
        Some(DnsMessage { header, length, first_question, answer_section, extended_rcode })
    }

    /// Appends the value of the record field with column index `field`.
    #[inline]
    pub fn push_field(&self, field: usize, column: &mut Column) {
        let header = &self.header;
        let flag = |bit: u16| Some(u64::from(header.flags & bit != 0));
        let value = match field {
            record_field::QNAME => return push_text(self.first_question.map(|question| question.name), column),
            record_field::ANSWER_IP => return address::push(self.answer_addresses().next(), column),
            record_field::ANSWER_IPS => {
                let addresses: Vec<String> = self.answer_addresses().map(|address| address.to_string()).collect();
                let list = addresses.join(",");
                return push_text((!list.is_empty()).then_some(list.as_bytes()), column);
            }
            record_field::QTYPE => self.first_question.map(|question| question.qtype.into()),
            record_field::QCLASS => self.first_question.map(|question| question.qclass.into()),
            record_field::QUERY_ID => Some(header.id.into()),
            record_field::IS_RESPONSE => flag(QR),
            record_field::OPCODE => Some((header.flags >> OPCODE_SHIFT & OPCODE_MASK).into()),
            record_field::RCODE => {
                (header.flags & QR != 0).then_some(self.extended_rcode << 4 | u64::from(header.flags & RCODE_MASK))
            }
            record_field::AUTHORITATIVE => flag(AA),
            record_field::TRUNCATED => flag(TC),
            record_field::RECURSION_DESIRED => flag(RD),
            record_field::RECURSION_AVAILABLE => flag(RA),
            record_field::DNS_FLAGS => Some(header.flags.into()),
            record_field::ANSWER_COUNT => Some(header.answer_count.into()),
            record_field::AUTHORITY_COUNT => Some(header.authority_count.into()),
            record_field::ADDITIONAL_COUNT => Some(header.additional_count.into()),
            record_field::ANSWER_TTL => self.answers().map(|record| record.ttl.into()).min(),
            // `MESSAGE_LENGTH` is the only other field of the stream.
            _ => Some(self.length as u64),
        };
        column.push(value.map_or(ScalarRef::Null, |value| ScalarRef::Inline(value as i64)));
    }

    /// The records of the answer section, as far as they are present.
    fn answers(&self) -> impl Iterator<Item = ResourceRecord<'a>> {
        let mut reader = self.answer_section;
        (0..self.header.answer_count).map_while(move |_| ResourceRecord::read(&mut reader))
    }

    /// The addresses in the A and AAAA records of the answer section.
    fn answer_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.answers()
            .filter(|record| matches!((record.record_type, record.data.len()), (TYPE_A, 4) | (TYPE_AAAA, 16)))
            .filter_map(|record| to_ip_address(record.data))
    }
}

impl DnsHeader {
    #[inline]
    fn read(reader: &mut ByteReader) -> Option<DnsHeader> {
        let bytes = reader.read_bytes(HEADER_BYTES)?;
        let field = |offset: usize| u16::from_be_bytes([bytes[offset], bytes[offset + 1]]);
        Some(DnsHeader {
            id: field(ID),
            flags: field(FLAGS),
            question_count: field(QDCOUNT),
            answer_count: field(ANCOUNT),
            authority_count: field(NSCOUNT),
            additional_count: field(ARCOUNT),
        })
    }

    /// The number of resource records in all three sections.
    #[inline]
    fn record_count(&self) -> usize {
        usize::from(self.answer_count) + usize::from(self.authority_count) + usize::from(self.additional_count)
    }
}

impl<'a> ResourceRecord<'a> {
    #[inline]
    fn read(reader: &mut ByteReader<'a>) -> Option<ResourceRecord<'a>> {
        skip_name(reader)?;
        let record_type = reader.read_u16()?;
        let _class = reader.read_bytes(2)?;
        let ttl = reader.read_u32()?;
        let data = reader.read_length_prefixed(2)?.remaining();
        Some(ResourceRecord { record_type, ttl, data })
    }
}

/// Reads past a name, which ends with an empty label or with a compression pointer. The pointer is not followed.
#[inline]
fn skip_name(reader: &mut ByteReader) -> Option<()> {
    loop {
        match reader.read_u8()? {
            0 => return Some(()),
            label_bytes @ 1..=MAX_LABEL_BYTES => reader.read_bytes(label_bytes.into())?,
            POINTER_TAG.. => return reader.read_bytes(1).map(drop),
            _ => return None,
        };
    }
}

/// Replaces the contents of `name` with the name at `offset` in the message, as lower-case text without a final dot.
/// The root name becomes `.`. Returns `None` if the name is invalid.
///
/// A compression pointer must point before the run of labels that it ends, so pointers cannot form a loop.
fn decompress_name(message: &[u8], mut offset: usize, name: &mut Vec<u8>) -> Option<()> {
    let mut pointers_followed = 0;
    let mut run_start = offset;
    name.clear();
    loop {
        match *message.get(offset)? {
            0 => break,
            label_bytes @ 1..=MAX_LABEL_BYTES => {
                let label_end = offset + 1 + usize::from(label_bytes);
                name.extend_from_slice(message.get(offset + 1..label_end)?);
                if name.len() > MAX_NAME_BYTES {
                    return None;
                }
                name.push(b'.');
                offset = label_end;
            }
            high_byte @ POINTER_TAG.. => {
                let low_byte = *message.get(offset + 1)?;
                let target = usize::from(high_byte - POINTER_TAG) << 8 | usize::from(low_byte);
                if target >= run_start || pointers_followed >= MAX_POINTERS {
                    return None;
                }
                pointers_followed += 1;
                run_start = target;
                offset = target;
            }
            _ => return None,
        }
    }
    // Remove the dot after the last label. Only the root name has no label.
    if name.pop().is_none() {
        name.push(b'.');
    }
    name.make_ascii_lowercase();
    Some(())
}
