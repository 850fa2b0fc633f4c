//! Builds the OPEN and UPDATE messages, and reads what a peer's OPEN offers.

use std::net::IpAddr;

use bgpkit_parser::models::capabilities::{
    BgpCapabilityType, FourOctetAsCapability, GracefulRestartAddressFamily, GracefulRestartCapability,
    MultiprotocolExtensionsCapability,
};
use bgpkit_parser::models::{
    self, Afi, AsPath, Asn, AttributeValue, BgpMessage, BgpOpenMessage, BgpUpdateMessage, BitmaskOperator, Capability,
    CapabilityValue, ExtendedCommunity, FlowSpecComponent, FlowSpecNlri, LargeCommunity, NetworkPrefix, NextHopAddress,
    Nlri, NumericOperator, OptParam, Origin, ParamValue, Safi,
};
use ipnet::IpNet;

use super::flow_rule::{FlowRule, MATCHED_TCP_FLAGS};
use super::route::{Family, Route};
use super::settings::{BgpSettings, Community, PeerSettings};

pub const VERSION: u8 = 4;
/// Stands for an AS number that does not fit in 16 bits (RFC 6793).
const AS_TRANS: u16 = 23_456;
const CAPABILITIES_PARAMETER: u8 = 2;
const LOCAL_PREFERENCE: u32 = 100;
/// The bit of Flowspec's fragment component for a fragment other than the first.
const IS_LATER_FRAGMENT: u64 = 0x02;
const IPV4_UNICAST: Family = Family::ALL[0];

fn afi_and_safi(family: Family) -> (Afi, Safi) {
    (
        if family.is_ipv6 { Afi::Ipv6 } else { Afi::Ipv4 },
        if family.is_flowspec { Safi::FlowSpec } else { Safi::Unicast },
    )
}

/// What a peer has stated in its OPEN.
pub struct PeerOffer {
    pub asn: u32,
    pub has_four_octet_as: bool,
    pub has_graceful_restart: bool,
    pub families: Vec<Family>,
}

impl PeerOffer {
    pub fn from_open(open: &BgpOpenMessage) -> PeerOffer {
        let mut offer = PeerOffer {
            asn: open.asn.into(),
            has_four_octet_as: false,
            has_graceful_restart: false,
            families: Vec::new(),
        };
        let mut lists_families = false;
        for parameter in &open.opt_params {
            let ParamValue::Capacities(capabilities) = &parameter.param_value else { continue };
            for Capability { ty, value } in capabilities {
                lists_families |= *ty == BgpCapabilityType::MULTIPROTOCOL_EXTENSIONS_FOR_BGP_4;
                offer.has_graceful_restart |= *ty == BgpCapabilityType::GRACEFUL_RESTART_CAPABILITY;
                match value {
                    CapabilityValue::FourOctetAs(capability) => {
                        (offer.asn, offer.has_four_octet_as) = (capability.asn, true)
                    }
                    CapabilityValue::MultiprotocolExtensions(MultiprotocolExtensionsCapability { afi, safi }) => {
                        offer
                            .families
                            .extend(Family::ALL.into_iter().filter(|&family| afi_and_safi(family) == (*afi, *safi)));
                    }
                    _ => {}
                }
            }
        }
        if !lists_families {
            offer.families.push(IPV4_UNICAST);
        }
        offer
    }
}

/// `is_restarting` is true for a process's first session, when the peer may still have the routes of an earlier process.
pub fn open(settings: &BgpSettings, families: &[Family], is_restarting: bool) -> BgpMessage {
    let families = || families.iter().map(|&family| afi_and_safi(family));
    let multiprotocol = |(afi, safi)| Capability {
        ty: BgpCapabilityType::MULTIPROTOCOL_EXTENSIONS_FOR_BGP_4,
        value: CapabilityValue::MultiprotocolExtensions(MultiprotocolExtensionsCapability { afi, safi }),
    };
    let mut capabilities: Vec<Capability> = families().map(multiprotocol).collect();
    capabilities.push(Capability {
        ty: BgpCapabilityType::SUPPORT_FOR_4_OCTET_AS_NUMBER_CAPABILITY,
        value: CapabilityValue::FourOctetAs(FourOctetAsCapability { asn: settings.local_as }),
    });
    // Without the forwarding state bit, the peer would delete the old routes before it gets the new ones.
    let preserved = |(afi, safi)| GracefulRestartAddressFamily { afi, safi, forwarding_state: true };
    capabilities.push(Capability {
        ty: BgpCapabilityType::GRACEFUL_RESTART_CAPABILITY,
        value: CapabilityValue::GracefulRestart(GracefulRestartCapability {
            restart_state: is_restarting,
            restart_time: settings.restart_seconds,
            address_families: families().map(preserved).collect(),
        }),
    });
    BgpMessage::Open(BgpOpenMessage {
        version: VERSION,
        asn: Asn::new_16bit(settings.local_as.try_into().unwrap_or(AS_TRANS)),
        hold_time: settings.hold_seconds,
        bgp_identifier: settings.router_id,
        extended_length: false,
        opt_params: vec![OptParam {
            param_type: CAPABILITIES_PARAMETER,
            param_value: ParamValue::Capacities(capabilities),
        }],
    })
}

