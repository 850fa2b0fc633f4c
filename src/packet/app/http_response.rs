//! The stream `HTTP_RESPONSE`, which has a row for the status line of each HTTP/1 response (RFC 9112).

use super::http::{content_length, find_end_of_head};
use crate::extension::{
    DataType, DecodeError, Packet, RowWriter, Selection, StreamDecoder, StreamSchema, Transport, Value,
};

const STATUS_LINE_START: &[u8] = b"HTTP/1.";

pub struct HttpResponseDecoder;

impl HttpResponseDecoder {
    pub fn schema() -> StreamSchema {
        StreamSchema::new("HTTP_RESPONSE", Transport::Tcp)
            .description("HTTP/1 responses, on any port; srcIP is the server")
            .first_byte(|byte| byte == STATUS_LINE_START[0])
            .field("status", DataType::Integer, "The status code, such as 404")
            .field("version", DataType::String, "The HTTP version: '1.0' or '1.1'")
    }
}

/// Returns the version and the status code of the response at the start of `bytes`.
fn parse_status_line(bytes: &[u8]) -> Result<(&[u8], i64), DecodeError> {
    let (start, rest) = bytes.split_first_chunk::<12>().ok_or(DecodeError::Incomplete)?;
    let (version, digits) = (&start[5..8], &start[9..]);
    let is_valid = version[2].is_ascii_digit()
        && start[8] == b' '
        && digits.iter().all(u8::is_ascii_digit)
        && rest.first().is_none_or(u8::is_ascii_whitespace);
    let status = digits.iter().fold(0, |status, digit| status * 10 + i64::from(digit & 0x0f));
    if is_valid { Ok((version, status)) } else { Err(DecodeError::Malformed) }
}

/// Returns the bytes after the response at the start of `bytes`, if the response ends within them.
fn skip_response(bytes: &[u8]) -> Option<&[u8]> {
    let (head, rest) = bytes.split_at(find_end_of_head(bytes)?);
    // The responses to HEAD, and those with the status 1xx, 204 or 304, have no body whatever their headers say.
    if rest.starts_with(STATUS_LINE_START) {
        return Some(rest);
    }
    match content_length(head) {
        Some(length) => rest.get(length as usize..),
        // A chunked body ends with a chunk of length 0.
        None => rest.get(memchr::memmem::find(rest, b"0\r\n\r\nHTTP/1.")? + b"0\r\n\r\n".len()..),
    }
}

impl StreamDecoder for HttpResponseDecoder {
    /// The number of responses that have been reported from the segments with this sequence number. A retransmission
    /// does not report them again.
    type State = usize;

    fn select(&self, packet: &Packet) -> Selection {
        if packet.payload.starts_with(STATUS_LINE_START) {
            Selection::Message(packet.sequence_number.into())
        } else {
            Selection::Skip
        }
    }

    fn decode(&self, reported: &mut usize, packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError> {
        let responses = std::iter::successors(Some(packet.payload), |bytes| skip_response(bytes))
            .take_while(|bytes| bytes.starts_with(STATUS_LINE_START));
        for response in responses.skip(*reported) {
            let (version, status) = parse_status_line(response)?;
            rows.push(|field| if field == "status" { Value::Integer(status) } else { Value::String(version.into()) })?;
            *reported += 1;
        }
        Ok(())
    }
}
