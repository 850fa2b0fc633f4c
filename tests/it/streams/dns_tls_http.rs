//! Tests the DNS, TLS and HTTP streams, including TCP reassembly.

use wireql_traffic::packets::{Packet, Random, START, SYN, host, host6, pcap};
use wireql_traffic::payloads::{
    DNS_ANSWER, DNS_AUTHORITATIVE_ANSWER, DNS_NXDOMAIN, DNS_QUERY, client_hello, dns_message, length_prefixed,
    udp_packet,
};

use crate::support::command::{CsvResult, TestDir};

/// An HTTP request with irregular headers, whose body looks like the start of another request.
const REQUEST: &[u8] = b"POST /a?b=c HTTP/1.1\r\nhOsT: WWW.Example.COM.:8080\r\n\
    User-Agent:  curl/8 \r\nContent-Length: 14\r\n\r\nGET / HTTP/1.1";

/// A capture in which the packets are one microsecond apart.
fn capture(packets: impl IntoIterator<Item = Packet>) -> TestDir {
    let timed = (0..).zip(packets).map(|(n, packet)| Packet { time: START + n * 1000, ..packet });
    TestDir::with_file("in", pcap(&timed.collect::<Vec<_>>()))
}

/// A TCP segment that carries `bytes` at `offset` in its stream. The sequence number wraps around at offset 100.
fn segment(ports: (u16, u16), offset: usize, bytes: &[u8]) -> Packet {
    let sequence = (offset as u32).wrapping_sub(100);
    Packet { ports, sequence, payload: bytes.into(), ..Packet::tcp(0, host6(1), host6(2)) }
}

#[test]
fn dns_is_decoded_over_udp_and_tcp_and_malformed_messages_are_skipped() {
    let answer = dns_message(DNS_AUTHORITATIVE_ANSWER | DNS_NXDOMAIN, "WWW.Example.co.uk", &[host(5), host6(6)]);
    // Replace the name by a compression pointer to itself.
    let mut pointer_loop = dns_message(0, "a", &[]);
    pointer_loop.splice(12..15, [0xc0, 12]);
    let to_server = |payload| udp_packet(host(1), host(2), (4000, 53), payload);
    let truncated = answer[..answer.len() - 1].to_vec();
    let overlong_name = dns_message(0, &vec!["x".repeat(63); 4].join("."), &[]);
    let tcp_stream = [length_prefixed(2, &dns_message(DNS_QUERY, "", &[])), length_prefixed(2, &answer)].concat();
    let dir = capture([
        udp_packet(host(2), host(1), (53, 4000), answer.clone()),
        to_server(pointer_loop),
        to_server(truncated),
        to_server(overlong_name),
        udp_packet(host(1), host(2), (4000, 54), answer.clone()),
        segment((4000, 53), 0, &tcp_stream[..2]),
        segment((4000, 53), 2, &tcp_stream[2..30]),
        segment((4000, 53), 30, &tcp_stream[30..]),
    ]);
    let query =
        "SELECT protocol, qname, registered_domain(qname), qtype, is_response, rcode, authoritative, recursion_desired,
        answer_count, answer_ip, answer_ips, answer_ttl, message_length FROM DNS";
    let answer_row = "www.example.co.uk,example.co.uk,1,true,3,true,true,2,127.0.0.5,\"127.0.0.5,2001:db8::6\",60,79";
    let CsvResult { rows, output } = dir.query_csv(query);
    assert_eq!(
        rows,
        [format!("17,{answer_row}"), "6,.,,1,false,,false,true,0,,,,17".into(), format!("6,{answer_row}")]
    );
    assert_eq!(output.stats["streams"]["DNS"]["malformed"], 3);
    assert!(output.stderr.contains("3 DNS messages malformed"), "{}", output.stderr);
}

#[test]
fn http_and_tls_are_decoded_on_any_port_without_a_syn() {
    let pipelined = [REQUEST, b"GET /next HTTP/1.0\n\n"].concat();
    let dir = capture([
        segment((4000, 9), 0, &pipelined),
        segment((4001, 80), 0, &client_hello("Example.ORG.", 10, 9999)),
        segment((80, 4002), 0, b"HTTP/1.1 200 OK\r\nHost: no\r\n\r\n"),
        segment((4003, 25), 0, b"HELO example.org\r\n"),
        segment((4004, 443), 0, &client_hello("lost.example", 2000, 9999)[..1400]),
    ]);
    let rows = dir.query_csv("SELECT method, host, path, user_agent, content_length, version FROM HTTP").rows;
    assert_eq!(rows, ["POST,www.example.com:8080,/a?b=c,curl/8,14,1.1", "GET,,/next,,,1.0"]);
    let CsvResult { rows, output } = dir.query_csv("SELECT destPort, sni, alpn, version FROM TLS");
    assert_eq!(rows, ["80,example.org,\"h2,http/1.1\",1.3"]);
    assert_eq!(output.stats["streams"]["TLS"]["incomplete"], 1);
}

