//! Each container's requests and limits, as they are and as recommended.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use serde::Serializer;
use serde_json::{Value, json};
use tonnage_model::{Name, Quantity};
use tonnage_state::vertical::{Ask, CPU, Link, MEMORY, Sizing, amount, quantity};
use tonnage_state::{ClusterState, PodResources};

use super::history::{Evidence, INJECTED, Id, keeps_memory_limit};
use crate::requests::Requests;

/// One workload.
pub struct Sized {
    pub namespace: Name,
    pub link: Link,
    pub pods: u32,
    pub sizing: Arc<Sizing>,
    /// What its template states, without the containers that webhooks add.
    pub template: Arc<PodResources>,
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
        let injected = self.workload.template.container(self.name).is_none().then_some(INJECTED);
        let own = self.evidence.and_then(|evidence| evidence.note.as_deref()).or(injected);
        Some(own.into_iter().chain(self.workload.note.as_deref()).join(". ")).filter(|note| !note.is_empty())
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

/// Samples are minutes long and hide the bursts that a CPU limit would throttle. A limit that equals its request stays
/// equal, to keep the pod's class of service.
fn with_safe_limits(link: &Link, sizing: &Sizing, asks: &[Ask]) -> Vec<Ask> {
    let each = sizing.containers.iter().zip(asks).map(|(container, new)| {
        let limits = [CPU, MEMORY].map(|at| match (new.limits[at], container.ask.limits[at]) {
            (limit, old) if at == MEMORY && limit <= old && keeps_memory_limit(link, container) => old,
            (limit, old) if limit == new.requests[at] || limit == old => limit,
            (limit, old) if at == CPU => limit.max(old),
            (limit, _) => limit.map(|limit| quantity(at, (amount(at, limit) + (1 << 20) - 1) >> 20 << 20)),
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
        let (sizing, known) = (cluster.template_sizing(&workload)?, evidence.remove(&id));
        let autoscaler = cluster.autoscalers_for(&id).iter().find(|it| it.fault.is_none() && !it.advice.is_empty());
        let mut known = known.or(autoscaler.map(|_| BTreeMap::new()))?;
        let evidence = sizing.containers.iter().map(|container| known.remove(&container.name)).collect();
        let (asks, (namespace, link)) = (sizing.asks().copied().collect(), id);
        let template =
            workload.pods.first().map_or(sizing.resources.clone(), |(_, pod)| cluster.written_resources(pod));
        let mut sized = Sized { namespace, link, pods: workload.count, sizing, template, asks, evidence, note: None };
        if outgrown.contains(&sized.name().into()) {
            sized.note = Some("No node could hold its pod at the recommended size".into());
        } else if let Some(autoscaler) = autoscaler {
            let asks = cluster.recommended(autoscaler, &sized.sizing).asks;
            let safe = with_safe_limits(&sized.link, &sized.sizing, &asks);
            let refusal = cluster.limit_ranges(&sized.namespace).refusal(&sized.sizing.resources_with(&safe));
            let lowered = refusal.as_ref().map(|_| "A LimitRange makes its limits follow its requests".to_owned());
            sized.asks = if refusal.is_none() { safe } else { asks };
            let notes = [autoscaler.why_spared(&sized.sizing).map(String::from), autoscaler.conflict(), lowered];
            sized.note = notes.into_iter().flatten().reduce(|first, next| format!("{first}. {next}"));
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
