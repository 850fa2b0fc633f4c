//! Parses the URL of `--syslog`, which gives a receiver's address and the format of its messages.
//!
//! The URL has the form `SCHEME://ADDRESS[?NAME=VALUE&...]`. Paths are taken literally, because an operator types them
//! as file names: `%20`, `+`, `#` and `..` have no special meaning, and `unix://log` is the relative path `log`.
//! A general URL parser would escape and normalise such paths, so the `http` crate parses only the `HOST:PORT` part.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use http::uri::Authority;

use crate::types::keyword;

/// The default port for UDP and TCP.
const SYSLOG_PORT: u16 = 514;
/// The default port for TLS, from RFC 5425.
const SYSLOG_TLS_PORT: u16 = 6514;

/// The minimum of the `size` option. RFC 5424 requires every receiver to accept messages of this size.
const MIN_MESSAGE_BYTES: usize = 480;
/// The maximum of the `size` option.
const MAX_MESSAGE_BYTES: usize = 65_000;
/// The default `size`. RFC 5424 recommends that every receiver accept messages of this size.
const DEFAULT_MESSAGE_BYTES: usize = 2048;
/// The default `size` over UDP. RFC 5426 recommends this limit for an unknown path MTU, because the loss of one
/// fragment loses the message.
const DEFAULT_UDP_MESSAGE_BYTES: usize = 1180;
/// The default `size` with an RFC 3164 header, which is the limit in that RFC.
const DEFAULT_RFC3164_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
    Tls,
    Unix,
}

/// The URL schemes, in the order of the variants of [`Transport`].
const SCHEMES: [(&str, Transport); 4] =
    [("udp", Transport::Udp), ("tcp", Transport::Tcp), ("tls", Transport::Tls), ("unix", Transport::Unix)];

/// The `format` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderFormat {
    Rfc5424,
    Rfc3164,
    /// The format of syslog(3), which is RFC 3164 without the host name. This is the default for a Unix socket.
    Local,
}

const HEADER_FORMATS: [(&str, HeaderFormat); 2] =
    [("rfc5424", HeaderFormat::Rfc5424), ("rfc3164", HeaderFormat::Rfc3164)];

/// The `body` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    Text,
    Json,
    Cef,
}

const BODY_FORMATS: [(&str, BodyFormat); 3] =
    [("text", BodyFormat::Text), ("json", BodyFormat::Json), ("cef", BodyFormat::Cef)];

/// The `framing` option: how messages are delimited on a stream (RFC 6587).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyslogFraming {
    /// Each message is followed by a newline.
    Lines,
    /// Each message is preceded by its length and a space.
    Octets,
}

const FRAMINGS: [(&str, SyslogFraming); 2] = [("lines", SyslogFraming::Lines), ("octets", SyslogFraming::Octets)];

/// A parsed `--syslog` URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyslogReceiver {
    pub transport: Transport,
    /// `HOST:PORT`, or the path of a Unix socket.
    pub address: String,
    pub header: HeaderFormat,
    pub body: BodyFormat,
    pub framing: SyslogFraming,
    /// The maximum size of a message, without its framing.
    pub max_bytes: usize,
    /// A PEM file with the certificate authorities to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM file with the client certificate.
    pub cert: Option<PathBuf>,
    /// A PEM file with the private key of the client certificate.
    pub key: Option<PathBuf>,
}

impl FromStr for SyslogReceiver {
    type Err = String;

    fn from_str(url: &str) -> Result<SyslogReceiver, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (transport, location) =
            split_scheme(base).ok_or("write udp://HOST:PORT, tcp://HOST:PORT, tls://HOST:PORT or unix:///dev/log")?;
        let address = match transport {
            Transport::Udp | Transport::Tcp => network_address(location, SYSLOG_PORT)?,
            Transport::Tls => network_address(location, SYSLOG_TLS_PORT)?,
            Transport::Unix => location.into(),
        };
        SyslogReceiver::with_options(transport, address, query)
    }
}

