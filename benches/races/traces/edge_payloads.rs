//! Application payloads for `edgegen`: TLS, HTTP and SSH requests, and DNS messages.

use crate::random::mix;

/// The kind of name that a DNS session looks up.
#[derive(Clone, Copy, PartialEq)]
pub enum DnsName {
    Existing,
    /// A random name, which gets an NXDOMAIN response.
    Missing,
    /// A long, unique name that carries data to a tunnel's domain.
    Tunnel,
}

/// Derives a host name, such as `api.site42.net`, from an id.
fn host_name(name_id: u64) -> String {
    let label = ["www", "api", "cdn", "static.img"][(name_id % 4) as usize];
    let suffix = ["com", "net", "org", "co.uk"][(name_id / 16 % 4) as usize];
    format!("{label}.site{}.{suffix}", name_id / 4 % 100_000)
}

/// Returns `prefix`, then the length of `body` in two bytes, then `body`.
fn length_prefixed(prefix: &[u8], body: &[u8]) -> Vec<u8> {
    [prefix, &(body.len() as u16).to_be_bytes(), body].concat()
}

/// Builds a TLS ClientHello record. A fifth of them have a post-quantum key share, and so need two TCP segments.
fn client_hello(name_id: u64, noise: u64) -> Vec<u8> {
    const SERVER_NAME: [u8; 2] = [0, 0];
    const ALPN: [u8; 2] = [0, 16];
    const PADDING: [u8; 2] = [0, 21];
    const SUPPORTED_VERSIONS: [u8; 2] = [0, 43];
    const KEY_SHARE: [u8; 2] = [0, 51];
    const X25519: [u8; 2] = [0, 29];
    const X25519_MLKEM768: [u8; 2] = [0x11, 0xec];

    let server_name = length_prefixed(&[0], host_name(name_id).as_bytes());
    let key_share =
        if noise % 5 == 0 { length_prefixed(&X25519_MLKEM768, &[7; 1216]) } else { length_prefixed(&X25519, &[7; 32]) };
    let extensions = [
        length_prefixed(&KEY_SHARE, &length_prefixed(&[], &key_share)),
        length_prefixed(&PADDING, &[0; 180]),
        length_prefixed(&SERVER_NAME, &length_prefixed(&[], &server_name)),
        length_prefixed(&ALPN, b"\x00\x03\x02h2"),
        length_prefixed(&SUPPORTED_VERSIONS, &[2, 3, 4]),
    ];

    let mut hello = vec![3, 3]; // Legacy version
    hello.extend([9; 32]); // Random
    hello.push(0); // Empty session id
    hello.extend(length_prefixed(&[], &[0x13, 1, 0x13, 2, 0xc0, 0x2b])); // Cipher suites
    hello.extend([1, 0]); // No compression
    hello.extend(length_prefixed(&[], &extensions.concat()));

    // The handshake's length has three bytes, of which the first is zero.
    let handshake = length_prefixed(&[1, 0], &hello);
    length_prefixed(&[22, 3, 1], &handshake)
}

/// Builds the first message that a client sends on a TCP connection to this port.
pub fn tcp_request(server_port: u16, name_id: u64, noise: u64) -> Vec<u8> {
    match server_port {
        443 => client_hello(name_id, noise),
        80 => {
            let host = host_name(name_id);
            format!("GET /{noise:x} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: client/1.0\r\n\r\n").into_bytes()
        }
        _ => b"SSH-2.0-client_1.0\r\n".to_vec(),
    }
}

/// Builds a DNS query for an A record, or the response to that query.
pub fn dns_message(transaction_id: u16, kind: DnsName, name_id: u64, is_response: bool) -> Vec<u8> {
    const QUERY_FLAGS: u16 = 0x0100;
    const NOERROR_FLAGS: u16 = 0x8180;
    const NXDOMAIN_FLAGS: u16 = 0x8183;
    /// A pointer to the question's name, type A, class IN, a TTL of 60 seconds, and the address 127.9.9.9.
    const ANSWER: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 9, 9, 9];

    let name = match kind {
        DnsName::Existing => host_name(name_id),
        DnsName::Missing => format!("{:x}.com", mix(name_id)),
        DnsName::Tunnel => format!("{name_id:016x}{:016x}{:016x}.t.tunnel-example.net", mix(name_id), mix(!name_id)),
    };
    let has_answer = is_response && kind != DnsName::Missing;
    let flags = match (is_response, has_answer) {
        (false, _) => QUERY_FLAGS,
        (true, true) => NOERROR_FLAGS,
        (true, false) => NXDOMAIN_FLAGS,
    };

    let mut message = Vec::new();
    // The last four words count the questions, answers, authority records and additional records.
    for word in [transaction_id, flags, 1, u16::from(has_answer), 0, 0] {
        message.extend(word.to_be_bytes());
    }
    for label in name.split('.') {
        message.push(label.len() as u8);
        message.extend(label.bytes());
    }
    message.extend([0, 0, 1, 0, 1]); // Root label, type A, class IN
    if has_answer {
        message.extend(ANSWER);
    }
    message
}
