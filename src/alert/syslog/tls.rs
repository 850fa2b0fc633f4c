//! Opens TLS connections to a syslog receiver (RFC 5425). The receiver's certificate is always verified.

use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::receiver::SyslogReceiver;
use crate::tls::client_config;

/// How long to wait after the handshake for the receiver to reject the client certificate.
const REJECTION_TIMEOUT: Duration = Duration::from_millis(300);

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// The TLS configuration for one receiver, which is reused for each reconnection.
pub struct TlsConnector {
    config: Arc<ClientConfig>,
    /// The name that the receiver's certificate must contain.
    server_name: ServerName<'static>,
}

impl TlsConnector {
    /// Reads the certificate files that the receiver's URL names.
    pub fn new(receiver: &SyslogReceiver) -> io::Result<TlsConnector> {
        let client_identity = receiver.cert.as_deref().zip(receiver.key.as_deref());
        let config = client_config(receiver.ca.as_deref(), client_identity)?;
        let server_name = ServerName::try_from(receiver.host().to_owned()).map_err(io::Error::other)?;
        Ok(TlsConnector { config: Arc::new(config), server_name })
    }

    /// Performs the handshake on a connected socket, which must have a read timeout.
    pub fn connect(&self, mut socket: TcpStream) -> io::Result<TlsStream> {
        let mut session =
            ClientConnection::new(self.config.clone(), self.server_name.clone()).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => {
                    io::Error::other("the TLS handshake timed out; check that the receiver uses TLS on this port")
                }
                _ => error,
            })?;
        }
        let mut stream = StreamOwned::new(session, socket);
        wait_for_rejection(&mut stream)?;
        Ok(stream)
    }
}

/// Returns an error if the receiver ends the session just after the handshake.
///
/// In TLS 1.3, the client completes the handshake before the server has checked the client certificate. Any message
/// that was sent before a rejection arrived would be lost.
fn wait_for_rejection(stream: &mut TlsStream) -> io::Result<()> {
    stream.sock.set_read_timeout(Some(REJECTION_TIMEOUT))?;
    match stream.read(&mut [0; 256]) {
        Ok(1..) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        // This is a TLS error, such as an alert from the receiver, and has its own explanation.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(error),
        _ => Err(io::Error::other(
            "the receiver closed the connection after the TLS handshake; it may require a client certificate that it \
             trusts (the `cert` and `key` options)",
        )),
    }
}
