//! `-w`, read back by tshark and by libpcap.

use crate::command::{BINARY, Folder, has_program};
use crate::traffic::{Packet, UDP, pcap, pcapng, planted};
use crate::wrapping::{bare, capture};

const DNS: &str = "SELECT srcIP FROM UDP WHERE destPort = 53";

fn is_dns(packet: &&Packet) -> bool {
    packet.addresses.is_some() && packet.protocol == UDP && packet.ports.1 == 53 && !packet.is_later_fragment
}

#[test]
fn the_matching_packets_are_saved_byte_for_byte_on_any_workers() {
    let packets = planted();
    let folder = Folder::with("in", pcap(&packets));
    for (threads, limit) in [("1", usize::MAX >> 1), ("3", usize::MAX >> 1), ("3", 7), ("2", 0)] {
        let done =
            folder.run("query -r in -w out --chunk-size 9kB --threads", &[threads, &format!("{DNS} LIMIT {limit}")]);
        let mut saved = pcap::Capture::from_file_with_precision(folder.path("out"), pcap::Precision::Nano).unwrap();
        let expected: Vec<_> = packets.iter().filter(is_dns).take(limit).collect();
        for packet in &expected {
            let read = saved.next_packet().unwrap();
            assert_eq!(
                (read.header.ts.tv_sec * 1_000_000_000 + read.header.ts.tv_usec, read.data),
                (packet.time, &packet.frame()[..])
            );
        }
        assert_eq!(saved.next_packet().err(), Some(pcap::Error::NoMorePackets));
        assert!(done.rows().len() == expected.len() && done.stats["rows"]["saved"] == expected.len());
    }
}

#[test]
fn tshark_opens_packets_of_several_links_with_their_times_lengths_and_interfaces() {
    if !has_program("tshark") {
        return;
    }
    let packets: Vec<Packet> = planted().iter().filter(is_dns).cloned().collect();
    let (early, late) = packets.split_at(100);
    let folder = Folder::with("named", pcapng(early));
    folder.write("cut", capture(101, 50, late.iter().map(|packet| (packet.time, bare(packet)))));
    let fields = "-T fields -e frame.time_epoch -e frame.len -e frame.cap_len -e udp.dstport -e frame.interface_name";
    let shown = folder.shell(&format!("'{BINARY}' query -r named -r cut -w - '{DNS}' | tshark -r - {fields}"));
    let line = |packet: &Packet, len: usize, snap: usize, name: &str| {
        format!(
            "{}.{:09}\t{len}\t{}\t53\t{name}\n",
            packet.time / 1_000_000_000,
            packet.time % 1_000_000_000,
            len.min(snap)
        )
    };
    let early = early.iter().map(|packet| line(packet, packet.frame().len(), 9999, "tap0"));
    let expected: String =
        early.chain(late.iter().map(|packet| line(packet, bare(packet).len(), 50, "unknown"))).collect();
    assert_eq!(String::from_utf8(shown).unwrap(), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_failure() {
    let done = Folder::with("in", pcap(&planted())).start("query -r in -w /dev/full", &[DNS]).finish();
    assert!(done.code == Some(1) && done.stderr.contains("cannot write the packets of -w"), "{}", done.stderr);
}
