//! Finds the cluster to talk to, and who leads in it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Args)]
#[group(id = "cluster")]
pub struct ClusterOptions {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// A parser's message quotes the lines around its fault, which may hold a credential.
pub fn without_text(error: KubeconfigError) -> anyhow::Error {
    let KubeconfigError::Parse(cause) = error else { return anyhow::anyhow!("{error}") };
    let line = cause.location().map(|place| format!(" at line {}", place.line())).unwrap_or_default();
    anyhow::anyhow!("the kubeconfig cannot be read{line}")
}

pub async fn from_file(path: &Path, context: Option<String>) -> Result<Config, KubeconfigError> {
    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions { context, ..Default::default() })
        .await
}

impl ClusterOptions {
    pub async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        // A kubeconfig that was asked for and is broken must not fall through to some other cluster.
        let is_asked_for =
            self.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let loaded = match &self.kubeconfig {
            Some(path) => from_file(path, self.context.clone()).await,
            None => Config::from_kubeconfig(&options).await,
        };
        let in_cluster = || Config::incluster().ok().filter(|_| !is_asked_for && self.kubeconfig.is_none());
        let advice = match &self.context {
            Some(name) => format!("--context {name} cannot be used"),
            None if self.kubeconfig.is_some() => "--kubeconfig cannot be used".into(),
            None => "no cluster is configured; set KUBECONFIG or pass --kubeconfig".into(),
        };
        loaded.or_else(|error| in_cluster().ok_or_else(|| without_text(error))).context(advice)
    }
}

/// Who holds it, if they have renewed it in time.
pub fn living_holder(lease: &Lease) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    // The rest is for clocks that differ.
    let lasts = SignedDuration::from_secs(i64::from(spec.lease_duration_seconds.unwrap_or(0)) + 5);
    let is_alive = Timestamp::now().duration_since(spec.renew_time.as_ref()?.0) < lasts;
    spec.holder_identity.as_deref().filter(|holder| is_alive && !holder.is_empty())
}
