//! The operator's settings for collecting flow exports.

use std::net::IpAddr;
use std::ops::RangeInclusive;

/// The settings that decide which exports are accepted, and how their counts and times are corrected.
#[derive(Clone, Default)]
pub struct FlowSettings {
    /// The source addresses from which exports are accepted (`--flow-allow`). If empty, every address is accepted.
    pub allowed_exporters: Vec<RangeInclusive<IpAddr>>,
    /// Ranges of exporter addresses, each with the N of its 1-in-N sampling (`--flow-sampling`). These rates override
    /// any rate that an exporter reports. If several ranges contain an exporter, the last applies.
    pub sampling_rates: Vec<(RangeInclusive<IpAddr>, u32)>,
    /// The UDP ports to which exports are sent, in addition to the usual ports (`--flows`).
    pub ports: Vec<u16>,
    /// The maximum time from the start of a flow to its export (`--flow-timeout`).
    pub timeout_ns: i64,
    /// Whether the operator has set the timeout, so that it can be taken as the routers' real active timeout.
    pub is_timeout_configured: bool,
    pub is_live: bool,
    /// The additional delay after which a record can still be counted (`--lateness`).
    pub lateness_ns: i64,
    /// Whether the fields of a tunnelled flow are those of its inner header (`--decap`).
    pub decapsulates: bool,
    /// Whether a packet that is exported on both ingress and egress is counted only once (`--flow-dedup`).
    pub removes_egress_copies: bool,
    /// Whether a query reads the names or descriptions of interfaces.
    pub reads_interface_labels: bool,
    /// Whether the input is taken to contain exports even before one has been found.
    pub expects_exports: bool,
}

impl FlowSettings {
    pub(super) fn allows(&self, source: IpAddr) -> bool {
        self.allowed_exporters.is_empty() || self.allowed_exporters.iter().any(|range| range.contains(&source))
    }

    /// The sampling rate that the operator configured for an exporter.
    pub(super) fn sampling_rate_for(&self, exporter: IpAddr) -> Option<f64> {
        self.sampling_rates.iter().rfind(|(range, _)| range.contains(&exporter)).map(|&(_, rate)| rate.into())
    }
}
