//! The types of option values. Each type has one parser, which serves both the flag and the config key.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use indicatif::HumanBytes;
use serde::{Deserialize, Deserializer};
use syslog_fmt::Facility;

use super::deserialize::{FlagText, parse_as_flag};
use crate::alert::{FACILITIES, SyslogReceiver};
use crate::bgp::Community;
use crate::capture::Backend;
use crate::runtime::{Budget, Partitioning};
use crate::sink::OutputFormat;
use crate::sql::binder::{DEFAULT_CAPTURED_PACKETS, MAX_CAPTURED_PACKETS};
use crate::sql::physical::SEVERITIES;
use crate::types::time::{END, parse_duration, parse_timestamp, wall_clock};
use crate::types::{address, keyword};

/// Implements `FromStr` (for clap) and `Deserialize` (for the config file) with the type's `parse` function.
/// `parse` receives the text without leading and trailing white space.
macro_rules! impl_option_value {
    ($name:ident $(<$(const $bound:ident: $bound_type:ty),*>)?) => {
        impl$(<$(const $bound: $bound_type),*>)? FromStr for $name$(<$($bound),*>)? {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Self::parse(text.trim())
            }
        }

        impl<'de $($(, const $bound: $bound_type)*)?> Deserialize<'de> for $name$(<$($bound),*>)? {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                parse_as_flag(deserializer)
            }
        }
    };
}

/// An integer from `MIN` to `MAX`, inclusive.
#[derive(Clone, Copy)]
pub struct Bounded<const MIN: u64, const MAX: u64> {
    pub value: u64,
}

impl<const MIN: u64, const MAX: u64> Bounded<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(value) if (MIN..=MAX).contains(&value) => Ok(Bounded { value }),
            _ => Err(format!("expected a whole number from {MIN} to {MAX}")),
        }
    }
}

impl_option_value!(Bounded<const MIN: u64, const MAX: u64>);

/// A size from `MIN` to `MAX` bytes, such as `512MiB`, `1.5G` or `1e9`.
#[derive(Clone, Copy)]
pub struct ByteSize<const MIN: usize, const MAX: usize> {
    pub bytes: usize,
}

impl<const MIN: usize, const MAX: usize> ByteSize<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.strip_suffix(['B', 'b']).unwrap_or(text);
        let bytes = parse_scaled(number).ok_or("expected a size, as in 512MiB or 2GB")?;
        if bytes < MIN as f64 {
            Err(format!("the minimum is {}", HumanBytes(MIN as u64)))
        } else if bytes > MAX as f64 {
            Err(format!("the maximum is {}", HumanBytes(MAX as u64)))
        } else {
            Ok(ByteSize { bytes: bytes as usize })
        }
    }
}

impl_option_value!(ByteSize<const MIN: usize, const MAX: usize>);

/// A traffic rate in packets a second (`50000`, `2Mpps`) or in bits a second (`2Gbps`, `2Gbit/s`).
#[derive(Clone, Copy)]
pub struct TrafficRate(pub Budget);

impl TrafficRate {
    fn parse(text: &str) -> Result<Self, String> {
        let parse_rate = |number: &str| parse_scaled(number).filter(|&rate| rate >= 1.0);
        let lowercase = text.to_ascii_lowercase();
        let budget = if text.ends_with("Bps") {
            // `MBps` is ambiguous: it can mean bytes a second, or be a misspelling of `Mbps`.
            None
        } else if let Some(bits) = lowercase.strip_suffix("bps").or(lowercase.strip_suffix("bit/s")) {
            parse_rate(bits).map(Budget::BitsPerSecond)
        } else {
            let packets = lowercase.strip_suffix("pps").unwrap_or(&lowercase);
            parse_rate(packets).map(Budget::PacketsPerSecond)
        };
        let budget = budget.ok_or("expected packets a second, as in 50000 or 2Mpps, or bits, as in 2Gbps")?;
        Ok(TrafficRate(budget))
    }
}

impl_option_value!(TrafficRate);

