//! Looks up a pod's claims, and gives its shape what they ask for and where they tie it.

use std::sync::Arc;

use tonnage_devices::{Reach, allocate};
use tonnage_model::devices::{Claim, ClaimSpec, Inventory, Needs, Source};
use tonnage_model::{Hashed, Name, Namespaces, Node, PodTerm, Requirement, Selector, Shape, keys};

use super::claims::ClaimRecord;
use super::classes::SpecError;
use crate::Key;
use crate::cluster::made_claims::MadeClaims;
use crate::cluster::{ClusterState, PodRecord};

/// The most entries in a claim's `reservedFor`.
const MOST_CONSUMERS: usize = 256;

/// Why no node would help a pod.
#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error("Its claim may be its PodGroup's (DRAWorkloadResourceClaims), which Tonnage does not plan for.")]
    OfGroup,
    #[error("Its ResourceClaim {0} is being deleted.")]
    Deleting(Name),
    #[error("ResourceClaim {0} was not made for this pod; delete one of the two.")]
    OfAnotherPod(Name),
    #[error("Its ResourceClaim {0} has {MOST_CONSUMERS} consumers, which is the most.")]
    Full(Name),
    #[error("Its ResourceClaim {0} {1}.")]
    Claim(Name, SpecError),
    #[error("Its ResourceClaimTemplate {0} {1}.")]
    Template(Name, SpecError),
}

const IGNORED: &str = "It has device claims, and --ignore-dra-requests is set.";

