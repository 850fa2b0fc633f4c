//! NetFlow v9 (RFC 3954) and IPFIX (RFC 7011): sets of templates, and sets of the records that those describe.

use super::Format;
use super::collector::{Arrival, Domain, Exporter};
use super::element::{Slot, Values};
use crate::packet::anomaly::Anomaly;
use crate::packet::byte_reader::ByteReader;
use crate::types::time::{MILLISECOND, SECOND};

const FIRST_TEMPLATE_ID: u64 = 256;
const VARIABLE: u16 = 0xffff;
const MAX_FIELDS: usize = 512;
/// From 1900, where NTP's times begin, to 1970.
const NTP_SECONDS: i64 = 2_208_988_800;
/// An exporter whose clock is further than this from ours has its times moved by the difference.
const MAX_SKEW_NS: i64 = 5 * SECOND;
/// NetFlow v9's scope of an option that holds for one interface.
const INTERFACE_SCOPE: u16 = 2;

pub struct Template {
    /// Each field's length, and where it goes if it is read.
    fields: Vec<(u16, Option<Slot>)>,
    is_of_options: bool,
    least_bytes: usize,
}

struct Header {
    domain: Domain,
    sequence: u32,
    uptime: Option<u32>,
    /// When the exporter says that it was sent.
    sent: i64,
}

impl Template {
    pub fn bytes(&self) -> usize {
        4 * size_of::<Template>() + size_of_val(&self.fields[..])
    }

    fn read_record(&self, rest: &mut ByteReader, values: &mut Values) -> Option<()> {
        values.clear();
        for &(length, slot) in &self.fields {
            let length = match length {
                VARIABLE => {
                    rest.number(1).and_then(|short| if short == 255 { rest.number(2) } else { Some(short) })? as usize
                }
                fixed => fixed.into(),
            };
            let bytes = rest.take(length)?;
            slot.into_iter().for_each(|slot| values.read(slot, bytes));
        }
        Some(())
    }
}

fn header<'a>(format: Format, datagram: &'a [u8], port: u16) -> Option<(Header, ByteReader<'a>)> {
    let mut rest = ByteReader(datagram);
    let length = rest.word()? as usize & 0xffff;
    let uptime =
        if format == Format::Netflow9 { Some(rest.word()?) } else { (length == datagram.len()).then_some(None)? };
    let (sent, sequence) = (i64::from(rest.word()?) * SECOND, rest.word()?);
    Some((Header { domain: (format, port, rest.word()?), sequence, uptime, sent }, rest))
}

/// Some exporters fill the end of a datagram with zeros.
fn next_set<'a>(rest: &mut ByteReader<'a>) -> Option<Option<(u64, ByteReader<'a>)>> {
    if rest.0.iter().all(|&byte| byte == 0) {
        return Some(None);
    }
    let (id, length) = (rest.number(2)?, rest.number(2)? as usize);
    Some(Some((id, ByteReader(rest.take(length.checked_sub(4)?)?))))
}

/// Whether it has sets, and they fill it exactly.
pub fn is_sound(format: Format, datagram: &[u8]) -> bool {
    let count = || {
        let (mut rest, mut sets) = (header(format, datagram, 0)?.1, 0);
        while next_set(&mut rest)?.is_some() {
            sets += 1;
        }
        Some(sets)
    };
    count() > Some(0) || (format == Format::Ipfix && count().is_some())
}

pub fn read(format: Format, datagram: &[u8], exporter: &mut Exporter, arrived: &mut Arrival) -> Option<()> {
    let (header, mut rest) = header(format, datagram, arrived.port)?;
    let (first_id, mut records) = (if format == Format::Ipfix { 2 } else { 0 }, Some(0));
    while let Some((id, set)) = next_set(&mut rest)? {
        if id == first_id || id == first_id + 1 {
            read_templates(set, id != first_id, header.domain, exporter, arrived)?;
        } else if let Some(template) = exporter.templates.get(&(header.domain, id as u16)).cloned() {
            records = records.zip(Some(read_records(set, &template, &header, exporter, arrived)?)).map(|(a, b)| a + b);
        } else if id >= FIRST_TEMPLATE_ID {
            arrived.lose(Anomaly::NoTemplate);
            records = None;
        }
    }
    exporter.follow(header.domain, header.sequence, if format == Format::Ipfix { records } else { Some(1) }, arrived);
    Some(())
}

