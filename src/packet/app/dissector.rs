//! Turns a message of any supported protocol into a row.

use super::dns::DnsMessage;
use super::http::HttpRequest;
use super::message::MessageBytes;
use super::tls::ClientHello;
use crate::packet::anomaly::Anomaly;
use crate::packet::schema::Source;
use crate::types::Column;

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
                    hello.push_field(field, &mut columns[field]);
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
