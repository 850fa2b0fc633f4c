//! Takes datagrams in order, keeps what each exporter has said of itself, and gives records in our time and scale.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ahash::HashMap;

use super::element::{Slot, Values};
use super::record::FlowRecord;
use super::sets::{self, Template};
use super::{Format, netflow5, sflow};
use crate::packet::anomaly::{Anomaly, AnomalyCounters};
use crate::packet::decode::{Frames, Packet, layer};
use crate::packet::ip::transport;
use crate::packet::schema::Source;
use crate::types::time::{MILLISECOND, SECOND};

/// In a capture, what is sent to one of these is taken for an export even if it is damaged.
const USUAL_PORTS: [u16; 6] = [2055, 2056, 4739, 6343, 9995, 9996];
const MAX_EXPORTERS: usize = 4096;
/// The most templates of one exporter, and likewise its sampling rates and its domains. At that, it starts afresh.
const MAX_ENTRIES: usize = 1024;
const MAX_TEMPLATE_BYTES: usize = 32 << 20;
/// An exporter that has been silent for so long gives up its room to another.
const FORGOTTEN_AFTER_NS: i64 = 3600 * SECOND;
/// A flow that ends less far in the future than this is only rounded.
const MAX_LEAD_NS: i64 = 5 * SECOND;

#[derive(Clone, Default)]
pub struct FlowSettings {
    /// With none, any exporter is allowed.
    pub allowed: Vec<RangeInclusive<IpAddr>>,
    /// The last that holds an exporter gives its rate.
    pub rates: Vec<(RangeInclusive<IpAddr>, u32)>,
    /// Beside the usual ones.
    pub ports: Vec<u16>,
    /// How long after its start a flow is exported at the latest.
    pub timeout_ns: i64,
    /// How much later still it can be counted.
    pub lateness_ns: i64,
}

/// What some frames have brought.
#[derive(Default)]
pub struct Exports {
    pub records: Vec<FlowRecord>,
    /// The frames that were exports: the first, and those of which something could not be read or scaled.
    pub first: Option<u32>,
    pub wanting: Vec<u32>,
}

/// One of an exporter's streams: its format, its UDP port and its own number.
pub(super) type Domain = (Format, u16, u32);

/// What a sampling rate holds for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Sampler(u64),
    Interface(u64),
    All,
}

#[derive(Default)]
pub(super) struct Exporter {
    heard: i64,
    /// The collector had no room for it, so it is forgotten after each datagram.
    is_passing: bool,
    pub templates: HashMap<(Domain, u16), Arc<Template>>,
    /// Routers often give their options in one domain and their flows in others, so each is also filed under none.
    rates: HashMap<(Option<Domain>, Scope), f64>,
    pub boots: HashMap<Domain, u64>,
    /// The next sequence number.
    sequences: HashMap<Domain, u32>,
}

/// One datagram, while it is read.
pub(super) struct Arrival<'a> {
    pub time: i64,
    pub port: u16,
    row: u32,
    origin: (Format, IpAddr),
    given_rate: Option<f64>,
    rules: &'a FlowSettings,
    template_bytes: &'a mut usize,
    out: &'a mut Exports,
    mishaps: &'a mut AnomalyCounters,
}

#[derive(Default)]
pub struct Collector {
    pub rules: FlowSettings,
    exporters: HashMap<IpAddr, Exporter>,
    template_bytes: usize,
    weeded: i64,
}

impl Collector {
    pub fn new(rules: FlowSettings) -> Collector {
        Collector { rules, ..Collector::default() }
    }

    /// Unless `are_all_exports`, a datagram is one by its port, or by being a sound one.
    pub fn take(&mut self, frames: &Frames, are_all_exports: bool, out: &mut Exports, mishaps: &mut AnomalyCounters) {
        for (row, frame) in frames.list.iter().enumerate().filter(|(_, frame)| frame.layers & layer::UDP != 0) {
            self.take_packet(Packet { frame, buffer: frames.buffer }, row as u32, are_all_exports, out, mishaps);
        }
    }

