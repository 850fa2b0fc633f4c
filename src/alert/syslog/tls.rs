//! The TLS connection to a syslog receiver (RFC 5425), which is always verified.

use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::receiver::SyslogReceiver;
use crate::tls::client;

/// In TLS 1.3 a receiver refuses our certificate only after the handshake, and what was sent meanwhile would be lost.
const VERDICT_WAIT: Duration = Duration::from_millis(300);

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

pub struct TlsConnector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl TlsConnector {
    pub fn of(receiver: &SyslogReceiver) -> io::Result<TlsConnector> {
        let config = client(receiver.ca.as_deref(), receiver.cert.as_deref().zip(receiver.key.as_deref()))?;
        let host = receiver.place.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
        Ok(TlsConnector {
            config: Arc::new(config),
            name: ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        })
    }

    pub fn connect(&self, mut socket: TcpStream) -> io::Result<TlsStream> {
        let mut session = ClientConnection::new(self.config.clone(), self.name.clone()).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => {
                    io::Error::other("it does not answer a TLS handshake; is that port plain TCP?")
                }
                _ => error,
            })?;
        }
        socket.set_read_timeout(Some(VERDICT_WAIT))?;
        let mut stream = StreamOwned::new(session, socket);
        match stream.read(&mut [0; 256]) {
            Ok(1..) => Ok(stream),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(stream),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            _ => Err(io::Error::other("it hung up after the handshake, perhaps for want of a `cert` that it trusts")),
        }
    }
}
