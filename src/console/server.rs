//! Accepts the console's connections, and limits their number and their duration.
//!
//! The accept loop drives hyper directly, because `axum::serve` has no connection limit, no header timeout and no TLS.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::adhoc::STACK_BYTES;
use super::routes;
use super::state::ConsoleState;
use crate::storage::retry_while_in_use;
use crate::tls;

/// At this limit, further clients wait in the kernel's listen queue until a connection closes.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is closed after `--ask-time` plus this margin, so a client that never reads cannot keep its slot.
const CONNECTION_TIMEOUT_MARGIN: Duration = Duration::from_secs(60);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A bound listening socket that is not yet being served.
pub struct ConsoleServer {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl ConsoleServer {
    /// Binds the address and reads the TLS files, if any.
    ///
    /// This function starts no thread, so the process can bind a low port and read its key before it drops privileges.
    pub fn bind(address: SocketAddr, certificate_and_key: Option<(&Path, &Path)>) -> io::Result<ConsoleServer> {
        let tls = match certificate_and_key {
            Some((certificate, key)) => Some(TlsAcceptor::from(Arc::new(tls::server_config(certificate, key)?))),
            None => None,
        };
        Ok(ConsoleServer { listener: retry_while_in_use(|| TcpListener::bind(address))?, tls })
    }

    /// Starts a thread that serves requests until the process exits. Returns the URL of the console.
    pub fn start(self, console: ConsoleState) -> io::Result<String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}/", self.listener.local_addr()?);

        let runtime =
            tokio::runtime::Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
        self.listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;

        let connection_timeout = console.ad_hoc.time_limit.saturating_add(CONNECTION_TIMEOUT_MARGIN);
        let router = routes::router(Arc::new(console));
        let handler = ConnectionHandler { tls: self.tls, router, connection_timeout };
        std::thread::Builder::new()
            .name("http".into())
            .spawn(move || runtime.block_on(accept_loop(listener, handler)))?;
        Ok(url)
    }
}

async fn accept_loop(listener: tokio::net::TcpListener, handler: ConnectionHandler) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, client)) = listener.accept().await else {
            // The likely cause is a lack of file descriptors, so an immediate retry would spin.
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let handler = handler.clone();
        tokio::spawn(async move {
            handler.serve(stream, client).await;
            drop(slot);
        });
    }
}

/// Serves accepted connections. An error on a connection only closes that connection, and is not logged.
#[derive(Clone)]
struct ConnectionHandler {
    tls: Option<TlsAcceptor>,
    router: Router,
    connection_timeout: Duration,
}

impl ConnectionHandler {
    async fn serve(&self, stream: TcpStream, client: SocketAddr) {
        match &self.tls {
            None => self.serve_http(stream, client).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                    self.serve_http(stream, client).await;
                }
            }
        }
    }

    /// Serves a single request. Keep-alive is off so that every request has the full connection timeout.
    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, client: SocketAddr) {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(false)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(self.router.clone().layer(Extension(client))),
            );
        let _ = timeout(self.connection_timeout, connection).await;
    }
}
