//! Tests the QUIC stream and the JA4 fingerprints. rustls protects the generated packets, and tshark reads them as well.

use rustls::Side;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::quic::Version;
use wireql_traffic::packets::{Packet, Random, SECOND, START, host, host6, pcap};
use wireql_traffic::payloads::{big_endian, client_hello, length_prefixed, udp_packet};

use crate::support::command::{TestDir, has_program};

const RECORD_HEADER_BYTES: usize = 5;

/// Returns a ClientHello of about 1,600 bytes, without a TLS record.
fn hello(server_name: &str) -> Vec<u8> {
    client_hello(server_name, 1500, usize::MAX).split_off(RECORD_HEADER_BYTES)
}

/// Encodes a number as a variable-length integer of two bytes.
fn varint(number: usize) -> Vec<u8> {
    big_endian(&[(2, 0x4000 | number as u64)])
}

/// Returns a CRYPTO frame for each piece of `message`, each followed by a PING and some padding.
fn crypto_frames(message: &[u8], piece_bytes: usize) -> Vec<Vec<u8>> {
    let frame = |(index, piece): (usize, &[u8])| {
        [&[6], &varint(index * piece_bytes)[..], &varint(piece.len()), piece, &[1, 0, 0]].concat()
    };
    message.chunks(piece_bytes).enumerate().map(frame).collect()
}

/// Returns a client's Initial packet, whose keys are derived from `connection_id`.
fn initial(version: Version, connection_id: &[u8], number: u8, frames: &[u8]) -> Vec<u8> {
    let suite = TLS13_AES_128_GCM_SHA256.tls13().unwrap().quic_suite().unwrap();
    let keys = suite.keys(connection_id, Side::Client, version).local;
    let start: &[u8] = if matches!(version, Version::V1) { b"\xc0\0\0\0\x01" } else { b"\xd0\x6b\x33\x43\xcf" };
    let length = varint(1 + frames.len() + keys.packet.tag_len());
    let mut header = [start, &length_prefixed(1, connection_id), b"\x02id\0", &length, &[number]].concat();

    let mut payload = frames.to_vec();
    let tag = keys.packet.encrypt_in_place(number.into(), &header, &mut payload).unwrap();
    payload.extend(tag.as_ref());
    let [first_byte, .., number_byte] = &mut header[..] else { unreachable!() };
    keys.header.encrypt_in_place(&payload[3..19], first_byte, std::slice::from_mut(number_byte)).unwrap();
    [header, payload].concat()
}

/// Returns the Initial packets that carry `frames`, with `frames_per_packet` in each.
fn initials(version: Version, connection_id: &[u8], frames: &[Vec<u8>], frames_per_packet: usize) -> Vec<Vec<u8>> {
    let packets = (0..).zip(frames.chunks(frames_per_packet));
    packets.map(|(number, frames)| initial(version, connection_id, number, &frames.concat())).collect()
}

/// Returns a datagram for each payload, from the client with this number. Each client starts 10 ms after the previous one.
fn datagrams(client: u32, payloads: Vec<Vec<u8>>) -> impl Iterator<Item = Packet> {
    let address = if client.is_multiple_of(2) { host } else { host6 };
    (0..).zip(payloads).map(move |(index, payload)| Packet {
        time: START + i64::from(client) * SECOND / 100 + index,
        ..udp_packet(address(client), address(9999), (50_000, 443), payload)
    })
}

fn shuffle<T>(items: &mut [T], random: &mut Random) {
    (1..items.len()).for_each(|index| items.swap(index, random.below(index as u64 + 1) as usize));
}

/// Returns the first packets of many clients, which divide and order their ClientHellos in different ways.
fn varied_handshakes(clients: u32, is_reordered: bool) -> Vec<Packet> {
    let random = &mut Random(1);
    let handshake = |client: u32| {
        let mut frames = crypto_frames(&hello(&format!("h{client}.example")), random.pick(&[100, 400, 1000, 2000]));
        if is_reordered {
            shuffle(&mut frames, random);
        }
        let version = if client.is_multiple_of(3) { Version::V2 } else { Version::V1 };
        let mut packets = initials(version, &u64::from(client).to_be_bytes(), &frames, random.pick(&[1, 2, 5]));
        if is_reordered {
            packets.push(packets[0].clone());
            shuffle(&mut packets, random);
        }
        datagrams(client, if random.one_in(4) { vec![packets.concat()] } else { packets })
    };
    (0..clients).flat_map(handshake).collect()
}

#[test]
fn a_client_hello_is_decoded_once_however_it_is_split_reordered_or_repeated() {
    let dir = TestDir::with_file("in", pcap(&varied_handshakes(90, true)));
    let result = dir.query_csv("SELECT sni, version, alpn FROM QUIC");
    let row = |client| format!("h{client}.example,{},\"h2,http/1.1\"", if client % 3 == 0 { 2 } else { 1 });
    assert_eq!(result.rows, Vec::from_iter((0..90).map(row)));
    assert!(!result.output.stderr.contains("warning"), "{}", result.output.stderr);
    let top = dir.run("run top_server_names -r in --param server_names=100", &[]);
    assert_eq!(top.column_sum("requests"), 90);
}

