//! The conditions of a Flowspec rule, and their text form, such as `protocol=udp source-port=123 length=468-1500`.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::types::address;
use crate::types::protocol_names::Registry;

/// A rule tests FIN, SYN, RST and ACK, and ignores the other flags.
pub const MATCHED_TCP_FLAGS: u8 = 0x17;
const MAX_PORTS: usize = 16;
const ICMP: u8 = 1;
const TCP: u8 = 6;

/// A packet matches if it satisfies every condition that is present. An empty list is no condition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FlowRule {
    pub destination: IpNet,
    pub source: Option<IpNet>,
    pub protocol: Option<u8>,
    pub source_ports: Vec<u16>,
    pub destination_ports: Vec<u16>,
    /// Those of the [`MATCHED_TCP_FLAGS`] that must be set. The others must be clear.
    pub tcp_flags: Option<u8>,
    /// The shortest and the longest IP packet.
    pub length: Option<(u16, u16)>,
    /// Whether the packet must be a fragment other than the first.
    pub is_later_fragment: bool,
}

impl FlowRule {
    /// The rule that matches all traffic to `destination`.
    pub fn new(destination: IpNet) -> FlowRule {
        FlowRule {
            destination,
            source: None,
            protocol: None,
            source_ports: Vec::new(),
            destination_ports: Vec::new(),
            tcp_flags: None,
            length: None,
            is_later_fragment: false,
        }
    }

    /// Reads at least one condition in the form in which conditions are displayed.
    pub fn parse(destination: IpNet, conditions: &[String]) -> Result<FlowRule, String> {
        let mut rule = FlowRule::new(destination);
        for condition in conditions.iter().flat_map(|text| text.split_whitespace()) {
            rule.add_condition(condition).ok_or_else(|| {
                format!(
                    "`{condition}` is not a condition; write protocol=udp, source-port=123, destination-port=80,443, \
                     flags=SYN, length=468-1500, source=PREFIX or fragment"
                )
            })?;
        }
        if rule == FlowRule::new(destination) {
            return Err(
                "a Flowspec rule needs a condition, such as protocol=udp; to drop everything, use a blackhole".into()
            );
        }
        if rule.protocol == Some(ICMP) && destination.addr().is_ipv6() {
            return Err("IPv6 has an ICMP of its own; write protocol=icmpv6".into());
        }
        if rule.tcp_flags.is_some() && rule.protocol.is_some_and(|protocol| protocol != TCP) {
            return Err("only TCP has flags, so the rule would match nothing".into());
        }
        Ok(rule)
    }

    fn add_condition(&mut self, condition: &str) -> Option<()> {
        let ports = |list: &str| {
            let ports: Vec<u16> = list.split(',').map(|port| port.parse().ok()).collect::<Option<_>>()?;
            (ports.len() <= MAX_PORTS).then_some(ports)
        };
        match condition.split_once('=').unwrap_or((condition, "")) {
            ("protocol", name) => self.protocol = Some(Registry::Protocols.parse(name)?.try_into().ok()?),
            ("source-port", list) => self.source_ports = ports(list)?,
            ("destination-port", list) => self.destination_ports = ports(list)?,
            ("flags", names) => {
                let flags = u8::try_from(Registry::TcpFlags.parse(names)?).ok();
                self.tcp_flags = Some(flags.filter(|flags| flags & !MATCHED_TCP_FLAGS == 0)?);
            }
            ("length", range) => {
                let (min, max) = range.split_once('-').unwrap_or((range, range));
                self.length = Some(Some((min.parse().ok()?, max.parse().ok()?)).filter(|(min, max)| min <= max)?);
            }
            ("source", text) => {
                let is_same_family = |source: &IpNet| source.addr().is_ipv6() == self.destination.addr().is_ipv6();
                self.source = Some(address::parse_network(text).filter(is_same_family)?);
            }
            ("fragment", "") => self.is_later_fragment = true,
            _ => return None,
        }
        Some(())
    }
}

/// Shows the conditions other than the destination.
impl fmt::Display for FlowRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ports = |name: &str, ports: &[u16]| {
            (!ports.is_empty())
                .then(|| format!("{name}={}", Vec::from_iter(ports.iter().map(u16::to_string)).join(",")))
        };
        let conditions = [
            self.source.map(|source| format!("source={source}")),
            self.protocol.map(|protocol| format!("protocol={}", Registry::Protocols.name(protocol.into()))),
            ports("source-port", &self.source_ports),
            ports("destination-port", &self.destination_ports),
            self.tcp_flags.map(|flags| format!("flags={}", Registry::TcpFlags.name(flags.into()))),
            self.length
                .map(|(min, max)| if min == max { format!("length={min}") } else { format!("length={min}-{max}") }),
            self.is_later_fragment.then(|| "fragment".into()),
        ];
        f.write_str(&Vec::from_iter(conditions.into_iter().flatten()).join(" "))
    }
}
