//! The HTTP server: one thread of its own, with a limit on connections and on how long each may dawdle.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::routes::ConsoleState;
use crate::tls;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// For the headers, and before them for TLS's handshake.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// No connection outlasts a question's time by more, so one that never reads its answer does not keep its place.
const GRACE: Duration = Duration::from_secs(60);

pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// It starts no thread, so a low port can be bound and a key read before privileges are dropped.
    pub fn bind(address: SocketAddr, certificate_and_key: Option<(&Path, &Path)>) -> io::Result<Server> {
        let config = certificate_and_key.map(|(certificate, key)| tls::server(certificate, key)).transpose()?;
        Ok(Server { listener: TcpListener::bind(address)?, tls: config.map(|config| Arc::new(config).into()) })
    }

    /// Serves until the process ends, and gives its URL.
    pub fn start(self, site: ConsoleState) -> io::Result<String> {
        let url = format!("http{}://{}/", if self.tls.is_some() { "s" } else { "" }, self.listener.local_addr()?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        self.listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        let serve = move || runtime.block_on(accept(listener, self.tls, Arc::new(site)));
        std::thread::Builder::new().name("http".into()).spawn(serve).map(|_| url)
    }
}

async fn accept(listener: tokio::net::TcpListener, tls: Option<TlsAcceptor>, site: Arc<ConsoleState>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors have run out, most likely, and trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (site, tls) = (site.clone(), tls.clone());
        tokio::spawn(async move {
            match tls {
                None => serve(stream, site).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HEADER_TIME, tls.accept(stream)).await {
                        serve(stream, site).await;
                    }
                }
            }
            drop(place);
        });
    }
}

/// One request to a connection, so that each has the whole of its time.
async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, site: Arc<ConsoleState>) {
    let longest = site.asking.time.saturating_add(GRACE);
    let service = service_fn(|request| {
        let site = site.clone();
        async move { Ok::<_, Infallible>(site.respond(request).await) }
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(MAX_HEADER_BYTES).keep_alive(false);
    let _ = timeout(longest, server.serve_connection(TokioIo::new(stream), service)).await;
}
