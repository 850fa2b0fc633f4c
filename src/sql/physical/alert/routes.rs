//! The routes in the config file, which decide how an alert or an incident is handled without a change to its query.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::options::Receivers;
use crate::bgp::Method;
use crate::sql::lookup::{GeoIp, GeoIpField, PrefixTable};

/// An `[[alert-route]]` or an `[[incident-route]]`. An empty list is no condition.
#[derive(Clone, Default)]
pub struct NotificationRoute {
    pub names: Vec<String>,
    /// The least severe severity that matches.
    pub severity: Option<usize>,
    pub customers: Vec<String>,
    pub prefixes: Vec<IpNet>,

    pub to: Option<Receivers>,
    pub hold_ns: Option<i64>,
    pub clear_ns: Option<i64>,
    /// The number of packets to capture, which can be 0.
    pub capture: Option<usize>,
    pub mitigate: Option<Vec<Method>>,
    pub needs_approval: Option<bool>,
}

impl NotificationRoute {
    /// Whether the route matches some or all keys of an alert.
    pub fn may_match(&self, name: &str, severity: usize) -> bool {
        (self.names.is_empty() || self.names.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
            && self.severity.is_none_or(|least| severity <= least)
    }
}

/// What routes are matched against.
#[derive(Clone, Copy)]
pub struct RouteQuery<'a> {
    /// The name of the alert.
    pub name: &'a str,
    pub severity: usize,
    /// The address or the prefix that the alert is about.
    pub target: Option<IpNet>,
}

/// The routes, and the reference data with which targets are described.
#[derive(Clone, Default)]
pub struct Routing {
    pub alert_routes: Vec<NotificationRoute>,
    pub incident_routes: Vec<NotificationRoute>,
    /// The actions that `--never-act-on` does not apply to, in lower case.
    pub notify_only: Vec<String>,
    /// The tables of these names, if they have been loaded from files.
    pub customers: Option<PrefixTable>,
    pub home: Option<PrefixTable>,
    pub geoip: Arc<GeoIp>,
}

impl Routing {
    /// Returns the routes that match, in order. Each setting comes from the first of them that has it.
    pub fn matching<'a>(&self, routes: &'a [NotificationRoute], query: RouteQuery) -> Vec<&'a NotificationRoute> {
        let is_customer = |listed: &String| {
            query
                .target
                .and_then(|target| self.customer(target))
                .is_some_and(|name| name.to_lowercase() == listed.to_lowercase())
        };
        let is_in = |prefix: &IpNet| query.target.is_some_and(|target| prefix.contains(&target));
        let matches = |route: &&NotificationRoute| {
            route.may_match(query.name, query.severity)
                && (route.prefixes.is_empty() || route.prefixes.iter().any(is_in))
                && (route.customers.is_empty() || route.customers.iter().any(is_customer))
        };
        routes.iter().filter(matches).collect()
    }

    /// Returns the receivers that the first of `routes` with a `to` names, or else `default`.
    pub fn receivers(&self, routes: &[&NotificationRoute], default: &Receivers) -> Receivers {
        let mut receivers = routes.iter().find_map(|route| route.to.as_ref()).unwrap_or(default).clone();
        receivers.notify_only =
            receivers.actions.iter().filter(|name| self.notify_only.contains(name)).cloned().collect();
        receivers
    }

    /// The name of the customer that all of `target` belongs to.
    pub fn customer(&self, target: IpNet) -> Option<String> {
        self.customers.as_ref()?.name_of(target)
    }

    /// Returns `None` if there is no `home` file.
    pub fn is_home(&self, target: IpNet) -> Option<bool> {
        Some(self.home.as_ref()?.contains(target.addr()))
    }

    pub fn asn(&self, address: IpAddr) -> Option<i64> {
        self.geoip.lookup(GeoIpField::Asn, address).as_word()
    }
}
