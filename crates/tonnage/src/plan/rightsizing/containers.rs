//! Each container's requests and limits, as they are and as recommended.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use serde::Serializer;
use serde_json::{Value, json};
use tonnage_model::{Name, Quantity};
use tonnage_state::ClusterState;
use tonnage_state::vertical::{Ask, CPU, Link, MEMORY, Sizing, amount, quantity};

use super::history::{Evidence, Id};
use crate::requests::Requests;

/// One workload.
pub struct Sized {
    pub namespace: Name,
    pub link: Link,
    pub pods: u32,
    pub sizing: Arc<Sizing>,
    /// For each container, as is the next.
    pub asks: Vec<Ask>,
    evidence: Vec<Option<Evidence>>,
    note: Option<String>,
}

pub struct Container<'s> {
    pub workload: &'s Sized,
    pub name: &'s Name,
    pub current: Ask,
    pub recommended: Ask,
    /// `None` if the recommendation is an autoscaler's.
    pub evidence: Option<&'s Evidence>,
}

impl Sized {
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.link.kind, self.namespace, self.link.name)
    }

    pub fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        izip!(&self.sizing.containers, &self.asks, &self.evidence).map(|(container, ask, evidence)| Container {
            workload: self,
            name: &container.name,
            current: container.ask,
            recommended: *ask,
            evidence: evidence.as_ref(),
        })
    }
}

impl Container<'_> {
    pub fn note(&self) -> Option<String> {
        let own = self.evidence.and_then(|evidence| evidence.note.as_ref());
        Some(own.into_iter().chain(&self.workload.note).join(". ")).filter(|note| !note.is_empty())
    }

    /// How much its workload's requests change, with a core counted as 4 GiB.
    fn change(&self) -> i64 {
        let [cpu, memory] = [CPU, MEMORY].map(|at| (self.current.request(at) - self.recommended.request(at)).abs());
        (cpu + memory / ((4 << 30) / 1000)).saturating_mul(self.workload.pods.max(1).into())
    }
}

/// The largest change is first.
pub fn ranked(all: &[Sized]) -> Vec<Container<'_>> {
    all.iter().flat_map(Sized::containers).sorted_by_key(|container| -container.change()).collect()
}

/// Samples are minutes long and hide the bursts that a CPU limit would throttle. A heap that is a share of the memory
/// limit would shrink with it. A limit that equals its request must stay equal, to keep the pod's class of service.
fn with_safe_limits(sizing: &Sizing, asks: &[Ask]) -> Vec<Ask> {
    let each = sizing.containers.iter().zip(asks).map(|(container, new)| {
        let limits = [CPU, MEMORY].map(|at| match new.limits[at] {
            limit if limit == new.requests[at] || limit == container.ask.limits[at] => limit,
            limit if at == CPU || container.is_cut_under_heap(new) => limit.max(container.ask.limits[at]),
            limit => limit.map(|limit| quantity(at, (amount(at, limit) + (1 << 20) - 1) >> 20 << 20)),
        });
        Ask { limits, ..*new }
    });
    each.collect()
}

/// `outgrown` are the workloads that no node could hold at their recommendation.
pub fn list(
    cluster: &ClusterState,
    mut evidence: BTreeMap<Id, BTreeMap<Name, Evidence>>,
    outgrown: &[Name],
) -> Vec<Sized> {
    let each = cluster.workloads().into_iter().filter_map(|(id, workload)| {
        let (sizing, known) = (workload.sizing?, evidence.remove(&id));
        let autoscaler = cluster.autoscalers_for(&id).iter().find(|it| it.fault.is_none() && !it.advice.is_empty());
        let mut known = known.or(autoscaler.map(|_| BTreeMap::new()))?;
        let evidence = sizing.containers.iter().map(|container| known.remove(&container.name)).collect();
        let (asks, (namespace, link)) = (sizing.asks().copied().collect(), id);
        let mut sized = Sized { namespace, link, pods: workload.count, sizing, asks, evidence, note: None };
        if outgrown.contains(&sized.name().into()) {
            sized.note = Some("No node could hold its pod at the recommended size".into());
        } else if let Some(autoscaler) = autoscaler {
            let asks = cluster.recommended(autoscaler, &sized.sizing).asks;
            let safe = with_safe_limits(&sized.sizing, &asks);
            let ranges = cluster.limit_ranges(&sized.namespace);
            sized.asks = if ranges.refusal(&sized.sizing.resources_with(&safe)).is_none() { safe } else { asks };
            sized.note = autoscaler.why_spared(&sized.sizing).map(String::from).or_else(|| autoscaler.conflict());
        }
        Some(sized)
    });
    each.collect()
}

fn amounts(ask: Ask) -> Value {
    let side = |stated: [Option<Quantity>; 2]| {
        let [cpu, memory] = [CPU, MEMORY].map(|at| stated[at].map(|quantity| amount(at, quantity)));
        json!({"cpuMillicores": cpu, "memoryBytes": memory})
    };
    json!({"requests": side(ask.requests), "limits": side(ask.limits)})
}

pub fn serialize<S: Serializer>(all: &[Sized], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.iter().flat_map(Sized::containers).map(|container| {
        json!({
            "workload": container.workload.name(),
            "container": container.name,
            "pods": container.workload.pods,
            "current": amounts(container.current),
            "recommended": amounts(container.recommended),
            "adaptive": container.evidence.and_then(|evidence| evidence.adaptive).map(Requests::from),
            "historySeconds": container.evidence.map(|evidence| evidence.covered),
            "note": container.note(),
        })
    }))
}
