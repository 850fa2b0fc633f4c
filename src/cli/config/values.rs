//! The kinds of value that options take. Each reads the same from a flag and from the settings file.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};
use syslog_fmt::Facility;

use super::deserialize::{Plain, as_flag};
use crate::alert::{FACILITIES, SyslogReceiver};
use crate::capture::Backend;
use crate::runtime::{Budget, Partitioning};
use crate::sink::OutputFormat;
use crate::types::time::{END, parse_duration};
use crate::types::{address, keyword};

/// Defines a wrapper of one value, and how it is read.
macro_rules! value {
    ($(#[$doc:meta])* $name:ident $(<$($bound:ident: $kind:ty),*>)? ($inner:ty), $read:expr) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name$(<$(const $bound: $kind),*>)?(pub $inner);

        impl$(<$(const $bound: $kind),*>)? FromStr for $name$(<$($bound),*>)? {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let read: fn(&str) -> Result<$inner, String> = $read;
                read(text.trim()).map(Self)
            }
        }

        impl<'de $($(, const $bound: $kind)*)?> Deserialize<'de> for $name$(<$($bound),*>)? {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                as_flag(deserializer)
            }
        }
    };
}

value!(Bounded<LEAST: u64, MOST: u64>(u64), |text| {
    let number = text.parse().ok().filter(|number| (LEAST..=MOST).contains(number));
    number.ok_or_else(|| format!("expected a whole number from {LEAST} to {MOST}"))
});

value!(
    /// In bytes.
    Size<LEAST: usize, MOST: usize>(usize),
    |text| match scaled(text.strip_suffix(['B', 'b']).unwrap_or(text)).ok_or("expected a size, as in 512MiB or 2GB")? {
        bytes if bytes < LEAST as f64 => Err(format!("the least is {}", indicatif::HumanBytes(LEAST as u64))),
        bytes if bytes > MOST as f64 => Err(format!("the most is {}", indicatif::HumanBytes(MOST as u64))),
        bytes => Ok(bytes as usize),
    }
);

value!(Rate(Budget), |text| {
    let lower = text.to_ascii_lowercase();
    let budget = match lower.strip_suffix("bps").or(lower.strip_suffix("bit/s")) {
        // `MBps` is bytes to some and a slip to others.
        Some(_) if text.ends_with("Bps") => None,
        Some(bits) => scaled(bits).filter(|&rate| rate >= 1.0).map(Budget::BitsPerSecond),
        None => scaled(lower.strip_suffix("pps").unwrap_or(&lower))
            .filter(|&rate| rate >= 1.0)
            .map(Budget::PacketsPerSecond),
    };
    budget.ok_or_else(|| "expected packets a second, as in 50000 or 2Mpps, or bits, as in 2Gbps".into())
});

value!(
    /// In nanoseconds.
    Period(i64),
    |text| parse_duration(text).filter(|&ns| ns > 0).ok_or_else(|| "expected a time with its unit, as in 500ms, 30s, 5m or 1h".into())
);

value!(
    /// In nanoseconds.
    Lateness(i64),
    |text| match text {
        "0" => Ok(0),
        _ if text.eq_ignore_ascii_case("all") => Ok(END),
        _ => parse_duration(text).ok_or_else(|| "expected a time with its unit, as in 2s, or `all`".into()),
    }
);

value!(Cores(Vec<usize>), |text| {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] = [first, last].map(|core| core.trim().parse::<u16>().ok().map(usize::from));
        Some(first?..=last?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    Ok(ranges.ok_or("expected core numbers and ranges, as in 2,4-7")?.into_iter().flatten().collect())
});

value!(Assignment((String, String)), |text| {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().trim_start_matches('$').into(), value.trim().into()))
});

value!(
    /// With only a port, it is on loopback.
    Address(SocketAddr),
    |text| {
        let port = text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address.map_err(|_| "expected a port, or an address and a port, as in 9477, 192.0.2.1:9477 or [::]:9477".into())
    }
);

value!(
    /// With only a port, it is on every address.
    FlowAddress(SocketAddr),
    |text| match text.trim_start_matches(':').parse::<u16>() {
        Ok(port) if !text.starts_with("::") => Ok((Ipv6Addr::UNSPECIFIED, port).into()),
        _ => text.trim_start_matches("udp://").parse().map(|Address(address)| address),
    }
);

value!(
    /// It can be a word of a NATS subject.
    Name(String),
    |text| {
        let is_sound = (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        is_sound.then(|| text.into()).ok_or_else(|| "a name has up to 64 letters, digits, `-` and `_`".into())
    }
);

value!(Addresses(RangeInclusive<IpAddr>), |text| {
    let span = address::parse(text).and_then(|value| address::span(value.ty, value.cell()));
    span.map(|(first, last)| first..=last).ok_or_else(|| format!("`{text}` is no address or prefix"))
});

value!(ExporterRate((RangeInclusive<IpAddr>, u32)), |text| {
    let (exporters, rate) = text.rsplit_once('=').unwrap_or(("", text));
    let all = Addresses(Ipv4Addr::UNSPECIFIED.into()..=Ipv6Addr::from_bits(u128::MAX).into());
    let (Addresses(exporters), Bounded::<1, { u32::MAX as u64 }>(rate)) =
        (if exporters.is_empty() { all } else { exporters.parse()? }, rate.parse()?);
    Ok((exporters, rate as u32))
});

value!(Url(SyslogReceiver), str::parse);

value!(FormatName(OutputFormat), |text| one_of(
    text,
    &[("table", OutputFormat::Table), ("csv", OutputFormat::Csv), ("jsonl", OutputFormat::JsonLines)]
));

value!(FacilityName(Facility), |text| one_of(text, &FACILITIES));

value!(PartitioningName(Partitioning), |text| one_of(text, &Partitioning::NAMES));

value!(BackendName(Backend), |text| {
    one_of(
        text,
        &[
            ("auto", Backend::Auto),
            ("af_packet", Backend::AfPacket),
            ("af_xdp", Backend::AfXdp),
            ("libpcap", Backend::Libpcap),
        ],
    )
});

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    keyword::find(text, choices).ok_or_else(|| format!("expected one of {}", keyword::names(choices)))
}

/// A number with an optional `k`, `M`, `G` or `T`, which an `i` makes a power of 1024.
fn scaled(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (prefix, base) =
        text[number.len()..].strip_suffix('i').map_or((&text[number.len()..], 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
    Some(number.trim().parse::<f64>().ok()? * base.powi(power as i32)).filter(|value| value.is_finite())
}

/// Reads a table of names and values, such as `[param]`.
pub fn params<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Assignment>, D::Error> {
    let table = BTreeMap::<String, Plain>::deserialize(deserializer)?;
    Ok(table.into_iter().map(|(name, value)| Assignment((name, value.0))).collect())
}
