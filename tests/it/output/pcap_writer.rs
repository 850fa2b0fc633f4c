//! Tests the capture files that `-w` writes, by reading them back with libpcap and tshark.

use wireql_traffic::encapsulation::{pcap_from_frames, raw_ip};
use wireql_traffic::packets::{Packet, SECOND, UDP, heavy_flow_traffic, pcap, pcapng};

use crate::support::command::{BINARY, TestDir, has_program};

const DNS_QUERY: &str = "SELECT srcIP FROM UDP WHERE destPort = 53";

fn matches_dns_query(packet: &&Packet) -> bool {
    packet.addresses.is_some() && packet.protocol == UDP && packet.ports.1 == 53 && !packet.is_later_fragment
}

#[test]
fn matching_packets_are_saved_unchanged_with_any_number_of_workers() {
    let packets = heavy_flow_traffic();
    let dir = TestDir::with_file("in", pcap(&packets));
    let unlimited = usize::MAX >> 1;
    for (threads, limit) in [("1", unlimited), ("3", unlimited), ("3", 7), ("2", 0)] {
        let output =
            dir.run("query -r in -w out --chunk-size 9kB --threads", &[threads, &format!("{DNS_QUERY} LIMIT {limit}")]);
        let mut saved = pcap::Capture::from_file_with_precision(dir.path("out"), pcap::Precision::Nano).unwrap();
        let expected: Vec<_> = packets.iter().filter(matches_dns_query).take(limit).collect();
        for packet in &expected {
            let record = saved.next_packet().unwrap();
            // At nanosecond precision, libpcap stores nanoseconds in `tv_usec`.
            assert_eq!(record.header.ts.tv_sec * SECOND + record.header.ts.tv_usec, packet.time);
            assert_eq!(record.data, packet.frame());
        }
        assert_eq!(saved.next_packet().err(), Some(pcap::Error::NoMorePackets));
        assert_eq!(output.rows().len(), expected.len());
        assert_eq!(output.stats["rows"]["saved"], expected.len());
    }
}

#[test]
fn tshark_reads_times_lengths_and_interfaces_from_mixed_link_types() {
    if !has_program("tshark") {
        return;
    }
    let packets: Vec<Packet> = heavy_flow_traffic().iter().filter(matches_dns_query).cloned().collect();
    let (early, late) = packets.split_at(100);
    // The first input is Ethernet with a named interface. The second is raw IP (link type 101), truncated to 50 bytes.
    let dir = TestDir::with_file("named", pcapng(early));
    dir.write("cut", pcap_from_frames(101, 50, late.iter().map(|packet| (packet.time, raw_ip(packet)))));
    let fields = "-T fields -e frame.time_epoch -e frame.len -e frame.cap_len -e udp.dstport -e frame.interface_name";
    let tshark_output =
        dir.shell(&format!("'{BINARY}' query -r named -r cut -w - '{DNS_QUERY}' | tshark -r - {fields}"));
    let expected_line = |packet: &Packet, len: usize, snap_len: usize, interface: &str| {
        format!("{}.{:09}\t{len}\t{}\t53\t{interface}\n", packet.time / SECOND, packet.time % SECOND, len.min(snap_len))
    };
    let early_lines = early.iter().map(|packet| expected_line(packet, packet.frame().len(), 9999, "tap0"));
    let late_lines = late.iter().map(|packet| expected_line(packet, raw_ip(packet).len(), 50, "unknown"));
    let expected: String = early_lines.chain(late_lines).collect();
    assert_eq!(String::from_utf8(tshark_output).unwrap(), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn full_disk_fails_the_run() {
    let output =
        TestDir::with_file("in", pcap(&heavy_flow_traffic())).start("query -r in -w /dev/full", &[DNS_QUERY]).finish();
    assert!(output.code == Some(1) && output.stderr.contains("cannot write the -w file"), "{}", output.stderr);
}
