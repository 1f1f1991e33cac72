//! Turns each workload's past usage into a recommendation, in the form of a VerticalPodAutoscaler's status.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_controller::prometheus_flags::PrometheusFlags;
use tonnage_controller::usage_history;
use tonnage_model::Name;
use tonnage_state::vertical::{CPU, ContainerSize, Link, MEMORY, Pair, RESOURCES, Switch, amount, quantity};
use tonnage_state::{ClusterState, SizedWorkload, Stored};
use tonnage_vertical::Tuning;
use tonnage_vertical::past::{Estimate, Learned, Past};

use crate::scene::Scene;
use crate::terminal::Progress;

/// In seconds. An older history may be of another version of the program.
const STALE_AFTER: i64 = 86_400;
/// Nothing is lowered unless this share of the running pods has usage.
const QUORUM: f64 = 0.9;
/// In an error.
const MOST_NAMESPACES: usize = 20;

pub const INJECTED: &str = "A webhook adds it, so no template has its size";

/// A namespace, and a topmost controller.
pub type Id = (Name, Link);

pub struct History {
    past: Past,
    workloads: Vec<Id>,
    /// A dump's pods may have gone long ago.
    is_live: bool,
}

/// What one container's size rests on.
#[derive(Default)]
pub struct Evidence {
    /// In seconds.
    pub covered: i64,
    pub adaptive: Option<Pair>,
    /// The highest usage in each equal part of the period.
    pub drawing: Vec<[f32; 2]>,
    pub note: Option<String>,
}

/// A heap that is a share of the limit would shrink with it, and a short run's peak may fall between two scrapes.
pub fn keeps_memory_limit(link: &Link, container: &ContainerSize) -> bool {
    container.has_heap_by_limit() || link.is_job()
}

/// The request under which a limit that keeps its ratio would not hold the highest usage.
fn least_for_limit(container: &ContainerSize, peak: Pair, at: usize) -> i64 {
    let limit = container.ask.limits[at].map(|limit| amount(at, limit)).filter(|limit| *limit > 0);
    let request = Some(container.ask.request(at)).filter(|request| *request > 0);
    let least = limit.map_or(0.0, |limit| peak[at] as f64 * request.unwrap_or(limit) as f64 / limit as f64);
    let step = [1, 1 << 20][at];
    (least / step as f64).ceil() as i64 * step
}

impl History {
    pub fn read(
        scene: &mut Scene,
        (url, flags): (&str, &PrometheusFlags),
        tuning: &Tuning,
        progress: &Progress,
    ) -> anyhow::Result<Self> {
        let workloads = scene.cluster.workloads().into_keys().collect_vec();
        let mut past = Past::new(workloads.clone(), flags.period(Timestamp::now()), tuning.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let report = |share: f64| progress.say(&format!("Reading Prometheus ({:.0}%)", 100.0 * share));
        let found =
            runtime.block_on(async { usage_history::read(&flags.server(url)?, flags, &mut past, report).await });
        let lack = usage_history::lack(found.map_err(|error| anyhow!("--prometheus: {error}"))?);
        let unmatched = || {
            past.is_empty()
                .then(|| "none of its pods has the name of a workload's. Check --container-pod-name-label".into())
        };
        if let Some(cause) = lack.or_else(unmatched) {
            let hint = if scene.is_live() { "" } else { ". For manifests that name none, write -f NAMESPACE=PATH" };
            bail!(
                "--prometheus: {cause}. The namespaces are: {}{hint}",
                past.namespaces().unique().take(MOST_NAMESPACES).join(", ")
            );
        }
        if past.dropped > 0 {
            let cause = "they lack CPU or memory, or cannot be true";
            scene.notes.push(format!("Samples that are left out, since {cause}: {}.", past.dropped));
        }
        Ok(Self { past, workloads, is_live: scene.is_live() })
    }

    /// Why nothing of it may be lowered.
    fn doubt(
        &self,
        link: &Link,
        workload: &SizedWorkload,
        learned: &Learned,
        estimate: &Estimate,
    ) -> Option<&'static str> {
        let (period, mut vitals) = (self.past.period, workload.pods.iter().filter_map(|(_, pod)| pod.vitals.as_ref()));
        let is_expected = |created: Timestamp| self.is_live && created.as_second() < period.end - 3 * period.step;
        let expected = workload.pods.iter().filter(|(_, pod)| pod.is_running && is_expected(pod.created));
        let heard = expected.clone().filter(|(key, _)| learned.has_heard_from(&key.name)).count();
        if estimate.is_short {
            Some("its history is too short")
        } else if vitals.any(|vitals| !vitals.starved.is_empty()) {
            Some("one of its pods has run out of memory")
        } else if !link.is_job() && estimate.last < period.end - STALE_AFTER {
            Some("it has no usage from the last day")
        } else {
            ((heard as f64) < QUORUM * expected.count() as f64).then_some("some of its pods have no usage")
        }
    }

