//! The flags of `tonnage run`.

use std::net::SocketAddr;
use std::time::Duration;

use crate::leadership::Leadership;
use crate::vertical_flags::{Part, VerticalRules};

pub const OWN_LEASE: &str = "tonnage-leader-election";
pub const KARPENTER_LEASE: &str = "karpenter-leader-election";
pub const GROUP_LEASE: &str = "cluster-autoscaler";

pub struct LeaseSettings {
    /// Of Karpenter's or Cluster Autoscaler's Lease.
    pub name: String,
    pub namespace: Option<String>,
    /// Where Leases go if no namespace is given and Karpenter has none anywhere.
    pub home: String,
}

impl LeaseSettings {
    pub fn namespace_or_home(&self) -> &str {
        self.namespace.as_ref().unwrap_or(&self.home)
    }
}

/// For every Lease that is an election.
#[derive(Clone, Copy)]
pub struct LeaseTiming {
    /// Another process may take over a Lease that has not changed for this long.
    pub duration: Duration,
    /// A leader writes nothing this long after it last asked for a renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub struct Settings {
    pub deciding: tonnage_decide::Settings,
    pub vertical: VerticalRules,
    /// `None` unless it launches machines for NodePools, with an election.
    pub pool_lease: Option<LeaseSettings>,
    /// The same for node groups.
    pub group_lease: Option<LeaseSettings>,
    pub lease_timing: LeaseTiming,
    /// Whether a Lease that the role may not have is waited for.
    pub needs_lease: bool,
    /// Whether it serves every pool that Karpenter does, and so must never act beside it.
    pub replaces_karpenter: bool,
    /// The start of the name under which this process holds Leases.
    pub host: String,
    /// Shared with a provider that writes to the cluster itself.
    pub leadership: Leadership,
    pub calls_per_second: u32,
    pub call_burst: u32,
    pub reports_cluster_state: bool,
    pub cost_groupings: Vec<tonnage_state::costs::Grouping>,
    pub metrics_address: Option<SocketAddr>,
    pub health_address: Option<SocketAddr>,
    /// Serves both, as Cluster Autoscaler does.
    pub shared_address: Option<SocketAddr>,
}

impl Settings {
    pub fn leases(&self) -> impl Iterator<Item = &LeaseSettings> {
        self.pool_lease.iter().chain(&self.group_lease)
    }

    pub(crate) fn serves_webhook(&self) -> bool {
        self.vertical.runs(Part::Webhook) && !self.deciding.is_dry
    }
}
