//! Finds messages in TCP segments, and holds those that span several until they are whole.
//!
//! It follows no connection. A segment that begins like a message starts one, so a missed SYN costs nothing, and a
//! bulk transfer costs no state. It must see each direction's packets in order, and then gives the same
//! messages however they are batched.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;

use ahash::HashMap;

use super::{Content, Framing, dns, http, tls};
use crate::packet::anomaly::{Anomaly, AnomalyCounters};
use crate::packet::byte_reader;
use crate::packet::decode::{Frames, Packet, layer};
use crate::packet::ip::{ipv4, ipv6, transport};
use crate::packet::schema::Source;
use crate::types::hash;
use crate::types::time::SECOND;

/// The longest DNS message, with its length. Anything longer is read as far as this.
const MAX_MESSAGE_BYTES: usize = 65_537;
const MAX_HELD_BYTES: usize = 32 << 20;
/// What one unfinished message is taken to cost beside its bytes.
const ENTRY_BYTES: usize = 256;
/// The runs of bytes that may wait beyond a gap, and the most segments that a message may come in.
const MAX_ISLANDS: usize = 16;
const MAX_SEGMENTS: usize = 512;
const PATIENCE_NS: i64 = 30 * SECOND;
/// The slots of the two tables that forget: of connections that have just opened, and of messages just seen.
const SLOTS: usize = 1 << 16;
/// With fewer bytes, a segment that is not the first of its connection is too like many others to start a message.
const MIN_TELLING_BYTES: usize = 4;

pub struct Message {
    pub source: Source,
    /// The frame that completed it.
    pub row: u32,
    bytes: Range<usize>,
    uncut_length: Option<usize>,
}

/// In the order of their frames.
#[derive(Default)]
pub struct Messages {
    pub list: Vec<Message>,
    heap: Vec<u8>,
}

impl Messages {
    pub fn clear(&mut self) {
        self.list.clear();
        self.heap.clear();
    }

    pub fn content(&self, message: &Message) -> Content<'_> {
        Content { bytes: &self.heap[message.bytes.clone()], uncut_length: message.uncut_length }
    }

    fn add(&mut self, source: Source, row: u32, bytes: &[u8], is_cut: bool) {
        let (first, framed) = (self.heap.len(), if source == Source::Dns { bytes.len().min(2) } else { 0 });
        self.heap.extend_from_slice(&bytes[framed..]);
        let uncut_length = is_cut.then(|| byte_reader::number(&bytes[..framed]) as usize);
        self.list.push(Message { source, row, bytes: first..self.heap.len(), uncut_length });
    }
}

type Key = ([IpAddr; 2], [u16; 2]);

struct StreamBuffer {
    /// What it looks like, once its first bytes have come.
    source: Option<Source>,
    /// The sequence number of the first byte.
    base: u32,
    bytes: Vec<u8>,
    /// The bytes that have come: all before `solid`, and these runs beyond.
    solid: usize,
    islands: Vec<Range<usize>>,
    segments: usize,
    began: i64,
    number: u64,
}

#[derive(Clone, Copy)]
struct Segment<'a> {
    row: u32,
    time: i64,
    /// The hash of its key.
    flow: u64,
    is_dns: bool,
    sequence: u32,
    payload: &'a [u8],
    /// The capture lacks the end of it.
    is_cut: bool,
}

#[derive(Default)]
pub struct Reassembler {
    /// The kinds of message to look for.
    pub wanted: Vec<Source>,
    start: u64,
    unfinished: HashMap<Key, StreamBuffer>,
    /// In the order in which they began, with their numbers. Some may have been finished since.
    order: VecDeque<(Key, u64)>,
    begun: u64,
    held_bytes: usize,
    /// A flow's hash with its first sequence number, and a message's with its time.
    opened: Vec<(u64, u32)>,
    seen: Vec<(u64, i64)>,
}

impl Reassembler {
    pub fn new(seed: u64) -> Reassembler {
        Reassembler { start: hash::start(seed), ..Reassembler::default() }
    }

    pub fn take(&mut self, frames: &Frames, out: &mut Messages, mishaps: &mut AnomalyCounters) {
        self.opened.resize(SLOTS, (0, 0));
        self.seen.resize(SLOTS, (0, 0));
        for (row, frame) in frames.list.iter().enumerate().filter(|(_, frame)| frame.layers & layer::TCP != 0) {
            self.take_packet(Packet { frame, buffer: frames.buffer }, row as u32, out, mishaps);
        }
    }

    /// Counts the messages that the end of the input has left unfinished.
    pub fn finish(&mut self, mishaps: &mut AnomalyCounters) {
        self.unfinished.drain().for_each(|(_, left)| left.give_up(mishaps));
    }

