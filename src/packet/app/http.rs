//! The head of an HTTP/1 request (RFC 9112).
//!
//! It takes what servers take, such as bare line feeds and any byte in a value. A strict parser would miss the odd
//! requests that an operator most wants to see.

use memchr::{memchr, memchr_iter};

use super::{Content, Framing, push_name, push_text};
use crate::packet::schema::record_field::{CONTENT_LENGTH, HOST, METHOD, PATH, REFERER, USER_AGENT};
use crate::types::{Column, ScalarRef};

const MAX_METHOD_BYTES: usize = 20;
/// A request line that runs beyond a segment is waited for only after one of these.
const USUAL_METHODS: [&str; 9] = ["GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "CONNECT", "PATCH", "TRACE"];

#[derive(Default)]
pub struct Request<'a> {
    method: &'a [u8],
    target: &'a [u8],
    version: &'a [u8],
    headers: &'a [u8],
}

fn is_of_method(byte: &u8) -> bool {
    byte.is_ascii_uppercase() || matches!(byte, b'-' | b'_')
}

/// The whole lines, without their ends.
fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = text.split_off(..=memchr(b'\n', text)?)?;
        Some(line.strip_suffix(b"\r\n").unwrap_or(&line[..line.len() - 1]))
    })
}

/// Servers pass over empty lines before a request.
fn after_empty_lines(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| b"\r\n".contains(byte)).count()..]
}

pub fn framing(all: &[u8]) -> Framing {
    let bytes = after_empty_lines(all);
    let method = &bytes[..bytes.iter().take(MAX_METHOD_BYTES).take_while(|byte| is_of_method(byte)).count()];
    let is_usual = |usual: &&str| {
        if method.len() == bytes.len() { usual.as_bytes().starts_with(method) } else { usual.as_bytes() == method }
    };
    if method.is_empty() || bytes.get(method.len()).is_some_and(|next| *next != b' ') {
        return Framing::Other;
    } else if memchr(b'\n', bytes).is_none() {
        return if USUAL_METHODS.iter().any(is_usual) { Framing::Part } else { Framing::Other };
    }
    let Some(request) = Request::read(Content { bytes, uncut_length: None }) else { return Framing::Other };
    let blank = |end: usize| {
        [&b"\n"[..], b"\r\n"]
            .into_iter()
            .find(|line| bytes[end + 1..].starts_with(line))
            .map(|line| end + 1 + line.len())
    };
    memchr_iter(b'\n', bytes).find_map(blank).map_or(Framing::Part, |end| {
        Framing::Whole(all.len() - bytes.len() + end, request.content_length().unwrap_or(0) as usize)
    })
}

impl<'a> Request<'a> {
    /// Of one that was cut, the whole lines count.
    pub fn read(Content { bytes, .. }: Content<'a>) -> Option<Request<'a>> {
        let bytes = after_empty_lines(bytes);
        let (line, headers) = (lines(bytes).next()?, &bytes[memchr(b'\n', bytes)? + 1..]);
        let (method, rest) = line.split_at(memchr(b' ', line)?);
        let (target, version) = rest.split_at(rest.len().checked_sub(" HTTP/1.1".len())?);
        let version = version.strip_prefix(b" HTTP/").filter(|version| matches!(version, [b'1', b'.', b'0'..=b'9']))?;
        Some(Request { method, target: target.trim_ascii(), version, headers })
    }

    fn header(&self, name: &str) -> Option<&'a [u8]> {
        lines(self.headers).take_while(|line| !line.is_empty()).find_map(|line| {
            let (own, value) = line.split_at_checked(name.len())?;
            Some(value.strip_prefix(b":").filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))?.trim_ascii())
        })
    }

    fn content_length(&self) -> Option<i64> {
        str::from_utf8(self.header("content-length")?).ok()?.parse().ok().filter(|length| *length >= 0)
    }

    pub fn push(&self, field: usize, column: &mut Column) {
        let text = match (field, (field == HOST).then(|| self.header("host")).flatten()) {
            (HOST, Some(host)) if !host.is_empty() => {
                let (name, port) = host.split_at(memchr::memrchr(b':', host).unwrap_or(host.len()));
                return push_name(name, port, column);
            }
            (HOST, _) => None,
            (CONTENT_LENGTH, _) => return column.push(self.content_length().map_or(ScalarRef::Null, ScalarRef::Word)),
            (METHOD, _) => Some(self.method),
            (PATH, _) => Some(self.target),
            (USER_AGENT, _) => self.header("user-agent"),
            (REFERER, _) => self.header("referer"),
            _ => Some(self.version),
        };
        push_text(text, column);
    }
}
