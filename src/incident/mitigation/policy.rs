//! The settings of mitigation, and the guards that every route must pass.

use std::sync::Arc;

use ipnet::IpNet;

use crate::bgp::{BgpSettings, Method, Route};
use crate::sql::physical::ProtectedAddresses;
use crate::types::address;

pub struct MitigationPolicy {
    pub guards: Guards,
    /// How long a route is held before it is first withdrawn on trial. The time doubles whenever the attack returns.
    pub hold_ns: i64,
    pub max_hold_ns: i64,
    /// How long after a withdrawal a new alert counts as the same attack.
    pub trial_ns: i64,
    pub needs_approval: bool,
    /// Flowspec rules are good enough if they match at least this share of the attack, and at most the next share of the
    /// victim's normal traffic.
    pub min_coverage: f64,
    pub max_collateral: f64,
}

pub struct Guards {
    pub bgp: Arc<BgpSettings>,
    pub allowed: Vec<IpNet>,
    pub max_routes: usize,
    /// The lengths of the widest IPv4 and IPv6 prefixes, indexed by [`Method`]. A diversion always has this length.
    pub min_lengths: [[u8; 2]; 3],
}

impl Guards {
    /// Returns the route that diverts the traffic to `target`.
    pub fn diversion(&self, target: IpNet) -> Route {
        let [ipv4, ipv6] = self.min_lengths[Method::Divert as usize];
        Route::Divert(address::subnet(target, ipv4, ipv6))
    }

    /// Returns the reason why a route of this kind must not be announced for this prefix, if there is one.
    pub fn check(&self, method: Method, prefix: IpNet, protected: &ProtectedAddresses) -> Result<(), String> {
        let is_ipv6 = prefix.addr().is_ipv6();
        let min_length = self.min_lengths[method as usize][usize::from(is_ipv6)];
        Err(if !self.allowed.iter().any(|allowed| allowed.contains(&prefix)) {
            format!("{prefix} is not within `allow`")
        } else if prefix.prefix_len() < min_length {
            format!("{prefix} is wider than /{min_length}")
        } else if protected.overlaps(&prefix.to_string()) == Some(true) {
            format!("{prefix} has an address in --never-act-on")
        } else if method != Method::Flowspec && self.bgp.attributes[method as usize].next_hop(is_ipv6).is_none() {
            format!("[bgp.{method}] has no next hop for {prefix}")
        } else if !self.bgp.peers.iter().any(|peer| peer.methods.contains(&method)) {
            format!("no peer has `{method}` in `announce`")
        } else {
            return Ok(());
        })
    }
}
