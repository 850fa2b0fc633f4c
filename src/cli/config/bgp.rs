//! The table `[bgp]` of the config file. `cli::setup::mitigation` supplies the defaults.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use serde::Deserialize;

use super::deserialize::{one_or_many, optional_list};
use super::values::{Bounded, CommunityName, Network, Period, Share, TrafficRate};
use crate::bgp::Method;

type AsNumber = Bounded<1, { u32::MAX as u64 - 1 }>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct BgpConfig {
    pub local_as: AsNumber,
    pub router_id: Ipv4Addr,
    #[serde(deserialize_with = "one_or_many")]
    pub allow: Vec<Network>,
    pub max_routes: Option<Bounded<1, 10_000>>,
    pub hold: Option<Period>,
    pub max_hold: Option<Period>,
    pub trial: Option<Period>,
    #[serde(default)]
    pub approval: bool,
    #[serde(default)]
    pub dry_run: bool,
    pub audit_log: Option<PathBuf>,
    pub session_hold_time: Option<Period>,
    pub restart_time: Option<Period>,
    pub min_coverage: Option<Share>,
    pub max_collateral: Option<Share>,
    pub rate_limit: Option<TrafficRate>,
    #[serde(default)]
    pub flowspec: MethodConfig,
    #[serde(default)]
    pub blackhole: MethodConfig,
    #[serde(default)]
    pub divert: MethodConfig,
    pub peer: Vec<PeerConfig>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct MethodConfig {
    #[serde(deserialize_with = "optional_list")]
    pub communities: Option<Vec<CommunityName>>,
    /// At most one address of each family is used.
    #[serde(deserialize_with = "one_or_many")]
    pub next_hop: Vec<IpAddr>,
    pub min_length_ipv4: Option<Bounded<8, 32>>,
    pub min_length_ipv6: Option<Bounded<16, 128>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PeerConfig {
    pub address: IpAddr,
    pub port: Option<Bounded<1, 65_535>>,
    pub remote_as: AsNumber,
    pub local_address: Option<IpAddr>,
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "optional_list")]
    pub announce: Option<Vec<Method>>,
}
