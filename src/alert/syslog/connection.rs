//! The connection to one syslog receiver, which is reopened after any failure.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};

use super::acknowledgment::unacknowledged_bytes;
use super::receiver::{SyslogFraming, SyslogReceiver, Transport};
use super::tls::{TlsConnector, TlsStream};

/// How long to wait for a receiver that does not respond, before the connection counts as failed.
pub const IO_TIMEOUT: Duration = Duration::from_secs(5);
/// The idle time before the first TCP keepalive probe. A host that has disappeared does not close its connections.
const KEEPALIVE_IDLE_TIME: Duration = Duration::from_secs(15);
/// The delay before the first check for an acknowledgment, and the limit up to which the delay then doubles.
const MIN_ACK_POLL_INTERVAL: Duration = Duration::from_micros(200);
const MAX_ACK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A connection that opens its socket on demand.
pub struct SyslogConnection {
    receiver: SyslogReceiver,
    /// The TLS configuration, if the transport is TLS.
    tls: Option<TlsConnector>,
    /// This is `None` before the first connection attempt and after a failure.
    socket: Option<SyslogSocket>,
}

impl SyslogConnection {
    /// Loads the TLS configuration if the receiver needs it, but does not connect.
    pub fn new(receiver: &SyslogReceiver) -> io::Result<SyslogConnection> {
        let tls = if receiver.transport == Transport::Tls { Some(TlsConnector::new(receiver)?) } else { None };
        Ok(SyslogConnection { receiver: receiver.clone(), tls, socket: None })
    }

    /// Closes the current socket, if any, and opens a new socket. The host name is resolved again each time.
    pub fn connect(&mut self) -> io::Result<()> {
        self.socket = None;
        let address = self.receiver.address.as_str();
        self.socket = Some(match (self.receiver.transport, &self.tls) {
            (Transport::Unix, _) => connect_unix(address)?,
            (Transport::Udp, _) => SyslogSocket::Udp(connect_udp(address)?),
            (_, None) => SyslogSocket::Tcp(connect_tcp(address)?),
            (_, Some(tls)) => SyslogSocket::Tls(Box::new(tls.connect(connect_tcp(address)?)?)),
        });
        Ok(())
    }

    /// Sends some messages, and connects first if necessary. `delivered` is increased for each message that is known to
    /// have been delivered, from the first message on. After an error, the caller should send the other messages again.
    ///
    /// A UDP message is never sent again. Instead, `udp_errors` gets one error for each message that is known to be
    /// lost, which can be one of these messages or an earlier message.
    pub fn send(
        &mut self,
        messages: &[Vec<u8>],
        delivered: &mut usize,
        udp_errors: &mut Vec<io::Error>,
    ) -> io::Result<()> {
        let was_open = self.socket.as_mut().is_some_and(SyslogSocket::is_open);
        if !was_open {
            self.connect()?;
        }
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let remaining = &messages[*delivered..];
        let Err(error) = socket.send_all(remaining, self.receiver.framing, delivered, udp_errors) else {
            return Ok(());
        };
        // Closing with a reset discards the unacknowledged messages, which the kernel would otherwise deliver later, as
        // duplicates.
        if let Some(stream) = socket.tcp_stream() {
            let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
        }
        self.socket = None;
        // A failed write is the only sign that the local daemon has restarted, so try once more with a new socket.
        let is_timeout = matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut);
        if was_open && !is_timeout { self.send(messages, delivered, udp_errors) } else { Err(error) }
    }
}

/// A connected socket.
enum SyslogSocket {
    Udp(UdpSocket),
    Tcp(TcpStream),
    Tls(Box<TlsStream>),
    UnixDatagram(UnixDatagram),
    UnixStream(UnixStream),
}

impl SyslogSocket {
    /// Returns false if the peer has closed a TCP or TLS connection. The first write to such a connection would
    /// succeed, and its message would be lost.
    fn is_open(&mut self) -> bool {
        match self {
            SyslogSocket::Tcp(stream) => {
                stream.set_nonblocking(true).is_ok() && is_peer_present(stream) && stream.set_nonblocking(false).is_ok()
            }
            SyslogSocket::Tls(stream) => {
                stream.sock.set_nonblocking(true).is_ok()
                    && is_peer_present(stream)
                    && stream.sock.set_nonblocking(false).is_ok()
            }
            SyslogSocket::Udp(_) | SyslogSocket::UnixDatagram(_) | SyslogSocket::UnixStream(_) => true,
        }
    }

    fn tcp_stream(&self) -> Option<&TcpStream> {
        match self {
            SyslogSocket::Tcp(stream) => Some(stream),
            SyslogSocket::Tls(stream) => Some(&stream.sock),
            SyslogSocket::Udp(_) | SyslogSocket::UnixDatagram(_) | SyslogSocket::UnixStream(_) => None,
        }
    }

