//! The request line and headers of an HTTP/1 request (RFC 9112).
//!
//! The parser accepts what real servers accept, such as lines that end in a bare line feed, and any byte in a header's
//! value. A strict parser would miss the unusual requests that are of most interest to an operator.

use memchr::{memchr, memchr_iter, memrchr};

use super::message::Framing;
use super::text::{push_host_name, push_text};
use crate::packet::schema::record_field;
use crate::types::{Column, ScalarRef};

const MAX_METHOD_BYTES: usize = 20;
/// A complete request line may have any method. An incomplete line is buffered only if it has one of these methods,
/// because many other payloads also begin with capital letters.
const COMMON_METHODS: [&str; 9] = ["GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "CONNECT", "PATCH", "TRACE"];

/// Whether a request, with any empty lines before it, can have this byte at `position`, which is 0 or 1.
pub fn allows_leading_byte(position: usize, byte: u8) -> bool {
    is_method_byte(byte) || matches!(byte, b'\r' | b'\n') || (position > 0 && byte == b' ')
}

/// Looks for the head of a request at the start of some bytes of a TCP stream. The head ends with an empty line.
pub fn framing(stream: &[u8]) -> Framing {
    let bytes = skip_empty_lines(stream);
    let method_bytes = bytes.iter().take(MAX_METHOD_BYTES).take_while(|&&byte| is_method_byte(byte)).count();
    let (method, after_method) = bytes.split_at(method_bytes);
    if method.is_empty() || after_method.first().is_some_and(|&byte| byte != b' ') {
        return Framing::NoMatch;
    }

    let has_complete_line = memchr(b'\n', bytes).is_some();
    if !has_complete_line {
        // If nothing follows the method, the method itself may be incomplete.
        let is_common = COMMON_METHODS.iter().any(|common| {
            if after_method.is_empty() { common.as_bytes().starts_with(method) } else { common.as_bytes() == method }
        });
        return if is_common { Framing::Partial } else { Framing::NoMatch };
    }

    let Some(request) = HttpRequest::parse(bytes) else { return Framing::NoMatch };
    let Some(head_bytes) = find_end_of_head(bytes) else { return Framing::Partial };
    let skipped_bytes = stream.len() - bytes.len();
    Framing::Complete {
        length: skipped_bytes + head_bytes,
        body_length: content_length(request.headers).unwrap_or(0) as usize,
    }
}

/// A request whose request line has been parsed. Each header is searched for when a field needs it.
pub struct HttpRequest<'a> {
    method: &'a [u8],
    target: &'a [u8],
    /// The version without `HTTP/`, such as `1.1`.
    version: &'a [u8],
    /// All bytes after the request line.
    headers: &'a [u8],
}

impl<'a> HttpRequest<'a> {
    /// Parses a request. Only the request line must be complete. In a truncated request, the complete headers are used.
    pub fn parse(bytes: &'a [u8]) -> Option<HttpRequest<'a>> {
        let bytes = skip_empty_lines(bytes);
        let request_line = complete_lines(bytes).next()?;
        let headers = &bytes[memchr(b'\n', bytes)? + 1..];

        // The version is taken from the end of the line, so that the target can contain spaces.
        let (method, after_method) = request_line.split_at(memchr(b' ', request_line)?);
        let (target, version) = after_method.split_at(after_method.len().checked_sub(" HTTP/1.1".len())?);
        let version = version.strip_prefix(b" HTTP/").filter(|version| matches!(version, [b'1', b'.', b'0'..=b'9']))?;
        Some(HttpRequest { method, target: target.trim_ascii(), version, headers })
    }

    /// Appends the value of the record field with column index `field`.
    pub fn push_field(&self, field: usize, column: &mut Column) {
        match field {
            record_field::METHOD => push_text(Some(self.method), column),
            record_field::HOST => self.push_host(column),
            record_field::PATH => push_text(Some(self.target), column),
            record_field::USER_AGENT => push_text(self.header("user-agent"), column),
            record_field::REFERER => push_text(self.header("referer"), column),
            record_field::CONTENT_LENGTH => {
                column.push(content_length(self.headers).map_or(ScalarRef::Null, ScalarRef::Inline))
            }
            // `HTTP_VERSION` is the only other field of the stream.
            _ => push_text(Some(self.version), column),
        }
    }

    /// Appends the Host header, or NULL if the header is missing or empty.
    fn push_host(&self, column: &mut Column) {
        match self.header("host") {
            Some(host) if !host.is_empty() => {
                // The port is split off so that a final dot is also removed from `example.com.:8080`.
                let (name, port) = host.split_at(memrchr(b':', host).unwrap_or(host.len()));
                push_host_name(name, port, column);
            }
            _ => push_text(None, column),
        }
    }

    fn header(&self, name: &str) -> Option<&'a [u8]> {
        find_header(self.headers, name)
    }
}

/// The value of the first header with the given name, ignoring case. Surrounding white space is removed.
fn find_header<'a>(headers: &'a [u8], name: &str) -> Option<&'a [u8]> {
    complete_lines(headers).take_while(|line| !line.is_empty()).find_map(|line| {
        let (line_name, after_name) = line.split_at_checked(name.len())?;
        let value = after_name.strip_prefix(b":")?;
        line_name.eq_ignore_ascii_case(name.as_bytes()).then(|| value.trim_ascii())
    })
}

/// The Content-Length header, if it is a non-negative integer.
pub fn content_length(headers: &[u8]) -> Option<i64> {
    let text = str::from_utf8(find_header(headers, "content-length")?).ok()?;
    text.parse().ok().filter(|&length| length >= 0)
}

fn is_method_byte(byte: u8) -> bool {
    byte.is_ascii_uppercase() || matches!(byte, b'-' | b'_')
}

/// Removes any empty lines before a request, which servers ignore.
fn skip_empty_lines(bytes: &[u8]) -> &[u8] {
    let line_end_bytes = bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    &bytes[line_end_bytes..]
}

/// The lines that end in LF or CRLF, without those endings. An unfinished last line is omitted.
fn complete_lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = text.split_off(..=memchr(b'\n', text)?)?;
        Some(line.strip_suffix(b"\r\n").unwrap_or(&line[..line.len() - 1]))
    })
}

/// The offset just after the first empty line, which ends a message's headers.
pub fn find_end_of_head(bytes: &[u8]) -> Option<usize> {
    memchr_iter(b'\n', bytes).find_map(|line_feed| {
        let next_line = line_feed + 1;
        match bytes[next_line..] {
            [b'\n', ..] => Some(next_line + 1),
            [b'\r', b'\n', ..] => Some(next_line + 2),
            _ => None,
        }
    })
}
