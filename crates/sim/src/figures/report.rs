//! The figures of a finished simulation.

use serde::Serialize;

/// Evictions of a serving pod that left its workload with none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Outages {
    /// Of workloads with one replica.
    pub single: u64,
    pub replicated: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moves {
    /// Those that launched a node.
    pub launching: u64,
    /// Of those.
    pub rolled_back: u64,
}

/// Means over one period of the timeline, and counts within it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// When it starts.
    pub seconds: f64,
    pub price_per_hour: f64,
    pub floor_per_hour: f64,
    pub pods: f64,
    pub pending_pods: f64,
    pub nodes: f64,
    pub launched: u64,
    pub evictions: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CommitmentUse {
    pub name: tonnage_model::Name,
    /// The mean share, from 0 to 1.
    pub used: f64,
}

/// Prices are in dollars. No figure counts the pods of DaemonSets.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// The length of the timeline.
    pub seconds: f64,
    pub mean_price_per_hour: f64,
    pub mean_floor_per_hour: f64,
    /// With disks, fees, surplus credits and commitments.
    pub mean_bill_per_hour: f64,
    /// `None` if a commitment expires on the way.
    pub mean_bill_floor_per_hour: Option<f64>,
    pub commitments: Vec<CommitmentUse>,
    pub final_price_per_hour: f64,
    pub cost: f64,
    pub launched: u64,
    pub evictions: u64,
    pub outages: Outages,
    /// The workloads of one replica that had an outage.
    pub stopped_workloads: std::collections::BTreeSet<String>,
    pub moves: Moves,
    /// The share of the CPU time of Jobs that evictions made them spend again.
    pub lost_work: f64,
    pub pending_pod_seconds: f64,
    /// Among workloads with several bound pods, the share that has them all on one node.
    pub on_one_node: f64,
    pub periods: Vec<Period>,
    /// What the on-demand nodes cost in each hour. The last may be a part of one.
    #[serde(skip)]
    pub on_demand_costs: Vec<f64>,
}