    /// The target of one container, if it gets one.
    fn target(
        &self,
        cluster: &ClusterState,
        at: usize,
        workload: &SizedWorkload,
        container: &ContainerSize,
    ) -> (Option<Pair>, Evidence) {
        let ((namespace, link), name) = (&self.workloads[at], &container.name);
        let containers = workload.sizing.as_ref().map_or(1, |sizing| sizing.containers.len());
        let Some((learned, estimate)) = self.past.of(at, name).zip(self.past.estimate(at, name, containers)) else {
            return (None, Evidence { note: Some("Prometheus has no usage of it".into()), ..Evidence::default() });
        };
        let switch =
            cluster.owner(namespace, link).and_then(|owner| owner.switch).or(cluster.switch_of_namespace(namespace));
        let (doubt, pod) = (self.doubt(link, workload, learned, &estimate), workload.pods.first());
        let has_pod_level = workload.sizing.as_ref().is_some_and(|sizing| sizing.resources.pod_level.is_some());
        let left = if switch.is_some_and(|switch| switch != Switch::On) {
            Some("It has opted out".to_owned())
        } else if pod.is_some_and(|(_, pod)| cluster.written_resources(pod).container(name).is_none()) {
            Some(INJECTED.into())
        } else {
            doubt.filter(|_| has_pod_level).map(|doubt| format!("Nothing is changed, since {doubt}"))
        };
        let target = [0, 1].map(|at| {
            let is_at_limit = container.ask.requests[at] == container.ask.limits[at];
            let stays = doubt.is_some() || (at == MEMORY && is_at_limit && keeps_memory_limit(link, container));
            let present = if stays { container.ask.request(at) } else { 0 };
            estimate.lasting[at].max(least_for_limit(container, estimate.peak, at)).max(present)
        });
        let for_heap = ((container.memory_for_heap() + (1 << 20) - 1) >> 20 << 20).min(container.ask.request(MEMORY));
        let heap = (for_heap > target[MEMORY]).then(|| "Its memory stays over its declared heap".to_owned());
        let target = [target[CPU], target[MEMORY].max(for_heap)];
        let note = left.clone().or(doubt.map(|doubt| format!("Nothing is lowered, since {doubt}")));
        let note = note.or(heap);
        let Estimate { covered, adaptive, .. } = estimate;
        (
            Some(target).filter(|_| left.is_none()),
            Evidence { covered, adaptive, drawing: learned.drawing.clone(), note },
        )
    }

    /// A workload's own autoscaler keeps its policy. Returns what each container's size rests on.
    pub fn advise(
        &self,
        cluster: &mut ClusterState,
        notes: &mut Vec<String>,
    ) -> BTreeMap<Id, BTreeMap<Name, Evidence>> {
        let (workloads, mut all, mut objects) = (cluster.workloads(), BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
        for (at, id) in self.workloads.iter().enumerate() {
            let Some((workload, sizing)) = workloads.get(id).and_then(|it| Some((it, cluster.template_sizing(it)?)))
            else {
                notes.push(format!("{} in {} is not sized, since it has no pod.", id.1, id.0));
                continue;
            };
            let mut advice = Vec::new();
            for container in &sizing.containers {
                let (target, evidence) = self.target(cluster, at, workload, container);
                let amounts = |target: Pair| {
                    (0..2).map(|at| (RESOURCES[at], quantity(at, target[at]).to_string())).collect::<Value>()
                };
                advice.extend(target.map(|target| json!({"containerName": container.name, "target": amounts(target)})));
                all.entry(id.clone()).or_default().insert(container.name.clone(), evidence);
            }
            let own = cluster.autoscalers_for(id).iter().find(|it| it.fault.is_none() && !it.is_generated);
            let mut object = own.map_or_else(|| assumed(id), |own| json!(own.object));
            object["status"] = json!({"recommendation": {"containerRecommendations": advice}});
            objects.extend(Some(object).filter(|_| !advice.is_empty()));
        }
        for object in objects {
            let read = serde_json::from_value::<VerticalPodAutoscaler>(object).expect("it is made of valid parts");
            notes.extend(read.store(cluster).err().map(|error| format!("A workload is not sized: {error}.")));
        }
        all
    }
}

/// No real object can have its name.
fn assumed((namespace, link): &Id) -> Value {
    let api_version = if link.group.is_empty() { "v1".into() } else { format!("{}/v1", link.group) };
    json!({
        "metadata": {"namespace": namespace, "name": format!("for {link}")},
        "spec": {"targetRef": {"apiVersion": api_version, "kind": link.kind, "name": link.name}},
    })
}
