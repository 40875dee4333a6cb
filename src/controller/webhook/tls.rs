//! Accepts TLS connections with whichever certificate is current.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::serve::Listener;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::{task::JoinSet, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// While this is empty, connections are closed at once.
pub type CurrentConfig = Arc<Mutex<Option<Arc<rustls::ServerConfig>>>>;

pub struct TlsListener {
    tcp: TcpListener,
    config: CurrentConfig,
    /// Handshakes run side by side, so that a silent client delays no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(tcp: TcpListener, config: CurrentConfig) -> Self {
        Self { tcp, config, handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    let config = self.config.lock().clone();
                    self.handshakes.spawn(async move {
                        stream.set_nodelay(true).ok()?;
                        let handshake = TlsAcceptor::from(config?).accept(stream);
                        Some((timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?, peer))
                    });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