    #[inline]
    fn take_packet(
        &mut self,
        packet: Packet,
        row: u32,
        out: &mut Messages,
        mishaps: &mut AnomalyCounters,
    ) -> Option<()> {
        let ports = transport::ports(packet, layer::TCP)?;
        let is_dns = ports.contains(&dns::PORT) && self.wanted.contains(&Source::Dns);
        (is_dns || self.wanted != [Source::Dns]).then_some(())?;
        let is_syn =
            packet.transport_number::<1>(layer::TCP, transport::CONTROL_BITS)? & i64::from(transport::flag::SYN) != 0;
        let payload = transport::payload(packet).filter(|payload| is_syn || !payload.is_empty())?;
        let ends =
            [packet.address([ipv4::SOURCE, ipv6::SOURCE])?, packet.address([ipv4::DESTINATION, ipv6::DESTINATION])?];
        let of_ports = hash::stir(self.start, u64::from(ports[0]) << 16 | u64::from(ports[1]));
        let flow = ends.iter().fold(of_ports, |flow, end| hash::stir_bytes(flow, end));
        let sequence =
            (packet.transport_number::<4>(layer::TCP, transport::SEQUENCE_NUMBER)? as u32).wrapping_add(is_syn.into());
        let opened = &mut self.opened[hash::bucket(flow, SLOTS)];
        if is_syn {
            *opened = (flow, sequence);
        }
        (!payload.is_empty()).then_some(())?;
        let first = (opened.0 == flow).then(|| std::mem::take(opened).1);
        let is_cut =
            transport::data_length(packet)? > payload.len() as i64 || packet.fragment().is_some_and(|own| own.more);
        let segment = Segment { row, time: packet.frame.time, flow, is_dns, sequence, payload, is_cut };
        self.take_segment(
            ([byte_reader::address(ends[0])?, byte_reader::address(ends[1])?], ports),
            segment,
            first,
            out,
            mishaps,
        );
        Some(())
    }

    /// `first` is the sequence number of the connection's first byte, if this is its first segment to be seen.
    fn take_segment(
        &mut self,
        key: Key,
        segment: Segment,
        first: Option<u32>,
        out: &mut Messages,
        mishaps: &mut AnomalyCounters,
    ) {
        let is_near =
            |base: u32| (segment.sequence.wrapping_sub(base) as i32).unsigned_abs() < MAX_MESSAGE_BYTES as u32;
        let mut known = if self.unfinished.is_empty() { None } else { self.remove(&key) };
        // One that waits at a gap gives way to a segment that begins a message beyond it.
        let is_superseded = |own: &StreamBuffer| {
            segment.sequence.wrapping_sub(own.base) as i32 > own.solid as i32
                && match self.frame(segment.payload, segment.is_dns) {
                    // Any two bytes are a length.
                    Some((Source::Dns, Framing::Whole(length, _))) => length == segment.payload.len(),
                    framed => matches!(framed, Some((_, Framing::Whole(..)))),
                }
        };
        let is_over = |own: &mut StreamBuffer| {
            segment.time - own.began > PATIENCE_NS || !is_near(own.base) || first.is_some() || is_superseded(own)
        };
        known.take_if(is_over).into_iter().for_each(|old| old.give_up(mishaps));
        let new = |base, number| StreamBuffer {
            source: None,
            base,
            bytes: Vec::new(),
            solid: 0,
            islands: Vec::new(),
            segments: 0,
            began: segment.time,
            number,
        };
        let is_ahead = |base: &u32| (1..MAX_MESSAGE_BYTES as u32).contains(&segment.sequence.wrapping_sub(*base));
        let early = || first.filter(is_ahead).map(|base| new(base, 0)).filter(|own| !is_superseded(own));
        let Some(mut own) = known.or_else(early) else {
            let Some((source, used)) = self.read(segment, out) else { return };
            let rest = Segment {
                sequence: segment.sequence.wrapping_add(used as u32),
                payload: &segment.payload[used..],
                ..segment
            };
            if first.is_some() || used > 0 || segment.is_dns || rest.payload.len() >= MIN_TELLING_BYTES {
                let mut own = StreamBuffer { source: Some(source), ..new(rest.sequence, 0) };
                own.add(rest);
                self.keep(key, own, mishaps);
            }
            return;
        };
        let is_stuck = !own.add(segment);
        let is_cut = is_stuck || segment.is_cut || own.solid >= MAX_MESSAGE_BYTES;
        if own.solid == 0 {
            return if is_cut { own.give_up(mishaps) } else { self.keep(key, own, mishaps) };
        }
        if let Some((source, used)) =
            self.read(Segment { sequence: own.base, payload: &own.bytes[..own.solid], is_cut, ..segment }, out)
        {
            own.advance(used, segment.time);
            self.keep(key, StreamBuffer { source: Some(source), ..own }, mishaps);
        }
    }

