//! The settings of the BGP sessions, and the attributes of the routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::route::Method;
use crate::types::keyword;

const WELL_KNOWN_COMMUNITIES: [(&str, u16); 3] = [("blackhole", 666), ("no-export", 0xff01), ("no-advertise", 0xff02)];

pub struct BgpSettings {
    pub local_as: u32,
    pub router_id: Ipv4Addr,
    pub hold_seconds: u16,
    /// How long the peers are asked to keep the routes after the session has been lost (RFC 4724).
    pub restart_seconds: u16,
    /// The attributes of the routes, indexed by [`Method`].
    pub attributes: [RouteAttributes; 3],
    /// The rate to which a Flowspec rule limits its traffic. With 0, the traffic is dropped.
    pub flowspec_bytes_per_second: f32,
    pub peers: Vec<PeerSettings>,
}

pub struct PeerSettings {
    pub address: SocketAddr,
    pub remote_as: u32,
    pub local_address: Option<IpAddr>,
    /// The key of the TCP MD5 signature (RFC 2385).
    pub password: Option<String>,
    /// The kinds of route that the peer gets.
    pub methods: Vec<Method>,
}

#[derive(Default)]
pub struct RouteAttributes {
    pub communities: Vec<Community>,
    pub ipv4_next_hop: Option<Ipv4Addr>,
    pub ipv6_next_hop: Option<Ipv6Addr>,
}

impl RouteAttributes {
    pub fn next_hop(&self, is_ipv6: bool) -> Option<IpAddr> {
        if is_ipv6 { self.ipv6_next_hop.map(IpAddr::from) } else { self.ipv4_next_hop.map(IpAddr::from) }
    }
}

#[derive(Clone, Copy)]
pub enum Community {
    /// RFC 1997.
    Standard(u16, u16),
    /// RFC 8092.
    Large(u32, u32, u32),
}

impl Community {
    pub const BLACKHOLE: Community = Community::Standard(u16::MAX, 666);
}

impl FromStr for Community {
    type Err = String;

    fn from_str(text: &str) -> Result<Community, String> {
        let numbers: Option<Vec<u32>> = text.split(':').map(|number| number.trim().parse().ok()).collect();
        let community = match numbers.as_deref() {
            Some(&[asn, value]) => {
                asn.try_into().ok().zip(value.try_into().ok()).map(|(a, b)| Community::Standard(a, b))
            }
            Some(&[asn, first, second]) => Some(Community::Large(asn, first, second)),
            _ => keyword::find(text, &WELL_KNOWN_COMMUNITIES).map(|value| Community::Standard(u16::MAX, value)),
        };
        community.ok_or_else(|| {
            let names = keyword::names(&WELL_KNOWN_COMMUNITIES);
            format!(
                "expected a community such as 64500:666, a large community such as 4200000000:1:666, or one of {names}"
            )
        })
    }
}
