//! Turns a message of any supported protocol into a row.

use super::dns::DnsMessage;
use super::http::HttpRequest;
use super::ja4::ja4;
use super::message::MessageBytes;
use super::text::push_text;
use super::tls::ClientHello;
use crate::packet::anomaly::Anomaly;
use crate::packet::schema::{Source, record_field};
use crate::types::{Column, ScalarRef};

/// Parses messages and appends their fields to columns.
#[derive(Default)]
pub struct Dissector {
    /// Reused for each message, to hold a decompressed DNS name or a ClientHello that was joined from TLS records.
    scratch: Vec<u8>,
}

impl Dissector {
    /// Parses a message, and appends one value to each column whose index is in `fields`.
    ///
    /// If the message cannot be parsed, no column is changed, and the error is the anomaly to count.
    #[inline]
    pub fn dissect(
        &mut self,
        source: Source,
        message: MessageBytes,
        fields: &[usize],
        columns: &mut [Column],
    ) -> Result<(), Anomaly> {
        let anomaly = if message.is_truncated() { Anomaly::Incomplete } else { Anomaly::Malformed };
        match source {
            Source::Dns => {
                let dns = DnsMessage::parse(message, &mut self.scratch).ok_or(anomaly)?;
                for &field in fields {
                    dns.push_field(field, &mut columns[field]);
                }
            }
            Source::Tls => {
                let hello = ClientHello::parse(message, &mut self.scratch).ok_or(anomaly)?;
                for &field in fields {
                    match field {
                        record_field::JA4 => {
                            push_text(ja4(&hello, 't').as_ref().map(String::as_bytes), &mut columns[field])
                        }
                        _ => hello.push_field(field, &mut columns[field]),
                    }
                }
            }
            // The decoder has encoded the value of each of `fields`.
            Source::Decoder(_) => {
                for (&field, value) in fields.iter().zip(ScalarRef::decode_all(message.bytes)) {
                    columns[field].push(value);
                }
            }
            // `Source::Http` is the only other source that has messages.
            _ => {
                let request = HttpRequest::parse(message.bytes).ok_or(anomaly)?;
                for &field in fields {
                    request.push_field(field, &mut columns[field]);
                }
            }
        }
        Ok(())
    }
}
