//! Runs each program in `examples/`. All but the first are the `wireql` command with extra registrations.

use std::path::Path;
use std::process::Command;

use wireql_traffic::packets::{Packet, SECOND, START, heavy_flow_traffic, host, pcap};
use wireql_traffic::payloads::udp_packet;

use crate::support::command::{RunOutput, TestDir, example_program};
#[cfg(target_os = "linux")]
use crate::support::namespace::Namespace;

fn try_run(dir: &TestDir, program: &Path, flags: &str, arguments: &[&str]) -> RunOutput {
    dir.start_command(Command::new(program), "stats.json", flags, arguments).finish()
}

fn run(dir: &TestDir, program: &Path, flags: &str, arguments: &[&str]) -> RunOutput {
    try_run(dir, program, flags, arguments).assert_success()
}

/// Returns a packet to each of the ports, each with its own TTL.
fn probes(ports: std::ops::Range<u16>) -> impl Iterator<Item = Packet> {
    ports.map(|port| Packet { ports: (4000, port), ttl: port as u8, ..Packet::tcp(START, host(port.into()), host(9)) })
}

#[test]
fn embedding_prints_the_results_for_frames_and_rows() {
    let Some(program) = example_program("embedding") else { return };
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let output = String::from_utf8(dir.shell(&format!("'{}' in", program.display()))).unwrap();
    let lines = Vec::from_iter(output.lines());
    assert_eq!(lines.len(), 5, "{output}");
    assert_eq!(lines[1], "busiest: 2023-11-14T22:15:00Z 127.0.0.77 3000 (exact)");
    assert_eq!(lines[4], "guessing: 1970-01-01T00:00:00Z root 2 (exact)");
}

#[test]
fn scalar_function_matches_the_same_expression_in_gsql() {
    let Some(program) = example_program("scalar_function") else { return };
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let [rows, expected] = ["hops_travelled(ttl)", "CASE WHEN ttl = 1 THEN 31 WHEN ttl > 1 THEN 0 END"].map(|hops| {
        run(&dir, &program, "query -r in", &[&format!("SELECT {hops} AS hops, count(*) FROM PKT GROUP BY hops")])
    });
    assert_eq!(rows.rows().len(), 3);
    assert_eq!(rows.stdout, expected.stdout);
    let fields = Command::new(&program).arg("fields").output().unwrap();
    assert!(String::from_utf8_lossy(&fields.stdout).contains("hops_travelled"));
}

#[test]
fn aggregates_are_split_across_both_levels_with_the_same_results() {
    let Some(program) = example_program("aggregate") else { return };
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(probes(10..60).chain(probes(100..3000)))));
    let query = "SELECT distinct_ttls(ttl) AS ttls, longest_run(destPort) AS run FROM TCP GROUP BY time, destIP";
    for tuning in ["--threads 1", "--threads 3 --chunk-size 2000 --batch-size 7 --table-size 2"] {
        let output = run(&dir, &program, &format!("query -r in --format csv {tuning}"), &[query]);
        assert_eq!(output.stdout, "ttls,run\n256,2900\n");
    }
    dir.write("q.gsql", query);
    let plan = String::from_utf8(dir.shell(&format!("'{}' explain q.gsql", program.display()))).unwrap();
    let (low_level, _) = plan.split_once("High level").unwrap();
    assert!(low_level.contains("longest_run") && low_level.contains("distinct_ttls"), "{plan}");
}

#[test]
fn the_state_of_an_aggregate_counts_towards_the_memory_limit() {
    let Some(program) = example_program("aggregate") else { return };
    let packet = |n: u32| Packet::tcp(START + i64::from(n), host(n % 50), host(1));
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter((0..400_000).map(packet))));
    let qualities = ["distinct_ttls(ttl)", "longest_run(time_ns)"].map(|call| {
        let query = format!("SELECT srcIP, {call}, quality() AS how FROM IP GROUP BY time, srcIP");
        run(&dir, &program, "query -r in --threads 1 --memory 2MiB", &[&query]).rows()[0]["how"].clone()
    });
    assert_eq!(qualities, ["exact", "lower_bound"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_state_of_an_aggregate_survives_a_restart() {
    let Some((program, net)) = example_program("aggregate").zip(Namespace::enter()) else { return };
    let queries = "SELECT distinct_ttls(ttl) AS ttls, longest_run(destPort) AS run FROM TCP GROUP BY time/4000000000;
        QUERY seen: SELECT destPort FROM TCP WHERE destPort % 20 = 19";
    let dir = TestDir::with_file("q.gsql", queries);
    let runs = [(0..20, 1), (20..40, 3)].map(|(ports, threads)| {
        let flags = format!("run q.gsql -i tap --lateness 200ms --state state --threads {threads}");
        let mut wireql = dir.start_command(Command::new(&program), "stats.json", &flags, &[]);
        wireql.stderr.wait_for("listening");
        net.send(probes(ports));
        wireql.stdout.wait_for("destPort");
        wireql.stop("TERM").rows().pop().unwrap()
    });
    assert_eq!([&runs[1]["ttls"], &runs[1]["run"]], [40, 40], "{runs:?}");
}

#[test]
fn decoder_adds_a_stream_and_counts_its_malformed_messages() {
    let Some(program) = example_program("decoder") else { return };
    let datagrams: [(_, &[u8]); 5] = [
        ((4000, 123), &[0x23, 0]),
        ((123, 4000), &[0x24, 2]),
        ((123, 80), &[0x97, 0]),
        ((123, 1), &[0]),
        ((5, 6), &[0x23, 0]),
    ];
    let packets = (0..).zip(datagrams).map(|(second, (ports, payload))| Packet {
        time: START + second * SECOND,
        ..udp_packet(host(1), host(2), ports, payload.into())
    });
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    let output = run(&dir, &program, "query -r in --format csv", &["SELECT destPort, version, mode, stratum FROM NTP"]);
    assert_eq!(output.stdout, "destPort,version,mode,stratum\n123,4,client,0\n4000,4,server,2\n80,2,private,\n");
    assert_eq!(output.stats["streams"]["NTP"]["malformed"], 1, "{}", output.stats["streams"]);
}

#[test]
fn sink_receives_every_row_and_its_failures_are_reported() {
    let Some(program) = example_program("sink") else { return };
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(probes(1..3))));
    let query = "QUERY q: SELECT destPort, 'a\" b' AS text FROM TCP";
    assert_eq!(run(&dir, &program, "query -r in --sink logfmt:rows.log", &[query]).rows().len(), 2);
    let line = |port| format!("query=q quality=exact destPort=\"{port}\" text=\"a\\\" b\"\n");
    assert_eq!(std::fs::read_to_string(dir.path("rows.log")).unwrap(), line(1) + &line(2));

    for (sink, cause) in [("other", "logfmt"), ("logfmt:no/rows.log", "No such file"), ("logfmt:/dev/full", "No space")]
    {
        let output = try_run(&dir, &program, &format!("query -r in --sink {sink}"), &[query]);
        assert!(output.code != Some(0) && output.stderr.contains(cause), "{sink}: {}", output.stderr);
    }
}
