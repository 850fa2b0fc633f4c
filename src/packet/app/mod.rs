//! The messages inside packets that have streams of their own: DNS, TLS's ClientHello and HTTP's request.

mod dns;
mod http;
mod reassembly;
mod tls;

pub use reassembly::{Messages, Reassembler};

use super::anomaly::Anomaly;
use super::decode::{Frames, Packet, layer};
use super::ip::transport;
use super::schema::Source;
use crate::types::{Column, ScalarRef};

/// How some bytes of a TCP stream begin.
#[derive(Debug, PartialEq, Eq)]
enum Framing {
    /// With no message of this kind.
    Other,
    /// With what may be the start of one.
    Part,
    /// With one of so many bytes, after which so many more are not a message.
    Whole(usize, usize),
}

/// A message's bytes, and its length if they are not all of it.
#[derive(Clone, Copy)]
pub struct Content<'a> {
    pub bytes: &'a [u8],
    pub uncut_length: Option<usize>,
}

/// Makes rows of messages.
#[derive(Default)]
pub struct Dissector {
    scratch: Vec<u8>,
}

impl Dissector {
    /// Adds a message's value to each of these columns, or else to none.
    #[inline]
    pub fn dissect(
        &mut self,
        source: Source,
        content: Content,
        wanted: &[usize],
        columns: &mut [Column],
    ) -> Result<(), Anomaly> {
        let scratch = &mut self.scratch;
        let dissected = match source {
            Source::Dns => {
                dns::Dns::read(content, scratch).map(|own| wanted.iter().for_each(|&at| own.push(at, &mut columns[at])))
            }
            Source::Tls => tls::Hello::read(content, scratch)
                .map(|own| wanted.iter().for_each(|&at| own.push(at, &mut columns[at]))),
            _ => http::Request::read(content).map(|own| wanted.iter().for_each(|&at| own.push(at, &mut columns[at]))),
        };
        dissected.ok_or(if content.uncut_length.is_some() { Anomaly::Incomplete } else { Anomaly::Malformed })
    }
}

/// The DNS message of a frame, if it is a UDP datagram on one of that protocol's ports.
#[inline]
pub fn dns_datagram<'a>(frames: &Frames<'a>, row: u32) -> Option<Content<'a>> {
    let packet = Packet { frame: &frames.list[row as usize], buffer: frames.buffer };
    transport::ports(packet, layer::UDP).filter(|ports| ports.iter().any(|port| dns::PORTS.contains(port)))?;
    // A first fragment has only a part of what UDP's own length covers.
    let length = usize::try_from(packet.transport_number::<2>(layer::UDP, transport::UDP_LENGTH)? - 8).ok();
    let bytes = transport::payload(packet)?;
    let length = length.unwrap_or(bytes.len());
    Some(Content { bytes: &bytes[..length.min(bytes.len())], uncut_length: (bytes.len() < length).then_some(length) })
}

fn push_text(text: Option<&[u8]>, column: &mut Column) {
    column.push(text.map_or(ScalarRef::Null, ScalarRef::Long));
}

/// Adds a host's name in lower case and with no final dot, and then `rest` as it is.
fn push_name(name: &[u8], rest: &[u8], column: &mut Column) {
    let (name, first) = (name.strip_suffix(b".").filter(|name| !name.is_empty()).unwrap_or(name), column.heap.len());
    if rest.is_empty() {
        column.push(ScalarRef::Long(name))
    } else {
        column.push(ScalarRef::Long(&[name, rest].concat()))
    }
    column.heap[first..].make_ascii_lowercase();
}
