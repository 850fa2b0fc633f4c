//! Tests live capture under the conditions of real links: flaps, packet loss, unusual framing and clock steps.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wireql_traffic::encapsulation::{frame_with_headers, mpls, pcap_from_frames, pppoe, pseudowire, raw_ip, vxlan};
use wireql_traffic::packets::{Packet, Random, host};

use super::capture::{BY_SOURCE, await_frames, packets_from_sources};
use crate::doctor::{assert_findings, healthy_traffic};
use crate::support::command::{RunningCommand, TestDir, skip, wait_until};
use crate::support::namespace::Namespace;

const COUNT: &str = "SELECT count(*) AS frames FROM PKT";

/// Builds the frame that carries a packet.
type Encapsulate = fn(&Packet) -> Vec<u8>;

/// Returns the user and system CPU time of the process, in clock ticks.
fn cpu_ticks(wireql: &RunningCommand) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", wireql.process.0.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn next_row(wireql: &mut RunningCommand) -> Value {
    serde_json::from_str(&wireql.stdout.next_line()).unwrap()
}

/// Sends one frame at a time until a window is exact. Panics after ten windows.
fn await_exact_window(net: &Namespace, wireql: &mut RunningCommand) {
    for _ in 0..10 {
        net.send(packets_from_sources(1, 1));
        if next_row(wireql).get("quality").is_none() {
            return;
        }
    }
    panic!("no window was exact:\n{}", wireql.stdout.text_so_far);
}

/// Builds random frames with a mix of VLAN tags, MPLS labels and PPPoE headers.
fn encapsulated_frames(count: usize) -> Vec<Vec<u8>> {
    const TAGS: [&[u16]; 5] = [&[], &[7], &[0], &[7, 8], &[0xf007, 8, 9]];
    const ENCAPSULATIONS: [Encapsulate; 4] = [Packet::frame, Packet::frame, |packet| mpls(packet, 2), pppoe];
    let mut random = Random(3);
    let mut frames = Vec::new();
    for n in 0..count {
        let addresses = Some((host(n as u32), host(1)));
        let packet = Packet { addresses, tags: TAGS[n % 5].to_vec(), ..Packet::random(&mut random, 1, 20) };
        let mut frame = ENCAPSULATIONS[n % 4](&packet);
        if n % 10 == 3 {
            // Make the outer tag an 802.1ad service tag.
            frame[12..14].copy_from_slice(&[0x88, 0xa8]);
        }
        frames.push(frame);
    }
    frames
}

#[test]
fn live_capture_matches_a_file_for_vlan_mpls_and_pppoe_frames_under_filters() {
    let Some(net) = Namespace::enter() else { return };
    let query =
        "SELECT vlan, inner_vlan, mpls_label, pppoe_session, ethertype, protocol, count(*) AS n, sum(len), sum(caplen)
                 FROM PKT GROUP BY 1, 2, 3, 4, 5, 6";
    let sent = encapsulated_frames(1000);
    let dir = TestDir::with_file("in.pcap", pcap_from_frames(1, 9999, sent.iter().map(|frame| (1, frame.clone()))));
    let filters =
        ["", "tcp port 80", "not udp", "vlan 7", "vlan and vlan 8 and tcp", "mpls", "less 62", "ether[12:2] = 0x88a8"];
    let runs =
        filters.map(|filter| ("af_packet", filter)).into_iter().chain([("libpcap", "udp"), ("libpcap", "vlan 7")]);
    for (method, filter) in runs {
        let from_file = dir.run("query -r in.pcap", &[query, "--filter", filter]);
        let wireql = net.listen(&dir, "query -i tap --duration 1m --capture", &[method, query, "--filter", filter]);
        net.send_frames(sent.clone());
        assert_eq!(wireql.stop("INT").stdout, from_file.stdout, "{method} {filter}");
        // The comparison is only meaningful if each filter accepts some frames and rejects others.
        let accepted = from_file.column_sum("n");
        assert!(accepted > 10, "{filter}");
        assert_eq!(accepted == 1000, filter.is_empty(), "{filter}");
    }
}

