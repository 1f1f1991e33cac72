//! What admission reads of a pod: the requests and limits of each container, and what puts it in a quota's scope.

use tonnage_api::objects::{AffinityTerm, Amounts, Container, PodSpec, ResourceRequirements};
use tonnage_model::{Name, Quantity, Resources, keys};

use super::{Heap, RESOURCES, declared_heap};

/// Exact amounts, sorted by resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quantities(Vec<(Name, Quantity)>);

impl Quantities {
    /// Leaves out what is no quantity, which is reported where the object is stored.
    pub fn of(amounts: &Amounts) -> Self {
        let mut all = Vec::with_capacity(amounts.len());
        all.extend(
            amounts
                .iter()
                .filter_map(|(name, amount)| Some((name.clone(), amount.0.parse::<Quantity>().ok()?.stored()))),
        );
        Self(all)
    }

    pub fn get(&self, resource: &str) -> Option<Quantity> {
        self.0.iter().find(|(name, _)| name == resource).map(|(_, quantity)| *quantity)
    }

    pub fn set(&mut self, resource: &str, quantity: Quantity) {
        match self.0.binary_search_by(|(name, _)| name.as_str().cmp(resource)) {
            Ok(at) => self.0[at].1 = quantity,
            Err(at) => {
                self.0.reserve_exact(1);
                self.0.insert(at, (resource.into(), quantity));
            }
        }
    }

    /// Takes the other's amount of each resource that this does not state.
    pub fn fill(&mut self, other: &Self) {
        for (name, quantity) in other.iter() {
            self.set(name, self.get(name).unwrap_or(quantity));
        }
    }

