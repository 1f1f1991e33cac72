//! Range queries to Prometheus, or to anything that has its HTTP API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::http::{self, Http, Method, Url};

/// It has no `Debug`, since it holds secrets.
#[derive(Clone, Default)]
pub enum Credentials {
    /// The URL may still hold a user and a password.
    #[default]
    None,
    Basic(String, String),
    Token(String),
    /// Read for each query, since it may be rotated.
    TokenFile(PathBuf),
}

#[derive(Clone)]
pub struct Prometheus {
    pub http: Http,
    pub url: Url,
    pub credentials: Credentials,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is not quoted, since it may hold a password.
    #[error("write a URL such as http://localhost:9090")]
    NotUrl,
    #[error("cannot read the token in {}: {source}", path.display())]
    Token { path: PathBuf, source: std::io::Error },
    #[error(transparent)]
    Http(#[from] http::Error),
    #[error("cannot reach {origin}: {}{}", crate::root_cause(source), if source.is_timeout() { "" } else { ". Check the port, and http or https" })]
    Unanswered { origin: String, source: reqwest::Error },
    #[error("the answer for {metric} has the status {status}: {cause}")]
    Refused { metric: String, status: u16, cause: String },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    error: String,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
pub struct Series {
    pub metric: BTreeMap<String, String>,
    pub values: Vec<Sample>,
}

/// Seconds, and a value.
#[derive(Clone, Copy, Deserialize)]
pub struct Sample(pub f64, #[serde(deserialize_with = "number")] pub f64);

fn number<'t, D: Deserializer<'t>>(text: D) -> Result<f64, D::Error> {
    <&str>::deserialize(text)?.parse().map_err(D::Error::custom)
}

pub fn url(text: &str) -> Result<Url, Error> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(Error::NotUrl)
}

/// `operator` is such as `=` or `=~`.
pub fn matcher(label: &str, operator: &str, value: &str) -> String {
    // PromQL reads a JSON string as it is meant.
    format!("{label}{operator}{}", serde_json::json!(value))
}

impl Credentials {
    pub fn of_environment() -> Self {
        std::env::var("PROMETHEUS_TOKEN").ok().filter(|token| !token.trim().is_empty()).map_or(Self::None, Self::Token)
    }
}

impl Error {
    /// Whether a shorter range may be answered.
    pub fn is_for_size(&self) -> bool {
        match self {
            Self::Refused { status: 400, cause, .. } => ["limit", "exceed"].iter().any(|word| cause.contains(word)),
            Self::Refused { status, .. } => matches!(status, 413 | 422 | 429 | 502..=504),
            Self::Unanswered { source, .. } => source.is_timeout() && !source.is_connect(),
            Self::Http(http::Error::TooLarge) => true,
            _ => false,
        }
    }
}

impl Prometheus {
    /// `range` is the start, the end and the step, in seconds. An error names `metric`.
    pub async fn query_range(&self, metric: &str, query: &str, range: [i64; 3]) -> Result<Vec<Series>, Error> {
        let [start, end, step] = range.map(|seconds| seconds.to_string());
        let parameters = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let url = http::url(&self.url, "/api/v1/query_range", &parameters);
        let request = self.http.request(Method::GET, url, self.timeout);
        let request = match &self.credentials {
            Credentials::None => request,
            Credentials::Basic(user, password) => request.basic_auth(user, Some(password)),
            Credentials::Token(token) => request.bearer_auth(token.trim()),
            Credentials::TokenFile(path) => {
                let token =
                    std::fs::read_to_string(path).map_err(|source| Error::Token { path: path.clone(), source })?;
                request.bearer_auth(token.trim())
            }
        };
        let reply = http::send(request).await.map_err(|error| match error {
            http::Error::Unanswered { source, .. } => {
                Error::Unanswered { origin: self.url.origin().ascii_serialization(), source }
            }
            other => other.into(),
        })?;
        let cause = match (reply.status, serde_json::from_slice(&reply.body)) {
            (200, Ok(Answer { data: Some(data), .. })) => return Ok(data.result),
            (401 | 403, _) => "check the credentials".into(),
            (_, Ok(Answer { error, .. })) if !error.is_empty() => error,
            _ => format!(
                "it is not Prometheus's query API, which is looked for at {}/api/v1",
                self.url.path().trim_end_matches('/')
            ),
        };
        Err(Error::Refused { metric: metric.into(), status: reply.status, cause })
    }
}