/// Splits a stream into up to six segments at random offsets, then swaps or duplicates up to two of them.
fn random_segments(random: &mut Random, ports: (u16, u16), stream: &[u8]) -> Vec<Packet> {
    let mut boundaries = vec![0, stream.len()];
    for _ in 0..random.below(6) {
        // Half of the boundaries fall within the first few bytes, which identify the protocol.
        let max_offset = random.pick(&[6, 1500]);
        boundaries.push(random.below(max_offset) as usize);
    }
    boundaries.sort();
    let mut segments: Vec<_> =
        boundaries.windows(2).map(|range| segment(ports, range[0], &stream[range[0]..range[1]])).collect();
    for _ in 0..random.below(3) {
        let a = random.below(segments.len() as u64) as usize;
        let b = random.below(segments.len() as u64) as usize;
        if random.one_in(2) {
            segments.swap(a, b);
        } else {
            segments.insert(a, segments[b].clone());
        }
    }
    segments
}

#[test]
fn message_is_decoded_once_however_its_segments_are_split_repeated_or_reordered() {
    let mut random = Random(8);
    let mut packets = Vec::new();
    for client_port in 1024..1924 {
        let name = format!("n{client_port}.example");
        let (server_port, stream) = match client_port % 3 {
            0 => (443, client_hello(&name, 1800, random.pick(&[3, 700, 9999]))),
            1 => (8080, format!("GET /{} HTTP/1.1\r\nHost: {name}\r\n\r\n", "x".repeat(2000)).into()),
            _ => (53, length_prefixed(2, &dns_message(0, &name, &[host(1); 100]))),
        };
        let ports = (client_port, server_port);
        packets.push(Packet { flags: SYN, sequence: 0u32.wrapping_sub(101), ..segment(ports, 0, &[]) });
        packets.extend(random_segments(&mut random, ports, &stream));
    }
    let query = "SELECT count(*), count(DISTINCT name)
        FROM (SELECT srcPort, sni AS name FROM TLS
              UNION ALL SELECT srcPort, host FROM HTTP
              UNION ALL SELECT srcPort, qname FROM DNS) named
        WHERE name = 'n' || CAST(srcPort AS string) || '.example'";
    assert_eq!(capture(packets).query_csv(query).rows, ["900,900"]);
}

#[test]
fn randomly_mutated_messages_are_decoded_or_counted_as_errors() {
    let mut random = Random(3);
    let answer = dns_message(DNS_ANSWER, "a.b.example", &[host(1), host6(2)]);
    let hello = client_hello("a.example", 8, 60);

    let datagrams = (0..20_000).map(|_| udp_packet(host(1), host(2), (53, 4000), random.mutate(&answer)));
    let stats = capture(datagrams).query_csv("SELECT * FROM DNS").output.stats;
    let [rows, malformed] = ["rows", "malformed"].map(|name| stats["streams"]["DNS"][name].as_u64().unwrap());
    assert!(rows + malformed == 20_000 && rows > 2000 && malformed > 2000, "{stats}");

    for (stream, port, valid) in
        [("DNS", 53, length_prefixed(2, &answer)), ("TLS", 443, hello), ("HTTP", 80, REQUEST.into())]
    {
        // Each connection has three segments, at offsets that may overlap or leave gaps.
        let segments = (0..30_000).map(|n| segment((n as u16 / 3, port), n % 3 * (n % 97), &random.mutate(&valid)));
        let CsvResult { rows, output } = capture(segments).query_csv(&format!("SELECT * FROM {stream}"));
        assert!((2000..30_000).contains(&rows.len()), "{}", output.stats);
        assert!(output.stats["streams"][stream]["incomplete"].as_u64() > Some(100), "{}", output.stats);
    }
}

#[test]
fn flood_of_incomplete_messages_does_not_block_later_reassembly() {
    let incomplete =
        |n: u32| Packet { addresses: Some((host(n), host(1))), ..segment((4000, 80), 0, b"GET / HTTP/1.1\r\nHo") };
    let complete = [segment((4000, 80), 0, &REQUEST[..30]), segment((4000, 80), 30, &REQUEST[30..])];
    let CsvResult { rows, output } = capture((0..150_000).map(incomplete).chain(complete))
        .query_csv("SELECT method, quality() FROM HTTP GROUP BY method");
    // The evicted messages might have been completed.
    assert_eq!(rows, ["POST,lower_bound"]);
    assert!(output.stats["streams"]["HTTP"]["incomplete"].as_u64() >= Some(150_000), "{}", output.stats);
}

