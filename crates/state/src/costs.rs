//! Who pays for each node: its pods by their requests, and nobody for the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use tonnage_model::{Labels, Name, Price, Resources, Shape, keys};

use crate::ClusterState;

/// What the pods are grouped by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Grouping {
    Namespace,
    Workload,
    /// The pod's, or else its namespace's.
    Label(Name),
}

/// Identical pods on one node.
pub struct Tenant<'t> {
    /// `Kind/namespace/name`.
    pub workload: &'t Name,
    pub shape: &'t Shape,
    pub count: u32,
}

/// In dollars an hour.
pub struct Costs {
    /// For each grouping, by namespace, workload or value. Pods without the label are under the empty name.
    pub payers: Vec<(Grouping, BTreeMap<Name, f64>)>,
    /// Of the room that no pod requests.
    pub idle: f64,
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split_once(':').unwrap_or((text.trim(), "")) {
            ("namespace", "") => Ok(Self::Namespace),
            ("workload", "") => Ok(Self::Workload),
            ("label", key) if !key.is_empty() => Ok(Self::Label(key.into())),
            _ => Err("write namespace, workload or label:KEY"),
        }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("namespace"),
            Self::Workload => f.write_str("workload"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

impl Costs {
    pub fn new(groupings: &[Grouping]) -> Self {
        let mut payers: Vec<(Grouping, _)> = Vec::new();
        for grouping in groupings {
            if payers.iter().all(|(known, _)| known != grouping) {
                payers.push((grouping.clone(), BTreeMap::new()));
            }
        }
        Self { payers, idle: 0.0 }
    }

    /// The price goes in equal parts to the node's CPU, its memory and its GPUs, if it has any.
    pub fn add_node(
        &mut self,
        price: Price,
        allocatable: &Resources,
        tenants: &[Tenant],
        namespaces: &BTreeMap<Name, Labels>,
    ) {
        let gpus = allocatable
            .iter()
            .filter(|(name, amount)| *amount > 0 && keys::is_gpu(name))
            .map(|(name, _)| name.as_str());
        let asked =
            |tenant: &Tenant, resource: &str| tenant.shape.requests.get(resource) as f64 * f64::from(tenant.count);
        // A node that is overfull costs no more.
        let whole = |resource| {
            tenants
                .iter()
                .map(|tenant| asked(tenant, resource))
                .sum::<f64>()
                .max(allocatable.get(resource).max(1) as f64)
        };
        let parts: Vec<_> =
            [keys::CPU, keys::MEMORY].into_iter().chain(gpus).map(|resource| (resource, whole(resource))).collect();
        let mut left = price.dollars();
        for tenant @ Tenant { workload, shape, .. } in tenants {
            let share: f64 = parts.iter().map(|(resource, whole)| asked(tenant, resource) / whole).sum();
            let cost = price.dollars() * share / parts.len() as f64;
            left -= cost;
            for (grouping, payers) in &mut self.payers {
                let name = match grouping {
                    Grouping::Namespace => Some(&shape.namespace),
                    Grouping::Workload => Some(*workload),
                    Grouping::Label(key) => {
                        shape.labels.get(key).or_else(|| namespaces.get(&shape.namespace)?.get(key))
                    }
                };
                *payers.entry(name.cloned().unwrap_or_default()).or_default() += cost;
            }
        }
        self.idle += left.max(0.0);
    }

    /// Of the nodes whose price is known.
    pub fn of(cluster: &ClusterState, groupings: &[Grouping]) -> Self {
        let mut costs = Self::new(groupings);
        for (node, price) in cluster.nodes().values().filter_map(|node| Some((node, cluster.price_of_node(node)?))) {
            let pods = cluster.pods_on(&node.name).map(|(_, pod)| Tenant {
                workload: pod.workload(),
                shape: pod.shape(),
                count: 1,
            });
            costs.add_node(price, &node.allocatable, &pods.collect::<Vec<_>>(), cluster.namespaces());
        }
        costs
    }
}
