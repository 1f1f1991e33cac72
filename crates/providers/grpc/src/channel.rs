//! The provider's configuration file, and calls to the server that it names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message;
use serde::Deserialize;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonnage_manifests::InputError;
use tonnage_provider::groups::{Error, Failure};
use tonnage_state::convert::go_duration;
use tonnage_transport::root_cause;

use crate::wire::SERVICE;

const MOST_REPLY_BYTES: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    address: Option<String>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    cacert: Option<PathBuf>,
    grpc_timeout: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error("{}", file.display())]
    Invalid { file: PathBuf, source: SettingError },
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("{0}")]
    Syntax(#[source] tonnage_manifests::files::DocumentError),
    #[error("grpc_timeout: {0}")]
    Timeout(#[source] tonnage_state::convert::DurationError),
    #[error("grpc_timeout: it must be above zero")]
    ZeroTimeout,
    #[error("address: it is missing; write host:port")]
    NoAddress,
    #[error("address: {0:?} is not host:port")]
    BadAddress(String),
    #[error("{0}: it is needed with cert")]
    NoPem(&'static str),
    #[error("{key}: cannot read {}", path.display())]
    UnreadablePem { key: &'static str, path: PathBuf, source: std::io::Error },
    #[error("{key}: {} holds no {} in PEM", path.display(), label.to_lowercase())]
    WrongPem { key: &'static str, path: PathBuf, label: &'static str },
    #[error("cert, key and cacert: {}", root_cause(.0))]
    Tls(tonic::transport::Error),
}

pub struct Channel {
    channel: tonic::transport::Channel,
    timeout: Duration,
}

fn read_pem(key: &'static str, path: &Option<PathBuf>, label: &'static str) -> Result<String, SettingError> {
    let path = path.clone().ok_or(SettingError::NoPem(key))?;
    match std::fs::read_to_string(&path) {
        Ok(text) if text.contains(&format!("{label}-----")) => Ok(text),
        Ok(_) => Err(SettingError::WrongPem { key, path, label }),
        Err(source) => Err(SettingError::UnreadablePem { key, path, source }),
    }
}

fn mutual_tls(config: &Config) -> Result<ClientTlsConfig, SettingError> {
    let identity = Identity::from_pem(
        read_pem("cert", &config.cert, "CERTIFICATE")?,
        read_pem("key", &config.key, "PRIVATE KEY")?,
    );
    let authority = Certificate::from_pem(read_pem("cacert", &config.cacert, "CERTIFICATE")?);
    Ok(ClientTlsConfig::new().identity(identity).ca_certificate(authority))
}

impl Channel {
    /// It connects on first use, since the server may start later than we do.
    pub fn open(file: &Path) -> Result<Self, ConfigError> {
        let text = tonnage_manifests::text::read_file(file, 1)?;
        Self::configured(&text).map_err(|source| ConfigError::Invalid { file: file.into(), source })
    }

    fn configured(text: &str) -> Result<Self, SettingError> {
        let mut config: Config = tonnage_manifests::files::parse_one(text).map_err(SettingError::Syntax)?;
        config.cert.take_if(|path| path.as_os_str().is_empty());
        let timeout = go_duration(config.grpc_timeout.as_deref().unwrap_or("5s")).map_err(SettingError::Timeout)?;
        if timeout.is_zero() {
            return Err(SettingError::ZeroTimeout);
        }
        let address = config.address.as_deref().ok_or(SettingError::NoAddress)?;
        let address = address.trim_start_matches("dns:///");
        let scheme = if config.cert.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok();
        let endpoint = endpoint.filter(|endpoint| endpoint.uri().port_u16().is_some() && !address.contains(['/', '@']));
        let mut endpoint = endpoint.ok_or_else(|| SettingError::BadAddress(address.into()))?;
        if config.cert.is_some() {
            endpoint = endpoint.tls_config(mutual_tls(&config)?).map_err(SettingError::Tls)?;
        } else {
            tracing::warn!(
                address,
                "the connection to the provider is not encrypted, since its configuration has no cert"
            );
        }
        Ok(Self { channel: endpoint.connect_timeout(timeout).connect_lazy(), timeout })
    }

    async fn send<R: Message + Default + 'static>(
        &self,
        method: &str,
        body: impl Message + 'static,
    ) -> Result<R, Status> {
        let mut client = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(MOST_REPLY_BYTES);
        let path = format!("/{SERVICE}/{method}").parse().map_err(|_| Status::internal("bad method name"))?;
        let mut request = tonic::Request::new(body);
        request.set_timeout(self.timeout);
        let call = async {
            client.ready().await.map_err(|error| Status::unavailable(root_cause(&error).to_string()))?;
            client.unary(request, path, tonic_prost::ProstCodec::default()).await
        };
        let reply = tokio::time::timeout(self.timeout, call).await;
        Ok(reply.map_err(|_| Status::deadline_exceeded("the server did not answer in time"))??.into_inner())
    }

    /// `None` if the server does not have the method.
    pub async fn try_call<R: Message + Default + 'static>(
        &self,
        method: &str,
        body: impl Message + 'static,
    ) -> Result<Option<R>, Error> {
        // Cluster Autoscaler's own wrapper says so in words, for a provider that has no options.
        let is_missing = |status: &Status| {
            status.code() == Code::Unimplemented || status.message().to_lowercase().ends_with("not implemented")
        };
        let status = match self.send(method, body).await {
            Err(status) if !is_missing(&status) => status,
            reply => return Ok(reply.ok()),
        };
        let cause = std::error::Error::source(&status).map(|source| root_cause(source).to_string());
        let is_broken_off =
            matches!(status.code(), Code::DeadlineExceeded | Code::Unavailable | Code::Cancelled | Code::Internal);
        let message = format!("{method}: {}", cause.as_deref().unwrap_or(status.message()));
        if is_broken_off || cause.is_some() {
            return Err(Error::Unknown(message));
        }
        let is_shortage = status.code() == Code::ResourceExhausted;
        Err(Error::Refused(Failure { code: format!("{:?}", status.code()), message, is_shortage }))
    }

    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        body: impl Message + 'static,
    ) -> Result<R, Error> {
        self.try_call(method, body)
            .await?
            .ok_or_else(|| Error::refused("Unimplemented", format!("the server has no {method}")))
    }
}