#[test]
fn hostile_names_are_escaped_in_every_output_format() {
    // The name has a spreadsheet formula, quotes, a line break and a terminal escape sequence.
    let name = "=cmd\"'\n\x1b[31m\\]";
    let request = format!("GET / HTTP/1.1\r\nHost: {}\r\n\r\n", name.replace('\n', "\r"));
    let dir = capture([
        udp_packet(host(1), host(2), (4000, 53), dns_message(0, name, &[])),
        segment((4000, 443), 0, &client_hello(name, 0, 9999)),
        segment((4001, 80), 0, request.as_bytes()),
    ]);
    let query = ["ALERT a (message = 'it is {name}'):
        SELECT qname AS name FROM DNS UNION ALL SELECT sni FROM TLS UNION ALL SELECT host FROM HTTP"];
    // The DNS and TLS names contain a line feed, and the HTTP name contains a carriage return.
    let escaped = ["0a", "0a", "0d"].map(|line_break| format!("=cmd\"'\\x{line_break}\\x1b[31m\\]"));
    for format in ["csv", "table", "jsonl"] {
        let output = dir.run(&format!("query -r in --events events --format {format}"), &query);
        assert!(
            !output.stdout.contains(['\x1b', '\r']) && output.stdout.matches("=cmd").count() == 3,
            "{}",
            output.stdout
        );
        match format {
            "csv" => assert!(output.stdout.lines().skip(1).all(|line| line.starts_with("\"'=cmd\"\"'\\x0"))),
            "jsonl" => {
                assert!(output.rows().iter().map(|row| row["name"].as_str().unwrap()).eq(&escaped))
            }
            _ => assert_eq!(output.stdout.lines().count(), 6),
        }
    }
    // Each of the three runs appended its events.
    let events = dir.json_lines("events");
    let event_names: Vec<_> = events.iter().map(|event| event["name"].as_str().unwrap()).collect();
    assert_eq!(event_names, [&escaped[..]; 3].concat());
}

#[test]
fn budget_samples_and_scales_messages_as_well_as_packets() {
    let dns_query = |n: i64| Packet {
        time: START + n * 100_000,
        ..udp_packet(host(n as u32 % 50), host(2), (4000, 53), dns_message(0, "a.example", &[]))
    };
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter((0..100_000).map(dns_query))));
    let queries = "QUERY a (priority = low): SELECT count(*) AS n FROM DNS; QUERY b: SELECT count(*) AS n FROM UDP";
    for row in dir.run("query -r in --budget 1000", &[queries]).rows() {
        assert!(row["quality"] == "estimated" && (80_000..120_000).contains(&row["n"].as_u64().unwrap()), "{row}");
    }
}

#[test]
fn budget_sheds_whole_tcp_messages_and_counts_no_retransmission() {
    let hello = client_hello("a.example", 1800, 9999);
    let connection = |n: i64| {
        let from_client = |offset, bytes| Packet {
            time: START + n * 500_000,
            addresses: Some((host(n as u32), host(2))),
            ..segment((4000, 443), offset, bytes)
        };
        let [first, second] = [from_client(0, &hello[..1400]), from_client(1400, &hello[1400..])];
        [first.clone(), second.clone(), first, second]
    };
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter((0..20_000).flat_map(connection))));
    let queries = "QUERY a (priority = low): SELECT count(*) AS n FROM TLS; QUERY b (priority = critical): SELECT count(*) AS n FROM TCP";
    let output = dir.run("query -r in --budget 4000", &[queries]);
    let row = &output.rows()[0];
    assert!(row["quality"] == "estimated" && (17_000..23_000).contains(&row["n"].as_u64().unwrap()), "{row}");
    assert!(output.stats["streams"]["TLS"]["rows"].as_u64() < Some(10_000), "{}", output.stats);
}

#[cfg(target_os = "linux")]
#[test]
fn live_reload_enables_full_packet_capture_and_connections_include_both_directions() {
    let Some(net) = crate::support::namespace::Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "SELECT len FROM ICMP");
    let mut running = net.listen(&dir, "run q.gsql -i tap --threads 2 --prefilter --duration 1m", &[]);
    dir.write(
        "q.gsql",
        "SELECT sni FROM TLS;
         SELECT count(*) AS connections, sum(src_packets) AS out, sum(dest_packets) AS back FROM CONN",
    );
    running.process.signal("HUP");
    running.stderr.wait_for("reloaded");
    let hello = client_hello("live.example", 1800, 9999);
    for client in 10..30 {
        let from_client =
            |offset, bytes| Packet { addresses: Some((host(client), host(1))), ..segment((4000, 443), offset, bytes) };
        net.send([from_client(0, &hello[..1400]), from_client(1400, &hello[1400..]), from_client(0, &[]).reversed()]);
        if client == 20 {
            running.process.signal("HUP");
        }
    }
    let output = running.stop("TERM");
    assert_eq!(output.rows().iter().filter(|row| row["sni"] == "live.example").count(), 20);
    assert_eq!(["connections", "out", "back"].map(|name| output.column_sum(name)), [20, 40, 20]);
}

#[test]
fn http_requests_after_empty_lines_are_decoded() {
    let dir = capture([segment((4000, 80), 0, b"\r\nGET /a HTTP/1.1\r\n\r\n\r\n\nGET /b HTTP/1.1\r\n\r\n")]);
    assert_eq!(dir.query_csv("SELECT method, path FROM HTTP").rows, ["GET,/a", "GET,/b"]);
}