    #[inline]
    fn take_packet(
        &mut self,
        packet: Packet,
        row: u32,
        is_export: bool,
        out: &mut Exports,
        mishaps: &mut AnomalyCounters,
    ) -> Option<()> {
        let datagram = transport::payload(packet)?;
        let format = Format::of(datagram);
        (is_export || format.is_some()).then_some(())?;
        let [port, destination] = transport::ports(packet, layer::UDP)?;
        let is_whole = packet.transport_number::<2>(layer::UDP, transport::UDP_LENGTH)? <= 8 + datagram.len() as i64;
        let sound = format.filter(|&format| match format {
            _ if !is_whole => false,
            Format::Netflow5 => netflow5::is_sound(datagram),
            Format::Sflow => sflow::is_sound(datagram),
            _ => sets::is_sound(format, datagram),
        });
        let is_on_port = is_export || USUAL_PORTS.contains(&destination) || self.rules.ports.contains(&destination);
        // Anyone can choose the first bytes of a DNS query or of its answer.
        (is_on_port || (sound.is_some() && port.min(destination) >= 1024)).then_some(())?;
        let [source, _] = packet.frame.addresses(packet.buffer)?;
        let note = |mishaps: &mut AnomalyCounters, mishap| {
            mishaps.add(Source::Flows, mishap, 1);
            None
        };
        if !self.rules.allowed.is_empty() && !self.rules.allowed.iter().any(|range| range.contains(&source)) {
            return note(mishaps, Anomaly::NotAllowed);
        }
        let Some(format) = sound else {
            return note(mishaps, if is_whole { Anomaly::Malformed } else { Anomaly::Incomplete });
        };
        out.first.get_or_insert(row);

        let (time, before, mut passing) =
            (packet.frame.time, out.records.len(), Exporter { is_passing: true, ..Exporter::default() });
        let exporter =
            if self.has_room_for(source, time) { self.exporters.entry(source).or_default() } else { &mut passing };
        exporter.heard = time;
        let (rules, template_bytes) = (&self.rules, &mut self.template_bytes);
        let arrived = &mut Arrival {
            time,
            port,
            row,
            origin: (format, source),
            given_rate: None,
            rules,
            template_bytes,
            out,
            mishaps,
        };
        arrived.speak_for(source);
        let read = match format {
            Format::Netflow5 => netflow5::read(datagram, exporter, arrived),
            Format::Sflow => sflow::read(datagram, exporter, arrived),
            _ => sets::read(format, datagram, exporter, arrived),
        };
        if read.is_none() {
            arrived.out.records.truncate(before);
            arrived.lose(Anomaly::Malformed);
        }
        Some(())
    }

    /// A flood of forged exporters cannot push out one that is still sending.
    fn has_room_for(&mut self, source: IpAddr, now: i64) -> bool {
        let is_full = self.exporters.len() >= MAX_EXPORTERS || self.template_bytes >= MAX_TEMPLATE_BYTES;
        if is_full && now.abs_diff(self.weeded) > 60 * SECOND as u64 {
            self.weeded = now;
            let silent = self.exporters.extract_if(|_, exporter| now - exporter.heard > FORGOTTEN_AFTER_NS);
            self.template_bytes -= silent.map(|(_, exporter)| exporter.template_bytes()).sum::<usize>();
        }
        self.exporters.len() < MAX_EXPORTERS || self.exporters.contains_key(&source)
    }
}

fn insert_bounded<K: std::hash::Hash + Eq, V>(map: &mut HashMap<K, V>, key: K, value: V) -> Option<V> {
    if map.len() >= MAX_ENTRIES && !map.contains_key(&key) {
        map.clear();
    }
    map.insert(key, value)
}

impl Exporter {
    fn template_bytes(&self) -> usize {
        self.templates.values().map(|template| template.bytes()).sum()
    }

    pub fn learn(&mut self, key: (Domain, u16), template: Template, arrived: &mut Arrival) {
        *arrived.template_bytes -= self.templates.remove(&key).map_or(0, |old| old.bytes());
        if self.templates.len() >= MAX_ENTRIES {
            *arrived.template_bytes -= self.template_bytes();
            self.templates.clear();
        }
        if self.is_passing || *arrived.template_bytes >= MAX_TEMPLATE_BYTES {
            return arrived.mishaps.add(Source::Flows, Anomaly::NoRoom, 1);
        }
        *arrived.template_bytes += template.bytes();
        self.templates.insert(key, Arc::new(template));
    }

