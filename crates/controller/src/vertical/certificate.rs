//! The webhook's certificate: from files, or its own, which all copies share through a Secret.
//!
//! The Secret holds the newest and the one before. Both are registered, and the newest is served only once every copy
//! has had the time to register it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use serde::{Deserialize, Serialize};

use super::tls;
use super::tls::Credentials;
use crate::client;
use crate::context::Context;
use crate::error::CertificateError;
use crate::vertical_flags::WebhookRules;

const SECRET: &str = "tonnage-webhook";
const KEYS: [&str; 2] = ["newest", "previous"];
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
/// In rounds of the heartbeat.
const SERVED_AFTER: u32 = 3;

#[derive(Clone, Serialize, Deserialize)]
struct Issued {
    host: String,
    /// In Unix seconds, as is the next.
    made: i64,
    expires: i64,
    certificate: String,
    key: String,
}

impl Issued {
    fn new(host: &str, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let (mut params, key, now) =
            (rcgen::CertificateParams::new([host.into()])?, rcgen::KeyPair::generate()?, SystemTime::now());
        (params.not_before, params.not_after) = ((now - CLOCK_SKEW).into(), (now + lifetime).into());
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("{SECRET}-{:x}", fastrand::u64(..)));
        let (made, certificate) = (Timestamp::now().as_second(), params.self_signed(&key)?.pem());
        Ok(Self {
            host: host.into(),
            made,
            expires: made + lifetime.as_secs() as i64,
            certificate,
            key: key.serialize_pem(),
        })
    }

    fn credentials(&self, authorities: String) -> Credentials {
        Credentials { chain: self.certificate.clone(), key: self.key.clone(), authorities }
    }
}

/// `None` if no file is given.
pub fn from_files(rules: &WebhookRules) -> Option<Result<Credentials, CertificateError>> {
    let (chain, key) = rules.tls_cert_file.as_deref().zip(rules.tls_private_key.as_deref())?;
    let read = |flag, path: &Path| {
        std::fs::read_to_string(path).map_err(|cause| CertificateError::File { flag, path: path.into(), cause })
    };
    let all = || {
        let authorities = read("client-ca-file", rules.client_ca_file.as_deref().unwrap_or(chain));
        Ok(Credentials {
            chain: read("tls-cert-file", chain)?,
            key: read("tls-private-key", key)?,
            authorities: authorities?,
        })
    };
    Some(all())
}

pub async fn self_signed(context: &Context, host: &str) -> Result<Credentials, CertificateError> {
    let rules = &context.settings.vertical;
    let failed = |cause| CertificateError::Secret { secret: format!("{}/{SECRET}", rules.namespace), cause };
    let api = Api::<Secret>::namespaced(context.client.clone(), &rules.namespace);
    let named =
        || Secret { metadata: ObjectMeta { name: Some(SECRET.into()), ..ObjectMeta::default() }, ..Secret::default() };
    let mut secret = client::bounded(api.get_opt(SECRET)).await.map_err(failed)?.unwrap_or_else(named);
    let now = Timestamp::now().as_second();
    let stored =
        KEYS.iter().filter_map(|key| serde_json::from_slice::<Issued>(&secret.data.as_ref()?.get(*key)?.0).ok());
    let is_usable = |issued: &Issued| {
        issued.host == host && now < issued.expires && tls::identity(&issued.credentials(String::new())).is_ok()
    };
    let mut issued: Vec<_> = stored.filter(is_usable).collect();
    if issued.first().is_none_or(|newest| now.saturating_sub(newest.made) >= newest.expires.saturating_sub(now)) {
        issued.truncate(1);
        issued.insert(0, Issued::new(host, rules.webhook.webhook_certificate_lifetime)?);
        let encoded = issued.iter().map(|issued| ByteString(serde_json::to_vec(issued).unwrap_or_default()));
        secret.data = Some(KEYS.map(String::from).into_iter().zip(encoded).collect::<BTreeMap<_, _>>());
        // If another copy is first, this fails, and the next round reads that one's.
        let written = match secret.metadata.resource_version {
            Some(_) => client::bounded(api.replace(SECRET, &PostParams::default(), &secret)).await,
            None => client::bounded(api.create(&PostParams::default(), &secret)).await,
        };
        written.map_err(failed)?;
        tracing::info!(host, "made a certificate for the webhook");
    }
    let settles = (rules.admission_controller_status_interval * SERVED_AFTER).as_secs() as i64;
    let served =
        issued.iter().find(|issued| now.saturating_sub(issued.made) > settles).unwrap_or(&issued[issued.len() - 1]);
    Ok(served.credentials(issued.iter().map(|issued| issued.certificate.as_str()).collect()))
}
