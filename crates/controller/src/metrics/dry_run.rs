//! What a dry run would do.

use prometheus::GaugeVec;

use super::{Family, Result};

pub struct DryRun {
    pub nodes: GaugeVec,
    pub pods: GaugeVec,
    pub dollars: GaugeVec,
}

impl DryRun {
    pub(super) fn new(all: &Family) -> Result<Self> {
        let gauge = |name: &str, help| all.gauge(&format!("tonnage_dry_run_{name}"), help, &["action"]);
        Ok(Self {
            nodes: gauge("nodes", "Nodes that a dry run would launch, or remove.")?,
            pods: gauge("pods", "Pods that it would evict, resize, or leave_pending.")?,
            dollars: gauge("dollars_per_hour", "What it would spend on pending pods, or save by its moves.")?,
        })
    }
}
