//! Access tokens, from the authority or from the metadata service.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use tokio::sync::Mutex;
use tonnage_provider::groups::Error;
use tonnage_transport::http::{Http, send, url};
use tonnage_transport::{Clock, Moment};

use crate::config::{Config, Credential};

const RENEW_EARLY: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Between two tries that fail.
const PAUSE: Duration = Duration::from_secs(5);
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Default)]
struct Cached {
    /// And when it expires.
    token: Option<(String, Moment)>,
    failure: Option<Error>,
    next_try: Moment,
}

#[derive(Default)]
pub struct Tokens(Mutex<Cached>);

fn seconds(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// A token and how long it lasts. The error comes with how long to wait.
async fn fetch(config: &Config, http: &Http) -> Result<(String, Duration), (Error, Duration)> {
    let (endpoints, transient) =
        (&config.endpoints, |cause| (Error::Later(PAUSE, format!("cannot get a token: {cause}")), PAUSE));
    let from_authority = |tenant: &str, client: &str, proof: &[(&str, &str)]| {
        let scope = format!("{}/.default", endpoints.audience);
        let form = [&[("grant_type", "client_credentials"), ("client_id", client), ("scope", &scope)], proof].concat();
        http.request(Method::POST, url(&endpoints.authority, &format!("/{tenant}/oauth2/v2.0/token"), &[]), TIMEOUT)
            .form(&form)
    };
    let (request, secret) = match &config.credential {
        Credential::Secret { tenant, client, secret } => {
            (from_authority(tenant, client, &[("client_secret", secret)]), secret.clone())
        }
        Credential::Federated { tenant, client, file } => {
            // The file rotates.
            let assertion =
                std::fs::read_to_string(file).map_err(|error| transient(format!("{}: {error}", file.display())))?;
            let proof = [("client_assertion_type", ASSERTION_TYPE), ("client_assertion", assertion.trim())];
            (from_authority(tenant, client, &proof), assertion.trim().into())
        }
        Credential::Managed { identity } => {
            let key = |id: &str| if id.to_lowercase().contains("/subscriptions/") { "msi_res_id" } else { "client_id" };
            let mut query = vec![("api-version", "2018-02-01"), ("resource", &endpoints.audience)];
            query.extend(identity.as_deref().map(|id| (key(id), id)));
            let address = url(&endpoints.metadata, "/metadata/identity/oauth2/token", &query);
            (http.request(Method::GET, address, TIMEOUT).header("Metadata", "true"), String::new())
        }
    };
    let reply = send(request).await.map_err(|error| transient(error.to_string()))?;
    let body: Value = reply.json().unwrap_or_default();
    if let Some(token) = body["access_token"].as_str().filter(|token| reply.status == 200 && !token.is_empty()) {
        let until =
            seconds(&body["expires_on"]).map(|end| end.saturating_sub(jiff::Timestamp::now().as_second() as u64));
        return Ok((
            token.into(),
            Duration::from_secs(seconds(&body["expires_in"]).or(until).unwrap_or(0)).min(LONGEST_LIFE),
        ));
    }
    // A server may quote what it was sent, in any encoding, so its codes are passed on and its prose is not.
    let words = [&body["error"], &body["error_description"]].map(|text| text.as_str().unwrap_or_default());
    let code = words[1].split(':').next().filter(|code| code.starts_with("AADSTS"));
    let is_code = |word: &&str| {
        word.len() < 40 && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !word.is_empty()
    };
    let codes: Vec<_> = [words[0]]
        .into_iter()
        .chain(code)
        .filter(is_code)
        .filter(|word| secret.is_empty() || !word.contains(&secret))
        .collect();
    let cause = format!("HTTP {} {}", reply.status, codes.join(" "));
    let error = match reply.status {
        400 | 401 | 403 => {
            Error::refused("AuthenticationFailed", format!("the credential was turned down: {}", cause.trim()))
        }
        _ => transient(cause).0,
    };
    Err((error, reply.retry_after().unwrap_or(PAUSE)))
}

impl Tokens {
    /// A token that is due for renewal is still used while no other can be had.
    pub async fn get(&self, config: &Config, http: &Http, clock: &Clock) -> Result<String, Error> {
        let cached = &mut *self.0.lock().await;
        if cached.token.is_none() && cached.failure.is_none() || clock.now() >= cached.next_try {
            match fetch(config, http).await {
                Ok((token, life)) => {
                    let next_try = clock.now() + life.saturating_sub(RENEW_EARLY).max(PAUSE);
                    *cached = Cached { token: Some((token, clock.now() + life.max(PAUSE))), failure: None, next_try };
                }
                Err((error, wait)) => {
                    tracing::debug!(%error, "cannot renew the token");
                    (cached.failure, cached.next_try) = (Some(error), clock.now() + wait);
                }
            }
        }
        let valid = cached.token.as_ref().filter(|(_, end)| clock.now() < *end).map(|(token, _)| token.clone());
        valid.ok_or_else(|| cached.failure.clone().unwrap_or(Error::Later(PAUSE, "the token has expired".into())))
    }

    /// For a token that was turned down.
    pub async fn discard(&self, token: &str) {
        self.0.lock().await.token.take_if(|(cached, _)| cached == token);
    }
}
