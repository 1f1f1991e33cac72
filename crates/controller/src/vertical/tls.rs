//! A TLS listener whose certificate can be replaced while it runs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, version};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::error::CertificateError;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Each in PEM.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub chain: String,
    pub key: String,
    pub authorities: String,
}

#[derive(Debug, Default)]
pub struct Identity(pub Mutex<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }
}

#[expect(deprecated, reason = "ring is the one TLS provider of the whole program")]
fn default_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn identity(credentials: &Credentials) -> Result<Arc<CertifiedKey>, CertificateError> {
    let chain = CertificateDer::pem_slice_iter(credentials.chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(CertificateError::NoCertificate)?;
    let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes()).map_err(|_| CertificateError::NoKey)?;
    let certified = CertifiedKey::from_der(chain, key, &default_provider());
    certified.map(Arc::new).map_err(CertificateError::Mismatch)
}

pub struct Listener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    /// Side by side, so that a slow client keeps no other waiting.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    pub fn new(socket: TcpListener, identity: Arc<Identity>, allows_tls12: bool) -> Result<Self, rustls::Error> {
        let versions = [&version::TLS13, &version::TLS12];
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_protocol_versions(&versions[..if allows_tls12 { 2 } else { 1 }])?;
        let acceptor = Arc::new(builder.with_no_client_auth().with_cert_resolver(identity)).into();
        Ok(Self { socket, acceptor, handshakes: JoinSet::new() })
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    if let Err(error) = stream.set_nodelay(true) {
                        tracing::debug!(%error, "the webhook's answers on a connection may be delayed");
                    }
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => if let Ok(Some(connection)) = done {
                    return connection;
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
