//! The parts of libpcap that do not involve an open capture.

/// The snap length of a live capture, which is libpcap's maximum.
///
/// A pcap file may hold records of this size even if its header declares a smaller snap length.
pub const MAX_SNAP_BYTES: u32 = 262_144;

/// Returns the text of an error, without the prefix that the `pcap` crate adds to libpcap's own messages.
pub fn error_message(error: pcap::Error) -> String {
    match error {
        pcap::Error::PcapError(message) => message,
        other => other.to_string(),
    }
}

/// Returns the names of the devices that libpcap can capture on. The list is empty if libpcap fails.
pub fn device_names() -> Vec<String> {
    pcap::Device::list().unwrap_or_default().into_iter().map(|device| device.name).collect()
}