#[test]
fn the_names_match_those_of_tshark() {
    if !has_program("tshark") {
        return;
    }
    // tshark 4.0 knows version 2 only by the number of its draft.
    let packets = Vec::from_iter(varied_handshakes(60, false).into_iter().filter(|packet| packet.payload[1] == 0));
    let dir = TestDir::with_file("in", pcap(&packets));
    let names = String::from_utf8(dir.shell("tshark -r in -T fields -e tls.handshake.extensions_server_name")).unwrap();
    let rows = dir.query_csv("SELECT sni FROM QUIC").rows;
    assert_eq!(rows.len(), 40);
    assert_eq!(rows, Vec::from_iter(names.split_whitespace()));
}

#[test]
fn a_retry_gives_one_row_and_damaged_handshakes_are_counted() {
    let packets = |name, connection_id| initials(Version::V1, connection_id, &crypto_frames(&hello(name), 1000), 1);
    let mut forged = packets("forged.example", b"connection");
    forged.truncate(1);
    forged[0][100] ^= 1;
    let too_long = initial(Version::V1, b"connection", 0, b"\x06\xbf\xff\xff\xff\x01a\0\0\0");
    let clients = [
        [packets("retried.example", b"original"), packets("retried.example", b"after retry")].concat(),
        packets("unfinished.example", b"connection")[..1].to_vec(),
        forged,
        vec![too_long],
    ];
    let capture = Vec::from_iter((0..).zip(clients).flat_map(|(client, payloads)| datagrams(client, payloads)));
    let result = TestDir::with_file("in", pcap(&capture)).query_csv("SELECT sni FROM QUIC");
    assert_eq!(result.rows, ["retried.example"]);
    let counts = &result.output.stats["streams"]["QUIC"];
    assert_eq!([&counts["malformed"], &counts["incomplete"]], [2, 1], "{counts}");
}

#[test]
fn mutated_frames_never_cause_a_panic() {
    let (random, frames) = (&mut Random(2), crypto_frames(&client_hello("a.example", 8, 999)[5..], 40).concat());
    let mutated = |client| {
        let packet = initial(Version::V1, b"connection", 0, &[random.mutate(&frames), vec![0; 4]].concat());
        datagrams(client, vec![if random.one_in(3) { random.mutate(&packet) } else { packet }])
    };
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter((0..3000).flat_map(mutated))));
    let result = dir.query_csv("SELECT sni, alpn, ja4 FROM QUIC");
    assert!(result.rows.len() > 100 && result.output.stats["streams"]["QUIC"]["malformed"].as_u64().unwrap() > 100);
}

#[test]
fn shedding_drops_whole_handshakes_and_scales_the_counts() {
    let dir = TestDir::with_file("in", pcap(&varied_handshakes(3000, true)));
    let output = dir.run("query -r in --budget 100", &["SELECT count(*) AS n FROM QUIC"]);
    let row = &output.rows()[0];
    assert!(row["quality"] == "estimated" && (2400..3600).contains(&row["n"].as_u64().unwrap()), "{row}");
    assert!(output.packets("shed") > output.packets("processed"));
    // A handshake is incomplete only if the sampling rate rises between two of its packets.
    assert!(output.stats["streams"]["QUIC"]["incomplete"].as_u64().unwrap_or(0) < 20);
}

#[test]
fn ja4_matches_the_example_in_its_specification() {
    let list = |codes: &[u64]| length_prefixed(2, &big_endian(&Vec::from_iter(codes.iter().map(|&code| (2, code)))));
    let ciphers = [
        0x2a2a, 0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0xc014, 0x9c, 0x9d,
        0x2f, 0x35,
    ];
    let extension_types =
        [0xfafa, 0x1b, 0, 0x33, 0x10, 0x4469, 0x17, 0x2d, 0xd, 5, 0x23, 0x12, 0x2b, 0xff01, 0xb, 0xa, 0x15];
    let extension = |kind: u64| {
        let data = match kind {
            0 => length_prefixed(2, b"\0\0\x09a.example"),
            0x10 => length_prefixed(2, b"\x02h2\x08http/1.1"),
            0xd => list(&[0x403, 0x804, 0x401, 0x503, 0x805, 0x501, 0x806, 0x601]),
            0x2b => length_prefixed(1, &[0x7a, 0x7a, 3, 4, 3, 3]),
            _ => Vec::new(),
        };
        [big_endian(&[(2, kind)]), length_prefixed(2, &data)].concat()
    };
    let extensions = length_prefixed(2, &extension_types.map(extension).concat());
    let body = [&[3, 3], &[9; 32][..], &[0], &list(&ciphers), &[1, 0], &extensions].concat();
    let message = [vec![1], length_prefixed(3, &body)].concat();

    let record = [vec![22, 3, 1], length_prefixed(2, &message)].concat();
    let mut packets = vec![Packet { payload: record, ..Packet::tcp(START, host(1), host(2)) }];
    packets.extend(datagrams(1, initials(Version::V1, b"connection", &crypto_frames(&message, 50), 2)));
    let dir = TestDir::with_file("in", pcap(&packets));
    assert_eq!(dir.query_csv("SELECT ja4 FROM TLS").rows, ["t13d1516h2_8daaf6152771_e5627efa2ab1"]);
    assert_eq!(dir.query_csv("SELECT ja4 FROM QUIC").rows, ["q13d1516h2_8daaf6152771_e5627efa2ab1"]);
}