impl SyslogReceiver {
    /// Creates a receiver from the options in a URL's query. If an option is repeated, its last value applies.
    fn with_options(transport: Transport, address: String, query: &str) -> Result<SyslogReceiver, String> {
        let is_tls = transport == Transport::Tls;
        let mut header = if transport == Transport::Unix { HeaderFormat::Local } else { HeaderFormat::Rfc5424 };
        let mut body = BodyFormat::Text;
        let mut framing = if is_tls { SyslogFraming::Octets } else { SyslogFraming::Lines };
        let mut size = None;
        let mut ca = None;
        let mut cert = None;
        let mut key = None;
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option
                .split_once('=')
                .ok_or_else(|| format!("the option `{option}` has no value; write NAME=VALUE"))?;
            match name {
                "format" => header = parse_choice(name, value, &HEADER_FORMATS)?,
                "body" => body = parse_choice(name, value, &BODY_FORMATS)?,
                "size" => size = Some(parse_size(value)?),
                "framing" if transport == Transport::Tcp => framing = parse_choice(name, value, &FRAMINGS)?,
                "ca" if is_tls => ca = Some(value.into()),
                "cert" if is_tls => cert = Some(value.into()),
                "key" if is_tls => key = Some(value.into()),
                _ => return Err(unknown_option(transport, name)),
            }
        }
        if cert.is_some() != key.is_some() {
            return Err("a client certificate needs both the `cert` option and the `key` option".into());
        }
        let max_bytes = size.unwrap_or(match (header, transport) {
            (HeaderFormat::Rfc3164, _) => DEFAULT_RFC3164_MESSAGE_BYTES,
            (_, Transport::Udp) => DEFAULT_UDP_MESSAGE_BYTES,
            _ => DEFAULT_MESSAGE_BYTES,
        });
        Ok(SyslogReceiver { transport, address, header, body, framing, max_bytes, ca, cert, key })
    }

    /// Returns the host of a network receiver, without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        let host = self.address.rsplit_once(':').map_or("", |(host, _)| host);
        host.trim_matches(['[', ']'])
    }
}

/// Writes the URL with its port and without its options, as in `udp://logs.example.net:514`.
///
/// This text names the receiver in metrics, and its hash is the name of the receiver's spool file. If the text of a URL
/// changed between releases, the messages in that file would never be sent.
impl fmt::Display for SyslogReceiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.transport.scheme(), self.address)
    }
}

impl Transport {
    fn scheme(self) -> &'static str {
        let (scheme, _) = SCHEMES[self as usize];
        scheme
    }
}

/// Splits `SCHEME://LOCATION`. Returns `None` if the scheme is unknown or the location is empty.
fn split_scheme(url: &str) -> Option<(Transport, &str)> {
    let (scheme, location) = url.split_once("://")?;
    let transport = keyword::find(scheme, &SCHEMES)?;
    (!location.is_empty()).then_some((transport, location))
}

/// Converts `HOST[:PORT][/]` to `HOST:PORT`.
///
/// An IP address without a port is put in canonical form, and needs no brackets. Any other text keeps its spelling.
fn network_address(location: &str, default_port: u16) -> Result<String, String> {
    let authority = location.trim_end_matches('/');
    if let Ok(ip) = authority.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, default_port).to_string());
    }
    let port = match authority.rsplit_once(':') {
        // An IPv6 address needs no brackets where its port cannot be mistaken for a group, as in `fe80::1%eth0:514`.
        Some((host, port)) if host.contains(':') && !host.starts_with('[') => Some(port),
        _ => {
            let parsed = authority.parse::<Authority>().ok();
            let after_host = parsed.and_then(|parsed| authority.strip_prefix(parsed.host()));
            after_host
                .ok_or_else(|| format!("`{authority}` is not an address; write HOST or HOST:PORT"))?
                .strip_prefix(':')
        }
    };
    match port {
        None => Ok(format!("{authority}:{default_port}")),
        Some(port) => port.parse::<NonZeroU16>().map(|_| authority.into()).map_err(|_| invalid_port(port)),
    }
}

fn invalid_port(port: &str) -> String {
    format!("`{port}` is not a port; write a number from 1 to 65535")
}

fn parse_choice<T: Copy>(option: &str, value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    keyword::find(value, choices).ok_or_else(|| format!("`{option}` must be one of {}", keyword::names(choices)))
}

fn parse_size(value: &str) -> Result<usize, String> {
    match value.parse() {
        Ok(bytes @ MIN_MESSAGE_BYTES..=MAX_MESSAGE_BYTES) => Ok(bytes),
        _ => Err(format!("`size` must be a number of bytes from {MIN_MESSAGE_BYTES} to {MAX_MESSAGE_BYTES}")),
    }
}

