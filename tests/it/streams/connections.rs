//! Tests the CONN stream, which tracks TCP and UDP connections.

use wireql_traffic::packets::{ACK, FIN, PSH, Packet, RST, Random, SECOND, START, SYN, TCP, UDP, host, host6, pcap};

use crate::support::command::TestDir;

/// Builds the packets of a conversation between `client_port` of host 9 and port 80 of host 2.
///
/// Each word of `script` is a packet: its time in milliseconds, `>` if the client sends it or `<` if the server does,
/// and the initials of its TCP flags. For example, `10<SA` is a SYN-ACK from the server at 10 ms. A `2` among the flags
/// selects a second sequence number, and `U` in place of the flags makes the packet UDP.
fn conversation(client_port: u16, script: &str) -> Vec<Packet> {
    let flag = |initial| match initial {
        'F' => FIN,
        'S' => SYN,
        'R' => RST,
        'P' => PSH,
        'A' => ACK,
        _ => 0,
    };
    let parse_packet = |word: &str| {
        let (time_ms, flags) = word.split_once(['>', '<']).unwrap();
        let packet = Packet {
            protocol: if flags == "U" { UDP } else { TCP },
            ports: (client_port, 80),
            flags: flags.chars().map(flag).sum(),
            sequence: flags.contains('2').into(),
            ..Packet::tcp(START + time_ms.parse::<i64>().unwrap() * SECOND / 1000, host(9), host(2))
        };
        if word.contains('<') { packet.reversed() } else { packet }
    };
    script.split(' ').map(parse_packet).collect()
}

fn sorted_capture(mut packets: Vec<Packet>) -> TestDir {
    packets.sort_by_key(|packet| packet.time);
    TestDir::with_file("in", pcap(&packets))
}

#[test]
fn connection_rows_have_the_initiator_counts_and_outcome() {
    // Each case is a conversation and its expected rows, which are separated by spaces.
    let cases = [
        ("0>S 10<SA 30>A 40>PA 50>FA 60<FA 70>A", "2070,5,2,70ms,30ms,established,true"),
        ("0>S 1000>S 1010<RA", "3010,2,1,1010ms,,refused,true"),
        ("0>S 1000>S 3000>S", "13000,3,0,3s,,unanswered,true"),
        ("0>S 10<SA 20>A 500<R", "2500,2,2,500ms,20ms,reset,true"),
        ("0>S 10<SA 20>R", "2020,2,1,20ms,,reset,true"),
        ("0>S 20>A 30>FA", "300030,3,0,30ms,20ms,established,true"),
        ("0<A 10>A", "300010,1,1,10ms,,established,true"),
        ("0<SA 1>S 10>A 20>FA 30<FA 40>R", "2040,4,2,40ms,9ms,established,true"),
        ("0>S 10<R 20>S2 30<R", "20,1,1,10ms,,refused,true 2030,1,1,10ms,,refused,true"),
        ("0>U 10<U 40000>U", "30010,1,1,10ms,,established,true 70000,1,0,0s,,unanswered,true"),
        ("0>S 1<SA 2>A 50000<A 70000>A 90000>R", "70000,2,2,50s,2ms,established,false 92000,2,0,90s,2ms,reset,true"),
        ("399000>S 400000>S", "400000,2,0,1s,,unanswered,true"),
    ];
    let mut packets = Vec::new();
    let mut expected = Vec::new();
    for (port, (script, rows)) in (2000..).zip(cases) {
        packets.extend(conversation(port, script));
        expected.extend(rows.split(' ').map(|row| format!("{port},{row}")));
    }
    let query = format!(
        "SELECT srcPort, time_ms - {}, src_packets, dest_packets, duration, handshake, outcome, is_final FROM CONN
         WHERE srcIP = 127.0.0.9 AND destPort = 80 AND bytes = src_bytes + dest_bytes ORDER BY srcPort, time_ms",
        START / 1_000_000
    );
    assert_eq!(sorted_capture(packets).query_csv(&query).rows, expected);
}

/// Random packets in both directions among a few hosts, with long silences and some wrong timestamps.
fn disordered_traffic(seed: u64) -> Vec<Packet> {
    let mut random = Random(seed);
    let mut time = START;
    let mut packets = Vec::new();
    for _ in 0..20_000 {
        time += random.below(SECOND as u64 / 20) as i64;
        if random.one_in(3000) {
            time += 900 * SECOND;
        }
        let time_error = if random.one_in(50) { random.pick(&[-1, -100, 5000]) * SECOND } else { 0 };
        let packet = Packet {
            flags: random.pick(&[SYN, SYN | ACK, ACK, ACK, FIN | ACK, RST]),
            sequence: random.below(2) as u32,
            ..Packet::random(&mut random, time + time_error, 4)
        };
        packets.push(if random.one_in(2) { packet.reversed() } else { packet });
    }
    packets
}

