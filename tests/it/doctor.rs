//! Tests `wireql doctor` on capture files. Each problem must produce its own finding and fix, and healthy traffic none.

use wireql_traffic::encapsulation::{frame_with_headers, pcap_from_frames, vxlan};
use wireql_traffic::packets::{LINKTYPE_ETHERNET, Packet, SECOND, START, SYN, host, pcap, pcapng};

use crate::support::command::TestDir;

const ETHERTYPE_MACSEC: [u8; 2] = [0x88, 0xe5];

/// 2,000 packets of connections between many hosts, with both directions present.
pub fn healthy_traffic() -> Vec<Packet> {
    let packet = |n: u32| {
        let client = host(n / 20);
        let server = host(1000 + n / 20);
        let time = START + i64::from(n) * SECOND / 100;
        let request = Packet { payload: n.to_be_bytes().repeat(30), ..Packet::tcp(time, client, server) };
        if n.is_multiple_of(2) { request } else { request.reversed() }
    };
    (0..2000).map(packet).collect()
}

/// Asserts that the report has exactly one finding for each item of `expected`, and that every finding has a fix.
/// Each item is a phrase from the finding or from its fix.
pub fn assert_findings(report: &str, expected: &[&str]) {
    let findings: Vec<&str> = report.split("\n\n").skip(1).collect();
    assert_eq!(findings.len(), expected.len(), "{report}");
    assert!(findings.iter().all(|finding| finding.contains("\n    fix: ")), "{report}");
    for phrase in expected {
        assert!(findings.iter().any(|finding| finding.contains(phrase)), "no finding has {phrase:?}:\n{report}");
    }
    assert_eq!(report.contains("No problems were found"), expected.is_empty());
}

/// A pcap file of the healthy traffic, after `edit` has been called with each packet and its index.
fn edited_pcap(edit: impl Fn(usize, &mut Packet)) -> Vec<u8> {
    let mut packets = healthy_traffic();
    for (index, packet) in packets.iter_mut().enumerate() {
        edit(index, packet);
    }
    pcap(&packets)
}

/// A pcap file of the healthy traffic, with each packet encoded by `encode` and truncated to `snap_length`.
fn encoded_pcap(snap_length: usize, encode: impl Fn(&Packet) -> Vec<u8>) -> Vec<u8> {
    pcap_from_frames(
        LINKTYPE_ETHERNET,
        snap_length,
        healthy_traffic().iter().map(|packet| (packet.time, encode(packet))),
    )
}

#[test]
fn traffic_outside_the_home_table_is_reported() {
    // Runs the doctor on traffic in which every tenth packet has these addresses.
    let run_doctor = |[source, destination]: [&str; 2], home: &str| {
        let file = edited_pcap(|n, packet| {
            if n % 10 == 0 {
                packet.addresses = Some((source.parse().unwrap(), destination.parse().unwrap()));
                packet.flags = SYN;
            }
        });
        let dir = TestDir::with_file("in", file);
        dir.write("home.txt", home);
        dir.start("doctor -r in --threads 2 --table home=home.txt", &[]).finish()
    };
    let ipv6_hosts = ["2001:db8:1::1", "2001:db8:2::9"];
    let ipv4_home = "127.0.0.0/8\n";
    let report = run_doctor(ipv6_hosts, ipv4_home).stdout;
    assert_findings(&report, &["200 packets (10.0%) have neither their source nor their destination"]);
    assert!(report.contains("address is 2001:db8:2::9"), "{report}");

    for prefix_of_one_host in ["2001:db8:1::/48", "2001:db8:2::/48"] {
        assert_findings(&run_doctor(ipv6_hosts, &format!("{ipv4_home}{prefix_of_one_host}")).stdout, &[]);
    }
    for link_scoped in [["fe80::1", "fe80::2"], ["2001:db8::1", "ff02::1"], ["0.0.0.0", "255.255.255.255"]] {
        assert_findings(&run_doctor(link_scoped, ipv4_home).stdout, &[]);
    }
    let output = run_doctor(ipv6_hosts, "name\noffice\n");
    assert!(output.code == Some(2) && output.stderr.contains("no column of addresses"), "{}", output.stderr);
}

