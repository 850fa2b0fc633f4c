//! The interface of a stream decoder, which turns the payloads of TCP or UDP packets into the rows of a stream.

use std::any::Any;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Once;

use tracing::warn;

use super::signature::Provider;
use super::value::{DataType, Value};

/// Decodes the packets of one protocol.
///
/// The engine calls [`select`](Self::select) for each packet that has a payload, sheds some of the selected packets under
/// overload, and passes the others to [`decode`](Self::decode). Neither method is called unless a query reads the stream.
/// Payloads are untrusted, and must never cause a panic.
pub trait StreamDecoder: Send + Sync + 'static {
    /// What the decoder remembers between the packets of one [`Selection::Message`]. Use `()` if it needs nothing.
    type State: Default + Send + 'static;

    /// Decides whether a packet belongs to the protocol. This work is not shed, so it must be cheap.
    fn select(&self, packet: &Packet) -> Selection;

    /// Writes the rows that a packet completes. An error is counted in the stream's statistics, and keeps the rows that
    /// were written before it.
    fn decode(&self, state: &mut Self::State, packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError>;

    /// Returns whether the state holds part of a message. The engine counts such a state as incomplete when it expires,
    /// and marks the results as lower bounds if it has to drop the state for lack of memory.
    fn is_pending(_state: &Self::State) -> bool {
        false
    }

    /// Returns the heap memory that the state owns, which counts towards `--memory`.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

/// How a packet is to be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// The packet does not belong to the protocol.
    Skip,
    /// The packet is decoded on its own, with a new state.
    Packet,
    /// The packet shares a state with the other packets that have the same addresses, ports, direction and this id. They
    /// are decoded in capture order, and are shed together. The state expires after 30 to 60 seconds without a packet.
    Message(u64),
}

/// Why a packet yields no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    #[error("the message is malformed")]
    Malformed,
    #[error("a part of the message was lost or not captured")]
    Incomplete,
}

/// A TCP segment or a UDP datagram.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Packet<'a> {
    pub source_port: u16,
    pub destination_port: u16,
    /// The TCP sequence number, or 0 for UDP.
    pub sequence_number: u32,
    /// The captured bytes after the transport header. There is at least one.
    pub payload: &'a [u8],
    /// Whether the snap length or IP fragmentation has removed the end of the payload.
    pub is_truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    Tcp,
    Udp,
}

/// The name and the fields of a decoder's stream.
///
/// The stream also has the time, the addresses, the ports and the other fields that `DNS` takes from its packet.
#[must_use]
pub struct StreamSchema {
    pub(crate) name: &'static str,
    pub(crate) transport: Transport,
    pub(crate) description: &'static str,
    pub(crate) fields: Vec<SchemaField>,
    /// For each value of a payload's first byte, whether the packet is offered to the decoder.
    pub(crate) first_bytes: [bool; 256],
}

pub(crate) struct SchemaField {
    pub name: &'static str,
    pub ty: DataType,
    pub description: &'static str,
}

impl StreamSchema {
    pub fn new(name: &'static str, transport: Transport) -> StreamSchema {
        StreamSchema { name, transport, description: "", fields: Vec::new(), first_bytes: [true; 256] }
    }

    /// Appends a field.
    pub fn field(mut self, name: &'static str, ty: DataType, description: &'static str) -> StreamSchema {
        self.fields.push(SchemaField { name, ty, description });
        self
    }

    /// Sets the text that `wireql fields` and the console show.
    pub fn description(self, description: &'static str) -> StreamSchema {
        StreamSchema { description, ..self }
    }

    /// Offers the decoder only the payloads whose first byte passes `is_possible`. This test is much cheaper than a call
    /// of [`StreamDecoder::select`].
    pub fn first_byte(self, is_possible: impl Fn(u8) -> bool) -> StreamSchema {
        StreamSchema { first_bytes: std::array::from_fn(|byte| is_possible(byte as u8)), ..self }
    }
}

/// Receives the rows of a decoder.
pub struct RowWriter<'a> {
    /// The fields that some query reads.
    fields: &'a [&'a SchemaField],
    /// Receives the encoded values of each row.
    on_row: &'a mut dyn FnMut(&[u8]),
    encoded: &'a mut Vec<u8>,
}

impl<'a> RowWriter<'a> {
    pub(crate) fn new(
        fields: &'a [&'a SchemaField],
        encoded: &'a mut Vec<u8>,
        on_row: &'a mut dyn FnMut(&[u8]),
    ) -> RowWriter<'a> {
        RowWriter { fields, on_row, encoded }
    }

    /// Writes one row. `value_of` is called with the name of each field that a query reads, so the other fields cost
    /// nothing. If a value has the wrong type, no row is written and the error is [`DecodeError::Malformed`].
    pub fn push<'v>(&mut self, mut value_of: impl FnMut(&str) -> Value<'v>) -> Result<(), DecodeError> {
        self.encoded.clear();
        for field in self.fields {
            let value = value_of(field.name);
            if !value.fits(field.ty.to_type()) {
                static TYPE_WARNING: Once = Once::new();
                TYPE_WARNING.call_once(|| {
                    warn!(
                        "the decoder must give the field {} the type {}, so its rows are skipped",
                        field.name, field.ty
                    );
                });
                return Err(DecodeError::Malformed);
            }
            value.with_scalar(|scalar| scalar.encode(self.encoded));
        }
        (self.on_row)(self.encoded);
        Ok(())
    }
}

/// The state of any decoder.
pub(crate) type DecoderState = Box<dyn Any + Send>;

/// A [`StreamDecoder`] without its state's type.
pub(crate) trait DynDecoder: Send + Sync {
    fn select(&self, packet: &Packet) -> Selection;
    fn new_state(&self) -> DecoderState;
    fn decode(&self, state: &mut DecoderState, packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError>;
    fn is_pending(&self, state: &DecoderState) -> bool;
    fn state_bytes(&self, state: &DecoderState) -> usize;
}

impl<D: StreamDecoder> DynDecoder for D {
    fn select(&self, packet: &Packet) -> Selection {
        StreamDecoder::select(self, packet)
    }

    fn new_state(&self) -> DecoderState {
        Box::new(D::State::default())
    }

    fn decode(&self, state: &mut DecoderState, packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError> {
        state.downcast_mut().map_or(Ok(()), |state| StreamDecoder::decode(self, state, packet, rows))
    }

    fn is_pending(&self, state: &DecoderState) -> bool {
        state.downcast_ref().is_some_and(<D as StreamDecoder>::is_pending)
    }

    fn state_bytes(&self, state: &DecoderState) -> usize {
        size_of::<D::State>() + state.downcast_ref().map_or(0, D::heap_bytes)
    }
}

/// A registered decoder. Definitions are compared by their provider and their name.
pub(crate) struct DecoderDefinition {
    pub schema: StreamSchema,
    pub provider: Provider,
    pub decoder: Box<dyn DynDecoder>,
}

impl Ord for DecoderDefinition {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.provider, self.schema.name).cmp(&(other.provider, other.schema.name))
    }
}

impl PartialOrd for DecoderDefinition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DecoderDefinition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.cmp(other).is_eq()
    }
}

impl Eq for DecoderDefinition {}

impl fmt::Debug for DecoderDefinition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.schema.name)
    }
}
