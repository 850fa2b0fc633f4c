//! The tables `[[alert-route]]` and `[[incident-route]]` of the config file.

use serde::Deserialize;

use super::deserialize::{one_or_many, optional_list};
use super::values::{CapturedPackets, Network, Period, SeverityName};
use crate::bgp::Method;
use crate::sql::physical::{NotificationRoute, Receivers};

/// Defines a route with the keys that both kinds have, followed by its own. serde's `flatten` would not reject unknown keys.
macro_rules! route_config {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty),* }) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            #[serde(deserialize_with = "one_or_many")]
            name: Vec<String>,
            severity: Option<SeverityName>,
            #[serde(deserialize_with = "one_or_many")]
            customer: Vec<String>,
            #[serde(deserialize_with = "one_or_many")]
            prefix: Vec<Network>,
            #[serde(deserialize_with = "optional_list")]
            to: Option<Vec<String>>,
            hold: Option<Period>,
            $($(#[$attribute])* $key: $type),*
        }

        impl $name {
            fn common_keys(&self) -> NotificationRoute {
                NotificationRoute {
                    names: self.name.clone(),
                    severity: self.severity.map(|severity| severity.0),
                    customers: self.customer.clone(),
                    prefixes: self.prefix.iter().map(|network| network.0).collect(),
                    to: self.to.as_ref().map(|names| Receivers::from_names(names.iter().map(String::as_str))),
                    hold_ns: self.hold.map(|hold| hold.ns),
                    ..NotificationRoute::default()
                }
            }
        }
    };
}

route_config!(AlertRouteConfig { clear: Option<Period>, capture: Option<CapturedPackets> });

route_config!(IncidentRouteConfig {
    #[serde(deserialize_with = "optional_list")]
    mitigate: Option<Vec<Method>>,
    approval: Option<bool>
});

impl AlertRouteConfig {
    pub fn to_route(&self) -> NotificationRoute {
        let (clear_ns, capture) = (self.clear.map(|clear| clear.ns), self.capture.map(|packets| packets.0));
        NotificationRoute { clear_ns, capture, ..self.common_keys() }
    }
}

impl IncidentRouteConfig {
    pub fn to_route(&self) -> NotificationRoute {
        NotificationRoute { mitigate: self.mitigate.clone(), needs_approval: self.approval, ..self.common_keys() }
    }
}
