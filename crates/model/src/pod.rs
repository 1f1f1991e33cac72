//! What the scheduler reads of a pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::devices::{Claim, Needs};
use crate::{Hashed, Labels, Name, Resources, Selector, Taint, Toleration, keys};

/// Everything that decides where a pod may run. Replicas share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub namespace: Name,
    pub labels: Labels,
    pub priority: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    /// It is a DaemonSet's, so it needs no other node if it is preempted.
    pub is_daemon: bool,
    /// `Kind/namespace/name` of its workload, if that keeps pods running, as a Job does not.
    pub replica_of: Option<Name>,
    /// The percentage of its workload's replicas that is kept off spot.
    pub least_on_demand: u8,
    /// The effective requests, with one of `pods`.
    pub requests: Resources,
    pub node_rules: NodeRules,
    pub host_ports: Vec<HostPort>,
    pub volumes: Vec<Volume>,
    pub devices: Option<Hashed<Needs>>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub preferred_affinity: Vec<Weighted<PodTerm>>,
    pub preferred_anti_affinity: Vec<Weighted<PodTerm>>,
    pub spreads: Vec<Spread>,
}

impl Shape {
    /// Its device claims that are yet to be allocated.
    pub fn claims(&self) -> &[Claim] {
        self.devices.as_ref().map_or(&[], |needs| &needs.claims)
    }

    pub fn has_preferences(&self) -> bool {
        self.node_rules.preferred.len() + self.preferred_affinity.len() + self.preferred_anti_affinity.len() > 0
            || self.spreads.iter().any(|spread| !spread.required)
    }

    /// Whether the scheduler would evict a pod of this priority to make room for it.
    pub fn can_preempt(&self, priority: i32) -> bool {
        !self.never_preempts && self.priority > priority
    }

    /// The terms of its required affinity, in sets that one pod must meet together. One that keeps the pods of a
    /// volume together stands alone.
    pub fn affinity_sets(&self) -> impl Iterator<Item = &[PodTerm]> {
        let is_for_volume =
            |term: &PodTerm| term.selector.0.iter().any(|rule| rule.key.starts_with(keys::MOUNTS_PREFIX));
        self.affinity.chunk_by(move |a, b| !is_for_volume(a) && !is_for_volume(b))
    }

    /// Every term by which it looks at other pods, required or not.
    pub fn terms(&self) -> impl Iterator<Item = &PodTerm> {
        let preferred = self.preferred_affinity.iter().chain(&self.preferred_anti_affinity).map(|p| &p.term);
        self.affinity.iter().chain(&self.anti_affinity).chain(preferred).chain(self.spreads.iter().map(|s| &s.term))
    }
}

/// The rules that depend on the node alone, whatever runs on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub selector: Selector,
    /// Required node affinity: any one term will do. Empty if there is none.
    pub terms: Vec<Selector>,
    /// For each volume with a topology, the terms of which one must hold.
    pub volume_terms: Vec<Vec<Selector>>,
    pub preferred: Vec<Weighted<Selector>>,
    pub tolerations: Vec<Toleration>,
}

impl NodeRules {
    /// Whether the node selector and required node affinity accept these labels.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.matches(labels) && (self.terms.is_empty() || self.terms.iter().any(|term| term.matches(labels)))
    }

    pub fn reaches_volumes(&self, labels: &Labels) -> bool {
        self.volume_terms.iter().all(|terms| terms.iter().any(|term| term.matches(labels)))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// The first taint that keeps the pod off.
    pub fn repelled_by<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        taints.iter().find(|taint| taint.is_hard() && !self.tolerates(taint))
    }

    /// The node selector and each term of the required node affinity.
    pub fn required(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.selector).chain(&self.terms)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weighted<T> {
    pub weight: i32,
    pub term: T,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Name,
    /// `None` binds every address.
    pub address: Option<IpAddr>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let addresses_meet = self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.port == other.port && self.protocol == other.protocol && addresses_meet
    }
}

/// A volume that counts against its driver's attach limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    pub driver: Name,
    /// Set where several pods may mount it, so that it counts once on a node. `None` is a volume for each pod.
    pub shared_as: Option<Name>,
}

/// The namespaces in which a term looks for pods: those listed, and those selected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Namespaces {
    pub names: Vec<Name>,
    pub selector: Option<Selector>,
}

impl Namespaces {
    pub fn only(name: Name) -> Self {
        Self { names: vec![name], selector: None }
    }
}

/// Some pods, and the node label whose values say what "together with them" means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub topology_key: Name,
    pub selector: Selector,
    pub namespaces: Namespaces,
}

impl PodTerm {
    /// `namespaces` has each one's labels.
    pub fn selects(&self, pod: &Shape, namespaces: &BTreeMap<Name, Labels>) -> bool {
        let in_scope =
            self.namespaces.names.contains(&pod.namespace)
                || self.namespaces.selector.as_ref().is_some_and(|selector| {
                    selector.matches(namespaces.get(&pod.namespace).unwrap_or(&Labels::default()))
                });
        in_scope && self.selector.matches(&pod.labels)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// Always in the pod's own namespace, with `matchLabelKeys` already merged in.
    pub term: PodTerm,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `DoNotSchedule`, as opposed to `ScheduleAnyway`.
    pub required: bool,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}
