//! The keys under which an exporter's state is stored. They are part of the format of `templates.json`.

use crate::packet::netflow::format::ExportFormat;

/// One of an exporter's independent streams of datagrams. Each has its own templates and sequence numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct ObservationDomain {
    pub format: ExportFormat,
    pub source_port: u16,
    /// IPFIX's Observation Domain ID, NetFlow v9's Source ID, NetFlow v5's engine type and id, or sFlow's sub-agent id.
    pub id: u32,
}

/// Identifies a template. A template id is unique only within its domain.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct TemplateKey {
    pub domain: ObservationDomain,
    pub template_id: u16,
}