/// Returns `None` if the settings have no next hop for the route.
pub fn announcement(route: &Route, settings: &BgpSettings, peer: &PeerSettings) -> Option<BgpMessage> {
    let configured = &settings.attributes[route.method() as usize];
    let family = route.family();
    let next_hop = configured.next_hop(family.is_ipv6);
    let is_internal = peer.remote_as == settings.local_as;

    // The attributes are in ascending order of type.
    let path = if is_internal { AsPath::new() } else { AsPath::from_sequence([settings.local_as]) };
    let mut attributes = vec![AttributeValue::Origin(Origin::IGP), AttributeValue::AsPath(path)];
    if family == IPV4_UNICAST {
        attributes.push(AttributeValue::NextHop(next_hop?));
    }
    attributes.extend(is_internal.then_some(AttributeValue::LocalPreference(LOCAL_PREFERENCE)));
    let (mut standard, mut large) = (Vec::new(), Vec::new());
    for &community in &configured.communities {
        match community {
            Community::Standard(asn, value) => standard.push(models::Community::Custom(Asn::new_16bit(asn), value)),
            Community::Large(asn, first, second) => large.push(LargeCommunity::new(asn, [first, second])),
        }
    }
    attributes.extend((!standard.is_empty()).then_some(AttributeValue::Communities(standard)));
    let mut announced_prefixes = Vec::new();
    if family == IPV4_UNICAST {
        announced_prefixes.push(NetworkPrefix::new(route.prefix(), None));
    } else {
        let next_hop = match next_hop {
            _ if family.is_flowspec => None,
            Some(IpAddr::V6(address)) => Some(NextHopAddress::Ipv6(address)),
            _ => return None,
        };
        attributes.push(reachable(Nlri { next_hop, ..nlri(family, Some(route)) })?);
    }
    if family.is_flowspec {
        // This is traffic-rate-bytes of RFC 8955, section 7.1. The crate's own variant has another type, which routers ignore.
        let mut action = [0x80, 0x06, 0, 0, 0, 0, 0, 0];
        action[4..].copy_from_slice(&settings.flowspec_bytes_per_second.to_be_bytes());
        attributes.push(AttributeValue::ExtendedCommunities(vec![ExtendedCommunity::Raw(action)]));
    }
    attributes.extend((!large.is_empty()).then_some(AttributeValue::LargeCommunities(large)));
    let attributes = attributes.into_iter().map(with_flags).collect();
    Some(BgpUpdateMessage { withdrawn_prefixes: Vec::new(), attributes, announced_prefixes }.into())
}

/// The only raw attribute is MP_REACH_NLRI, which is optional and not transitive.
fn with_flags(value: AttributeValue) -> models::Attribute {
    match value {
        AttributeValue::Raw(_) => models::Attribute { value, flag: models::AttrFlags::OPTIONAL },
        _ => value.into(),
    }
}

/// Makes the MP_REACH_NLRI attribute. Flowspec needs a next hop of length 0, but the crate omits the length of an absent
/// next hop, so that byte is inserted here.
fn reachable(nlri: Nlri) -> Option<AttributeValue> {
    const NEXT_HOP_LENGTH_OFFSET: usize = 3;
    if nlri.next_hop.is_some() {
        return Some(AttributeValue::MpReachNlri(nlri));
    }
    let attribute = models::Attribute::from(AttributeValue::MpReachNlri(nlri));
    let header_bytes = if attribute.is_extended() { 4 } else { 3 };
    let mut bytes = attribute.encode(models::AsnLength::Bits32).ok()?[header_bytes..].to_vec();
    bytes.insert(NEXT_HOP_LENGTH_OFFSET, 0);
    Some(AttributeValue::Raw(models::AttrRaw { code: attribute.value.attr_code(), bytes: bytes.into() }))
}

