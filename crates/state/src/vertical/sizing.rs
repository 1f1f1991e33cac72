//! What a pod's containers ask for, each by itself.

use std::sync::Arc;

use kube_core::ObjectMeta;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::{Amounts, Container, PodSpec, ResourceRequirements, annotation, label};
use tonnage_model::{Name, Quantity, Shape};

use super::{Heap, Link, MEMORY, Pair, RESOURCES, amount};
use crate::resources::{ContainerResources, PodResources, Side, Stage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ask {
    pub requests: [Option<Quantity>; 2],
    pub limits: [Option<Quantity>; 2],
}

impl Ask {
    fn new(resources: &ResourceRequirements) -> Self {
        let stated =
            |amounts: &Amounts| RESOURCES.map(|resource| amounts.get(resource)?.0.parse().ok().map(Quantity::stored));
        let (requests, limits) = (stated(&resources.requests), stated(&resources.limits));
        Self { requests: [0, 1].map(|at| requests[at].or(limits[at])), limits }
    }

    /// Zero if there is none.
    pub fn request(&self, resource: usize) -> i64 {
        self.requests[resource].map_or(0, |request| amount(resource, request))
    }

    pub fn to_json(self) -> Value {
        let map = |quantities: [Option<Quantity>; 2]| {
            let stated = RESOURCES
                .into_iter()
                .zip(quantities)
                .filter_map(|(name, quantity)| Some((name, quantity?.to_string())));
            stated.collect::<Value>()
        };
        json!({"requests": map(self.requests), "limits": map(self.limits)})
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerSize {
    pub name: Name,
    pub ask: Ask,
    /// What it asked for before a start-up boost that is still in force.
    pub unboosted: Option<Ask>,
    /// False if it was added after the webhook saw the pod, as it would be again.
    pub is_observed: bool,
    /// Whether a resize of each resource restarts it.
    pub restarts: [bool; 2],
    heap: Heap,
    /// Whether it has any requests, and any limits.
    has_maps: [bool; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sizing {
    pub owner: Link,
    /// The Deployment that its ReplicaSet's name points to.
    pub likely_parent: Option<Link>,
    pub containers: Vec<ContainerSize>,
    /// What its sidecars and overhead take beside those.
    pub beside: Pair,
    /// What it takes while its init containers run.
    least: Pair,
    pub resources: Arc<PodResources>,
}

impl ContainerSize {
    /// The memory that its declared heap needs: 15% more, unless the container makes do with less than that already.
    pub fn memory_for_heap(&self) -> i64 {
        let (Heap { bytes, is_hidden, .. }, request) = (self.heap, self.ask.request(MEMORY));
        if is_hidden { request.max(bytes) } else { request.clamp(bytes, bytes + bytes / 100 * 15) }
    }

    /// Whether a resize in place to this would leave it running with a heap that was made for a higher limit.
    pub fn is_cut_under_heap(&self, new: &Ask) -> bool {
        let is_lower = new.limits[MEMORY].zip(self.ask.limits[MEMORY]).is_some_and(|(new, old)| new < old);
        is_lower && self.heap.follows_limit && !self.restarts[MEMORY]
    }
}

fn container(written: &Container, read: &ContainerResources, metadata: &ObjectMeta) -> ContainerSize {
    let boosted = metadata
        .annotations
        .iter()
        .flatten()
        .find(|(key, _)| key.strip_prefix(marks::VPA_BOOST_PREFIX) == Some(&written.name));
    let before = boosted.and_then(|(_, text)| serde_json::from_str::<Value>(text).ok()).map(|mut before| {
        let mut part = |name: &str| {
            before.get_mut(name).and_then(|part| serde_json::from_value(part.take()).ok()).unwrap_or_default()
        };
        Ask::new(&ResourceRequirements { requests: part("requests"), limits: part("limits") })
    });
    let restarts = |resource: &str| {
        written
            .resize_policy
            .iter()
            .any(|policy| policy.resource_name == resource && policy.restart_policy == "RestartContainer")
    };
    ContainerSize {
        name: written.name.clone(),
        ask: read.ask(),
        unboosted: before,
        is_observed: annotation(metadata, marks::VPA_OBSERVED)
            .is_none_or(|all| all.split(", ").any(|name| name == written.name)),
        restarts: RESOURCES.map(restarts),
        heap: read.heap,
        has_maps: [&written.resources.requests, &written.resources.limits].map(|map| !map.is_empty()),
    }
}

impl Sizing {
    /// `None` for a pod with resources of its own, which its containers could not outgrow.
    pub fn new(owner: Link, metadata: &ObjectMeta, spec: &PodSpec) -> Option<Self> {
        let revision = label(metadata, "pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = revision.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let likely_parent = deployment.map(|name| Link::new("", "Deployment", name));
        let resources = Arc::new(PodResources::of(spec));
        let each = spec.containers.iter().zip(resources.in_stage(Stage::Main));
        let containers = each.map(|(written, read)| container(written, read, metadata)).collect();
        Self::of_parts(owner, likely_parent, containers, resources)
    }

    fn of_parts(
        owner: Link,
        likely_parent: Option<Link>,
        containers: Vec<ContainerSize>,
        resources: Arc<PodResources>,
    ) -> Option<Self> {
        let [least, beside] = [0, 1].map(|part| {
            [0, 1].map(|at| {
                let overhead = resources.overhead.get(RESOURCES[at]).unwrap_or_default();
                amount(at, resources.before_main(Side::Requests, RESOURCES[at])[part] + overhead)
            })
        });
        resources.pod_level.is_none().then_some(Self { owner, likely_parent, containers, beside, least, resources })
    }

    /// For another pod of the same controller.
    pub fn with_resources(&self, resources: Arc<PodResources>) -> Option<Self> {
        let each = resources.in_stage(Stage::Main).map(|read| {
            let (known, ask) = (self.containers.iter().find(|container| container.name == read.name), read.ask());
            ContainerSize {
                name: read.name.clone(),
                ask,
                unboosted: known.filter(|known| known.ask == ask).and_then(|known| known.unboosted),
                is_observed: known.is_none_or(|known| known.is_observed),
                restarts: known.map_or([false; 2], |known| known.restarts),
                heap: read.heap,
                has_maps: known.map_or([false; 2], |known| known.has_maps),
            }
        });
        Self::of_parts(self.owner.clone(), self.likely_parent.clone(), each.collect(), resources)
    }

    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.containers.iter().map(|container| &container.ask)
    }

    pub fn is_boosted(&self) -> bool {
        self.containers.iter().any(|container| container.unboosted.is_some())
    }

    /// What the pod would request if its containers asked for these.
    pub fn total(&self, asks: &[Ask]) -> Pair {
        [0, 1].map(|at| {
            asks.iter().map(|ask| ask.request(at)).fold(self.beside[at], i64::saturating_add).max(self.least[at])
        })
    }

    pub fn shape_with(&self, asks: &[Ask], shape: &Shape) -> Shape {
        let mut resized = shape.clone();
        for (resource, total) in RESOURCES.into_iter().zip(self.total(asks)) {
            let change = total - shape.requests.get(resource);
            if change != 0 {
                resized.requests.add(resource, change);
            }
        }
        resized
    }

    /// The JSON patch that gives the containers these. Each operation comes with its container, and words for it.
    pub fn patch(&self, asks: &[Ask]) -> Vec<(usize, String, Value)> {
        let mut operations = Vec::new();
        for (index, (container, new)) in self.containers.iter().zip(asks).enumerate() {
            let sides =
                [("request", container.ask.requests, new.requests), ("limit", container.ask.limits, new.limits)];
            for ((side, old, new), mut has_map) in sides.into_iter().zip(container.has_maps) {
                let path = format!("/spec/containers/{index}/resources/{side}s");
                let changed =
                    (0..2).filter_map(|at| Some((RESOURCES[at], new[at].filter(|_| new[at] != old[at])?.to_string())));
                for (resource, value) in changed {
                    let operation = match std::mem::replace(&mut has_map, true) {
                        true => json!({"op": "add", "path": format!("{path}/{resource}"), "value": value}),
                        false => json!({"op": "add", "path": path, "value": {resource: value}}),
                    };
                    operations.push((index, format!("{resource} {side}"), operation));
                }
            }
        }
        operations
    }
}

impl ContainerResources {
    pub fn ask(&self) -> Ask {
        let of = |side| RESOURCES.map(|resource| self.stated.get(side, resource));
        Ask { requests: of(Side::Requests), limits: of(Side::Limits) }
    }
}

impl PodResources {
    /// The same pod, if its main containers asked for these.
    pub fn with_asks(&self, asks: &[Ask]) -> Self {
        let mut resized = self.clone();
        for (container, ask) in
            resized.containers.iter_mut().filter(|container| container.stage == Stage::Main).zip(asks)
        {
            for (at, resource) in RESOURCES.into_iter().enumerate() {
                if let Some(request) = ask.requests[at] {
                    container.stated.requests.set(resource, request);
                }
                if let Some(limit) = ask.limits[at] {
                    container.stated.limits.set(resource, limit);
                }
            }
        }
        resized
    }
}
