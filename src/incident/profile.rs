//! Describes the packets of an attack: the leading protocols, ports, sizes and peers, and whether the sources are forged.

use std::net::IpAddr;

use super::evidence::histogram;
use super::sample::Sample;
use crate::sql::physical::{Routing, SubjectRole};
use crate::types::address;
use crate::types::protocol_names::Registry;

const MAX_LISTED_VALUES: usize = 5;
const MIN_LISTED_SHARE: f64 = 0.01;
/// The longest packet in each class of sizes, as in the RMON histogram.
const SIZE_CLASSES: [u16; 7] = [64, 127, 255, 511, 1023, 1500, u16::MAX];
/// Fewer repeated sources than this could be chance, or a few normal clients.
const MIN_REPEATED_SOURCES: usize = 5;
/// Sources are taken to be forged if there seem to be this many, or nearly as many as packets.
const SPOOFED_SOURCE_COUNT: f64 = 250_000.0;
const MIN_SPOOFED_SOURCE_COUNT: f64 = 1000.0;

/// Returns the fields of an incident that describe these samples. A field that would be empty is left out.
pub fn describe<'a>(
    samples: impl Iterator<Item = &'a Sample> + Clone,
    role: SubjectRole,
    routing: &Routing,
) -> Vec<(String, String)> {
    let peer = |sample: &Sample| sample.ends(role)[1];
    let peers = if role == SubjectRole::Victim { "source" } else { "destination" };
    let flag_names = |flags: u8| Registry::TcpFlags.name(flags.into());
    let fields = [
        (
            "protocols".into(),
            leading(samples.clone(), |sample| sample.protocol, |number| Registry::Protocols.name(number.into())),
        ),
        ("source_ports".into(), leading(samples.clone(), |sample| Some(sample.ports?[0]), |port| port.to_string())),
        (
            "destination_ports".into(),
            leading(samples.clone(), |sample| Some(sample.ports?[1]), |port| port.to_string()),
        ),
        ("tcp_flags".into(), leading(samples.clone(), |sample| sample.tcp_flags, flag_names)),
        (
            "sizes".into(),
            leading(
                samples.clone(),
                |sample| SIZE_CLASSES.iter().position(|&max| sample.length <= max),
                size_class_name,
            ),
        ),
        (
            format!("{peers}_prefixes"),
            leading(
                samples.clone(),
                |sample| Some(address::subnet(peer(sample).into(), 16, 32)),
                |net| net.to_string(),
            ),
        ),
        (
            format!("{peers}_asns"),
            leading(samples.clone(), |sample| routing.asn(peer(sample)), |asn| format!("AS{asn}")),
        ),
        ("spoofed".into(), if role == SubjectRole::Victim { judge_spoofing(samples).into() } else { String::new() }),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn size_class_name(class: usize) -> String {
    format!("{}-{}", class.checked_sub(1).map_or(0, |below| SIZE_CLASSES[below] + 1), SIZE_CLASSES[class])
}

/// Lists the most common values with their shares of the packets, as in `udp 97%, tcp 3%`.
fn leading<'a, K: Ord>(
    samples: impl Iterator<Item = &'a Sample> + Clone,
    key: impl Fn(&Sample) -> Option<K>,
    name: impl Fn(K) -> String,
) -> String {
    let total: f64 = samples.clone().map(|sample| f64::from(sample.packets)).sum();
    let shares = histogram(samples.filter_map(|sample| Some((key(sample)?, f64::from(sample.packets) / total))));
    let value_count = shares.len();
    let listed = shares.into_iter().take(MAX_LISTED_VALUES).filter(|&(_, share)| share >= MIN_LISTED_SHARE);
    let listed: Vec<String> = listed.map(|(key, share)| format!("{} {:.0}%", name(key), 100.0 * share)).collect();
    if listed.is_empty() && value_count > MAX_LISTED_VALUES { "scattered".into() } else { listed.join(", ") }
}

/// A forger picks a new source for nearly every packet, whereas bots and reflectors send many packets each. The number of
/// sources is estimated from how often one source occurs twice in the sample, as in the birthday problem.
fn judge_spoofing<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> &'static str {
    let occurrences = histogram(samples.clone().map(|sample| (sample.source, 1.0)));
    let count = samples.clone().count() as f64;
    let packets: f64 = samples.clone().map(|sample| f64::from(sample.packets)).sum();
    let repeated = occurrences.iter().filter(|&&(_, times)| times > 1.0).count();
    let single = (occurrences.len() - repeated) as f64;
    // The normal clients of a victim repeat often, so only the sources that occur once or twice are used.
    let pairs = occurrences.iter().filter(|&&(_, times)| times == 2.0).count() as f64;
    let sources = single + single * single / (2.0 * (pairs + 1.0));
    let impossible = samples.filter(|sample| is_impossible_source(sample.source)).count() as f64;
    if impossible > 0.05 * count
        || (single >= 0.5 * count && sources >= (packets / 2.0).clamp(MIN_SPOOFED_SOURCE_COUNT, SPOOFED_SOURCE_COUNT))
    {
        "likely"
    } else if repeated >= MIN_REPEATED_SOURCES || single < 0.1 * count {
        "unlikely"
    } else {
        "unknown"
    }
}

fn is_impossible_source(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(v4) if matches!(v4.octets()[0], 0 | 224..)) || address.is_multicast()
}

/// Names a flood by its leading protocol and flags, as in `UDP flood` or `TCP ACK flood`.
pub fn name_flood<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> Option<String> {
    let total: f64 = samples.clone().map(|sample| f64::from(sample.packets)).sum();
    let classes =
        histogram(samples.map(|sample| ((sample.protocol, sample.matched_flags()), f64::from(sample.packets))));
    let &((protocol, flags), _) = classes.first().filter(|&&(_, packets)| packets > total / 2.0)?;
    let flags =
        flags.map(|flags| format!(" {}", Registry::TcpFlags.name(flags.into()).replace('|', "-"))).unwrap_or_default();
    Some(format!("{}{flags} flood", Registry::Protocols.name(protocol?.into()).to_uppercase()))
}