#[test]
fn kernel_steers_mpls_and_pppoe_frames_by_source() {
    let Some(net) = Namespace::enter() else { return };
    let cases: [(Encapsulate, &[u16]); 5] = [
        (|packet| mpls(packet, 1), &[]),
        (|packet| mpls(packet, 5), &[5, 6]),
        (pppoe, &[5, 6]),
        (pseudowire, &[]),
        (pseudowire, &[5]),
    ];
    for (encapsulate, tags) in cases {
        let dir = TestDir::new();
        let wireql = net.listen(&dir, "query -i tap --threads 2", &[BY_SOURCE]);
        net.send_frames(
            packets_from_sources(64, 100).map(|packet| encapsulate(&Packet { tags: tags.into(), ..packet })),
        );
        let output = wireql.stop("TERM");
        assert_eq!(output.column_sum("frames"), 6400);
        // Each source sends 100 frames, so a multiple of 100 shows that no source was split between the workers.
        assert!(
            output.packets_per_worker().iter().all(|packets| packets % 100 == 0 && *packets > 0),
            "{}",
            output.stats
        );
    }
}

#[test]
fn link_flap_is_logged_marks_its_windows_and_causes_no_busy_loop() {
    let Some(net) = Namespace::enter() else { return };
    let queries = format!("QUERY each: {BY_SOURCE}; QUERY whole: SELECT count(*) AS total FROM PKT");
    // Taking `tap` down disables the captured interface. Taking `wire` down only removes its carrier.
    for (method, link_end, expected_log) in
        [("af_packet", "tap", "tap is down;"), ("af_packet", "wire", "no carrier"), ("libpcap", "tap", "tap ")]
    {
        let dir = TestDir::new();
        let mut wireql = net.listen(&dir, "query -i tap --duration 1m --lateness 200ms --capture", &[method, &queries]);
        net.send(packets_from_sources(10, 10));
        await_frames(&mut wireql, 100);
        net.ip(&format!("link set {link_end} down"));
        wireql.stderr.wait_for(expected_log);
        let before = cpu_ticks(&wireql);
        std::thread::sleep(std::time::Duration::from_secs(1));
        // A worker in a busy loop would use up to 100 ticks in that second.
        assert!(cpu_ticks(&wireql) - before < 25);
        net.ip(&format!("link set {link_end} up"));
        wireql.stderr.wait_for(" again");
        net.wait_for_link_up();
        net.send(packets_from_sources(10, 10));
        await_frames(&mut wireql, 100);
        await_exact_window(&net, &mut wireql);
        let output = wireql.stop("INT");
        assert_eq!(
            output.rows().last().unwrap(),
            &json!({"query": "whole", "total": output.column_sum("frames"), "quality": "lower_bound"})
        );
        assert_eq!(output.stats["interfaces"], json!([{"name": "tap", "lost": 0, "outages": 1}]));
    }
}

#[test]
fn link_flap_between_two_polls_is_detected() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let wireql = net.listen(&dir, "query -i tap --duration 1m", &[COUNT]);
    wireql.process.signal("STOP");
    net.ip("link set wire down");
    net.ip("link set wire up");
    wireql.process.signal("CONT");
    let output = wireql.stop("INT");
    assert!(
        output.rows()[0]["quality"] == "lower_bound" && output.stderr.contains("1 outage on tap"),
        "{}",
        output.stderr
    );
}

#[test]
fn interface_drops_count_as_loss_but_frames_discarded_after_capture_do_not() {
    let Some(net) = Namespace::enter() else { return };
    net.ip("link set wire mtu 9000");
    // The host has no handler for this EtherType, so it counts these frames as dropped after wireql has captured them.
    let unknown_protocol_frames = || {
        packets_from_sources(10, 50)
            .map(|packet| frame_with_headers(&Packet { tags: vec![5], ..packet }, &[0x88, 0xb5]))
    };
    let dir = TestDir::new();
    for oversized in [0, 30] {
        let wireql = net.listen(&dir, "query -i tap --duration 1m --lateness 0", &[COUNT]);
        net.send_frames(packets_from_sources(10, 50).map(|packet| mpls(&packet, 1)));
        net.send_oversized(oversized);
        std::thread::sleep(std::time::Duration::from_millis(300));
        net.send_frames(unknown_protocol_frames());
        let output = wireql.stop("INT");
        assert_eq!([output.column_sum("frames"), output.packets("dropped")], [1000, oversized], "{}", output.stderr);
        assert_eq!(output.stats["interfaces"][0]["lost"], oversized);
        assert_eq!(output.rows()[0]["quality"] == "lower_bound", oversized > 0);
        assert_eq!(output.stderr.contains("lost by tap"), oversized > 0);
    }
    // The kernel's drop counter includes both kinds: 1000 frames of the unknown protocol and 30 oversized frames.
    let drops = Command::new("sh").args(["-c", "grep tap: /proc/thread-self/net/dev"]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(drops).unwrap().split_whitespace().nth(4), Some("1030"));
}

