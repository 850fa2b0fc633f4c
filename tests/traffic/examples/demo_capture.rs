//! Writes the demo's capture file, which has light background traffic and one persistent heavy flow.

use wireql_traffic::packets;

fn main() -> std::io::Result<()> {
    let path = std::env::args().nth(1).ok_or_else(|| std::io::Error::other("usage: demo_capture OUT.pcap"))?;
    std::fs::write(path, packets::pcap(&packets::demo_traffic()))
}
