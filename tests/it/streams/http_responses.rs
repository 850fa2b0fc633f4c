//! Tests the HTTP_RESPONSE stream.

use wireql_traffic::packets::{Packet, START, host, pcap};

use crate::support::command::TestDir;

#[test]
fn each_status_line_gives_one_row() {
    let pipelined =
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nabHTTP/1.1 404 Not Found\r\n\r\n";
    let segments = [
        (1, pipelined),
        // The server retransmits the first segment.
        (1, pipelined),
        (500, "HTTP/1.0 503\r\nServer: a header that continues in the next segment"),
        (700, "HTTP/1.1 202 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\nHTTP/1.1 301 Moved\r\n\r\n"),
        (900, "HTTP/1.1 2x0 OK\r\n\r\n"),
        (990, "Hello"),
    ];
    let packets = (0..).zip(segments).map(|(index, (sequence, text))| Packet {
        ports: (8000, 40_000),
        sequence,
        payload: text.into(),
        ..Packet::tcp(START + index, host(1), host(2))
    });
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    let mut result = dir.query_csv("SELECT status, version FROM HTTP_RESPONSE");
    result.rows.sort();
    assert_eq!(result.rows, ["100,1.1", "200,1.1", "202,1.1", "301,1.1", "404,1.1", "503,1.0"]);
    assert_eq!(result.output.stats["streams"]["HTTP_RESPONSE"]["malformed"], 1);
}
