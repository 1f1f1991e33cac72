//! The provider's configuration file, and calls to the server that it names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message;
use serde::Deserialize;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonnage_provider::groups::{Error, Failure};
use tonnage_state::convert::go_duration;

use super::wire::SERVICE;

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

pub struct Channel {
    channel: tonic::transport::Channel,
    timeout: Duration,
}

fn mutual_tls(config: &Config) -> Result<ClientTlsConfig, String> {
    let read = |key: &str, path: &Option<PathBuf>, holds: &str| {
        let path = path.as_ref().ok_or_else(|| format!("{key}: it is needed with cert"))?;
        let text =
            std::fs::read_to_string(path).map_err(|error| format!("{key}: cannot read {}: {error}", path.display()))?;
        let is_right = text.contains(&format!("{holds}-----"));
        if is_right {
            Ok(text)
        } else {
            Err(format!("{key}: {} holds no {} in PEM", path.display(), holds.to_lowercase()))
        }
    };
    let identity =
        Identity::from_pem(read("cert", &config.cert, "CERTIFICATE")?, read("key", &config.key, "PRIVATE KEY")?);
    let authority = Certificate::from_pem(read("cacert", &config.cacert, "CERTIFICATE")?);
    Ok(ClientTlsConfig::new().identity(identity).ca_certificate(authority))
}

/// With the error that it began with, which names what a bare "transport error" does not.
fn describe(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |cause| cause.source()).last().map(ToString::to_string).unwrap_or_default()
}

impl Channel {
    /// It connects on first use, since the server may start later than we do.
    pub fn open(file: &Path) -> Result<Self, String> {
        let text = tonnage_manifests::text::read_file(file, 1).map_err(|error| error.to_string())?;
        Self::configured(&text).map_err(|cause| format!("{}: {cause}", file.display()))
    }

    fn configured(text: &str) -> Result<Self, String> {
        let mut config: Config = tonnage_manifests::files::parse_one(text)?;
        config.cert.take_if(|path| path.as_os_str().is_empty());
        let timeout = go_duration(config.grpc_timeout.as_deref().unwrap_or("5s"));
        let timeout =
            timeout.and_then(|time| if time.is_zero() { Err("it must be above zero".into()) } else { Ok(time) });
        let timeout = timeout.map_err(|cause| format!("grpc_timeout: {cause}"))?;
        let address = config.address.as_deref().ok_or("address: it is missing; write host:port")?;
        let address = address.trim_start_matches("dns:///");
        let scheme = if config.cert.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok();
        let endpoint = endpoint.filter(|endpoint| endpoint.uri().port_u16().is_some() && !address.contains(['/', '@']));
        let mut endpoint = endpoint.ok_or_else(|| format!("address: {address:?} is not host:port"))?;
        if config.cert.is_some() {
            let unusable = |error: tonic::transport::Error| format!("cert, key and cacert: {}", describe(&error));
            endpoint = endpoint.tls_config(mutual_tls(&config)?).map_err(unusable)?;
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
            client.ready().await.map_err(|error| Status::unavailable(describe(&error)))?;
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
        let cause = std::error::Error::source(&status).map(describe);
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