#[test]
fn a_trickle_of_lost_frames_does_not_keep_an_alert_open() {
    let Some(net) = Namespace::enter() else { return };
    net.ip("link set wire mtu 9000");
    let dir = TestDir::new();
    let alert =
        "ALERT a (key = (destIP), clear = 3s): SELECT destIP FROM TCP WHERE destPort = 443 GROUP BY time, destIP";
    let wireql = net.listen(&dir, "query -i tap --lateness 200ms --events events", &[alert]);
    net.send([Packet::tcp(0, host(1), host(2))]);
    wait_until("the clear", || {
        net.send(packets_from_sources(10, 50));
        net.send_oversized(1);
        std::thread::sleep(std::time::Duration::from_millis(500));
        dir.json_lines("events").iter().any(|event| event["state"] == "cleared")
    });
    assert!(wireql.stop("TERM").packets("dropped") > 1);
}

/// Creates the tun device `tun0`. A packet that is written to the returned file arrives on the device.
#[allow(unsafe_code)]
fn create_tun(net: &Namespace) -> Option<std::fs::File> {
    let Ok(file) = std::fs::File::options().read(true).write(true).open("/dev/net/tun") else {
        skip("this system has no tun devices");
        return None;
    };
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..4].copy_from_slice(b"tun0");
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request has the size of the structure that the kernel reads and writes.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    net.ip("link set tun0 up");
    Some(file)
}

#[test]
fn tun_device_and_any_interface_are_captured_by_every_worker() {
    let Some(net) = Namespace::enter() else { return };
    let Some(mut tun) = create_tun(&net) else { return };
    let query = "SELECT iface, vlan, count(*) AS n, max(len) AS len FROM TCP GROUP BY iface, vlan";
    let row =
        |iface, vlan: Option<u16>, n, len| json!({"query": "query", "iface": iface, "vlan": vlan, "n": n, "len": len});
    let tun_row = row("tun0", None, 640, 40);
    // `any` captures a frame on the veth pair twice: as it leaves `wire` and as it arrives on `tap`.
    let any_rows =
        [row("lo", None, 640, 60), row("tap", Some(5), 640, 60), tun_row.clone(), row("wire", Some(5), 640, 60)];
    for (interface, expected) in [("tun0", &[tun_row][..]), ("any", &any_rows)] {
        let dir = TestDir::new();
        let wireql =
            net.listen(&dir, "query --threads 2 --duration 1m -i", &[interface, query, "--filter", "dst port 80"]);
        let mut loopback = net.open_sender("lo");
        for packet in packets_from_sources(64, 10).chain([Packet::tcp(0, host(1), host(2))]) {
            tun.write_all(&raw_ip(&packet)).unwrap();
            loopback.sendpacket(packet.frame()).unwrap();
        }
        net.send(packets_from_sources(64, 10).map(|packet| Packet { tags: vec![5], ..packet }));
        let output = wireql.stop("INT");
        assert_eq!(output.rows(), expected);
        assert!(output.packets_per_worker().iter().all(|&packets| packets > 0), "{}", output.stats);
    }
}

#[test]
fn live_packets_are_decapsulated_deduplicated_and_saved() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    let query = "SELECT srcIP, srcPort, tunnel_id FROM TCP";
    let wireql = net.listen(&dir, "query -i tap --threads 2 --decap --dedup-window 10s -w out", &[query]);
    net.send(packets_from_sources(10, 20).flat_map(|packet| {
        // The same inner packet arrives a second time from another tunnel endpoint.
        let duplicate = Packet { addresses: Some((host(packet.ports.0.into()), host(202))), ..vxlan(&packet) };
        [vxlan(&packet), duplicate]
    }));
    let output = wireql.stop("INT");
    assert_eq!([output.column_sum("tunnel_id"), output.packets("duplicates")], [42 * 200, 200]);
    assert_eq!(dir.run("query -r out --decap", &[query]).stdout, output.stdout);
}

/// Looks for the thread-safe build of libfaketime in the usual library directories.
fn find_libfaketime() -> Option<PathBuf> {
    let library_dirs =
        std::fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path()).chain(["/usr/lib64".into()]);
    library_dirs.map(|dir| dir.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists())
}

