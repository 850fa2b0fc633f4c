//! The connection to one syslog receiver, which is made anew whenever it has failed.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use super::receiver::{SyslogReceiver, Transport};
use super::tls::{self, TlsConnector};

/// How long a receiver that takes nothing is waited for, before the connection is made anew.
pub const STALL: Duration = Duration::from_secs(5);
/// A host that has vanished closes nothing, and what is written to it meanwhile is lost.
const PROBE_AFTER: Duration = Duration::from_secs(15);

enum SyslogSocket {
    Udp(UdpSocket),
    Tcp(TcpStream),
    Tls(Box<tls::TlsStream>),
    Datagram(UnixDatagram),
    Stream(UnixStream),
}

pub struct SyslogConnection {
    receiver: SyslogReceiver,
    tls: Option<TlsConnector>,
    socket: Option<SyslogSocket>,
}

impl SyslogConnection {
    pub fn new(receiver: &SyslogReceiver) -> io::Result<SyslogConnection> {
        let tls = (receiver.transport == Transport::Tls).then(|| TlsConnector::of(receiver)).transpose()?;
        Ok(SyslogConnection { receiver: receiver.clone(), tls, socket: None })
    }

    pub fn connect(&mut self) -> io::Result<()> {
        self.socket = None;
        let place = self.receiver.place.as_str();
        self.socket = Some(match (self.receiver.transport, &self.tls) {
            (Transport::Unix, _) => local(place)?,
            (Transport::Udp, _) => SyslogSocket::Udp(udp(place)?),
            (_, None) => SyslogSocket::Tcp(tcp(place)?),
            (_, Some(tls)) => SyslogSocket::Tls(Box::new(tls.connect(tcp(place)?)?)),
        });
        Ok(())
    }

    /// An error means that it should be sent again. Over UDP none is, and `lost` is called for each, this or an earlier, that failed.
    pub fn send(&mut self, message: &[u8], lost: &mut impl FnMut(io::Error)) -> io::Result<()> {
        let was_open = self.socket.as_mut().is_some_and(SyslogSocket::is_open);
        if !was_open {
            self.connect()?;
        }
        let counts_octets = self.receiver.counts_octets;
        let sent = self.socket.as_mut().map_or(Ok(()), |socket| socket.send(message, counts_octets, lost));
        match sent.inspect_err(|_| self.socket = None) {
            // The local daemon has restarted, which only a failure shows.
            Err(error) if was_open && error.kind() != io::ErrorKind::WouldBlock => self.send(message, lost),
            sent => sent,
        }
    }
}

impl SyslogSocket {
    /// A first write to a peer that has closed would succeed, and be lost.
    fn is_open(&mut self) -> bool {
        let is_quiet = |read: io::Result<usize>| {
            read.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |bytes| bytes > 0)
        };
        let room = &mut [0; 256];
        match self {
            SyslogSocket::Tcp(stream) => {
                stream.set_nonblocking(true).is_ok()
                    && is_quiet(stream.read(room))
                    && stream.set_nonblocking(false).is_ok()
            }
            SyslogSocket::Tls(stream) => {
                stream.sock.set_nonblocking(true).is_ok()
                    && is_quiet(stream.read(room))
                    && stream.sock.set_nonblocking(false).is_ok()
            }
            _ => true,
        }
    }

    fn send(&mut self, message: &[u8], counts_octets: bool, lost: &mut impl FnMut(io::Error)) -> io::Result<()> {
        let stream: &mut dyn Write = match self {
            SyslogSocket::Udp(socket) => {
                // A refusal comes back after its message has left, and would fail the next in its place.
                socket.take_error().into_iter().flatten().for_each(&mut *lost);
                let sent = socket.send(message);
                socket.take_error().into_iter().flatten().chain(sent.err()).for_each(lost);
                return Ok(());
            }
            SyslogSocket::Datagram(socket) => return socket.send(message).map(drop),
            SyslogSocket::Tcp(stream) => stream,
            SyslogSocket::Tls(stream) => stream,
            SyslogSocket::Stream(stream) => stream,
        };
        let framed = if counts_octets {
            [format!("{} ", message.len()).as_bytes(), message].concat()
        } else {
            [message, b"\n"].concat()
        };
        stream.write_all(&framed).and_then(|()| stream.flush())
    }
}

impl Drop for SyslogSocket {
    fn drop(&mut self) {
        if let SyslogSocket::Tls(stream) = self {
            stream.conn.send_close_notify();
            let _ = stream.sock.set_nonblocking(true).and_then(|()| stream.conn.write_tls(&mut stream.sock));
        }
    }
}

fn no_address() -> io::Error {
    io::Error::other("the name has no address")
}

fn udp(host: &str) -> io::Result<UdpSocket> {
    let address = host.to_socket_addrs()?.next().ok_or_else(no_address)?;
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    // Connected, the socket hears when nothing listens at the other end.
    socket.connect(address).map(|()| socket)
}

fn tcp(host: &str) -> io::Result<TcpStream> {
    let try_next = |earlier: io::Result<_>, address| earlier.or_else(|_| TcpStream::connect_timeout(&address, STALL));
    let stream = host.to_socket_addrs()?.fold(Err(no_address()), try_next)?;
    stream.set_write_timeout(Some(STALL))?;
    stream.set_read_timeout(Some(STALL))?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(STALL))?;
    Ok(stream)
}

fn local(path: &str) -> io::Result<SyslogSocket> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(STALL))?;
    match socket.connect(path) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            let stream = UnixStream::connect(path)?;
            stream.set_write_timeout(Some(STALL)).map(|()| SyslogSocket::Stream(stream))
        }
        connected => connected.map(|()| SyslogSocket::Datagram(socket)),
    }
}