/// Parses a number with an optional suffix, in any case. `k`, `M`, `G` and `T` are powers of 1000, and `Ki`, `Mi`,
/// `Gi` and `Ti` are powers of 1024.
fn parse_scaled(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let (multiplier, base) = match suffix.strip_suffix('i') {
        Some(multiplier) => (multiplier, 1024f64),
        None => (suffix, 1000f64),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == multiplier)?;
    let value = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
    value.is_finite().then_some(value)
}

/// A positive length of time, such as `30s`.
#[derive(Clone, Copy)]
pub struct Period {
    pub ns: i64,
}

impl Period {
    fn parse(text: &str) -> Result<Self, String> {
        match parse_duration(text) {
            Some(ns) if ns > 0 => Ok(Period { ns }),
            Some(0) => Err("the time must be longer than zero".into()),
            _ => Err("expected a time with its unit, as in 500ms, 30s, 5m or 1h".into()),
        }
    }

    pub fn to_duration(self) -> Duration {
        Duration::from_nanos(self.ns as u64)
    }
}

impl_option_value!(Period);

/// The value of `--since` or `--until`: a time, or a length of time before now.
#[derive(Clone, Copy)]
pub struct PointInTime {
    pub ns: i64,
}

impl PointInTime {
    fn parse(text: &str) -> Result<Self, String> {
        let ago = if text.eq_ignore_ascii_case("now") { Some(0) } else { parse_duration(text) };
        match ago.map(|ago| wall_clock() - ago).or_else(|| parse_timestamp(text)) {
            Some(ns) => Ok(PointInTime { ns }),
            None => Err("expected a time ago, as in 90m or 7d, or a time, as in 2024-05-01, '2024-05-01 03:10' (UTC) or '2024-05-01 03:10[Europe/Berlin]'".into()),
        }
    }
}

impl_option_value!(PointInTime);

/// How long a window waits for late input. Unlike a [`Period`], the value may be `0` or `all`.
#[derive(Clone, Copy)]
pub struct Lateness {
    /// [`END`] stands for `all`.
    pub ns: i64,
}

impl Lateness {
    fn parse(text: &str) -> Result<Self, String> {
        let ns = if text == "0" {
            0
        } else if text.eq_ignore_ascii_case("all") {
            END
        } else {
            parse_duration(text).ok_or("expected a time with its unit, as in 2s, or `all`")?
        };
        Ok(Lateness { ns })
    }
}

impl_option_value!(Lateness);

/// A list of cores and ranges of cores, such as `2,4-7`.
#[derive(Clone)]
pub struct CoreList(pub Vec<usize>);

impl CoreList {
    fn parse(text: &str) -> Result<Self, String> {
        let mut cores = Vec::new();
        for item in text.split(',') {
            cores.extend(parse_core_range(item).ok_or("expected core numbers and ranges, as in 2,4-7")?);
        }
        Ok(CoreList(cores))
    }
}

impl_option_value!(CoreList);

/// Parses `4-7` or a single core number. A reversed range is invalid.
fn parse_core_range(text: &str) -> Option<RangeInclusive<usize>> {
    let parse_core = |number: &str| number.trim().parse::<u16>().ok().map(usize::from);
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = parse_core(first)?..=parse_core(last)?;
    (!range.is_empty()).then_some(range)
}

/// The `NAME=VALUE` of a flag such as `--param`. A `$` before the name is ignored.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: String,
}

impl Assignment {
    pub fn to_pair(&self) -> (String, String) {
        (self.name.clone(), self.value.clone())
    }

    /// Compares names without regard to case.
    pub fn has_name(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
        Ok(Assignment { name: name.trim().trim_start_matches('$').into(), value: value.trim().into() })
    }
}

/// Deserialises a TOML table of names and values, such as `[param]`.
pub fn assignment_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Assignment>, D::Error> {
    let table = BTreeMap::<String, FlagText>::deserialize(deserializer)?;
    Ok(table.into_iter().map(|(name, FlagText(value))| Assignment { name, value }).collect())
}

