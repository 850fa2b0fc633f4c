//! Writes the demo's capture file, which has light background traffic and one persistent heavy flow.

#[allow(dead_code, reason = "only the tests use the rest of this module")]
#[path = "../tests/it/traffic.rs"]
mod traffic;

fn main() -> std::io::Result<()> {
    let path = std::env::args().nth(1).ok_or_else(|| std::io::Error::other("usage: demo_capture OUT.pcap"))?;
    std::fs::write(path, traffic::pcap(&traffic::demo_traffic()))
}
