//! The flags that say how to read usage from Prometheus. They have the Vertical Pod Autoscaler's names.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args};
use jiff::Timestamp;
use tonnage_decide::switch;
use tonnage_state::convert::go_duration;
use tonnage_transport::http::Http;
use tonnage_transport::prometheus::{self, Credentials, Prometheus};
use tonnage_vertical::past::Period;

/// It is left out of `Debug`.
#[derive(Clone)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

/// Prometheus's users write days and weeks.
pub fn span(text: &str) -> Result<Duration, &'static str> {
    let count = |unit| text.strip_suffix(unit)?.parse::<u16>().ok().map(u64::from);
    let days = count('d').or(count('w').map(|weeks| 7 * weeks));
    let span = days.map(|days| Duration::from_hours(24 * days)).or_else(|| go_duration(text).ok());
    span.filter(|span| (1..=366 * 86_400).contains(&span.as_secs())).ok_or("write from 1s to a year, such as 12h or 7d")
}

fn resolution(text: &str) -> Result<Duration, &'static str> {
    let is_sound = |step: &Duration| step.as_secs().is_multiple_of(60) && *step <= Duration::from_hours(24);
    span(text).ok().filter(is_sound).ok_or("write whole minutes, from 1m to 24h")
}

fn label_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| text.into()).ok_or("a label's name has only letters, digits and _")
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').and_then(|(name, value)| Some((label_name(name).ok()?, value.into())));
    parts.ok_or("write a label's name, = and its value")
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "History from Prometheus")]
pub struct PrometheusFlags {
    /// How far back to read
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = span)]
    history_length: Duration,
    /// The time between two samples. It must be at least twice the interval of the scrapes
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = resolution)]
    history_resolution: Duration,
    /// How long one query may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = span)]
    prometheus_query_timeout: Duration,
    /// Read only the series of this job [default: any]
    #[arg(long, value_name = "NAME")]
    prometheus_cadvisor_job_name: Option<String>,
    /// Read only the series with this label, where a Prometheus holds several clusters. It may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    prometheus_label: Vec<(String, String)>,
    /// The label of cAdvisor's series that has the namespace
    #[arg(long, value_name = "NAME", default_value = "namespace", value_parser = label_name)]
    pub(crate) container_namespace_label: String,
    /// The one that has the pod's name
    #[arg(long, value_name = "NAME", default_value = "pod", value_parser = label_name)]
    pub(crate) container_pod_name_label: String,
    /// The one that has the container's name
    #[arg(long, value_name = "NAME", default_value = "container", value_parser = label_name)]
    pub(crate) container_name_label: String,
    /// For basic authentication
    #[arg(long, env = "PROMETHEUS_USERNAME", value_name = "NAME")]
    username: Option<String>,
    /// The password of --username
    #[arg(long, env = "PROMETHEUS_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    password: Option<Secret>,
    /// A bearer token
    #[arg(long, env = "PROMETHEUS_TOKEN", value_name = "TEXT", hide_env_values = true)]
    prometheus_bearer_token: Option<Secret>,
    /// A file with a bearer token, which is read for each query
    #[arg(long, value_name = "FILE")]
    prometheus_bearer_token_file: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = switch, hide_possible_values = true)]
    prometheus_insecure: bool,
}

impl PrometheusFlags {
    pub fn server(&self, url: &str) -> Result<Prometheus, prometheus::Error> {
        let given = |secret: &Option<Secret>| secret.clone().map(|secret| secret.0).filter(|text| !text.is_empty());
        let user = self.username.clone().filter(|user| !user.is_empty());
        let credentials = (self.prometheus_bearer_token_file.clone().map(Credentials::TokenFile))
            .or(given(&self.prometheus_bearer_token).map(Credentials::Token))
            .or(user.map(|user| Credentials::Basic(user, given(&self.password).unwrap_or_default())));
        Ok(Prometheus {
            url: prometheus::url(url)?,
            http: Http::with_verification(!self.prometheus_insecure)?,
            credentials: credentials.unwrap_or_default(),
            timeout: self.prometheus_query_timeout,
        })
    }

    /// Its times are multiples of its step, so that two readings have the same samples.
    pub fn period(&self, now: Timestamp) -> Period {
        let [length, step] = [self.history_length, self.history_resolution].map(|span| span.as_secs() as i64);
        let end = now.as_second() / step * step;
        Period { start: end - (length / step - 1).max(0) * step, end, step }
    }

    pub(crate) fn matchers(&self) -> impl Iterator<Item = String> {
        let job = self.prometheus_cadvisor_job_name.iter().filter(|job| !job.is_empty()).map(|job| ("job", job));
        let labels = self.prometheus_label.iter().map(|(name, value)| (name.as_str(), value));
        job.chain(labels).map(|(name, value)| prometheus::matcher(name, "=", value))
    }
}
