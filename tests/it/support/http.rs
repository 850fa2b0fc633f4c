//! A minimal HTTP client for testing the console, and a request parser for mock webhook servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::command::TIMEOUT;

const CONSOLE_ADDRESS: &str = "127.0.0.1:9477";

/// Reads one request and returns its head and body, or `None` if the connection closes first.
pub fn read_request(stream: impl Read) -> Option<(String, String)> {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head).ok()? == 0 {
            return None;
        }
    }
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some((head, String::from_utf8(body).unwrap()))
}

/// A response from the console.
pub struct Response {
    pub status: u16,
    /// The status line and the headers, in lower case.
    pub head: String,
    pub body: String,
}

/// Sends a request such as `GET /metrics` to the console, adding a `Host` header unless `headers` has one.
pub fn send_request(method_and_path: &str, headers: &[&str], body: &str) -> Response {
    let mut request = format!("{method_and_path} HTTP/1.0\r\n");
    for header in headers {
        request += &format!("{header}\r\n");
    }
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        request += &format!("Host: {CONSOLE_ADDRESS}\r\n");
    }
    request += &format!("Content-Length: {}\r\n\r\n{body}", body.len());

    let mut stream = TcpStream::connect(CONSOLE_ADDRESS).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();

    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let status = head["HTTP/1.0 ".len()..][..3].parse().unwrap();
    Response { status, head: head.to_lowercase(), body: body.into() }
}

/// Sends a GET request to the console, and returns the status code and body.
pub fn get(path: &str) -> (u16, String) {
    let Response { status, body, .. } = send_request(&format!("GET {path}"), &[], "");
    (status, body)
}

/// The current value of a Prometheus series, such as `wireql_packets_total{fate="late"}`.
pub fn metric(series: &str) -> Option<f64> {
    let (_, body) = get("/metrics");
    body.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