/// Which pod a shape stands for.
#[derive(Clone, Copy)]
pub enum Stage<'p> {
    /// This one, with or without a node.
    Present(&'p PodRecord),
    /// The one that would replace it once it has left its node.
    Successor(&'p PodRecord),
    /// One that a template would make.
    Future,
}

impl<'p> Stage<'p> {
    /// The pod that is next to need a node.
    pub fn next(pod: &'p PodRecord) -> Self {
        if pod.node.is_some() { Self::Successor(pod) } else { Self::Present(pod) }
    }
}

/// Keeps the pods that name a claim on one node, whichever gets there first.
fn keep_together(shape: &mut Shape, claim: &Name) {
    let key = format!("{}ResourceClaim/{claim}", keys::MOUNTS_PREFIX);
    shape.labels.insert(&key, "it");
    shape.affinity.push(PodTerm {
        topology_key: keys::HOSTNAME.into(),
        selector: Selector(vec![Requirement::equals(key, "it")]),
        namespaces: Namespaces::only(shape.namespace.clone()),
    });
}

impl ClusterState {
    fn device_claim(&self, namespace: &Name, name: &Name) -> Option<(&Key, &ClaimRecord)> {
        self.devices.claims.all.get_key_value(&Key { namespace: namespace.clone(), name: name.clone() })
    }

    /// The shape with its claims looked up, and one sentence if no node would help the pod.
    pub fn with_devices(&self, bare: Arc<Shape>, stage: Stage) -> (Arc<Shape>, Option<String>) {
        let made = if let Stage::Present(pod) = stage { pod.made_claims.as_deref() } else { None };
        let extended = made.and_then(|made| self.device_claim(&bare.namespace, made.for_extended_resources.as_ref()?));
        let has_extended_allocation = extended.is_some_and(|(_, claim)| claim.allocation.is_some())
            && matches!(stage, Stage::Present(pod) if pod.node.is_some());
        if bare.devices.is_none() && !has_extended_allocation {
            return (bare, None);
        }
        let sources = bare.devices.as_ref().map(|needs| needs.sources.clone()).unwrap_or_default();
        let (mut shape, mut claims, mut fault) = (Shape::clone(&bare), Vec::new(), None);
        for source in &sources {
            match self.look_up(source, made, stage, &mut shape) {
                Ok(claim) => claims.extend(claim),
                Err(cause) => fault = fault.or_else(|| Some(cause.to_string())),
            }
        }
        shape.devices = Some(Needs { sources, claims, has_extended_allocation }.into());

        let (known, after_sweep) = &mut *self.devices.shapes.borrow_mut();
        if known.len() > *after_sweep * 2 + 64 {
            known.retain(|shape| Arc::strong_count(shape) > 1);
            *after_sweep = known.len();
        }
        let shape = known.get(&shape).cloned().unwrap_or_else(|| Arc::new(shape));
        known.insert(shape.clone());
        (shape, fault)
    }

    /// The same, for a pod that asks for a node.
    pub fn demand_for_devices(&self, bare: Arc<Shape>, stage: Stage) -> (Arc<Shape>, Option<String>) {
        match bare.devices.is_some() && self.devices.are_ignored {
            true => (bare, Some(IGNORED.into())),
            false => self.with_devices(bare, stage),
        }
    }

    pub(crate) fn future_demand_for_devices(&self, bare: Arc<Shape>) -> (Arc<Shape>, Option<String>) {
        self.demand_for_devices(bare, Stage::Future)
    }

    /// `None` if there is nothing to allocate.
    fn look_up(
        &self,
        source: &Source,
        made: Option<&MadeClaims>,
        stage: Stage,
        shape: &mut Shape,
    ) -> Result<Option<Claim>, ClaimError> {
        let namespace = shape.namespace.clone();
        let (key, claim) = match source {
            Source::Group => return Err(ClaimError::OfGroup),
            Source::Claim(name) => self
                .device_claim(&namespace, name)
                .ok_or_else(|| ClaimError::Claim(name.clone(), SpecError::Missing))?,
            Source::Template { entry, template } => {
                let listed = made.and_then(|made| made.of_templates.iter().find(|(name, _)| name == entry));
                if listed.is_some_and(|(_, claim)| claim.is_none()) {
                    return Ok(None);
                }
                match listed.and_then(|(_, claim)| self.device_claim(&namespace, claim.as_ref()?)) {
                    Some(found) => found,
                    None => return self.claim_from(&Key { namespace, name: template.clone() }).map(Some),
                }
            }
        };
        let (name, is_named) = (&key.name, matches!(source, Source::Claim(_)));
        let present = if let Stage::Present(pod) = stage { Some(pod) } else { None };
        if claim.allocation.is_some() && present.is_some_and(|pod| pod.node.is_some()) {
            return Ok(None);
        }
        if claim.is_deleting {
            return Err(ClaimError::Deleting(name.clone()));
        }
        if present.is_some_and(|pod| !is_named && !pod.uid.is_empty() && claim.owner.as_ref() != Some(&pod.uid)) {
            return Err(ClaimError::OfAnotherPod(name.clone()));
        }
        // An allocation on a node that is leaving ends with its last consumer.
        let is_moving = matches!(stage, Stage::Successor(_));
        let lasts = |node: &Name| !is_moving && !self.is_departing(&self.host_of(node));
        if let Some(allocation) = claim.allocation.as_ref().filter(|allocation| allocation.node().is_none_or(lasts)) {
            if !is_moving && claim.consumers.len() >= MOST_CONSUMERS {
                return Err(ClaimError::Full(name.clone()));
            }
            shape.node_rules.volume_terms.extend(Some(allocation.terms.clone()).filter(|terms| !terms.is_empty()));
            return Ok(None);
        }
        let written = claim.spec.as_ref().map_err(|error| SpecError::Unreadable(error.clone()));
        let spec = written.and_then(|spec| self.devices.classes.resolve(spec));
        let spec = spec.map_err(|cause| ClaimError::Claim(name.clone(), cause))?;
        let is_alone = is_moving && claim.allocation.is_some() && claim.consumers.len() <= 1;
        if is_named && !is_alone && !shape.is_daemon && !self.is_on_the_network(&spec) {
            keep_together(shape, name);
        }
        Ok(Some(Claim { spec, shared_as: is_named.then(|| key.to_string().into()) }))
    }

    fn claim_from(&self, template: &Key) -> Result<Claim, ClaimError> {
        let written = self.devices.templates.get(template).ok_or(SpecError::Missing);
        let spec = written.and_then(|spec| self.devices.classes.resolve(spec));
        let spec = spec.map_err(|cause| ClaimError::Template(template.name.clone(), cause))?;
        Ok(Claim { spec, shared_as: None })
    }

    /// Whether devices that several nodes can use together would serve it.
    fn is_on_the_network(&self, spec: &Hashed<ClaimSpec>) -> bool {
        let Some(stock) = self.network_devices() else { return spec.requests.is_empty() };
        let found = allocate(
            &[Claim { spec: spec.clone(), shared_as: None }],
            Reach { network: Some(&stock), ..Reach::default() },
        );
        found.is_ok_and(|it| it.picks.iter().all(|pick| !stock.inventory.devices[pick.used.device].binds_to_node))
    }

    fn claims_of<'s>(&'s self, pod: &'s PodRecord) -> impl Iterator<Item = (&'s Key, &'s ClaimRecord)> {
        let sources = pod.shape().devices.iter().flat_map(|needs| &needs.sources);
        let named = sources.filter_map(|source| if let Source::Claim(name) = source { Some(name) } else { None });
        let made = pod.made_claims.iter().flat_map(|made| {
            made.of_templates.iter().filter_map(|(_, name)| name.as_ref()).chain(&made.for_extended_resources)
        });
        named.chain(made).filter_map(|name| self.device_claim(&pod.shape().namespace, name))
    }

    /// Whether some claim of the pod has yet to be seen, or to be seen allocated.
    pub(crate) fn lacks_claims(&self, pod: &PodRecord) -> bool {
        let listed = pod.shape().devices.as_ref().map_or(0, |needs| needs.sources.len());
        let extended = pod.made_claims.as_ref().is_some_and(|made| made.for_extended_resources.is_some());
        pod.has_resource_claims
            && self.claims_of(pod).filter(|(_, claim)| claim.allocation.is_some()).count()
                < listed + usize::from(extended)
    }

    /// Whether the scheduler has reserved devices for the unbound pod, and only waits for them to be attached.
    pub fn awaits_its_devices(&self, pod: &PodRecord) -> bool {
        self.claims_of(pod).any(|(_, claim)| claim.consumers.iter().any(|consumer| consumer.uid == pod.uid))
    }

    /// A pod that is about to be evicted to grow is demand, and must not also count where it was.
    pub(crate) fn free_devices_of_outgrowing(&self, planned: &mut Node) {
        let Some(stock) = &mut planned.devices else { return };
        let outgrowing = self.pods_on(&planned.name).filter(|(_, pod)| pod.is_outgrowing && pod.deleted.is_none());
        let ending: Vec<_> = outgrowing.flat_map(|(_, pod)| self.claims_of(pod)).map(|(key, _)| key).collect();
        if !ending.is_empty() {
            *stock = Arc::new(self.devices.claims.stock_without(Inventory::clone(&stock.inventory), &ending));
        }
    }

    /// One sentence, if the pod's successor might get no devices on another node.
    pub(crate) fn why_claims_stay(&self, pod: &PodRecord) -> Option<String> {
        if self.devices.are_ignored {
            return Some(IGNORED.into());
        }
        let held = self.claims_of(pod).find_map(|(Key { name, .. }, claim)| {
            if let Some(other) = claim.other_consumer() {
                return Some(format!(
                    "Its ResourceClaim {name} is also reserved for {} {}.",
                    other.resource, other.name
                ));
            }
            // In a manifest that is written by hand, only the pods themselves tell.
            let names_it =
                |(_, other): &(_, &PodRecord)| self.claims_of(other).any(|(_, its)| std::ptr::eq(its, claim));
            let beside = || pod.node.iter().flat_map(|node| self.pods_on(node)).filter(names_it).count();
            let is_local = claim.allocation.as_ref().is_none_or(|allocation| allocation.node().is_some());
            (is_local && (claim.consumers.len() > 1 || beside() > 1)).then(|| {
                format!("It shares ResourceClaim {name}, which stays on this node until its last pod has gone.")
            })
        });
        held.or_else(|| self.with_devices(self.next_shape(pod), Stage::Successor(pod)).1)
    }
}