#[test]
fn clock_step_marks_its_windows_and_capture_continues() {
    let Some(net) = Namespace::enter() else { return };
    let Some(library) = find_libfaketime() else {
        return skip("libfaketime is not installed");
    };
    let mut dir = TestDir::with_file("offset", "+0");
    dir.environment = vec![
        ("LD_PRELOAD", library),
        ("FAKETIME_TIMESTAMP_FILE", dir.path("offset")),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    let set_clock_offset = |offset: &str| dir.shell(&format!("echo {offset} > next; mv next offset"));
    let queries = "
        QUERY each: SELECT time, count(*) AS frames FROM PKT GROUP BY time;
        QUERY long: SELECT count(*) AS in_long FROM PKT GROUP BY time/100000000;
        QUERY whole: SELECT count(*) AS total FROM PKT";
    let mut wireql = net.listen(&dir, "query -i tap --threads 2 --lateness 200ms --duration 1m", &[queries]);
    await_exact_window(&net, &mut wireql);

    set_clock_offset("-3600");
    wireql.stderr.wait_for("the clock was stepped back by 3600.0 s");
    assert_eq!(next_row(&mut wireql), json!({"query": "long", "in_long": 1, "quality": "lower_bound"}));
    await_exact_window(&net, &mut wireql);

    set_clock_offset("+0");
    wireql.stderr.wait_for("the clock was stepped forward by 3600.0 s");
    await_exact_window(&net, &mut wireql);
    let output = wireql.stop("INT");
    let rows = output.rows();
    let times: Vec<i64> = rows.iter().filter_map(|row| row["time"].as_i64()).collect();
    assert!((3500..=3600).contains(&(times[0] - times[1])) && times.last() > times.first(), "{times:?}");
    assert_eq!(
        [output.column_sum("frames"), output.column_sum("in_long"), output.column_sum("total")],
        [output.packets("seen"); 3]
    );
    assert_eq!(output.stats["clock_steps"], 2);
}

#[test]
fn doctor_diagnoses_interface_problems() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::new();
    // Runs `wireql doctor` for as long as `during_run` takes, and returns its report.
    let run_doctor = |flags: &str, during_run: &dyn Fn()| {
        let mut wireql = dir.start(&format!("doctor -i tap --threads 2 --duration 1m {flags}"), &[]);
        wireql.stderr.wait_for("listening on");
        during_run();
        wireql.process.signal("INT");
        wireql.finish().stdout
    };
    let send_healthy_traffic = || net.send(healthy_traffic());
    assert_findings(&run_doctor("", &send_healthy_traffic), &[]);
    assert_findings(&run_doctor("", &|| ()), &["No packets arrived on tap"]);
    assert_findings(&run_doctor("--filter udp", &send_healthy_traffic), &["rejected all"]);
    assert_findings(
        &run_doctor("", &|| net.send(healthy_traffic().iter().map(vxlan))),
        &["Add --decap", "one of 2 workers gets 2,000"],
    );
    net.ip("link set wire mtu 9000");
    assert_findings(&run_doctor("", &|| net.send_oversized(5)), &["tap itself dropped 5 packets"]);

    // The small capture ring overflows while the process is suspended.
    let mut wireql = dir.start("doctor -i tap --threads 2 --duration 1m --buffer 512KiB", &[]);
    wireql.stderr.wait_for("listening on");
    wireql.process.signal("STOP");
    net.send((0..10).flat_map(|round| {
        healthy_traffic().into_iter().map(move |packet| Packet { flags: 0x10 | round << 6, ..packet })
    }));
    wireql.process.signal("CONT");
    wireql.process.signal("INT");
    assert!(wireql.finish().stdout.contains("The kernel dropped"));

    if crate::support::command::has_program("ethtool") {
        dir.shell("ethtool -K tap gro on");
        assert_findings(&run_doctor("", &send_healthy_traffic), &["ethtool -K tap gro off"]);
        dir.shell("ethtool -K tap gro off");
    }
    net.ip("link set tap address 02:00:00:00:00:02");
    assert_findings(&run_doctor("", &send_healthy_traffic), &["this host's own"]);
    net.ip("link set wire down");
    assert_findings(&run_doctor("", &|| ()), &["no carrier"]);
    let listing = dir.start("doctor", &[]).finish().stdout;
    assert!(listing.lines().any(|line| line.starts_with("tap ") && line.contains("no carrier")), "{listing}");
    net.ip("link set tap down");
    let output = dir.start("doctor -i tap", &[]).finish();
    assert_findings(&output.stdout, &["ip link set tap up"]);
    assert_eq!(output.code, Some(1));
}
