//! Live capture through what real links do: flaps, losses, odd framing and a clock that steps.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;

use serde_json::{Value, json};

use crate::command::{Folder, Running, skip};
use crate::doctor::{assert_findings, sound};
use crate::live::{BY_SOURCE, await_frames, frames};
use crate::namespace::Namespace;
use crate::traffic::{Packet, Random, host};
use crate::wrapping::{bare, behind, capture, mpls, pppoe, pseudowire, vxlan};

const COUNT: &str = "SELECT count(*) AS frames FROM PKT";
type Wrap = fn(&Packet) -> Vec<u8>;

/// The ticks of processor time that it has used.
fn processor_ticks(running: &Running) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", running.process.0.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn next_row(running: &mut Running) -> Value {
    serde_json::from_str(&running.stdout.next()).unwrap()
}

/// Sends a frame at a time until one is in a window that is exact.
fn await_exact(net: &Namespace, running: &mut Running) {
    for _ in 0..10 {
        net.send(frames(1, 1));
        if next_row(running).get("quality").is_none() {
            return;
        }
    }
    panic!("no window was exact:\n{}", running.stdout.seen);
}

#[test]
fn live_and_file_agree_on_tagged_and_labelled_frames_under_any_filter() {
    let Some(net) = Namespace::enter() else { return };
    let query =
        "SELECT vlan, inner_vlan, mpls_label, pppoe_session, ethertype, protocol, count(*) AS n, sum(len), sum(caplen)
                 FROM PKT GROUP BY 1, 2, 3, 4, 5, 6";
    let random = &mut Random(3);
    let mut frame = |n: usize| {
        let addresses = Some((host(n as u32), host(1)));
        let tags = [vec![], vec![7], vec![0], vec![7, 8], vec![0xf007, 8, 9]][n % 5].clone();
        let packet = Packet { addresses, tags, ..Packet::random(random, 1, 20) };
        let mut frame = [Packet::frame as Wrap, Packet::frame, |p| mpls(p, 2), pppoe][n % 4](&packet);
        if n % 10 == 3 {
            frame[12..14].copy_from_slice(&[0x88, 0xa8]);
        }
        frame
    };
    let sent: Vec<_> = (0..1000).map(&mut frame).collect();
    let folder = Folder::with("in.pcap", capture(1, 9999, sent.iter().map(|frame| (1, frame.clone()))));
    let filters =
        ["", "tcp port 80", "not udp", "vlan 7", "vlan and vlan 8 and tcp", "mpls", "less 62", "ether[12:2] = 0x88a8"];
    let runs =
        filters.map(|filter| ("af_packet", filter)).into_iter().chain([("libpcap", "udp"), ("libpcap", "vlan 7")]);
    for (method, filter) in runs {
        let from_file = folder.run("query -r in.pcap", &[query, "--filter", filter]);
        let running = net.listen(&folder, "query -i tap --duration 1m --capture", &[method, query, "--filter", filter]);
        net.send_frames(sent.clone());
        assert_eq!(running.stop("INT").stdout, from_file.stdout, "{method} {filter}");
        assert!(from_file.total("n") > 10 && (from_file.total("n") == 1000) == filter.is_empty(), "{filter}");
    }
}

#[test]
fn the_kernel_steers_labelled_and_pppoe_frames_by_source() {
    let Some(net) = Namespace::enter() else { return };
    let wraps: [(Wrap, &[u16]); 5] =
        [(|p| mpls(p, 1), &[]), (|p| mpls(p, 5), &[5, 6]), (pppoe, &[5, 6]), (pseudowire, &[]), (pseudowire, &[5])];
    for (wrap, tags) in wraps {
        let folder = Folder::new();
        let running = net.listen(&folder, "query -i tap --threads 2", &[BY_SOURCE]);
        net.send_frames(frames(64, 100).map(|packet| wrap(&Packet { tags: tags.into(), ..packet })));
        let done = running.stop("TERM");
        assert_eq!(done.total("frames"), 6400);
        assert!(done.by_worker().iter().all(|packets| packets % 100 == 0 && *packets > 0), "{}", done.stats);
    }
}

