//! The supported formats of flow export.

/// The protocol in which a datagram carries its flow records. The serialised names are part of `templates.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    Netflow5,
    Netflow9,
    Ipfix,
    Sflow,
}

impl ExportFormat {
    /// Identifies the format from the version at the start of a datagram. sFlow's version has 32 bits, and the others
    /// have 16.
    pub fn detect(datagram: &[u8]) -> Option<ExportFormat> {
        match datagram.first_chunk::<4>()? {
            [0, 5, ..] => Some(ExportFormat::Netflow5),
            [0, 9, ..] => Some(ExportFormat::Netflow9),
            [0, 10, ..] => Some(ExportFormat::Ipfix),
            [0, 0, 0, 5] => Some(ExportFormat::Sflow),
            _ => None,
        }
    }

    /// The value of the field `export_format`.
    pub fn name(self) -> &'static str {
        match self {
            ExportFormat::Netflow5 => "netflow5",
            ExportFormat::Netflow9 => "netflow9",
            ExportFormat::Ipfix => "ipfix",
            ExportFormat::Sflow => "sflow",
        }
    }
}
