//! Tests the retransmissions and round-trip times in CONN, the set `tcp_health`, and the fields `mss` and `dont_fragment`.

use wireql_traffic::packets::{ACK, Packet, SECOND, START, SYN, host, host6, pcap, write_pcap_record};

use crate::support::command::TestDir;

/// A TCP segment: its time in milliseconds, `>` from the client or `<` from the server, its flags, its sequence number and
/// the length of its payload.
type Segment = (i64, char, u8, u32, usize);

/// The server answers after 30 ms, and the client 4 ms later.
const HANDSHAKE: [Segment; 3] = [(0, '>', SYN, 0, 0), (30, '<', SYN | ACK, 0, 0), (34, '>', ACK, 1, 0)];

/// Returns the packets of a connection from host 1 to host 300. The sequence numbers wrap around after 150 bytes.
fn connection(client_port: u16, segments: &[Segment]) -> Vec<Packet> {
    let packet = |&(time_ms, sender, flags, sequence, length): &Segment| {
        let packet = Packet {
            ports: (client_port, 80),
            flags,
            sequence: sequence.wrapping_sub(150),
            payload: vec![0; length],
            ..Packet::tcp(START + time_ms * SECOND / 1000, host(1), host(300))
        };
        if sender == '<' { packet.reversed() } else { packet }
    };
    segments.iter().map(packet).collect()
}

#[test]
fn retransmissions_and_round_trip_times_are_measured_on_each_side() {
    let after_handshake = |segments: &[Segment]| [&HANDSHAKE, segments].concat();
    let cases = [
        (after_handshake(&[(40, '>', ACK, 1, 100), (41, '>', ACK, 101, 100)]), "0,0,4,30"),
        // Each side repeats a segment.
        (
            after_handshake(&[
                (40, '>', ACK, 1, 200),
                (50, '<', ACK, 1, 9),
                (300, '>', ACK, 1, 200),
                (350, '<', ACK, 1, 9),
            ]),
            "1,1,4,30",
        ),
        // A gap is filled at once by a segment that was overtaken, or late by one that was lost before the capture point.
        (after_handshake(&[(40, '<', ACK, 101, 100), (41, '<', ACK, 1, 100)]), "0,0,4,30"),
        (after_handshake(&[(40, '<', ACK, 101, 100), (90, '<', ACK, 1, 100)]), "0,1,4,30"),
        // One stray segment does not turn those after it into retransmissions.
        (after_handshake(&[(40, '>', ACK, 1 << 30, 9), (50, '>', ACK, 1, 100), (60, '>', ACK, 101, 100)]), "0,0,4,30"),
        // A keep-alive repeats the last byte.
        (after_handshake(&[(40, '>', ACK, 1, 100), (9000, '>', ACK, 100, 1)]), "0,0,4,30"),
        // The answer to a repeated SYN could belong to either copy.
        (
            vec![(0, '>', SYN, 0, 0), (1000, '>', SYN, 0, 0), (1030, '<', SYN | ACK, 0, 0), (1034, '>', ACK, 1, 0)],
            "1,0,4,",
        ),
        (vec![(0, '>', SYN, 0, 0)], "0,0,,"),
    ];
    let mut packets = Vec::from_iter((2000..).zip(&cases).flat_map(|(port, (segments, _))| connection(port, segments)));
    packets.sort_by_key(|packet| packet.time);
    let query = "SELECT srcPort, sum(src_retransmissions), sum(dest_retransmissions), max(client_rtt / 1ms), \
                 max(server_rtt / 1ms) FROM CONN GROUP BY srcPort";
    let expected = Vec::from_iter((2000..).zip(&cases).map(|(port, (_, row))| format!("{port},{row}")));
    assert_eq!(TestDir::with_file("in", pcap(&packets)).query_csv(query).rows, expected);
}

#[test]
fn the_report_gives_the_loss_and_the_latency_of_each_prefix() {
    // The server sends 90 segments and then repeats 9, which with its SYN-ACK makes 100 packets.
    let data = (0..99).map(|n| (100 + 10 * n, '<', ACK, 1 + 100 * (n as u32 % 90), 100));
    let dir = TestDir::with_file("in", pcap(&connection(2000, &Vec::from_iter(HANDSHAKE.into_iter().chain(data)))));
    let rows = dir.run("run tcp_health -r in", &[]).rows();
    assert_eq!(rows.len(), 2);
    for (prefix, loss_to, loss_from, rtt) in [("127.0.0.0/24", 9.0, 0.0, 4.0), ("127.0.1.0/24", 0.0, 9.0, 30.0)] {
        let row = rows.iter().find(|row| row["prefix"] == prefix).unwrap();
        assert_eq!([&row["loss_to"], &row["loss_from"]], [loss_to, loss_from], "{row}");
        assert!((row["median_rtt_ms"].as_f64().unwrap() / rtt - 1.0).abs() < 0.02, "{row}");
    }
}

#[test]
fn packets_have_the_mss_option_and_the_df_bit() {
    const IPV4_FLAGS: usize = 20;
    let options: [&[u8]; 4] =
        [&[1, 1, 4, 2, 2, 4, 5, 180], &[1; 8], &[8, 0, 2, 4, 5, 180, 0, 0], &[2, 4, 2, 24, 0, 0, 0, 0]];
    let mut file = pcap(&[]);
    for (index, options) in options.into_iter().enumerate() {
        let (address, data_offset): (fn(u32) -> _, _) = if index < 3 { (host, 46) } else { (host6, 66) };
        // The payload becomes the options when the header is made longer.
        let mut frame =
            Packet { flags: SYN, payload: options.into(), ..Packet::tcp(0, address(1), address(2)) }.frame();
        frame[data_offset] = 7 << 4;
        frame[IPV4_FLAGS] |= if index == 0 { 0x40 } else { 0 };
        write_pcap_record(&mut file, START + index as i64, &frame, usize::MAX);
    }
    let rows = TestDir::with_file("in", file).query_csv("SELECT mss, dont_fragment FROM TCP").rows;
    assert_eq!(rows, ["1460,true", ",false", ",false", "536,"]);
}
