//! One mitigation and its life cycle.
//!
//! ```text
//!            approved          held long enough, and no alert is open         no new alert
//! pending ------------> active -----------------------------------------> trial ------------> (ended)
//!                          ^                                                |
//!                          +---- a new alert; the hold is doubled ----------+
//! ```
//!
//! A route that works hides its attack from wireql, so the absence of alerts proves nothing until the route is withdrawn.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::bgp::{Method, Route};

/// The serialised names are stored in `incidents.json`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MitigationState {
    /// The routes wait for `wireql mitigate approve`.
    Pending,
    /// The routes are announced until this time, and for as long as an alert is open.
    Active { until: i64 },
    /// The routes have been withdrawn, to see whether the attack returns by this time.
    Trial { until: i64 },
    /// No method has passed the guards.
    Refused,
    /// An operator has withdrawn the routes, and the target is left alone while its alerts are open.
    Withdrawn,
}

impl MitigationState {
    pub const NAMES: [&str; 5] = ["pending", "active", "trial", "refused", "withdrawn"];

    pub fn name(self) -> &'static str {
        Self::NAMES[match self {
            MitigationState::Pending => 0,
            MitigationState::Active { .. } => 1,
            MitigationState::Trial { .. } => 2,
            MitigationState::Refused => 3,
            MitigationState::Withdrawn => 4,
        }]
    }
}

/// The routes of one method for one target. The serialised names are stored in `incidents.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mitigation {
    pub id: String,
    /// The id of the incident, or `None` if an operator has added the mitigation.
    pub incident: Option<String>,
    pub target: IpNet,
    pub state: MitigationState,
    /// The time of the latest change of state.
    pub changed_at: i64,
    pub hold_ns: i64,
    /// The list is empty if the mitigation was refused.
    pub routes: Vec<Route>,
    /// For Flowspec rules, the share of the attack that they match, and the share of the normal traffic if any was sampled.
    pub coverage: Option<f64>,
    pub collateral: Option<f64>,
    /// The packet rate of the attack when the routes were chosen.
    pub attack_pps: f64,
    /// Why each preferred method was not used.
    pub rejections: Vec<String>,
    /// Whether the routes were only logged, and not announced.
    pub is_dry_run: bool,
}

impl Mitigation {
    pub fn method(&self) -> Option<Method> {
        self.routes.first().map(Route::method)
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, MitigationState::Active { .. })
    }

    pub fn describe_routes(&self) -> String {
        Vec::from_iter(self.routes.iter().map(Route::to_string)).join(" and ")
    }
}

impl fmt::Display for Mitigation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rejections = self.rejections.join(", and ");
        let state = match self.state {
            MitigationState::Refused => return write!(f, "{} is not mitigated: {rejections}", self.target),
            MitigationState::Pending => format!("awaits `wireql mitigate approve {}`", self.id),
            MitigationState::Active { .. } => {
                if self.is_dry_run { "would be announced" } else { "is announced" }.into()
            }
            MitigationState::Trial { .. } => "is withdrawn on trial".into(),
            MitigationState::Withdrawn => "is withdrawn".into(),
        };
        write!(f, "{} {state}", self.describe_routes())?;
        if let Some(coverage) = self.coverage {
            write!(f, ", and matches {:.1}% of the attack and ", 100.0 * coverage)?;
            match self.collateral {
                Some(collateral) => write!(f, "{:.1}% of the normal traffic", 100.0 * collateral)?,
                None => f.write_str("an unknown share of the normal traffic")?,
            }
        }
        if rejections.is_empty() { Ok(()) } else { write!(f, " ({rejections})") }
    }
}
