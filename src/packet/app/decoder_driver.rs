//! Runs the registered [stream decoders](crate::StreamDecoder) on the packets of a burst, and keeps their states.
//!
//! As with TCP reassembly, a [`PacketSelector`] first picks out the packets without any state. The flows are divided into
//! partitions, and each partition's [`DecoderStates`] must then see its packets in capture order.

use std::collections::VecDeque;
use std::net::IpAddr;

use ahash::HashMap;

use super::classifier::FLOW_PARTITIONS;
use super::reassembled::{EvictedMessage, MessageSample, ReassembledMessages};
use crate::extension::{
    DecodeError, DecoderDefinition, DecoderState, Packet, RowWriter, SchemaField, Selection, Transport,
};
use crate::packet::anomaly::{Anomaly, AnomalyCounters};
use crate::packet::decode::{Frames, PacketView, Ports};
use crate::packet::ip::dual_stack;
use crate::packet::ip::transport::{tcp, udp};
use crate::packet::layer;
use crate::packet::schema::Source;
use crate::types::time::SECOND;
use crate::types::{hash, keep_if};

const STATE_TIMEOUT_NS: i64 = 30 * SECOND;

/// The estimated memory of a state's entries in the map and in the queue.
const STATE_OVERHEAD_BYTES: usize = 256;

/// A decoder whose stream the plan reads.
pub struct ActiveDecoder {
    pub definition: &'static DecoderDefinition,
    /// The fields that the plan reads, in the order of the schema.
    pub fields: Vec<&'static SchemaField>,
}

/// A packet that a decoder has selected.
#[derive(Clone, Copy)]
pub struct SelectedPacket {
    /// The index of the frame.
    pub row: u32,
    /// An index into [`PacketSelector::decoders`].
    decoder: usize,
    message_id: Option<u64>,
    sample_hash: u64,
}

fn read_packet<'a>(view: PacketView<'_, 'a>) -> Option<Packet<'a>> {
    let ports = view.ports(layer::TCP | layer::UDP)?;
    let payload = view.payload().filter(|payload| !payload.is_empty())?;
    Some(Packet {
        source_port: ports.source,
        destination_port: ports.destination,
        sequence_number: view.transport_field::<4>(layer::TCP, tcp::SEQUENCE_NUMBER).unwrap_or(0) as u32,
        payload,
        is_truncated: view.payload_length()? > payload.len() as i64
            || view.fragment().is_some_and(|fragment| fragment.more_fragments),
    })
}

/// Finds the packets of a burst that the decoders want.
pub struct PacketSelector {
    pub decoders: Vec<ActiveDecoder>,
    hash_state: u64,
    rows: Vec<u32>,
    /// The selected packets of the latest burst in each partition, in capture order.
    pub partitions: [Vec<SelectedPacket>; FLOW_PARTITIONS],
}

impl PacketSelector {
    pub fn new(decoders: Vec<ActiveDecoder>, seed: u64) -> PacketSelector {
        PacketSelector {
            decoders,
            hash_state: hash::initial_state(seed),
            rows: Vec::new(),
            partitions: Default::default(),
        }
    }

    pub fn select(&mut self, frames: Frames) {
        self.partitions.iter_mut().for_each(Vec::clear);
        for (decoder, &ActiveDecoder { definition, .. }) in self.decoders.iter().enumerate() {
            find_candidates(frames, definition, &mut self.rows);
            for &row in &self.rows {
                let view = frames.view(row);
                let Some(packet) = read_packet(view) else { continue };
                let message_id = match definition.decoder.select(&packet) {
                    Selection::Skip => continue,
                    Selection::Packet => None,
                    Selection::Message(id) => Some(id),
                };

                let ports = u64::from(packet.source_port) << 16 | u64::from(packet.destination_port);
                let flow_hash = [dual_stack::SOURCE_ADDRESS, dual_stack::DESTINATION_ADDRESS]
                    .into_iter()
                    .filter_map(|offsets| view.address_bytes(offsets))
                    .fold(hash::mix(self.hash_state, ports), hash::mix_bytes);
                let sample_hash = hash::finish(hash::mix(flow_hash, message_id.unwrap_or(view.frame.time as u64)));
                let selected = SelectedPacket { row, decoder, message_id, sample_hash };
                self.partitions[flow_hash as usize % FLOW_PARTITIONS].push(selected);
            }
        }
        self.partitions.iter_mut().for_each(|packets| packets.sort_by_key(|packet| packet.row));
    }
}

