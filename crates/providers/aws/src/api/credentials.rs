//! The region and the credentials, as the SDKs find them.

use std::time::{Duration, SystemTime};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonnage_transport::http::{self, Http, Url};

use super::action::Service;
use super::endpoints::Endpoints;

const RENEW_BEFORE: Duration = Duration::from_mins(5);
/// A file may have changed, even if what it gave never expires.
const LONGEST_KEPT: Duration = Duration::from_mins(15);
const RETRY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);
/// The metadata service answers at once, or is not there.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends the credential chain's requests with the program's own HTTP client.
#[derive(Clone)]
struct Connector {
    http: Http,
    sts: Option<Url>,
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, Box<dyn std::error::Error + Send + Sync>> {
        let mut url: Url = request.uri().parse()?;
        if let Some(sts) = self.sts.filter(|_| url.host_str().is_some_and(|host| host.starts_with("sts."))) {
            url = sts;
        }
        let timeout = if url.path().starts_with("/latest/") { METADATA_TIMEOUT } else { TIMEOUT };
        let mut builder = self.http.request(request.method().parse()?, url, timeout);
        for (name, value) in request.headers().iter().filter(|(name, _)| *name != "host") {
            builder = builder.header(name, value);
        }
        let reply = http::send(builder.body(request.body().bytes().unwrap_or_default().to_vec())).await?;
        let mut response = HttpResponse::new(reply.status.try_into()?, reply.body.into());
        *response.headers_mut() = reply.headers.try_into()?;
        Ok(response)
    }

    fn config(self) -> ProviderConfig {
        let client = http_client_fn(move |_, _| SharedHttpConnector::new(self.clone()));
        ProviderConfig::without_region().with_http_client(client).with_behavior_version(Some(BehaviorVersion::latest()))
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sent = self.clone().send(request);
        HttpConnectorFuture::new(async move { sent.await.map_err(ConnectorError::io) })
    }
}

/// From the environment, the profile or the metadata service.
pub async fn find_region(http: &Http) -> Option<String> {
    let config = Connector { http: http.clone(), sts: None }.config();
    let chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::builder().configure(&config).build())
        .or_else(ImdsRegionProvider::builder().configure(&config).build());
    Some(chain.region().await?.to_string())
}

pub struct CredentialCache {
    source: SharedCredentialsProvider,
    /// With when to ask the source again.
    last: Mutex<Option<(Result<Credentials, NoCredentials>, Instant)>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NoCredentials {
    #[error("there are no credentials: give the service account a role by IRSA or Pod Identity, or set AWS_PROFILE")]
    NotFound,
    /// It keeps only the last cause, since those before it may quote a whole reply with its secrets.
    #[error("cannot get credentials: {0:.300}")]
    Failed(String),
}

impl From<CredentialsError> for NoCredentials {
    fn from(error: CredentialsError) -> Self {
        match error {
            CredentialsError::CredentialsNotLoaded(_) => Self::NotFound,
            _ => Self::Failed(tonnage_transport::root_cause(&error).to_string()),
        }
    }
}

impl CredentialCache {
    pub fn fixed(key: &str, secret: &str) -> Self {
        Self::of(Credentials::new(key, secret, None, None, "fixed"))
    }

    fn of(source: impl ProvideCredentials + 'static) -> Self {
        Self { source: SharedCredentialsProvider::new(source), last: Mutex::default() }
    }

    /// Static keys, profiles, IRSA, Pod Identity and then the metadata service. Token files are read at each renewal.
    pub async fn from_environment(http: &Http, endpoints: &Endpoints) -> Self {
        let region = Region::new(endpoints.region.clone());
        let connector = Connector { http: http.clone(), sts: Some(endpoints.of(Service::Sts).url.clone()) };
        let chain = DefaultCredentialsChain::builder().configure(connector.config().with_region(Some(region.clone())));
        Self::of(chain.region(region).build().await)
    }

    /// If a renewal fails, the old ones serve until they expire.
    pub async fn get(&self) -> Result<Credentials, NoCredentials> {
        let mut last = self.last.lock().await;
        if let Some((known, _)) = last.as_ref().filter(|(_, due)| Instant::now() < *due) {
            return known.clone();
        }
        let left = |it: &Credentials| it.expiry().map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let (result, wait) = match self.source.provide_credentials().await.map_err(NoCredentials::from) {
            Ok(new) => {
                let wait = left(&new).map_or(LONGEST_KEPT, |left| left.saturating_sub(RENEW_BEFORE));
                (Ok(new), wait.clamp(RETRY, LONGEST_KEPT))
            }
            Err(error) => {
                let old =
                    last.take().and_then(|(old, _)| old.ok()).filter(|old| left(old).is_none_or(|left| left > RETRY));
                if old.is_some() {
                    tracing::warn!(cause = %error, "the old AWS credentials stay in use");
                }
                (old.ok_or(error), RETRY)
            }
        };
        last.insert((result, Instant::now() + wait)).0.clone()
    }
}