    /// Writes the messages, waits until TCP has acknowledged them, and adds the number that are delivered to `delivered`.
    fn send_all(
        &mut self,
        messages: &[Vec<u8>],
        framing: SyslogFraming,
        delivered: &mut usize,
        udp_errors: &mut Vec<io::Error>,
    ) -> io::Result<()> {
        let mut written = 0;
        let result =
            messages.iter().try_for_each(|message| self.send(message, framing, udp_errors).map(|()| written += 1));
        let Some(stream) = self.tcp_stream() else {
            *delivered += written;
            return result;
        };
        let result = result.and_then(|()| wait_for_acknowledgment(stream));
        // Framing and TLS only add bytes, so this never counts a message that is still unacknowledged.
        let mut unacknowledged = unacknowledged_bytes(stream)?;
        while unacknowledged > 0 && written > 0 {
            written -= 1;
            unacknowledged = unacknowledged.saturating_sub(messages[written].len());
        }
        *delivered += written;
        result
    }

    fn send(&mut self, message: &[u8], framing: SyslogFraming, udp_errors: &mut Vec<io::Error>) -> io::Result<()> {
        match self {
            SyslogSocket::Udp(socket) => {
                send_udp(socket, message, udp_errors);
                Ok(())
            }
            SyslogSocket::UnixDatagram(socket) => socket.send(message).map(drop),
            SyslogSocket::Tcp(stream) => write_framed(stream, message, framing),
            SyslogSocket::Tls(stream) => write_framed(stream, message, framing),
            SyslogSocket::UnixStream(stream) => write_framed(stream, message, framing),
        }
    }
}

impl Drop for SyslogSocket {
    /// Ends a TLS session with `close_notify`, as RFC 5425 requires, but does not wait for a stalled receiver.
    fn drop(&mut self) {
        if let SyslogSocket::Tls(stream) = self {
            stream.conn.send_close_notify();
            if stream.sock.set_nonblocking(true).is_ok() {
                let _ = stream.conn.write_tls(&mut stream.sock);
            }
        }
    }
}

/// Waits until the peer has acknowledged everything. Fails if the peer acknowledges nothing for [`IO_TIMEOUT`].
fn wait_for_acknowledgment(stream: &TcpStream) -> io::Result<()> {
    let (mut last_unacknowledged, mut last_progress) = (usize::MAX, Instant::now());
    let mut poll_interval = MIN_ACK_POLL_INTERVAL;
    loop {
        let unacknowledged = unacknowledged_bytes(stream)?;
        if unacknowledged == 0 {
            return Ok(());
        }
        if let Some(error) = stream.take_error()? {
            return Err(error);
        }
        if unacknowledged < last_unacknowledged {
            (last_unacknowledged, last_progress) = (unacknowledged, Instant::now());
        } else if last_progress.elapsed() > IO_TIMEOUT {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the receiver has stopped acknowledging messages"));
        }
        thread::sleep(poll_interval);
        poll_interval = (2 * poll_interval).min(MAX_ACK_POLL_INTERVAL);
    }
}

/// Reads from a non-blocking stream, and returns false at the end of the stream or after an error. Any data is
/// discarded, because syslog has no replies.
fn is_peer_present(stream: &mut impl Read) -> bool {
    match stream.read(&mut [0; 256]) {
        Ok(len) => len > 0,
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}

fn write_framed(stream: &mut impl Write, message: &[u8], framing: SyslogFraming) -> io::Result<()> {
    let framed = match framing {
        SyslogFraming::Lines => [message, b"\n"].concat(),
        SyslogFraming::Octets => [format!("{} ", message.len()).as_bytes(), message].concat(),
    };
    stream.write_all(&framed)?;
    stream.flush()
}

fn send_udp(socket: &UdpSocket, message: &[u8], errors: &mut Vec<io::Error>) {
    // An ICMP error arrives after its message was sent. Unless the error is collected first, the kernel reports it by
    // failing the next send, and that message is lost too.
    if let Ok(Some(error)) = socket.take_error() {
        errors.push(error);
    }
    let result = socket.send(message);
    if let Ok(Some(error)) = socket.take_error() {
        errors.push(error);
    }
    errors.extend(result.err());
}

fn no_address_error() -> io::Error {
    io::Error::other("the host name does not resolve to any address")
}

fn connect_udp(address: &str) -> io::Result<UdpSocket> {
    let remote = address.to_socket_addrs()?.next().ok_or_else(no_address_error)?;
    let local: IpAddr = if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((local, 0))?;
    // Only a connected socket receives ICMP errors, such as "port unreachable".
    socket.connect(remote)?;
    Ok(socket)
}

fn connect_tcp(address: &str) -> io::Result<TcpStream> {
    let stream = connect_first_reachable(address)?;
    stream.set_write_timeout(Some(IO_TIMEOUT))?;
    stream.set_read_timeout(Some(IO_TIMEOUT))?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE_TIME).with_interval(IO_TIMEOUT);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    Ok(stream)
}

/// Tries each IP address of a host in turn. If all attempts fail, returns the last error.
fn connect_first_reachable(address: &str) -> io::Result<TcpStream> {
    let mut last_error = no_address_error();
    for remote in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&remote, IO_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// Connects to a Unix socket. Most syslog daemons use a datagram socket, but some use a stream socket.
fn connect_unix(path: &str) -> io::Result<SyslogSocket> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(IO_TIMEOUT))?;
    match socket.connect(path) {
        Ok(()) => Ok(SyslogSocket::UnixDatagram(socket)),
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            let stream = UnixStream::connect(path)?;
            stream.set_write_timeout(Some(IO_TIMEOUT))?;
            Ok(SyslogSocket::UnixStream(stream))
        }
        Err(error) => Err(error),
    }
}