#[test]
fn connection_totals_equal_packet_totals_despite_disordered_timestamps() {
    for seed in 0..4 {
        let dir = TestDir::with_file("in", pcap(&disordered_traffic(seed)));
        let totals = |from: &str| {
            let query = format!(
                "SELECT protocol, ipversion, sum(packets), sum(bytes) FROM {from} GROUP BY protocol, ipversion"
            );
            dir.query_csv(&query).rows
        };
        assert_eq!(totals("CONN"), totals("(SELECT * FROM TCP UNION ALL SELECT * FROM UDP) both"));
        let windowed = "(SELECT protocol, ipversion, sum(packets) AS packets, sum(bytes) AS bytes
                         FROM CONN GROUP BY tumble(7s), protocol, ipversion) windows";
        assert_eq!(totals("CONN"), totals(windowed));
        assert!(dir.query_csv("SELECT * FROM CONN").rows.len() > 2000);
    }
}

#[test]
fn syn_flood_stays_within_the_memory_limit_and_established_connections_survive() {
    let syn = |n: i64| Packet { flags: SYN, ..Packet::tcp(START + SECOND + n * 10_000, host6(n as u32), host6(1)) };
    let established = (2000..2050).flat_map(|port| conversation(port, "0>S 1<SA 2>A 3000>A 6000>FA 6001<FA"));
    let dir = sorted_capture((0..400_000).map(syn).chain(established).collect());
    let query = "SELECT count(*) AS n, sum(packets) AS packets FROM CONN WHERE outcome = 'established'";
    let output = dir.run("query -r in --memory 8MiB --threads 2", &[query]);
    let row = output.rows().remove(0);
    assert!(row["n"] == 50 && row["packets"] == 300 && row["quality"] == "lower_bound", "{row}");
    // The peak is usually below 6 MiB, but it depends on how the workers interleave.
    assert!(output.stats["memory_bytes"]["peak"].as_u64() < Some(12 << 20), "{}", output.stats);
    assert!(output.stats["rows"]["given_up"].as_u64() > Some(300_000), "{}", output.stats);
}

#[test]
fn syn_flood_does_not_cut_the_slow_handshakes_of_other_servers() {
    let syn = |n: i64| Packet { flags: SYN, ..Packet::tcp(START + n * 10_000, host(1000 + n as u32), host(70_000)) };
    let slow = (2000..2050).flat_map(|port| conversation(port, "1000>S 3000<SA 3001>A"));
    let dir = sorted_capture((0..400_000).map(syn).chain(slow).collect());
    let query = "SELECT outcome, count(*) FROM CONN WHERE destPort = 80 GROUP BY outcome";
    let output = dir.run("query -r in --memory 8MiB --threads 1 --format csv", &[query]);
    assert_eq!(output.stdout.lines().skip(1).collect::<Vec<_>>(), ["established,50"]);
}

#[test]
fn budget_samples_complete_connections() {
    let five_packet_connection = |port: u16| {
        let start = (i64::from(port) - 2000) / 2;
        conversation(port, &format!("{start}>S {}<SA {}>A {}>FA {}<FA", start + 1, start + 2, start + 3, start + 4))
    };
    let dir = sorted_capture((2000..42_000).flat_map(five_packet_connection).collect());
    let query = "SELECT count(*) AS n, min(packets) AS min_packets FROM CONN";
    let row = dir.run("query -r in --budget 2000", &[query]).rows().remove(0);
    assert_eq!(row["min_packets"], 5, "{row}");
    assert!((32_000..48_000).contains(&row["n"].as_u64().unwrap()), "{row}");
    assert!(row["quality"].is_string(), "{row}");
}

#[test]
fn alert_pcap_of_a_connection_has_both_directions() {
    let dir = sorted_capture(conversation(2000, "0>S 10<R 9000>U"));
    let query = "ALERT a (key = (srcIP), capture = true): SELECT srcIP FROM CONN WHERE outcome = 'refused'";
    dir.run("query -r in --captures out", &[query]);
    assert_eq!(dir.run("query -r out", &["SELECT count(*) AS n FROM TCP"]).column_sum("n"), 2);
}