/// An IP address and a port. A port by itself means that port on the loopback address.
#[derive(Clone, Copy)]
pub struct SocketAddress(pub SocketAddr);

impl SocketAddress {
    fn parse(text: &str) -> Result<Self, String> {
        let port = text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':');
        if let Ok(port) = port.parse::<u16>() {
            return Ok(SocketAddress((Ipv4Addr::LOCALHOST, port).into()));
        }
        text.parse()
            .map(SocketAddress)
            .map_err(|_| "expected a port, or an address and a port, as in 9477, 192.0.2.1:9477 or [::]:9477".into())
    }
}

impl_option_value!(SocketAddress);

/// The UDP address on which flow exports arrive. A port by itself means that port on every address.
#[derive(Clone, Copy)]
pub struct FlowAddress(pub SocketAddr);

impl FlowAddress {
    fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with("::")
            && let Ok(port) = text.trim_start_matches(':').parse::<u16>()
        {
            return Ok(FlowAddress((Ipv6Addr::UNSPECIFIED, port).into()));
        }
        let SocketAddress(address) = text.trim_start_matches("udp://").parse()?;
        Ok(FlowAddress(address))
    }
}

impl_option_value!(FlowAddress);

/// An address or a prefix, as the range of addresses that it covers.
#[derive(Clone)]
pub struct AddressRange(pub RangeInclusive<IpAddr>);

impl AddressRange {
    /// Every IPv4 and IPv6 address. `IpAddr` orders all IPv4 addresses before all IPv6 addresses.
    const ALL: AddressRange =
        AddressRange(IpAddr::V4(Ipv4Addr::UNSPECIFIED)..=IpAddr::V6(Ipv6Addr::from_bits(u128::MAX)));

    fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = address::parse(text)
            .and_then(|value| address::covered_range(value.ty, value.as_scalar()))
            .ok_or_else(|| format!("`{text}` is not an address or prefix"))?;
        Ok(AddressRange(first..=last))
    }
}

impl_option_value!(AddressRange);

/// A prefix, or an address as a prefix of the full length.
#[derive(Clone, Copy)]
pub struct Network(pub ipnet::IpNet);

impl Network {
    fn parse(text: &str) -> Result<Self, String> {
        address::parse_network(text).map(Network).ok_or_else(|| format!("`{text}` is not an address or prefix"))
    }
}

impl_option_value!(Network);

/// An index into [`SEVERITIES`].
#[derive(Clone, Copy)]
pub struct SeverityName(pub usize);

impl SeverityName {
    fn parse(text: &str) -> Result<Self, String> {
        let index =
            SEVERITIES.iter().position(|spellings| spellings.iter().any(|name| name.eq_ignore_ascii_case(text)));
        index
            .map(SeverityName)
            .ok_or_else(|| format!("expected one of {}", SEVERITIES.map(|[name, _]| name).join(", ")))
    }
}

impl_option_value!(SeverityName);

/// A number of packets to capture, which may be written as a boolean.
#[derive(Clone, Copy)]
pub struct CapturedPackets(pub usize);

impl CapturedPackets {
    fn parse(text: &str) -> Result<Self, String> {
        let packets = keyword::find(text, &[("true", DEFAULT_CAPTURED_PACKETS), ("false", 0)]).or(text.parse().ok());
        let packets = packets.filter(|&packets| packets as u64 <= MAX_CAPTURED_PACKETS as u64);
        packets
            .map(CapturedPackets)
            .ok_or_else(|| format!("expected true, false, or a number of packets up to {MAX_CAPTURED_PACKETS}"))
    }
}

impl_option_value!(CapturedPackets);

/// A fraction, which is written as a percentage.
#[derive(Clone, Copy)]
pub struct Share(pub f64);

impl Share {
    fn parse(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(|percent| Share(percent / 100.0)).ok_or("expected a percentage, as in \"90%\"".into())
    }
}

impl_option_value!(Share);

