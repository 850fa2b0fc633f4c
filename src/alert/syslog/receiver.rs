//! The URL of `--syslog`: where a receiver is, and how it wants its messages.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use crate::types::keyword;

/// RFC 5424 says that every receiver must take the first, and should take the second.
const MIN_BYTES: usize = 480;
const USUAL_BYTES: usize = 2048;
/// RFC 5426 says that no more should be sent where the path's MTU is unknown, as a lost fragment loses the message.
const UDP_BYTES: usize = 1180;
const RFC_3164_BYTES: usize = 1024;
const MAX_BYTES: usize = 65_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
    Tls,
    Unix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderFormat {
    Rfc5424,
    Rfc3164,
    /// That of syslog(3), which has no host.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    Text,
    Json,
    Cef,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyslogReceiver {
    pub transport: Transport,
    /// `host:port`, or a socket's path.
    pub place: String,
    pub header: HeaderFormat,
    pub body: BodyFormat,
    /// On a stream, each message has its length before it, and not a line's end after it.
    pub counts_octets: bool,
    pub most_bytes: usize,
    /// The authorities to trust in place of the system's, and this host's own certificate and key.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

const SCHEMES: [(&str, Transport); 4] =
    [("udp", Transport::Udp), ("tcp", Transport::Tcp), ("tls", Transport::Tls), ("unix", Transport::Unix)];

fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    keyword::find(value, choices).ok_or_else(|| format!("`{name}` is one of {}", keyword::names(choices)))
}

fn with_port(host: &str, usual: u16) -> Result<String, String> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(SocketAddr::new(address, usual).to_string());
    }
    match host.rsplit_once(':') {
        None => Ok(format!("{host}:{usual}")),
        Some((_, port)) if port.parse::<u16>().is_ok_and(|port| port != 0) => Ok(host.into()),
        Some((_, port)) => Err(format!("`{port}` is not a port")),
    }
}

impl FromStr for SyslogReceiver {
    type Err = String;

    fn from_str(url: &str) -> Result<SyslogReceiver, String> {
        let (url, options) = url.split_once('?').unwrap_or((url, ""));
        let known = |(scheme, place)| {
            Some((choose("", scheme, &SCHEMES).ok()?, place)).filter(|(_, place): &(_, &str)| !place.is_empty())
        };
        let (transport, place) = url
            .split_once("://")
            .and_then(known)
            .ok_or("write udp://HOST:PORT, tcp://HOST:PORT, tls://HOST:PORT or unix:///dev/log")?;
        let (is_tls, is_local) = (transport == Transport::Tls, transport == Transport::Unix);
        let mut own = SyslogReceiver {
            transport,
            place: if is_local {
                place.into()
            } else {
                with_port(place.trim_end_matches('/'), if is_tls { 6514 } else { 514 })?
            },
            header: if is_local { HeaderFormat::Local } else { HeaderFormat::Rfc5424 },
            body: BodyFormat::Text,
            counts_octets: is_tls,
            most_bytes: 0,
            ca: None,
            cert: None,
            key: None,
        };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').ok_or_else(|| format!("expected NAME=VALUE in place of `{option}`"))? {
                (name @ "format", value) => {
                    own.header =
                        choose(name, value, &[("rfc5424", HeaderFormat::Rfc5424), ("rfc3164", HeaderFormat::Rfc3164)])?
                }
                (name @ "body", value) => {
                    own.body = choose(
                        name,
                        value,
                        &[("text", BodyFormat::Text), ("json", BodyFormat::Json), ("cef", BodyFormat::Cef)],
                    )?
                }
                (name @ "framing", value) if transport == Transport::Tcp => {
                    own.counts_octets = choose(name, value, &[("lines", false), ("octets", true)])?
                }
                ("size", value) => {
                    let bytes = value.parse().ok().filter(|bytes| (MIN_BYTES..=MAX_BYTES).contains(bytes));
                    own.most_bytes = bytes.ok_or_else(|| format!("`size` is from {MIN_BYTES} to {MAX_BYTES}"))?;
                }
                ("ca", path) if is_tls => own.ca = Some(path.into()),
                ("cert", path) if is_tls => own.cert = Some(path.into()),
                ("key", path) if is_tls => own.key = Some(path.into()),
                (name, _) => {
                    return Err(format!(
                        "it has no option `{name}`; all have format, body and size, tcp has framing, and tls has ca, cert and key"
                    ));
                }
            }
        }
        if own.most_bytes == 0 {
            own.most_bytes = match (own.header, transport) {
                (HeaderFormat::Rfc3164, _) => RFC_3164_BYTES,
                (_, Transport::Udp) => UDP_BYTES,
                _ => USUAL_BYTES,
            };
        }
        if own.cert.is_some() == own.key.is_some() { Ok(own) } else { Err("`cert` and `key` go together".into()) }
    }
}

impl fmt::Display for SyslogReceiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", SCHEMES[self.transport as usize].0, self.place)
    }
}
