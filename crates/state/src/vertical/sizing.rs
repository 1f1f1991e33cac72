//! What a pod's containers ask for, each by itself.

use std::sync::Arc;

use kube_core::ObjectMeta;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_api::objects::{Amounts, Container, PodSpec, ResourceRequirements, annotation, label};
use tonnage_model::{Name, Quantity, Shape};

use super::quantity;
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

    /// Whether both requests equal their limits.
    pub fn is_fixed(&self) -> bool {
        (0..2).all(|at| self.limits[at] > Some(Quantity::ZERO) && self.requests[at] == self.limits[at])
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
    /// Its position among the init containers, if it is a sidecar.
    sidecar_at: Option<usize>,
    heap: Heap,
    /// Whether it has any requests, and any limits.
    has_maps: [bool; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sizing {
    pub owner: Link,
    /// The Deployment that its ReplicaSet's name points to.
    pub likely_parent: Option<Link>,
    /// The main ones in their order, and then the native sidecars.
    pub containers: Vec<ContainerSize>,
    pub overhead: Pair,
    pub resources: Arc<PodResources>,
}

impl ContainerSize {
    pub fn has_heap_by_limit(&self) -> bool {
        self.heap.follows_limit
    }

    pub fn is_sidecar(&self) -> bool {
        self.sidecar_at.is_some()
    }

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

fn container(
    written: &Container,
    read: &ContainerResources,
    sidecar_at: Option<usize>,
    metadata: &ObjectMeta,
) -> ContainerSize {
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
        sidecar_at,
        heap: read.heap,
        has_maps: [&written.resources.requests, &written.resources.limits].map(|map| !map.is_empty()),
    }
}

impl Sizing {
    pub fn new(owner: Link, metadata: &ObjectMeta, spec: &PodSpec) -> Self {
        let revision = label(metadata, "pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = revision.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let likely_parent = deployment.map(|name| Link::new("", "Deployment", name));
        let resources = Arc::new(PodResources::of(spec));
        let (of_init, of_main) = resources.containers.split_at(spec.init_containers.len());
        let main = spec.containers.iter().zip(of_main).map(|(written, read)| container(written, read, None, metadata));
        let init = spec.init_containers.iter().zip(of_init).enumerate();
        let sidecars = init.filter(|(_, (_, read))| read.stage == Stage::Sidecar);
        let sidecars = sidecars.map(|(at, (written, read))| container(written, read, Some(at), metadata));
        Self::of_parts(owner, likely_parent, main.chain(sidecars).collect(), resources)
    }

    fn of_parts(
        owner: Link,
        likely_parent: Option<Link>,
        mut containers: Vec<ContainerSize>,
        resources: Arc<PodResources>,
    ) -> Self {
        // One is kept for each workload, and a collected list has room for four.
        containers.shrink_to_fit();
        let overhead = [0, 1].map(|at| amount(at, resources.overhead.get(RESOURCES[at]).unwrap_or_default()));
        Self { owner, likely_parent, containers, overhead, resources }
    }

    /// For another pod of the same controller. The containers that this one lacks come last.
    pub fn with_resources(&self, resources: Arc<PodResources>) -> Self {
        let position = |name: &Name| self.containers.iter().position(|container| container.name == *name);
        let each = resources.containers.iter().filter(|read| read.stage != Stage::Init).map(|read| {
            let (known, ask) = (position(&read.name).map(|at| &self.containers[at]), read.ask());
            ContainerSize {
                name: read.name.clone(),
                ask,
                unboosted: known.filter(|known| known.ask == ask).and_then(|known| known.unboosted),
                is_observed: known.is_none_or(|known| known.is_observed),
                restarts: known.map_or([false; 2], |known| known.restarts),
                sidecar_at: known.and_then(|known| known.sidecar_at),
                heap: read.heap,
                has_maps: known.map_or([false; 2], |known| known.has_maps),
            }
        });
        let mut containers: Vec<_> = each.collect();
        containers.sort_by_key(|container| position(&container.name).unwrap_or(usize::MAX));
        Self::of_parts(self.owner.clone(), self.likely_parent.clone(), containers, resources)
    }

    /// What `spec.resources` states.
    pub fn pod_level(&self, side: Side, resource: usize) -> Option<Quantity> {
        self.resources.pod_level.as_ref()?.get(side, RESOURCES[resource])
    }

    pub fn is_guaranteed(&self) -> bool {
        let [requests, limits] = [Side::Requests, Side::Limits].map(|side| [0, 1].map(|at| self.pod_level(side, at)));
        match self.resources.pod_level {
            Some(_) => Ask { requests, limits }.is_fixed(),
            None => self.asks().all(Ask::is_fixed),
        }
    }

    /// The same pod, if its containers asked for these. A request of the whole pod follows theirs.
    pub fn resources_with(&self, asks: &[Ask]) -> PodResources {
        let mut resized = PodResources { pod_level: None, ..PodResources::clone(&self.resources) };
        for (ContainerSize { name, .. }, ask) in self.containers.iter().zip(asks) {
            let Some(container) = resized.containers.iter_mut().find(|container| container.name == *name) else {
                continue;
            };
            for (at, resource) in RESOURCES.into_iter().enumerate() {
                if let Some(request) = ask.requests[at] {
                    container.stated.requests.set(resource, request);
                }
                if let Some(limit) = ask.limits[at] {
                    container.stated.limits.set(resource, limit);
                }
            }
        }
        let mut pod_level = self.resources.pod_level.clone();
        for (at, resource) in RESOURCES.into_iter().enumerate() {
            let is_changed = self.asks().zip(asks).any(|(old, new)| old.requests[at] != new.requests[at]);
            if let Some(stated) =
                pod_level.as_mut().filter(|stated| is_changed && stated.requests.get(resource).is_some())
            {
                stated.requests.set(resource, resized.total(Side::Requests, resource).unwrap_or_default());
            }
        }
        PodResources { pod_level, ..resized }
    }

    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.containers.iter().map(|container| &container.ask)
    }

    pub fn is_boosted(&self) -> bool {
        self.containers.iter().any(|container| container.unboosted.is_some())
    }

    /// What the pod would request if its containers asked for these.
    pub fn total(&self, asks: &[Ask]) -> Pair {
        if self.resources.pod_level.is_none() && self.resources.containers.len() == asks.len() {
            return [0, 1]
                .map(|at| asks.iter().map(|ask| ask.request(at)).fold(self.overhead[at], i64::saturating_add));
        }
        let resized = self.resources_with(asks);
        [0, 1].map(|at| amount(at, resized.charged(Side::Requests, RESOURCES[at])))
    }

    /// Of a container's `resources`, as a JSON pointer.
    pub fn path(&self, container: usize) -> String {
        match self.containers[container].sidecar_at {
            Some(at) => format!("/spec/initContainers/{at}/resources"),
            None => format!("/spec/containers/{container}/resources"),
        }
    }

    /// What must go with [`Self::patch`], for a pod with requests of its own.
    pub fn pod_level_patch(&self, asks: &[Ask]) -> Vec<Value> {
        let changed = (0..2).filter_map(|at| {
            let (old, new) = (self.pod_level(Side::Requests, at)?, self.total(asks)[at] - self.overhead[at]);
            let path = format!("/spec/resources/requests/{}", RESOURCES[at]);
            (amount(at, old) != new).then(|| json!({"op": "add", "path": path, "value": quantity(at, new).to_string()}))
        });
        changed.collect()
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
                let path = format!("{}/{side}s", self.path(index));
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