#[test]
fn each_capture_problem_is_reported_and_the_suggested_flag_fixes_it() {
    let one_direction = pcap(&healthy_traffic().into_iter().step_by(2).collect::<Vec<_>>());
    let duplicated =
        pcap(&healthy_traffic().into_iter().flat_map(|packet| [packet.clone(), packet]).collect::<Vec<_>>());
    let tunnelled = edited_pcap(|_, packet| *packet = vxlan(packet));
    let with_large_packet = |payload_bytes: usize| {
        let mut packets = healthy_traffic();
        packets[5].payload = vec![0; payload_bytes];
        pcap(&packets)
    };
    let partly_macsec = encoded_pcap(999, |packet| {
        if packet.time % 7 == 0 { frame_with_headers(packet, &ETHERTYPE_MACSEC) } else { packet.frame() }
    });
    let single_source = edited_pcap(|n, packet| {
        packet.addresses = Some((host(7), host(n as u32)));
        packet.flags = SYN;
    });
    let disordered = edited_pcap(|n, packet| {
        if n % 10 == 0 {
            packet.time -= 4 * SECOND;
        }
    });
    let clock_stepped_back = edited_pcap(|n, packet| {
        if n >= 1000 {
            packet.time -= 3600 * SECOND;
        }
    });
    let future_timestamp = edited_pcap(|n, packet| {
        if n == 9 {
            packet.time = 2 * START;
        }
    });
    let zero_timestamps = edited_pcap(|_, packet| packet.time = 0);
    // Overwrite the header of record 1000. The file header has 24 bytes, and each record has 190.
    let mut corrupt = pcap(&healthy_traffic());
    corrupt[24 + 1000 * 190..][..16].fill(0xff);
    // Byte 36 is the interface's link type.
    let mut unknown_link_type = pcapng(&healthy_traffic());
    unknown_link_type[36] = 187;

    // Each case is a file, extra flags, and the expected findings.
    let cases: [(Vec<u8>, &str, &[&str]); 23] = [
        (pcap(&healthy_traffic()), "", &[]),
        (pcap(&[]), "", &["contains no packets"]),
        (pcap(&healthy_traffic()), "--filter udp", &["rejected all 2,000 packets"]),
        (one_direction, "", &["one-way"]),
        (duplicated.clone(), "", &["Add --dedup"]),
        (duplicated, "--dedup", &[]),
        (tunnelled.clone(), "", &["Add --decap", "127.0.0.201 alone sends 100%"]),
        (tunnelled, "--decap", &[]),
        (encoded_pcap(96, Packet::frame), "", &["96 bytes truncated 2,000 packets"]),
        (encoded_pcap(34, Packet::frame), "", &["34 bytes truncated the headers"]),
        (encoded_pcap(40, Packet::frame), "", &["40 bytes truncated the headers"]),
        (with_large_packet(2896), "", &["gro off"]),
        // The tabs keep the filter in one argument.
        (pcap(&healthy_traffic()), "--filter src\tport\t443", &["--filter matches both"]),
        (partly_macsec, "", &["is MACsec"]),
        (with_large_packet(30_000), "", &["gro off"]),
        (single_source, "", &["127.0.0.7 alone sends 100%"]),
        (disordered.clone(), "", &["Add `--lateness 4s`"]),
        (disordered, "--lateness 4s", &[]),
        (clock_stepped_back, "", &["Time goes back"]),
        (future_timestamp, "", &["more than a day"]),
        (zero_timestamps, "", &["no timestamp"]),
        (corrupt, "", &["damaged at byte 190024"]),
        (unknown_link_type, "--count 10", &["is 187", "No packet has an IP header"]),
    ];
    for (file, flags, expected) in cases {
        let arguments: Vec<&str> = flags.split_terminator(' ').collect();
        let output = TestDir::with_file("in", file).start("doctor -r in --threads 2", &arguments).finish();
        assert_findings(&output.stdout, expected);
        let expected_code = if output.stdout.contains("damaged") { 1 } else { 0 };
        assert_eq!(output.code, Some(expected_code));
    }
}