    /// A selector is the id of a sampler and the index of an interface.
    pub fn take_options(&mut self, domain: Domain, [sampler, interface]: [Option<u64>; 2], values: &Values) {
        values
            .get(Slot::BootMillisecond)
            .into_iter()
            .for_each(|boot| _ = insert_bounded(&mut self.boots, domain, boot));
        let Some(rate) = values.sampling() else { return };
        // Records need not name their sampler, so the last one that was described also stands for all.
        let scope = sampler.map(Scope::Sampler).or(interface.map(Scope::Interface));
        for scope in scope.into_iter().chain([Scope::All]) {
            [Some(domain), None]
                .into_iter()
                .for_each(|domain| _ = insert_bounded(&mut self.rates, (domain, scope), rate));
        }
    }

    pub fn rate(&self, domain: Domain, [sampler, interface]: [Option<u64>; 2]) -> Option<f64> {
        let scopes = sampler.map(Scope::Sampler).into_iter().chain(interface.map(Scope::Interface)).chain([Scope::All]);
        scopes.flat_map(|scope| [(Some(domain), scope), (None, scope)]).find_map(|key| self.rates.get(&key).copied())
    }

    /// Notes a datagram's sequence number, and by how much the next should be greater if that is known.
    pub fn follow(&mut self, domain: Domain, sequence: u32, step: Option<u32>, arrived: &mut Arrival) {
        let expected = match step {
            Some(step) => insert_bounded(&mut self.sequences, domain, sequence.wrapping_add(step)),
            None => self.sequences.remove(&domain),
        };
        // A number that goes back is a restart, or a datagram out of order.
        if expected.is_some_and(|expected| sequence.wrapping_sub(expected) as i32 > 0) {
            arrived.mishaps.add(Source::Flows, Anomaly::Missed, 1);
        }
    }
}

impl Arrival<'_> {
    pub fn speak_for(&mut self, exporter: IpAddr) {
        let given = self.rules.rates.iter().rfind(|(range, _)| range.contains(&exporter));
        (self.origin.1, self.given_rate) = (exporter, given.map(|(_, rate)| f64::from(*rate)).or(self.given_rate));
    }

    /// Some of its records are lost.
    pub fn lose(&mut self, mishap: Anomaly) {
        self.mishaps.add(Source::Flows, mishap, 1);
        self.note_wanting();
    }

    fn note_wanting(&mut self) {
        if self.out.wanting.last() != Some(&self.row) {
            self.out.wanting.push(self.row);
        }
    }

    /// From the milliseconds since the exporter started, which wrap after 49 days. They do not depend on its clock's being right.
    pub fn times_by_uptime(&self, values: &Values, uptime: Option<u32>) -> [i64; 2] {
        let last = values.get(Slot::LastUptime).or(values.get(Slot::FirstUptime)).unwrap_or(uptime.unwrap_or(0).into());
        let between = |later: u64, earlier: u64| i64::from(later.wrapping_sub(earlier) as i32) * MILLISECOND;
        let end = self.time - uptime.map_or(0, |uptime| between(uptime.into(), last));
        [end - between(last, values.get(Slot::FirstUptime).unwrap_or(last)), end]
    }

    pub fn add(&mut self, values: &Values, [start, end]: [i64; 2], rate: Option<f64>) {
        let (mut length, age) = (end.saturating_sub(start).max(0), self.time.saturating_sub(end));
        let is_astray =
            age < -MAX_LEAD_NS || age > self.rules.timeout_ns.saturating_add(self.rules.lateness_ns) || end < 0;
        if is_astray {
            length = length.min(self.rules.timeout_ns);
            self.mishaps.add(Source::Flows, Anomaly::Moved, 1);
        }
        let (end, rate) = (if is_astray { self.time } else { end.min(self.time) }, self.given_rate.or(rate));
        if rate.is_none() {
            self.mishaps.add(Source::Flows, Anomaly::UnknownSampling, 1);
            // One that names a sampler is known to be a sample.
            if values.get(Slot::Sampler) > Some(0) {
                self.note_wanting();
            }
        }
        for values in [values].into_iter().chain(FlowRecord::reversed(values).as_ref()) {
            self.out.records.push(FlowRecord::new(
                self.row,
                self.origin,
                [(end - length).max(0), end],
                values,
                rate.unwrap_or(1.0),
            ));
        }
    }
}
