//! Where syslog messages go: a UDP port, or the local daemon's socket.

use std::fmt;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

const SYSLOG_PORT: u16 = 514;
/// How long a full local socket is waited for before its daemon is taken to be stuck.
const STALL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receiver {
    /// As `host:port`.
    Udp(String),
    Unix(PathBuf),
}

impl FromStr for Receiver {
    type Err = String;

    fn from_str(url: &str) -> Result<Receiver, String> {
        const FORMS: &str = "write udp://HOST:PORT or unix:///dev/log";
        match url.split_once("://") {
            Some(("unix", path)) if !path.is_empty() => Ok(Receiver::Unix(path.into())),
            Some(("udp", host)) if !host.is_empty() => {
                let host = host.trim_end_matches('/');
                if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
                    return Ok(Receiver::Udp(SocketAddr::new(address, SYSLOG_PORT).to_string()));
                }
                match host.rsplit_once(':') {
                    None => Ok(Receiver::Udp(format!("{host}:{SYSLOG_PORT}"))),
                    Some((_, port)) if port.parse::<u16>().is_ok_and(|port| port != 0) => {
                        Ok(Receiver::Udp(host.into()))
                    }
                    Some((_, port)) => Err(format!("`{port}` is not a port")),
                }
            }
            Some((scheme @ ("tcp" | "tls"), _)) => Err(format!("{scheme}:// is not supported; {FORMS}")),
            _ => Err(FORMS.into()),
        }
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Receiver::Udp(host) => write!(f, "udp://{host}"),
            Receiver::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

pub enum Connection {
    Udp(UdpSocket),
    Unix { path: PathBuf, socket: Option<Local>, is_stalled: bool },
}

pub enum Local {
    Datagram(UnixDatagram),
    Stream(UnixStream),
}

impl Connection {
    pub fn open(receiver: &Receiver) -> io::Result<Connection> {
        match receiver {
            Receiver::Unix(path) => {
                Ok(Connection::Unix { path: path.clone(), socket: Some(Local::open(path)?), is_stalled: false })
            }
            Receiver::Udp(host) => {
                let address =
                    host.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("the name has no address"))?;
                let any: IpAddr =
                    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
                let socket = UdpSocket::bind((any, 0))?;
                // Connected, the socket hears when nothing listens at the other end.
                socket.connect(address)?;
                Ok(Connection::Udp(socket))
            }
        }
    }

    /// Sends a message, and calls `lost` for each one, this or an earlier, that is found to have failed.
    pub fn send(&mut self, message: &[u8], mut lost: impl FnMut(io::Error)) {
        match self {
            Connection::Udp(socket) => {
                // A refusal comes back after its message has left, and would fail the next in its place.
                let mut check = || socket.take_error().into_iter().flatten().for_each(&mut lost);
                check();
                let sent = socket.send(message);
                check();
                sent.err().into_iter().for_each(lost);
            }
            Connection::Unix { path, socket, is_stalled } => {
                let patience = if *is_stalled { Duration::from_micros(1) } else { STALL };
                let timed_out =
                    |sent: &io::Result<()>| sent.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock);
                let mut sent =
                    socket.as_mut().map_or(Err(io::ErrorKind::NotConnected.into()), |s| s.send(message, patience));
                if sent.is_err() && !timed_out(&sent) {
                    // The daemon has restarted, and made its socket anew.
                    *socket = None;
                    sent = Local::open(path).and_then(|opened| socket.insert(opened).send(message, patience));
                }
                *is_stalled = timed_out(&sent);
                sent.err().into_iter().for_each(lost);
            }
        }
    }
}

impl Local {
    fn open(path: &Path) -> io::Result<Local> {
        let socket = UnixDatagram::unbound()?;
        match socket.connect(path) {
            Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
                UnixStream::connect(path).map(Local::Stream)
            }
            connected => connected.map(|()| Local::Datagram(socket)),
        }
    }

    fn send(&mut self, message: &[u8], patience: Duration) -> io::Result<()> {
        match self {
            Local::Datagram(socket) => {
                socket.set_write_timeout(Some(patience))?;
                socket.send(message).map(drop)
            }
            Local::Stream(socket) => {
                socket.set_write_timeout(Some(patience))?;
                socket.write_all(&[message, b"\n"].concat())
            }
        }
    }
}