fn unknown_option(transport: Transport, name: &str) -> String {
    let options = match transport {
        Transport::Udp | Transport::Unix => "format, body and size",
        Transport::Tcp => "format, body, size and framing",
        Transport::Tls => "format, body, size, ca, cert and key",
    };
    format!("{}:// has no option `{name}`; its options are {options}", transport.scheme())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> SyslogReceiver {
        url.parse().unwrap_or_else(|error| panic!("{url}: {error}"))
    }

    /// The name of a spool file is a hash of the displayed text, so these texts are a stored format.
    #[test]
    fn a_receiver_is_displayed_as_in_release_0_1_0() {
        for (url, expected) in [
            ("udp://logs.example.net", "udp://logs.example.net:514"),
            ("tcp://logs.example.net//", "tcp://logs.example.net:514"),
            ("tls://logs.example.net?body=json", "tls://logs.example.net:6514"),
            ("tls://logs.example.net:514/", "tls://logs.example.net:514"),
            ("UDP://Logs.Example.NET", "udp://Logs.Example.NET:514"),
            ("udp://logs:0514", "udp://logs:0514"),
            ("udp://logs:+514", "udp://logs:+514"),
            ("udp://127.1", "udp://127.1:514"),
            ("udp://[192.0.2.1]", "udp://192.0.2.1:514"),
            ("udp://[2001:DB8:0::1]", "udp://[2001:db8::1]:514"),
            ("udp://[2001:DB8:0::1]:601", "udp://[2001:DB8:0::1]:601"),
            ("udp://[2001:db8::1]:601", "udp://[2001:db8::1]:601"),
            ("udp://[::ffff:c000:201]", "udp://[::ffff:192.0.2.1]:514"),
            ("udp://[fe80::1%2]:601", "udp://[fe80::1%2]:601"),
            ("udp://fe80::1%eth0:601", "udp://fe80::1%eth0:601"),
            ("udp://2001:db8::1", "udp://[2001:db8::1]:514"),
            // Without brackets, the last group belongs to the address.
            ("udp://2001:db8::1:601", "udp://[2001:db8::1:601]:514"),
            ("UNIX:///dev/log?body=cef", "unix:///dev/log"),
        ] {
            assert_eq!(parse(url).to_string(), expected, "{url}");
        }
    }

    #[test]
    fn paths_are_taken_literally() {
        for path in ["/dev/log", "log", "./run/../log", "/run//my log/", "/run/a%20b+c#d", "/run/100%", "run:1/é"] {
            assert_eq!(parse(&format!("unix://{path}")).address, path);
            assert_eq!(parse(&format!("tls://logs?ca={path}")).ca.unwrap().as_os_str(), path);
        }
        assert_eq!(parse("tls://logs?ca=a=b?c").ca, Some("a=b?c".into()));
    }

    #[test]
    fn the_tls_host_has_no_port_or_brackets() {
        assert_eq!(parse("tls://logs.example.net").host(), "logs.example.net");
        assert_eq!(parse("tls://[2001:db8::1]:601").host(), "2001:db8::1");
    }

    #[test]
    fn defaults_depend_on_the_transport_and_the_header() {
        for (url, header, framing, max_bytes) in [
            ("udp://logs", HeaderFormat::Rfc5424, SyslogFraming::Lines, 1180),
            ("tcp://logs?", HeaderFormat::Rfc5424, SyslogFraming::Lines, 2048),
            ("tls://logs", HeaderFormat::Rfc5424, SyslogFraming::Octets, 2048),
            ("unix:///dev/log", HeaderFormat::Local, SyslogFraming::Lines, 2048),
            ("udp://logs?format=rfc3164", HeaderFormat::Rfc3164, SyslogFraming::Lines, 1024),
            ("tcp://logs?size=+480&format=rfc3164&framing=octets", HeaderFormat::Rfc3164, SyslogFraming::Octets, 480),
        ] {
            let receiver = parse(url);
            assert_eq!((receiver.header, receiver.framing, receiver.max_bytes), (header, framing, max_bytes), "{url}");
        }
    }

    #[test]
    fn the_last_value_of_an_option_applies_in_any_case() {
        assert_eq!(parse("udp://logs?body=cef&&body=JSON&").body, BodyFormat::Json);
    }

    #[test]
    fn an_error_names_the_wrong_part() {
        for (url, expected) in [
            ("logs:514", "write udp://HOST:PORT"),
            ("http://logs", "write udp://HOST:PORT"),
            ("unix:/dev/log", "write udp://HOST:PORT"),
            ("unix://?body=json", "write udp://HOST:PORT"),
            ("udp://logs:", "`` is not a port"),
            ("udp://logs:0", "`0` is not a port"),
            ("udp://logs:65536", "`65536` is not a port"),
            ("udp://logs:514/path", "`logs:514/path` is not an address"),
            ("udp://user:secret@logs", "is not an address"),
            ("udp://logs?size", "the option `size` has no value"),
            ("udp://logs?size=479", "from 480 to 65000"),
            ("udp://logs?size=65001", "from 480 to 65000"),
            ("udp://logs?body=%6ason", "`body` must be one of text, json, cef"),
            ("udp://logs?BODY=json", "udp:// has no option `BODY`"),
            ("tls://logs?framing=lines", "tls:// has no option `framing`"),
            ("tcp://logs?ca=ca.pem", "its options are format, body, size and framing"),
            ("tls://logs?cert=cert.pem", "needs both"),
        ] {
            let error = url.parse::<SyslogReceiver>().unwrap_err();
            assert!(error.contains(expected), "{url}: {error}");
        }
    }
}