/// Withdraws a route. Without a route, the message is the End-of-RIB marker of the family (RFC 4724).
pub fn withdrawal(family: Family, route: Option<&Route>) -> BgpMessage {
    let mut update = BgpUpdateMessage::default();
    if family == IPV4_UNICAST {
        update.withdrawn_prefixes.extend(route.map(|route| NetworkPrefix::new(route.prefix(), None)));
    } else {
        update.attributes = [AttributeValue::MpUnreachNlri(nlri(family, route))].into_iter().collect();
    }
    update.into()
}

fn nlri(family: Family, route: Option<&Route>) -> Nlri {
    let (afi, safi) = afi_and_safi(family);
    let unicast = route.filter(|_| !family.is_flowspec).map(|route| NetworkPrefix::new(route.prefix(), None));
    Nlri {
        afi,
        safi,
        next_hop: None,
        prefixes: unicast.into_iter().collect(),
        labeled_prefixes: None,
        link_state_nlris: None,
        flowspec_nlris: route.and_then(Route::rule).map(|rule| vec![flowspec_nlri(rule)]),
    }
}

/// The components are in ascending order of type, as RFC 8955 requires.
fn flowspec_nlri(rule: &FlowRule) -> FlowSpecNlri {
    use FlowSpecComponent::*;
    let prefix = |network: IpNet| NetworkPrefix::new(network, None);
    let any_of = |ports: &[u16]| {
        let operator = |(index, &port): (usize, &u16)| NumericOperator {
            end_of_list: index + 1 == ports.len(),
            ..NumericOperator::equal_to(port.into())
        };
        (!ports.is_empty()).then(|| ports.iter().enumerate().map(operator).collect())
    };
    // The crate's `and_with_next` is the bit that joins an operator to the one before it.
    let between = |(min, max): (u16, u16)| {
        let at_least = NumericOperator { end_of_list: false, ..NumericOperator::greater_than_or_equal(min.into()) };
        let at_most = NumericOperator { and_with_next: true, less_than: true, ..NumericOperator::equal_to(max.into()) };
        if min == max { vec![NumericOperator::equal_to(min.into())] } else { vec![at_least, at_most] }
    };
    let bits = |bitmask: u64, match_flag: bool, not: bool| BitmaskOperator {
        end_of_list: true,
        and_with_next: false,
        value_length: 1,
        not,
        match_flag,
        bitmask,
    };
    let exactly = |flags: u8| {
        let (all_set, none_set) =
            (bits(flags.into(), true, false), bits((MATCHED_TCP_FLAGS & !flags).into(), false, true));
        match flags {
            0 => vec![none_set],
            MATCHED_TCP_FLAGS => vec![all_set],
            _ => vec![
                BitmaskOperator { end_of_list: false, ..all_set },
                BitmaskOperator { and_with_next: true, ..none_set },
            ],
        }
    };
    let is_ipv6 = rule.destination.addr().is_ipv6();
    let destination = prefix(rule.destination);
    let components = [
        Some(if is_ipv6 {
            DestinationIpv6Prefix { offset: 0, prefix: destination }
        } else {
            DestinationPrefix(destination)
        }),
        rule.source
            .map(prefix)
            .map(|prefix| if is_ipv6 { SourceIpv6Prefix { offset: 0, prefix } } else { SourcePrefix(prefix) }),
        rule.protocol.map(|protocol| IpProtocol(vec![NumericOperator::equal_to(protocol.into())])),
        any_of(&rule.destination_ports).map(DestinationPort),
        any_of(&rule.source_ports).map(SourcePort),
        rule.tcp_flags.map(exactly).map(TcpFlags),
        rule.length.map(between).map(PacketLength),
        rule.is_later_fragment.then(|| Fragment(vec![bits(IS_LATER_FRAGMENT, true, false)])),
    ];
    FlowSpecNlri::new(components.into_iter().flatten().collect())
}
