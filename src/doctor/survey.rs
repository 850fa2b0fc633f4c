//! Counts in a sample of frames whatever some finding rests on.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use super::home::Home;
use crate::capture::Deduplicator;
use crate::exec::Router;
use crate::packet::flag::{ACK, RST, SYN};
use crate::packet::schema::field;
use crate::packet::{DecodeError, FIELDS, Frames, LinkType, layer};
use crate::runtime::Settings;
use crate::sql::physical::Expr;
use crate::types::{Column, ScalarRef, Type, hash};

/// The conversations and sources that are followed. Those that come later are passed over.
const MAX_KEYS: usize = 100_000;
/// The usual sizes of a full TCP segment. A multiple of one is several segments, and no jumbo frame.
const SEGMENT_BYTES: [i64; 6] = [1380, 1408, 1428, 1440, 1448, 1460];

/// The kinds of frame that are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Any,
    Ip,
    Undecoded(&'static str),
    OfLinkType(u16),
    Behind(&'static str),
    InTunnel(&'static str),
    Merged,
    /// Cut by the snap length.
    Cut,
    /// Likewise, before its ports or its flags.
    CutInHeaders,
    Copy,
    /// Unicast between two other hosts.
    Foreign,
    /// Neither from nor to the table `home`.
    Stray,
}

#[derive(Default)]
pub struct Survey {
    pub counts: BTreeMap<Kind, u64>,
    /// The most that was captured of any frame that was cut.
    pub snap_length: u32,
    pub longest: u32,
    /// For each TCP conversation, the plain acknowledgments in either direction.
    pub conversations: HashMap<u64, [u64; 2]>,
    /// By the hash of a source address, its packets and the address itself.
    pub sources: HashMap<u64, (u64, String)>,
    /// For each address, the stray packets that it is an end of.
    pub strays: HashMap<IpAddr, u64>,
    /// The packets that each worker would get by our own hash.
    pub loads: Vec<u64>,
}

/// Fills a survey, with the state that only one thread's frames can share.
pub struct Surveyor<'a> {
    pub survey: Survey,
    duplicates: Deduplicator,
    drops_copies: bool,
    router: Router,
    /// The interface's own hardware address, as the fields write it.
    own_address: Option<String>,
    home: Option<&'a Home>,
}

fn read(name: &str, frames: &Frames, rows: &[u32]) -> Column {
    let mut column = Column::default();
    FIELDS.iter().filter(|field| field.name == name).for_each(|field| (field.read)(frames, rows, &mut column));
    column
}

impl<'a> Surveyor<'a> {
    pub fn new(settings: &Settings, home: Option<&'a Home>, own_address: Option<[u8; 6]>) -> Surveyor<'a> {
        Surveyor {
            survey: Survey { loads: vec![0; settings.workers()], ..Survey::default() },
            duplicates: Deduplicator::new(settings.dedup_ns.unwrap_or(Deduplicator::USUAL_WINDOW_NS), settings.seed),
            drops_copies: settings.dedup_ns.is_some(),
            router: Router::new(&[Expr::column(0, Type::Address)], settings.workers(), settings.seed),
            own_address: own_address.map(|address| address.map(|byte| format!("{byte:02x}")).join(":")),
            home,
        }
    }

    pub fn observe(&mut self, frames: Frames) {
        let rows: Vec<u32> = (0..frames.list.len() as u32).collect();
        let survey = &mut self.survey;
        let [ports, flags, data] = ["destPort", "flags", "data_length"].map(|name| read(name, &frames, &rows));
        for (row, frame) in frames.list.iter().enumerate() {
            let is_multiple = |&size: &i64| data.words[row] > size && data.words[row] % size == 0;
            let has = |bits: u16| frame.layers & bits != 0;
            let link_number = frames.interfaces.get(usize::from(frame.interface)).map(|known| known.link_number);
            let opaque = || frame.opaque_encapsulation(frames.buffer).unwrap_or("an encapsulation inside a tunnel");
            let is_cut = frame.caplen < frame.len;
            let lacks_field = (has(layer::PORTS) && ports.is_null(row)) || (has(layer::TCP) && flags.is_null(row));
            let kinds = [
                Some(Kind::Any),
                has(layer::IP).then_some(Kind::Ip),
                frame.fault.map(|fault| Kind::Undecoded(fault.name())),
                link_number.filter(|_| frame.link == LinkType::Unknown).map(Kind::OfLinkType),
                (frame.fault == Some(DecodeError::UnknownEncapsulation)).then(opaque).map(Kind::Behind),
                frame.tunnel(frames.buffer).filter(|_| !has(layer::TUNNELLED)).map(Kind::InTunnel),
                (has(layer::MERGED) || (has(layer::TCP) && SEGMENT_BYTES.iter().any(is_multiple)))
                    .then_some(Kind::Merged),
                is_cut.then_some(Kind::Cut),
                (is_cut && (lacks_field || frame.fault == Some(DecodeError::CutShort))).then_some(Kind::CutInHeaders),
                (!self.drops_copies && self.duplicates.is_copy(frame, frames.buffer)).then_some(Kind::Copy),
            ];
            kinds.into_iter().flatten().for_each(|kind| *survey.counts.entry(kind).or_default() += 1);
            survey.snap_length = survey.snap_length.max(if is_cut { frame.caplen } else { 0 });
            survey.longest = survey.longest.max(frame.len);
        }
        let sources = read(FIELDS[field::SOURCE_ADDRESS].name, &frames, &rows);
        let parts = self.router.split(&[&sources], rows.len(), &rows);
        survey.loads.iter_mut().zip(parts).for_each(|(load, part)| *load += part.len() as u64);
        let destinations = read("destIP", &frames, &rows);
        survey.follow(&frames, &rows, [&sources, &destinations]);
        if let Some(home) = self.home {
            let strays = (0..rows.len()).filter_map(|row| home.stray([sources.cell(row), destinations.cell(row)]));
            strays.for_each(|ends| survey.add_stray(ends));
        }
        if let Some(own) = &self.own_address {
            let [from, to] = ["srcMAC", "destMAC"].map(|name| read(name, &frames, &rows));
            let is_foreign = |&row: &usize| match (from.cell(row), to.cell(row)) {
                // The last bit of the first byte marks a group.
                (ScalarRef::Long(from), ScalarRef::Long(to)) => {
                    b"02468ace".contains(&to[1]) && ![from, to].contains(&own.as_bytes())
                }
                _ => true,
            };
            *survey.counts.entry(Kind::Foreign).or_default() += (0..rows.len()).filter(is_foreign).count() as u64;
        }
    }
}

impl Survey {
    fn follow(&mut self, frames: &Frames, rows: &[u32], [sources, destinations]: [&Column; 2]) {
        let [from, to, flags] = ["srcPort", "destPort", "flags"].map(|n| read(n, frames, rows));
        for row in (0..rows.len()).filter(|&row| !sources.is_null(row)) {
            let source = hash::of_cell(0, sources.cell(row));
            if self.sources.len() < MAX_KEYS || self.sources.contains_key(&source) {
                let named = || (0, sources.cell(row).display(Type::Address).to_string());
                self.sources.entry(source).or_insert_with(named).0 += 1;
            }
            // A scan or a flood of SYNs is one-way on any mirror, but an acknowledgment answers something.
            let ends = [(source, from.words[row]), (hash::of_cell(0, destinations.cell(row)), to.words[row])];
            let [near, far] = ends.map(|(address, port)| hash::stir(address, port as u64));
            let key = hash::stir(near.min(far), near.max(far));
            if flags.words[row] as u8 & (SYN | RST | ACK) == ACK
                && (self.conversations.len() < MAX_KEYS || self.conversations.contains_key(&key))
            {
                self.conversations.entry(key).or_default()[usize::from(near < far)] += 1;
            }
        }
    }

    fn add_stray(&mut self, ends: [IpAddr; 2]) {
        *self.counts.entry(Kind::Stray).or_default() += 1;
        for end in ends {
            if self.strays.len() < MAX_KEYS || self.strays.contains_key(&end) {
                *self.strays.entry(end).or_default() += 1;
            }
        }
    }

    pub fn count(&self, kind: Kind) -> u64 {
        self.counts.get(&kind).copied().unwrap_or(0)
    }

    /// The survey of both samples, but for the loads.
    pub fn and(mut self, other: Survey) -> Survey {
        other.counts.into_iter().for_each(|(kind, count)| *self.counts.entry(kind).or_default() += count);
        other.strays.into_iter().for_each(|(address, count)| *self.strays.entry(address).or_default() += count);
        for (key, [near, far]) in other.conversations {
            let own = self.conversations.entry(key).or_default();
            *own = [own[0] + near, own[1] + far];
        }
        for (key, (count, address)) in other.sources {
            self.sources.entry(key).or_insert((0, address)).0 += count;
        }
        Survey {
            snap_length: self.snap_length.max(other.snap_length),
            longest: self.longest.max(other.longest),
            ..self
        }
    }
}