    pub fn remove(&mut self, resource: &str) {
        self.0.retain(|(name, _)| name != resource);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, Quantity)> {
        self.0.iter().map(|(name, quantity)| (name, *quantity))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Requests,
    Limits,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Requirements {
    pub requests: Quantities,
    pub limits: Quantities,
}

impl Requirements {
    fn of(written: &ResourceRequirements) -> Self {
        Self { requests: Quantities::of(&written.requests), limits: Quantities::of(&written.limits) }
    }

    pub fn get(&self, side: Side, resource: &str) -> Option<Quantity> {
        if side == Side::Requests { &self.requests } else { &self.limits }.get(resource)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Init,
    Sidecar,
    Main,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerResources {
    pub name: Name,
    pub stage: Stage,
    pub stated: Requirements,
    pub heap: Heap,
}

impl ContainerResources {
    fn of(written: &Container, stage: Stage) -> Self {
        let mut stated = Requirements::of(&written.resources);
        stated.requests.fill(&stated.limits);
        Self { name: written.name.clone(), stage, stated, heap: declared_heap(written) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodResources {
    /// Init containers come first, in their order.
    pub containers: Vec<ContainerResources>,
    /// `spec.resources`, if that states anything.
    pub pod_level: Option<Box<Requirements>>,
    pub overhead: Quantities,
    pub runtime_class: Name,
    pub priority_class: Name,
    /// Empty for the default one, which is made again if it is deleted.
    pub service_account: Name,
    pub has_deadline: bool,
    pub has_cross_namespace_affinity: bool,
}

impl PodResources {
    pub fn of(spec: &PodSpec) -> Self {
        let stage = |container: &Container| if container.is_sidecar() { Stage::Sidecar } else { Stage::Init };
        let init = spec.init_containers.iter().map(|container| ContainerResources::of(container, stage(container)));
        let mut containers = Vec::with_capacity(spec.init_containers.len() + spec.containers.len());
        containers
            .extend(init.chain(spec.containers.iter().map(|container| ContainerResources::of(container, Stage::Main))));
        let crosses = |term: &AffinityTerm| !term.namespaces.is_empty() || term.namespace_selector.is_some();
        let mut terms =
            [&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity].into_iter().flat_map(|affinity| {
                affinity.required.iter().chain(affinity.preferred.iter().map(|weighted| &weighted.pod_affinity_term))
            });
        let pod_level =
            spec.resources.as_ref().map(Requirements::of).filter(|stated| *stated != Requirements::default());
        Self {
            containers,
            pod_level: pod_level.map(Box::new),
            overhead: Quantities::of(&spec.overhead),
            runtime_class: spec.runtime_class_name.clone(),
            priority_class: spec.priority_class_name.clone(),
            service_account: Some(spec.service_account_name.clone())
                .filter(|account| account != "default")
                .unwrap_or_default(),
            has_deadline: spec.active_deadline_seconds.is_some(),
            has_cross_namespace_affinity: terms.any(crosses),
        }
    }

    pub fn container(&self, name: &str) -> Option<&ContainerResources> {
        self.containers.iter().find(|container| container.name == name)
    }

    pub fn in_stage(&self, stage: Stage) -> impl Iterator<Item = &ContainerResources> {
        self.containers.iter().filter(move |container| container.stage == stage)
    }

    /// The most that its containers have at once while it starts, and what its sidecars keep after that.
    pub fn before_main(&self, side: Side, resource: &str) -> [Quantity; 2] {
        let init = self.containers.iter().filter(|container| container.stage != Stage::Main);
        init.fold(Default::default(), |[peak, sidecars]: [Quantity; 2], container| {
            let running = sidecars + container.stated.get(side, resource).unwrap_or_default();
            [peak.max(running), if container.stage == Stage::Sidecar { running } else { sidecars }]
        })
    }

    /// Without overhead, as a LimitRange sees it. `None` if nothing states it.
    pub fn total(&self, side: Side, resource: &str) -> Option<Quantity> {
        let of_containers =
            self.containers.iter().any(|container| container.stated.get(side, resource).is_some()).then(|| {
                let [peak, sidecars] = self.before_main(side, resource);
                let main = self.in_stage(Stage::Main).filter_map(|container| container.stated.get(side, resource));
                main.fold(sidecars, |sum, amount| sum + amount).max(peak)
            });
        let is_huge_pages = resource.starts_with("hugepages-");
        let Some(pod_level) = self.pod_level.as_ref().filter(|_| is_huge_pages || RESOURCES.contains(&resource)) else {
            return of_containers;
        };
        let limit = pod_level.limits.get(resource);
        pod_level.get(side, resource).or(if is_huge_pages { limit.or(of_containers) } else { of_containers.or(limit) })
    }

    /// With overhead, as a quota and the scheduler see it.
    pub fn charged(&self, side: Side, resource: &str) -> Quantity {
        let total = self.total(side, resource).unwrap_or_default();
        let has_overhead = side == Side::Requests || total > Quantity::ZERO;
        total + self.overhead.get(resource).filter(|_| has_overhead).unwrap_or_default()
    }

    /// What the scheduler counts for such a pod.
    pub fn requests(&self) -> Resources {
        let stated = self.containers.iter().map(|container| &container.stated).chain(self.pod_level.as_deref());
        let mut all = Quantities::default();
        for (name, _) in stated
            .flat_map(|stated| [&stated.requests, &stated.limits])
            .chain([&self.overhead])
            .flat_map(Quantities::iter)
        {
            if all.get(name).is_none() {
                all.set(name, self.charged(Side::Requests, name));
            }
        }
        all.set(keys::PODS, Quantity::from_units(1));
        all.iter().filter(|(_, quantity)| *quantity > Quantity::ZERO).collect()
    }

    pub fn is_best_effort(&self) -> bool {
        let is_zero = |side, resource| self.total(side, resource).unwrap_or_default() == Quantity::ZERO;
        RESOURCES.into_iter().all(|resource| is_zero(Side::Requests, resource) && is_zero(Side::Limits, resource))
    }

    /// Adds the containers that only the running pod has, which a webhook would inject again.
    pub fn add_injected(&mut self, running: &Self) {
        let only_running: Vec<_> =
            running.containers.iter().filter(|container| self.container(&container.name).is_none()).collect();
        for stage in [Stage::Sidecar, Stage::Init, Stage::Main] {
            // A container that the running pod lacks is taken for one of its own under a new name.
            let renamed = self.in_stage(stage).filter(|container| running.container(&container.name).is_none()).count();
            for &injected in only_running.iter().filter(|container| container.stage == stage).skip(renamed) {
                let place = |container: &ContainerResources| {
                    running.containers.iter().position(|other| other.name == container.name)
                };
                let is_later = |container: &ContainerResources| {
                    container.stage == Stage::Main || place(container) > place(injected)
                };
                let at = self.containers.iter().position(is_later).filter(|_| stage != Stage::Main);
                self.containers.insert(at.unwrap_or(self.containers.len()), injected.clone());
            }
        }
    }
}
