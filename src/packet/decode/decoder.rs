//! The entry point for decoding a frame, and the general decoder, which handles every supported frame.

use super::fast_path;
use super::frame::{CaptureRecord, Frame};
use super::view::PacketView;
use crate::packet::bytes::u8_at;
use crate::packet::error::DecodeError;
use crate::packet::ip::transport::{self, TransportInfo};
use crate::packet::ip::{IpPayload, MAX_JUMBO_BYTES, ipv4, ipv6};
use crate::packet::layer;
use crate::packet::link::Encapsulation;

impl Frame {
    /// Decodes a frame and appends it to `frames`.
    ///
    /// This function does not return the frame, because the compiler would then merge the results of the two decoders
    /// on the stack. Copying the frame from there stalls the processor for longer than decoding takes. The capacity
    /// check keeps the call that grows the vector out of the fast path.
    #[inline(always)]
    pub fn decode(record: CaptureRecord, buffer: &[u8], frames: &mut Vec<Frame>) {
        match fast_path::decode(record, buffer) {
            Some(frame) if frames.len() < frames.capacity() => frames.push(frame),
            _ => Frame::decode_cold(record, buffer, frames),
        }
    }

    #[cold]
    fn decode_cold(record: CaptureRecord, buffer: &[u8], frames: &mut Vec<Frame>) {
        frames.push(Frame::decode_general(record, buffer));
    }

    /// Decodes a frame without trying the fast path.
    pub fn decode_general(record: CaptureRecord, buffer: &[u8]) -> Frame {
        let mut frame = Frame::from_record(record);
        let result = match Encapsulation::default().find_ip(record.link, frame.bytes(buffer)) {
            Ok(Some(network_offset)) => frame.decode_ip(network_offset, buffer),
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            frame.set_error(error);
        }
        frame
    }

    /// Decodes the IP header at `network_offset` in the frame, and the transport header after it.
    ///
    /// Each header is recorded as soon as it is found, so that its fields remain readable if a later header has an
    /// error.
    pub fn decode_ip(&mut self, network_offset: usize, buffer: &[u8]) -> Result<(), DecodeError> {
        let ip = self.bytes(buffer).get(network_offset..).unwrap_or_default();
        self.network_offset = u16::try_from(network_offset).map_err(|_| DecodeError::Malformed)?;
        let version = u8_at(ip, 0)? >> 4;
        let payload = match version {
            ipv4::VERSION => {
                self.layers |= layer::IPV4;
                if let Some(addresses) = ipv4::addresses(ip) {
                    self.layers |= layer::IPV4_ADDRESSES;
                    self.ipv4_addresses = addresses;
                }
                ipv4::find_payload(ip)?
            }
            ipv6::VERSION => {
                self.layers |= layer::IPV6;
                ipv6::follow_header_chain(ip)?.payload
            }
            _ => return Err(DecodeError::Malformed),
        };
        self.transport_offset = u16::try_from(network_offset + payload.offset).map_err(|_| DecodeError::Malformed)?;
        self.protocol = payload.protocol;
        self.layers |= layer::PROTOCOL;

        let packet = PacketView::new(self, buffer);
        if packet.is_length_unset() || packet.total_length() > Some(MAX_JUMBO_BYTES as i64) {
            self.layers |= layer::MERGED;
        }
        self.decode_transport(&payload, buffer)
    }

    /// Records the transport header, if the protocol is supported and the packet is not a later fragment.
    #[inline]
    fn decode_transport(&mut self, payload: &IpPayload, buffer: &[u8]) -> Result<(), DecodeError> {
        let info = TransportInfo::for_protocol(payload.protocol);
        if info.layer == 0 || payload.is_later_fragment {
            return Ok(());
        }
        let available_bytes = PacketView::new(self, buffer).ip_payload().len();
        self.transport_bytes = available_bytes.min(info.header_bytes.into()) as u8;
        if available_bytes < transport::MIN_HEADER_BYTES {
            return Err(DecodeError::Truncated);
        }
        self.layers |= info.layer;
        Ok(())
    }
}