fn read_templates(
    mut set: ByteReader,
    is_of_options: bool,
    domain: Domain,
    exporter: &mut Exporter,
    arrived: &mut Arrival,
) -> Option<()> {
    let is_ipfix = domain.0 == Format::Ipfix;
    while set.0.len() >= 4 && !set.0.starts_with(&[0, 0]) {
        let (id, mut count, mut scopes) = (set.number(2)?, set.number(2)? as usize, 0);
        // A withdrawal is to be ignored over UDP, where it may be out of order.
        if count == 0 && (is_ipfix || !is_of_options) {
            continue;
        } else if is_of_options {
            let second = set.number(2)? as usize;
            (count, scopes) = if is_ipfix { (count, 0) } else { ((count + second) / 4, count / 4) };
        }
        let mut field = |at: usize| {
            let (element, length) = (set.number(2)? as u16, set.number(2)? as u16);
            let slot = match element {
                _ if at < scopes => (element == INTERFACE_SCOPE).then_some(Slot::InInterface),
                0x8000.. if is_ipfix => Slot::of(element & 0x7fff, set.word()?),
                _ => Slot::of(element, 0),
            };
            Some((length, slot))
        };
        (id >= FIRST_TEMPLATE_ID && count <= MAX_FIELDS).then_some(())?;
        let mut fields: Vec<_> = (0..count).map(&mut field).collect::<Option<_>>()?;
        // Fields of no length would let a few bytes cost any amount of work.
        fields.retain(|(length, _)| *length > 0);
        let least_bytes =
            fields.iter().map(|&(length, _)| if length == VARIABLE { 1 } else { usize::from(length) }).sum();
        (least_bytes > 0)
            .then(|| exporter.learn((domain, id as u16), Template { fields, is_of_options, least_bytes }, arrived))?;
    }
    Some(())
}

/// Gives how many there were.
fn read_records(
    mut set: ByteReader,
    template: &Template,
    header: &Header,
    exporter: &mut Exporter,
    arrived: &mut Arrival,
) -> Option<u32> {
    let (mut values, mut count, mut last_rate) = (Values::NONE, 0, None);
    let boot = exporter.boots.get(&header.domain).copied();
    while set.0.len() >= template.least_bytes {
        let is_padding = set.0.len() < 4 && set.0.iter().all(|&byte| byte == 0);
        if is_padding {
            break;
        }
        template.read_record(&mut set, &mut values)?;
        count += 1;
        let selector = [values.get(Slot::Sampler), values.get(Slot::InInterface)];
        if template.is_of_options {
            exporter.take_options(header.domain, selector, &values);
            continue;
        }
        last_rate = last_rate
            .filter(|(known, _)| *known == selector)
            .or_else(|| Some((selector, exporter.rate(header.domain, selector))));
        let rate = values.stated_sampling().or(last_rate.and_then(|(_, rate)| rate)).or(values.sampling());
        arrived.add(&values, times(&values, header, boot, arrived), rate);
    }
    Some(count)
}

/// When a flow began and ended, by our clock.
fn times(values: &Values, header: &Header, boot: Option<u64>, arrived: &Arrival) -> [i64; 2] {
    use Slot::*;
    let skew = Some(arrived.time - header.sent).filter(|skew| skew.abs() > MAX_SKEW_NS).unwrap_or(0);
    let absolute = |[seconds, milliseconds, ntp, ago]: [Slot; 4]| {
        let of_ntp = |ntp: u64| {
            // Its seconds wrap in 2036, so they are taken as near to the datagram's (RFC 7011, 5.2).
            let sent = header.sent / SECOND;
            (sent + i64::from(((ntp >> 32) as i64 - NTP_SECONDS - sent) as i32)) * SECOND
                + (((ntp & 0xffff_ffff) * SECOND as u64) >> 32) as i64
        };
        let scaled = |slot, unit: i64| Some((values.get(slot)?.min(1 << 42) as i64).saturating_mul(unit));
        let time = scaled(milliseconds, MILLISECOND)
            .or_else(|| values.get(ntp).map(of_ntp))
            .or_else(|| scaled(seconds, SECOND));
        Some(time.or_else(|| Some(header.sent - scaled(ago, 1000)?))?.saturating_add(skew))
    };
    let first = absolute([FirstSecond, FirstMillisecond, FirstNtp, FirstMicrosecondsAgo]);
    let last = absolute([LastSecond, LastMillisecond, LastNtp, LastMicrosecondsAgo]);
    let length = values.get(Milliseconds).map_or(0, |length| i64::from(length as u32) * MILLISECOND);
    match (first, last) {
        (Some(first), last) => [first, last.unwrap_or(first.saturating_add(length))],
        (None, Some(last)) => [last.saturating_sub(length), last],
        (None, None) if length > 0 && values.get(LastUptime).is_none() => [arrived.time - length, arrived.time],
        (None, None) => {
            let since = |boot: u64| (((arrived.time - skew) / MILLISECOND) as u64).wrapping_sub(boot) as u32;
            arrived.times_by_uptime(values, header.uptime.or(values.get(BootMillisecond).or(boot).map(since)))
        }
    }
}