    fn frame(&self, bytes: &[u8], is_dns: bool) -> Option<(Source, Framing)> {
        let of_kind = |source: &Source| match source {
            Source::Dns if is_dns => dns::framing(bytes),
            Source::Tls => tls::framing(bytes),
            Source::Http => http::framing(bytes),
            _ => Framing::Other,
        };
        // The text of the other two could pass for DNS, so that comes last.
        self.wanted
            .iter()
            .rev()
            .map(|source| (*source, of_kind(source)))
            .find(|(_, framing)| *framing != Framing::Other)
    }

    /// Passes on the messages that some bytes begin with. If they end in a part of one, gives its kind and where it begins.
    fn read(&mut self, segment: Segment, out: &mut Messages) -> Option<(Source, usize)> {
        let mut used = 0;
        loop {
            let rest = segment.payload.get(used..).filter(|rest| !rest.is_empty())?;
            let (source, framing) = self.frame(rest, segment.is_dns)?;
            let place = hash::stir(segment.flow, segment.sequence.wrapping_add(used as u32).into());
            let Framing::Whole(length, skipped) = framing else {
                let was_seen = self.was_seen(place, rest, segment.time, segment.is_cut);
                if segment.is_cut && !was_seen && rest.len() >= MIN_TELLING_BYTES {
                    out.add(source, segment.row, rest, true);
                }
                return (!segment.is_cut && !was_seen).then_some((source, used));
            };
            if !self.was_seen(place, &rest[..length], segment.time, true) {
                out.add(source, segment.row, &rest[..length], false);
            }
            used = used.saturating_add(length).saturating_add(skipped);
        }
    }

    /// Whether a message that begins so has lately been at this place in its flow, and is now only being sent again.
    fn was_seen(&mut self, place: u64, bytes: &[u8], time: i64, is_now_seen: bool) -> bool {
        // A first segment that is sent again must match the whole message, so only the start is hashed.
        const TELLING_BYTES: usize = 256;
        let mark = hash::stir_bytes(place, &bytes[..bytes.len().min(TELLING_BYTES)]);
        let slot = &mut self.seen[hash::bucket(mark, SLOTS)];
        let was_seen = slot.0 == mark && time - slot.1 <= PATIENCE_NS;
        if is_now_seen {
            *slot = (mark, time);
        }
        was_seen
    }

    fn remove(&mut self, key: &Key) -> Option<StreamBuffer> {
        self.unfinished.remove(key).inspect(|own| self.held_bytes -= own.bytes.capacity())
    }

    /// Makes room for it by giving up the oldest.
    fn keep(&mut self, key: Key, mut own: StreamBuffer, mishaps: &mut AnomalyCounters) {
        if own.number == 0 {
            self.begun += 1;
            own.number = self.begun;
            self.order.push_back((key, own.number));
        }
        let now = own.began;
        self.held_bytes += own.bytes.capacity();
        self.unfinished.insert(key, own);
        while let Some(&(key, number)) = self.order.front() {
            let oldest = self.unfinished.get(&key).filter(|oldest| oldest.number == number);
            let is_full = self.held_bytes + self.order.len() * ENTRY_BYTES > MAX_HELD_BYTES;
            match oldest {
                Some(oldest) if !is_full && now - oldest.began <= PATIENCE_NS => break,
                Some(_) => self.remove(&key).into_iter().for_each(|oldest| oldest.give_up(mishaps)),
                None => {}
            }
            self.order.pop_front();
        }
    }
}

impl StreamBuffer {
    /// False if it has had more segments or gaps than any honest message.
    fn add(&mut self, Segment { sequence, payload, .. }: Segment) -> bool {
        let offset = i64::from(sequence.wrapping_sub(self.base) as i32);
        // Of bytes that come twice, the first count.
        let skipped = (self.solid as i64 - offset).clamp(0, payload.len() as i64);
        let (from, new) = ((offset + skipped).max(0) as usize, &payload[skipped as usize..]);
        if !new.is_empty() {
            self.bytes.resize(self.bytes.len().max(from + new.len()), 0);
            self.bytes[from..from + new.len()].copy_from_slice(new);
            self.islands.push(from..from + new.len());
        }
        while let Some(at) = self.islands.iter().position(|island| island.start <= self.solid) {
            self.solid = self.solid.max(self.islands.swap_remove(at).end);
        }
        self.segments += 1;
        self.islands.len() <= MAX_ISLANDS && self.segments <= MAX_SEGMENTS
    }

    /// Drops the messages that it began with, as the next has begun.
    fn advance(&mut self, bytes: usize, time: i64) {
        if bytes > 0 {
            self.bytes.drain(..bytes);
            self.islands.iter_mut().for_each(|island| *island = island.start - bytes..island.end - bytes);
            (self.base, self.solid) = (self.base.wrapping_add(bytes as u32), self.solid - bytes);
            (self.segments, self.began, self.number) = (0, time, 0);
        }
    }

    fn give_up(self, mishaps: &mut AnomalyCounters) {
        self.source.into_iter().for_each(|source| mishaps.add(source, Anomaly::Incomplete, 1));
    }
}
