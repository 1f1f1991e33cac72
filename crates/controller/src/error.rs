//! Why the controller cannot start or go on.

use std::net::SocketAddr;

use tonnage_decide::ApiError;
use tonnage_provider::Error as ProviderError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{url}: {cause}")]
    Connect { url: String, cause: ApiError },
    #[error("the cluster has no {0}; install it with `tonnage crds | kubectl apply -f -`")]
    MissingDefinition(String),
    #[error("cannot {action}: {cause}")]
    Api { action: String, cause: ApiError },
    #[error("--{flag}: cannot listen on {address}: {cause}")]
    Listen { flag: &'static str, address: SocketAddr, cause: std::io::Error },
    #[error("cannot set up metrics")]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("the provider cannot resume its work")]
    Resume(#[source] ProviderError),
    /// In the provider's words.
    #[error("{0}")]
    Provider(String),
    #[error("no longer the leader: {0}")]
    LeaseLost(String),
    #[error("{0} ended")]
    Ended(String),
    #[error("a task failed")]
    Panic(#[from] tokio::task::JoinError),
    #[error("something keeps holding nodes; stop Tonnage first")]
    StillHeld,
}

impl Error {
    pub(crate) fn api(action: impl Into<String>) -> impl FnOnce(ApiError) -> Self {
        |cause| Self::Api { action: action.into(), cause }
    }
}

/// None of these quotes a key.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("--{flag}: {}: {cause}", .path.display())]
    File { flag: &'static str, path: std::path::PathBuf, cause: std::io::Error },
    #[error("--tls-cert-file: it holds no certificate in PEM")]
    NoCertificate,
    #[error("--tls-private-key: it holds no key in PEM")]
    NoKey,
    #[error("--tls-private-key: it does not go with the certificate: {0}")]
    Mismatch(rustls::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("the Secret {secret}: {cause}")]
    Secret { secret: String, cause: ApiError },
}
