//! The JA4 fingerprint of a ClientHello, as FoxIO specifies it. The fingerprint identifies the client's TLS library.
//!
//! In `t13d1516h2_8daaf6152771_e5627efa2ab1`, the first part has the transport, the version, `d` if there is a server
//! name, the numbers of cipher suites and extensions, and the ends of the first ALPN protocol. The second part is a hash of
//! the cipher suites, and the third is a hash of the extensions and the signature algorithms.

use ring::digest::{SHA256, digest};

use super::tls::{ClientHello, EXTENSION_ALPN, EXTENSION_SERVER_NAME, EXTENSION_SUPPORTED_VERSIONS};
use crate::packet::byte_reader::ByteReader;

const EXTENSION_SIGNATURE_ALGORITHMS: u16 = 13;
const MAX_COUNT: usize = 99;
const HASH_BYTES: usize = 6;

/// Returns the fingerprint, or `None` if the ClientHello is truncated. `transport` is `t` for TCP and `q` for QUIC.
pub fn ja4(hello: &ClientHello, transport: char) -> Option<String> {
    let (mut extension_types, mut signature_algorithms) = (Vec::new(), Vec::new());
    let (mut version, mut first_protocol) = (hello.legacy_version, &[][..]);
    let mut extensions = ByteReader::new(hello.extensions?);
    while !extensions.is_empty() {
        let extension_type = extensions.read_u16()?;
        let mut data = extensions.read_length_prefixed(2)?;
        extension_types.extend(Some(extension_type).filter(|&code| !is_grease(code)));
        match extension_type {
            EXTENSION_SIGNATURE_ALGORITHMS => {
                signature_algorithms = data.read_length_prefixed(2).map_or(Vec::new(), |list| codes(list.remaining()));
            }
            EXTENSION_SUPPORTED_VERSIONS => {
                version = codes(data.read_length_prefixed(1)?.remaining()).into_iter().max().unwrap_or(version);
            }
            EXTENSION_ALPN => {
                first_protocol =
                    data.read_length_prefixed(2)?.read_length_prefixed(1).map_or(&[], |name| name.remaining());
            }
            _ => {}
        }
    }

    let mut cipher_suites = codes(hello.cipher_suites);
    let summary = format!(
        "{transport}{}{}{:02}{:02}{}",
        version_code(version),
        if extension_types.contains(&EXTENSION_SERVER_NAME) { 'd' } else { 'i' },
        cipher_suites.len().min(MAX_COUNT),
        extension_types.len().min(MAX_COUNT),
        protocol_code(first_protocol),
    );

    cipher_suites.sort_unstable();
    extension_types.retain(|code| ![EXTENSION_SERVER_NAME, EXTENSION_ALPN].contains(code));
    extension_types.sort_unstable();
    let mut extension_text = hex_list(&extension_types);
    if !extension_types.is_empty() && !signature_algorithms.is_empty() {
        extension_text = format!("{extension_text}_{}", hex_list(&signature_algorithms));
    }
    Some(format!("{summary}_{}_{}", short_hash(&hex_list(&cipher_suites)), short_hash(&extension_text)))
}

/// Whether a code is one of the values 0x0a0a, 0x1a1a and so on, which clients send at random (RFC 8701).
fn is_grease(code: u16) -> bool {
    let [high, low] = code.to_be_bytes();
    high == low && low & 0x0f == 0x0a
}

/// Returns the 16-bit codes of a list, without the GREASE values.
fn codes(list: &[u8]) -> Vec<u16> {
    list.as_chunks().0.iter().map(|&code| u16::from_be_bytes(code)).filter(|&code| !is_grease(code)).collect()
}

fn version_code(version: u16) -> &'static str {
    match version {
        0x0304 => "13",
        0x0303 => "12",
        0x0302 => "11",
        0x0301 => "10",
        0x0300 => "s3",
        0x0002 => "s2",
        _ => "00",
    }
}

fn protocol_code(protocol: &[u8]) -> String {
    match protocol.first().zip(protocol.last()) {
        None => "00".into(),
        Some((&first, &last)) if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => {
            [first, last].map(char::from).iter().collect()
        }
        Some((first, last)) => format!("{:x}{:x}", first >> 4, last & 0x0f),
    }
}

fn hex_list(codes: &[u16]) -> String {
    Vec::from_iter(codes.iter().map(|code| format!("{code:04x}"))).join(",")
}

/// Returns the first 12 hexadecimal digits of the SHA-256 hash, or zeros for an empty text.
fn short_hash(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    let number = hash.as_ref()[..HASH_BYTES].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    format!("{:012x}", if text.is_empty() { 0 } else { number })
}