/// Replaces `rows` with the frames that have the decoder's transport protocol, and whose payload may have an allowed first
/// byte. This visits every frame, so it does not branch on a frame's contents.
fn find_candidates(frames: Frames, definition: &DecoderDefinition, rows: &mut Vec<u32>) {
    let is_tcp = definition.schema.transport == Transport::Tcp;
    let layers = if is_tcp { layer::TCP } else { layer::UDP };
    rows.clear();
    rows.extend(0..frames.list.len() as u32);
    keep_if(rows, |row| frames.view(row).has(layers));
    keep_if(rows, |row| {
        let view = frames.view(row);
        let byte_at =
            |offset| view.buffer_bytes(usize::from(view.frame.transport_offset) + offset).map_or(0, |&[byte]| byte);
        let header_bytes = if is_tcp { usize::from(byte_at(tcp::DATA_OFFSET) >> 4) * 4 } else { udp::HEADER_BYTES };
        definition.schema.first_bytes[usize::from(byte_at(header_bytes))]
    });
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StateKey {
    /// The address of the decoder's definition, which stays the same after a reload.
    decoder: usize,
    addresses: [IpAddr; 2],
    ports: Ports,
    message_id: u64,
}

struct StoredState {
    definition: &'static DecoderDefinition,
    state: DecoderState,
    /// Whether a packet of the message was shed. The weights of the other messages then stand for this one.
    was_shed: bool,
    last_packet_ns: i64,
}

impl StoredState {
    fn bytes(&self) -> usize {
        STATE_OVERHEAD_BYTES + self.definition.decoder.state_bytes(&self.state)
    }

    /// Drops the state. If it holds part of a message, counts the message and returns its source.
    fn abandon(self, anomalies: &mut AnomalyCounters) -> Option<Source> {
        let is_lost = !self.was_shed && self.definition.decoder.is_pending(&self.state);
        let source = is_lost.then_some(Source::Decoder(self.definition))?;
        anomalies.add(source, Anomaly::Incomplete, 1);
        Some(source)
    }
}

/// The states of all decoders for one partition of the flows.
#[derive(Default)]
pub struct DecoderStates {
    max_bytes: usize,
    bytes: usize,
    states: HashMap<StateKey, StoredState>,
    /// The key and the expiry time of each state, oldest first. A state that has had further packets is queued again.
    queue: VecDeque<(StateKey, i64)>,
    encoded_row: Vec<u8>,
}

impl DecoderStates {
    pub fn new(max_bytes: usize) -> DecoderStates {
        DecoderStates { max_bytes, ..DecoderStates::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Decodes the packets that are in `sample`, and appends their rows to `messages`.
    pub fn process(
        &mut self,
        frames: &Frames,
        decoders: &[ActiveDecoder],
        packets: &[SelectedPacket],
        sample: &MessageSample,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        for &SelectedPacket { row, decoder, message_id, sample_hash } in packets {
            let ActiveDecoder { definition, ref fields } = decoders[decoder];
            let source = Source::Decoder(definition);
            let weight = sample.weights.iter().find(|(wanted, _)| *wanted == source).map_or(1, |(_, weight)| *weight);
            let view = frames.view(row);
            let (Some(packet), Some(addresses)) = (read_packet(view), view.frame.addresses(view.buffer)) else {
                continue;
            };
            let ports = Ports { source: packet.source_port, destination: packet.destination_port };
            let decoder = std::ptr::from_ref(definition).addr();
            let key = message_id.map(|message_id| StateKey { decoder, addresses, ports, message_id });
            if !hash::sample_predicate(weight)(sample_hash) {
                // The sampling rate can fall in the middle of a message.
                if let Some(stored) = key.and_then(|key| self.states.get_mut(&key)) {
                    stored.was_shed = true;
                }
                continue;
            }
            self.remove_old_states(row, view.frame.time, messages, anomalies);

            let existing = key.and_then(|key| self.states.remove(&key));
            self.bytes -= existing.as_ref().map_or(0, StoredState::bytes);
            let is_new = existing.is_none();
            let mut stored = existing.unwrap_or_else(|| StoredState {
                definition,
                state: definition.decoder.new_state(),
                was_shed: false,
                last_packet_ns: 0,
            });

            stored.last_packet_ns = view.frame.time;

            let mut on_row = |encoded: &[u8]| messages.push(source, row, sample_hash, encoded, false);
            let mut rows = RowWriter::new(fields, &mut self.encoded_row, &mut on_row);
            let result = definition.decoder.decode(&mut stored.state, &packet, &mut rows);
            match result {
                Ok(()) => {}
                Err(DecodeError::Malformed) => anomalies.add(source, Anomaly::Malformed, 1),
                Err(DecodeError::Incomplete) => anomalies.add(source, Anomaly::Incomplete, 1),
            }

            // A flood of invalid packets must not displace the states of real messages.
            if let Some(key) = key.filter(|_| !is_new || result.is_ok()) {
                self.queue.extend(is_new.then_some((key, view.frame.time + STATE_TIMEOUT_NS)));
                self.bytes += stored.bytes();
                self.states.insert(key, stored);
            }
        }
    }

    /// Removes states, oldest first, until the memory limit is met and the oldest has not expired.
    fn remove_old_states(
        &mut self,
        row: u32,
        now_ns: i64,
        messages: &mut ReassembledMessages,
        anomalies: &mut AnomalyCounters,
    ) {
        while let Some((key, deadline_ns)) =
            self.queue.pop_front_if(|(_, deadline_ns)| *deadline_ns < now_ns || self.bytes > self.max_bytes)
        {
            let extended_ns =
                self.states.get(&key).map_or(deadline_ns, |stored| stored.last_packet_ns + STATE_TIMEOUT_NS);
            if extended_ns > deadline_ns {
                self.queue.push_back((key, extended_ns));
                continue;
            }
            let Some(stored) = self.states.remove(&key) else { continue };
            self.bytes -= stored.bytes();
            if let Some(source) = stored.abandon(anomalies).filter(|_| deadline_ns >= now_ns) {
                messages.evictions.push(EvictedMessage { source: Some(source), row, deadline_ns });
            }
        }
    }

    /// Counts every message that is still unfinished at the end of the input as incomplete.
    pub fn finish(&mut self, anomalies: &mut AnomalyCounters) {
        for (_, stored) in std::mem::replace(self, DecoderStates::new(self.max_bytes)).states {
            stored.abandon(anomalies);
        }
    }
}