#[test]
fn a_flap_is_reported_marks_its_windows_and_is_survived_without_spinning() {
    let Some(net) = Namespace::enter() else { return };
    let queries = format!("QUERY each: {BY_SOURCE}; QUERY whole: SELECT count(*) AS total FROM PKT");
    // The interface itself goes down, or only its carrier.
    for (method, end, words) in
        [("af_packet", "tap", "tap is down;"), ("af_packet", "wire", "no carrier"), ("libpcap", "tap", "tap ")]
    {
        let folder = Folder::new();
        let mut running =
            net.listen(&folder, "query -i tap --duration 1m --lateness 200ms --capture", &[method, &queries]);
        net.send(frames(10, 10));
        await_frames(&mut running, 100);
        net.ip(&format!("link set {end} down"));
        running.stderr.wait_for(words);
        let before = processor_ticks(&running);
        std::thread::sleep(std::time::Duration::from_secs(1));
        // A worker that spun would take all the 100 ticks that it could get.
        assert!(processor_ticks(&running) - before < 25);
        net.ip(&format!("link set {end} up"));
        running.stderr.wait_for(" again");
        net.await_link();
        net.send(frames(10, 10));
        await_frames(&mut running, 100);
        await_exact(&net, &mut running);
        let done = running.stop("INT");
        assert_eq!(
            done.rows().last().unwrap(),
            &json!({"query": "whole", "total": done.total("frames"), "quality": "lower_bound"})
        );
        assert_eq!(done.stats["interfaces"], json!([{"name": "tap", "lost": 0, "outages": 1}]));
    }
}

#[test]
fn a_flap_between_two_checks_is_still_noticed() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let running = net.listen(&folder, "query -i tap --duration 1m", &[COUNT]);
    running.process.signal("STOP");
    net.ip("link set wire down");
    net.ip("link set wire up");
    running.process.signal("CONT");
    let done = running.stop("INT");
    assert!(done.rows()[0]["quality"] == "lower_bound" && done.stderr.contains("1 outage on tap"), "{}", done.stderr);
}

#[test]
fn loss_in_the_interface_is_counted_and_frames_that_the_host_merely_discards_are_not() {
    let Some(net) = Namespace::enter() else { return };
    net.ip("link set wire mtu 9000");
    let unwanted = || frames(10, 50).map(|packet| behind(&Packet { tags: vec![5], ..packet }, &[0x88, 0xb5]));
    let folder = Folder::new();
    for too_long in [0, 30] {
        let running = net.listen(&folder, "query -i tap --duration 1m --lateness 0", &[COUNT]);
        net.send_frames(frames(10, 50).map(|packet| mpls(&packet, 1)));
        net.send_too_long(too_long);
        std::thread::sleep(std::time::Duration::from_millis(300));
        net.send_frames(unwanted());
        let done = running.stop("INT");
        assert_eq!([done.total("frames"), done.packets("dropped")], [1000, too_long], "{}", done.stderr);
        assert_eq!(done.stats["interfaces"][0]["lost"], too_long);
        assert_eq!(
            [done.rows()[0]["quality"] == "lower_bound", done.stderr.contains("lost by tap")],
            [too_long > 0; 2]
        );
    }
    let drops = Command::new("sh").args(["-c", "grep tap: /proc/thread-self/net/dev"]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(drops).unwrap().split_whitespace().nth(4), Some("1030"));
}