#[derive(Clone, Copy)]
pub struct CommunityName(pub Community);

impl CommunityName {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(CommunityName)
    }
}

impl_option_value!(CommunityName);

/// The `[PREFIX=]N` of `--flow-sampling`. Without a prefix, the rate applies to every exporter.
#[derive(Clone)]
pub struct ExporterSampling {
    pub exporters: RangeInclusive<IpAddr>,
    /// The N of "1 packet in N".
    pub rate: u32,
}

impl ExporterSampling {
    fn parse(text: &str) -> Result<Self, String> {
        let (prefix, rate) = text.rsplit_once('=').unwrap_or(("", text));
        let AddressRange(exporters) = if prefix.is_empty() { AddressRange::ALL } else { prefix.parse()? };
        let rate: Bounded<1, { u32::MAX as u64 }> = rate.parse()?;
        Ok(ExporterSampling { exporters, rate: rate.value as u32 })
    }
}

impl_option_value!(ExporterSampling);

/// The name of a cluster or of a sensor. The name must be valid as one token of a NATS subject.
#[derive(Clone)]
pub struct NatsName(pub String);

impl NatsName {
    pub const MAX_LEN: usize = 64;

    pub fn is_valid_char(c: char) -> bool {
        c.is_ascii_alphanumeric() || matches!(c, '-' | '_')
    }

    fn parse(text: &str) -> Result<Self, String> {
        if (1..=Self::MAX_LEN).contains(&text.len()) && text.chars().all(Self::is_valid_char) {
            Ok(NatsName(text.into()))
        } else {
            Err(format!("expected a name of up to {} letters, digits, `-` and `_`", Self::MAX_LEN))
        }
    }
}

impl_option_value!(NatsName);

/// The value of `--syslog`.
#[derive(Clone)]
pub struct SyslogUrl(pub SyslogReceiver);

impl SyslogUrl {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(SyslogUrl)
    }
}

impl_option_value!(SyslogUrl);

/// The value of `--format`.
#[derive(Clone, Copy)]
pub struct FormatName(pub OutputFormat);

impl FormatName {
    fn parse(text: &str) -> Result<Self, String> {
        let formats = [
            ("table", OutputFormat::Table),
            ("csv", OutputFormat::Csv),
            ("jsonl", OutputFormat::JsonLines),
            ("parquet", OutputFormat::Parquet),
        ];
        parse_choice(text, &formats).map(FormatName)
    }
}

impl_option_value!(FormatName);

/// The value of `--syslog-facility`.
#[derive(Clone, Copy)]
pub struct FacilityName(pub Facility);

impl FacilityName {
    fn parse(text: &str) -> Result<Self, String> {
        parse_choice(text, &FACILITIES).map(FacilityName)
    }
}

impl_option_value!(FacilityName);

/// The value of `--partitioning`.
#[derive(Clone, Copy)]
pub struct PartitioningName(pub Partitioning);

impl PartitioningName {
    fn parse(text: &str) -> Result<Self, String> {
        parse_choice(text, &Partitioning::NAMES).map(PartitioningName)
    }
}

impl_option_value!(PartitioningName);

/// The value of `--capture`.
#[derive(Clone, Copy)]
pub struct BackendName(pub Backend);

impl BackendName {
    fn parse(text: &str) -> Result<Self, String> {
        let backends = [
            ("auto", Backend::Auto),
            ("af_packet", Backend::AfPacket),
            ("af_xdp", Backend::AfXdp),
            ("libpcap", Backend::Libpcap),
        ];
        parse_choice(text, &backends).map(BackendName)
    }
}

impl_option_value!(BackendName);

/// Looks up a keyword without regard to case. The error lists the valid keywords.
fn parse_choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    keyword::find(text, choices).ok_or_else(|| format!("expected one of {}", keyword::names(choices)))
}

/// The fields of an alert message by name, as in the `--events` file and in the `expect` key of a test case.
pub type MessageFields = serde_json::Map<String, serde_json::Value>;
