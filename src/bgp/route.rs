//! The routes that wireql can announce. The serialised names are part of the format of `incidents.json`.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::flow_rule::FlowRule;

/// A way to mitigate an attack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Drop the packets that match a rule
    Flowspec,
    /// Drop all traffic to the address
    Blackhole,
    /// Send the traffic to a scrubber
    Divert,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["flowspec", "blackhole", "divert"][*self as usize])
    }
}

/// If a prefix has both a diversion and a blackhole, the route that sorts last is announced.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Flowspec(FlowRule),
    Divert(IpNet),
    Blackhole(IpNet),
}

/// An address family and a subsequent address family.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Family {
    pub is_ipv6: bool,
    pub is_flowspec: bool,
}

impl Family {
    pub const ALL: [Family; 4] = [
        Family { is_ipv6: false, is_flowspec: false },
        Family { is_ipv6: true, is_flowspec: false },
        Family { is_ipv6: false, is_flowspec: true },
        Family { is_ipv6: true, is_flowspec: true },
    ];

    pub fn new(method: Method, prefix: IpNet) -> Family {
        Family { is_ipv6: prefix.addr().is_ipv6(), is_flowspec: method == Method::Flowspec }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "IPv{} {}", if self.is_ipv6 { 6 } else { 4 }, if self.is_flowspec { "flowspec" } else { "unicast" })
    }
}

impl Route {
    pub fn method(&self) -> Method {
        match self {
            Route::Flowspec(_) => Method::Flowspec,
            Route::Divert(_) => Method::Divert,
            Route::Blackhole(_) => Method::Blackhole,
        }
    }

    /// The destinations whose traffic the route affects.
    pub fn prefix(&self) -> IpNet {
        match self {
            Route::Flowspec(rule) => rule.destination,
            Route::Divert(prefix) | Route::Blackhole(prefix) => *prefix,
        }
    }

    pub fn rule(&self) -> Option<&FlowRule> {
        if let Route::Flowspec(rule) = self { Some(rule) } else { None }
    }

    pub(super) fn family(&self) -> Family {
        Family::new(self.method(), self.prefix())
    }

    /// What identifies the route to a peer. An announcement replaces an earlier route with the same key.
    pub(super) fn key(&self) -> (IpNet, Option<FlowRule>) {
        (self.prefix(), self.rule().cloned())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.method(), self.prefix())?;
        self.rule().map_or(Ok(()), |rule| write!(f, " {rule}"))
    }
}