/// A tun device named `tun0`, on which what is written to the file arrives.
#[allow(unsafe_code)]
fn tun(net: &Namespace) -> Option<std::fs::File> {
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
fn a_tun_device_and_any_are_captured_on_every_worker() {
    let Some(net) = Namespace::enter() else { return };
    let Some(mut tun) = tun(&net) else { return };
    let query = "SELECT iface, vlan, count(*) AS n, max(len) AS len FROM TCP GROUP BY iface, vlan";
    let row =
        |iface, vlan: Option<u16>, n, len| json!({"query": "query", "iface": iface, "vlan": vlan, "n": n, "len": len});
    let on_tun = row("tun0", None, 640, 40);
    // A frame on the pair is seen leaving one end and reaching the other.
    let on_any =
        [row("lo", None, 640, 60), row("tap", Some(5), 640, 60), on_tun.clone(), row("wire", Some(5), 640, 60)];
    for (interface, expected) in [("tun0", &[on_tun][..]), ("any", &on_any)] {
        let folder = Folder::new();
        let running =
            net.listen(&folder, "query --threads 2 --duration 1m -i", &[interface, query, "--filter", "dst port 80"]);
        let mut loopback = net.wire("lo");
        for packet in frames(64, 10).chain([Packet::tcp(0, host(1), host(2))]) {
            tun.write_all(&bare(&packet)).unwrap();
            loopback.sendpacket(packet.frame()).unwrap();
        }
        net.send(frames(64, 10).map(|packet| Packet { tags: vec![5], ..packet }));
        let done = running.stop("INT");
        assert_eq!(done.rows(), expected);
        assert!(done.by_worker().iter().all(|&packets| packets > 0), "{}", done.stats);
    }
}

#[test]
fn live_packets_are_decapsulated_deduplicated_and_saved() {
    let Some(net) = Namespace::enter() else { return };
    let (folder, query) = (Folder::new(), "SELECT srcIP, srcPort, tunnel_id FROM TCP");
    let running = net.listen(&folder, "query -i tap --threads 2 --decap --dedup-window 10s -w out", &[query]);
    net.send(frames(10, 20).flat_map(|packet| {
        let from_elsewhere = Packet { addresses: Some((host(packet.ports.0.into()), host(202))), ..vxlan(&packet) };
        [vxlan(&packet), from_elsewhere]
    }));
    let done = running.stop("INT");
    assert_eq!([done.total("tunnel_id"), done.packets("duplicates")], [42 * 200, 200]);
    assert_eq!(folder.run("query -r out --decap", &[query]).stdout, done.stdout);
}

#[test]
fn a_stepped_clock_marks_its_windows_and_after_a_step_back_capture_goes_on() {
    let Some(net) = Namespace::enter() else { return };
    let libraries =
        std::fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path()).chain(["/usr/lib64".into()]);
    let Some(library) = libraries.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists())
    else {
        return skip("libfaketime is not installed");
    };
    let mut folder = Folder::with("offset", "+0");
    folder.environment = vec![
        ("LD_PRELOAD", library),
        ("FAKETIME_TIMESTAMP_FILE", folder.path("offset")),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    let step_to = |offset: &str| folder.shell(&format!("echo {offset} > next; mv next offset"));
    let queries = "
        QUERY each: SELECT time, count(*) AS frames FROM PKT GROUP BY time;
        QUERY long: SELECT count(*) AS in_long FROM PKT GROUP BY time/100000000;
        QUERY whole: SELECT count(*) AS total FROM PKT";
    let mut running = net.listen(&folder, "query -i tap --threads 2 --lateness 200ms --duration 1m", &[queries]);
    await_exact(&net, &mut running);

    step_to("-3600");
    running.stderr.wait_for("the clock was stepped back by 3600.0 s");
    assert_eq!(next_row(&mut running), json!({"query": "long", "in_long": 1, "quality": "lower_bound"}));
    await_exact(&net, &mut running);

    step_to("+0");
    running.stderr.wait_for("the clock was stepped forward by 3600.0 s");
    await_exact(&net, &mut running);
    let done = running.stop("INT");
    let rows = done.rows();
    let times: Vec<i64> = rows.iter().filter_map(|row| row["time"].as_i64()).collect();
    assert!((3500..=3600).contains(&(times[0] - times[1])) && times.last() > times.first(), "{times:?}");
    assert_eq!([done.total("frames"), done.total("in_long"), done.total("total")], [done.packets("seen"); 3]);
    assert_eq!(done.stats["clock_steps"], 2);
}

#[test]
fn the_doctor_explains_an_interface() {
    let Some(net) = Namespace::enter() else { return };
    let folder = Folder::new();
    let examine = |flags: &str, act: &dyn Fn()| {
        let mut running = folder.start(&format!("doctor -i tap --threads 2 --duration 1m {flags}"), &[]);
        running.stderr.wait_for("listening on");
        act();
        running.process.signal("INT");
        running.finish().stdout
    };
    let send_sound = || net.send(sound());
    assert_findings(&examine("", &send_sound), &[]);
    assert_findings(&examine("", &|| ()), &["No packet came on tap"]);
    assert_findings(&examine("--filter udp", &send_sound), &["turned away all"]);
    assert_findings(
        &examine("", &|| net.send(sound().iter().map(vxlan))),
        &["Add --decap", "one of 2 workers gets 2,000"],
    );
    net.ip("link set wire mtu 9000");
    assert_findings(&examine("", &|| net.send_too_long(5)), &["tap itself dropped 5 packets"]);

    let mut running = folder.start("doctor -i tap --threads 2 --duration 1m --buffer 512KiB", &[]);
    running.stderr.wait_for("listening on");
    running.process.signal("STOP");
    net.send(
        (0..10).flat_map(|lap| sound().into_iter().map(move |packet| Packet { flags: 0x10 | lap << 6, ..packet })),
    );
    ["CONT", "INT"].into_iter().for_each(|signal| running.process.signal(signal));
    assert!(running.finish().stdout.contains("The kernel dropped"));

    if crate::command::has_program("ethtool") {
        folder.shell("ethtool -K tap gro on");
        assert_findings(&examine("", &send_sound), &["ethtool -K tap gro off"]);
        folder.shell("ethtool -K tap gro off");
    }
    net.ip("link set tap address 02:00:00:00:00:02");
    assert_findings(&examine("", &send_sound), &["this host's own"]);
    net.ip("link set wire down");
    assert_findings(&examine("", &|| ()), &["no carrier"]);
    let listed = folder.start("doctor", &[]).finish().stdout;
    assert!(listed.lines().any(|line| line.starts_with("tap ") && line.contains("no carrier")), "{listed}");
    net.ip("link set tap down");
    let done = folder.start("doctor -i tap", &[]).finish();
    assert_findings(&done.stdout, &["ip link set tap up"]);
    assert_eq!(done.code, Some(1));
}
