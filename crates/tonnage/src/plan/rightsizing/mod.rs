//! `plan --rightsize`: a size for each container, and what those sizes would save.

mod containers;
mod history;
pub mod html;
pub mod patches;
mod saving;
pub mod sheet;
pub mod table;

use std::collections::BTreeMap;

use clap::Args;
use containers::Sized;
pub use history::History;
use saving::Saving;
use serde::Serialize;
use tonnage_controller::prometheus_flags::PrometheusFlags;
use tonnage_manifests::files::Trigger;
use tonnage_model::{Name, Snapshot};
use tonnage_state::ClusterState;
use tonnage_vertical::Tuning;

use crate::scene::Scene;
use crate::terminal::Progress;

#[derive(Args)]
#[group(id = "rightsizing")]
#[command(next_help_heading = "Rightsizing")]
pub struct Options {
    /// Also show a size for each container, and what that would save. Without --prometheus, the sizes are the
    /// recommendations of VerticalPodAutoscalers, whatever their mode
    #[arg(long)]
    pub rightsize: bool,
    /// Size every workload by its usage in this Prometheus. The URL may hold a user and a password
    #[arg(long, value_name = "URL", requires = "rightsize", alias = "prometheus-address")]
    prometheus: Option<String>,
    #[command(flatten)]
    flags: PrometheusFlags,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Serialize)]
pub struct Rightsizing {
    #[serde(flatten)]
    pub saving: Saving,
    #[serde(rename = "containers", serialize_with = "containers::serialize")]
    sized: Vec<Sized>,
}

impl Options {
    pub fn history(&self, scene: &mut Scene, progress: &Progress) -> anyhow::Result<Option<History>> {
        let read = |url| History::read(scene, (url, &self.flags), &self.tuning, progress);
        self.prometheus.as_deref().map(read).transpose()
    }
}

/// It leaves the cluster with the history's recommendations.
pub fn find(
    cluster: &mut ClusterState,
    history: Option<&History>,
    (snapshot, scheduled): (&Snapshot, &BTreeMap<Name, Trigger>),
    notes: &mut Vec<String>,
) -> anyhow::Result<Rightsizing> {
    cluster.count_restated_as_utilizations();
    let evidence = match history {
        Some(history) => history.advise(cluster, notes),
        None => {
            notes.extend(cluster.unused_advice());
            BTreeMap::new()
        }
    };
    let saving = saving::compare(cluster, snapshot, scheduled, notes)?;
    if saving.workloads.is_empty() && history.is_none() {
        notes.push("No pod has a VerticalPodAutoscaler with a recommendation that applies.".into());
        notes.push("To size every workload by its past usage, pass --prometheus.".into());
    }
    Ok(Rightsizing { sized: containers::list(cluster, evidence, &saving.outgrown), saving })
}
