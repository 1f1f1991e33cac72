//! What is kept of nodes and claims.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube_core::ObjectMeta;
use tonnage_api::crd::{Conditions, NodeClaim};
use tonnage_api::field::FieldError;
use tonnage_api::marks;
use tonnage_api::objects::{self, annotation, name_of};
use tonnage_model::{Labels, Name, Resources, Taint, keys};

use super::{ClusterState, Host};
use crate::convert::{Choice, choices, duration_or_never, node_labels, resources, taints};

#[derive(Clone, Debug)]
pub struct NodeRecord {
    pub name: Name,
    pub uid: Name,
    pub version: Name,
    pub provider_id: Name,
    /// Which of our providers made it, if any.
    pub provider: Name,
    pub labels: Labels,
    /// The keys whose value in `labels` is not the one that is written on the node.
    pub(super) aliased_labels: Box<[&'static str]>,
    /// As written, since a change must send the whole list back.
    pub taints: Vec<objects::Taint>,
    pub finalizers: Vec<String>,
    pub created: Option<Timestamp>,
    pub is_cordoned: bool,
    /// `None` if it has no such condition, as in a hand-written manifest.
    pub is_ready: Option<bool>,
    /// Since when it has not been Ready.
    pub unready_since: Option<Timestamp>,
    /// The conditions of a health agent, such as `KernelReady`, that are false, each with since when.
    pub failed_conditions: Box<[(Name, Timestamp)]>,
    pub is_deleting: bool,
    pub is_protected: bool,
    pub is_scale_down_disabled: bool,
    pub delays_deletion: bool,
    pub is_cordoned_for_drain: bool,
    /// The disruption command that is stored on it.
    pub command: Option<Box<str>>,
    /// `namespace/name` of its Machine, as Cluster API notes it.
    pub machine: Option<Name>,
    /// Whether the cordon is ours.
    pub is_held_by_cordon: bool,
    /// It has pools of devices, and all are whole.
    pub has_devices: bool,
    /// And some are of a driver for GPUs or the like.
    pub has_accelerator_devices: bool,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub parsed_taints: Vec<Taint>,
}

/// The annotations are under Cluster API's group, which an installation may rename.
fn machine_of(metadata: &ObjectMeta) -> Option<Name> {
    let mut all = metadata.annotations.iter().flatten();
    let (group, namespace) = all.find_map(|(key, value)| Some((key.strip_suffix("/cluster-namespace")?, value)))?;
    Some(format!("{namespace}/{}", annotation(metadata, &format!("{group}/machine"))?).into())
}

/// The labels for which a plan, which takes a deprecated name and its successor as one, reads a value that the
/// scheduler does not find.
fn aliased_labels(written: &BTreeMap<String, String>) -> Box<[&'static str]> {
    let each = keys::DEPRECATED.into_iter().filter_map(|(old, new)| match (written.get(old), written.get(new)) {
        (Some(_), None) => Some(new),
        (old_value, new_value) => (old_value != new_value).then_some(old),
    });
    each.collect()
}

impl NodeRecord {
    pub fn new(node: &objects::Node) -> Result<Self, FieldError> {
        let objects::Node { metadata, spec, status } = node;
        let capacity = resources("status.capacity", &status.capacity)?;
        let allocatable = resources("status.allocatable", &status.allocatable)?;
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        Ok(Self {
            name: name_of(metadata),
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            provider: annotation(metadata, marks::PROVIDER).unwrap_or_default().into(),
            provider_id: spec.provider_id.clone(),
            labels: metadata.labels.as_ref().map(node_labels).unwrap_or_default(),
            aliased_labels: metadata.labels.as_ref().map(aliased_labels).unwrap_or_default(),
            taints: spec.taints.clone(),
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            is_cordoned: spec.unschedulable,
            is_ready: ready.map(|condition| condition.status == "True"),
            unready_since: ready.filter(|c| c.status != "True").and_then(|c| Some(c.last_transition_time.as_ref()?.0)),
            failed_conditions: node
                .status
                .conditions
                .iter()
                .filter(|found| found.status == "False" && found.r#type != "Ready" && found.r#type.ends_with("Ready"))
                .filter_map(|found| Some((found.r#type.as_str().into(), found.last_transition_time.as_ref()?.0)))
                .collect(),
            is_protected: annotation(metadata, marks::DO_NOT_DISRUPT) == Some("true"),
            is_scale_down_disabled: annotation(metadata, marks::SCALE_DOWN_DISABLED) == Some("true"),
            delays_deletion: metadata
                .annotations
                .iter()
                .flatten()
                .any(|(key, _)| key.starts_with(marks::DELAY_DELETION_PREFIX)),
            is_cordoned_for_drain: annotation(metadata, marks::DRAINING).is_some(),
            command: annotation(metadata, marks::COMMAND).map(Into::into),
            machine: machine_of(metadata),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_held_by_cordon: annotation(metadata, marks::HOLD) == Some(marks::HELD_BY_CORDON),
            has_devices: false,
            has_accelerator_devices: false,
            allocatable: if allocatable.is_empty() { capacity.clone() } else { allocatable.clone() },
            capacity: if capacity.is_empty() { allocatable } else { capacity },
            parsed_taints: taints("spec.taints", &spec.taints)?,
        })
    }

    pub fn pool(&self) -> Option<&Name> {
        self.labels.get(keys::NODE_POOL)
    }

    pub fn is_control_plane(&self) -> bool {
        self.labels.get("node-role.kubernetes.io/control-plane").is_some()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it has the taint that either autoscaler puts on a node before draining it.
    pub fn has_removal_taint(&self) -> bool {
        self.has_taint(marks::DISRUPTED) || self.has_taint(marks::TO_BE_DELETED)
    }

    pub fn is_held(&self) -> bool {
        self.is_held_by_cordon || self.has_taint(marks::HOLD)
    }

    pub fn is_initialized(&self) -> bool {
        self.labels.get(keys::INITIALIZED).is_some_and(|value| value == "true")
    }

    pub fn ephemeral_taint(&self) -> Option<&Taint> {
        self.parsed_taints.iter().find(|taint| marks::is_ephemeral(taint))
    }
}

#[derive(Clone, Debug)]
pub struct ClaimRecord {
    pub name: Name,
    /// Without its requirements once it is launched, or its labels once it has started: they are most of its size.
    pub object: NodeClaim,
    /// The labels and sizes of its machine, or of the one that it is expected to get.
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub(super) attach_limits: Resources,
    pub(super) taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// It has been starting for so long that its node is taken as it is.
    pub(super) is_overdue: bool,
    /// A move of this process is about to remove it.
    pub is_chosen: bool,
    /// The UIDs of the pods of its move, if any other pod undoes that move.
    pub moving_pods: Option<Arc<[Name]>>,
}

impl ClaimRecord {
    pub fn provider_id(&self) -> Option<&str> {
        self.object.status.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
    }

    pub fn pool(&self) -> Option<&Name> {
        self.labels.get(keys::NODE_POOL)
    }

    pub fn conditions(&self) -> Option<&Conditions> {
        self.object.status.as_ref().map(|status| &status.conditions)
    }

    pub fn has_reached(&self, condition: &str) -> bool {
        self.conditions().is_some_and(|conditions| conditions.is_true(condition))
    }

    pub fn is_deleting(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        let created = self.object.metadata.creation_timestamp.as_ref();
        created.and_then(|time| now.duration_since(time.0).try_into().ok()).unwrap_or_default()
    }

    /// The time since its launch was recorded.
    pub fn machine_age(&self, now: Timestamp) -> Duration {
        let launched = self.conditions().and_then(|conditions| conditions.true_since("Launched"));
        launched.map_or(self.age(now), |time| now.duration_since(time).try_into().unwrap_or_default())
    }

    /// The age at which it expires.
    pub fn lifetime(&self) -> Option<Duration> {
        duration_or_never("", self.object.spec.expire_after.as_deref(), "Never").ok().flatten()
    }

    pub fn grace_period(&self) -> Option<Duration> {
        duration_or_never("", self.object.spec.termination_grace_period.as_deref(), "Never").ok().flatten()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        annotation(&self.object.metadata, key)
    }

    fn expect(&mut self, choice: &Choice) {
        self.labels = choice.labels(&self.object);
        self.capacity = choice.kind.capacity.clone();
        self.allocatable = choice.kind.allocatable.clone();
        self.attach_limits = choice.kind.attach_limits.clone();
    }
}

/// Our own writes are stored at once, so the watch may bring an older version afterwards.
pub(super) fn is_stale(new: &ObjectMeta, uid: &str, version: &str) -> bool {
    let numbers = new.resource_version.as_ref().and_then(|new| new.parse::<u64>().ok()).zip(version.parse().ok());
    !uid.is_empty() && new.uid.as_deref() == Some(uid) && numbers.is_some_and(|(new, known)| new < known)
}

impl ClusterState {
    pub(super) fn store_node(&mut self, node: &objects::Node) -> Result<(), FieldError> {
        let record = NodeRecord::new(node)?;
        if self.nodes.get(&record.name).is_some_and(|known| is_stale(&node.metadata, &known.uid, &known.version)) {
            return Ok(());
        }
        let name = record.name.clone();
        self.forget_node(&name);
        if !record.provider_id.is_empty() {
            let sharing = self.nodes_by_provider_id.entry(record.provider_id.clone()).or_default();
            sharing.push(name.clone());
            sharing.sort();
        }
        self.nodes.insert(name.clone(), record);
        self.note_devices_of(&name);
        self.learn_zone_keys(&name);
        Ok(())
    }

    pub(super) fn forget_node(&mut self, name: &str) {
        self.hosts.take();
        self.static_pods.take();
        self.touch_node(name);
        let Some(old) = self.nodes.remove(name) else { return };
        if let Some(sharing) = self.nodes_by_provider_id.get_mut(&old.provider_id) {
            sharing.retain(|other| other != name);
            if sharing.is_empty() {
                self.nodes_by_provider_id.remove(&old.provider_id);
            }
        }
    }

    pub(super) fn store_claim(&mut self, claim: &NodeClaim) -> Result<(), FieldError> {
        let name = name_of(&claim.metadata);
        let known = self.claims.get(&name).filter(|known| known.object.metadata.uid == claim.metadata.uid);
        let version = known.and_then(|known| known.object.metadata.resource_version.as_deref());
        if is_stale(&claim.metadata, claim.metadata.uid.as_deref().unwrap_or_default(), version.unwrap_or_default()) {
            return Ok(());
        }
        let status = claim.status.clone().unwrap_or_default();
        let mut record = ClaimRecord {
            name: name.clone(),
            object: claim.clone(),
            labels: claim.metadata.labels.as_ref().map(node_labels).unwrap_or_default(),
            capacity: resources("status.capacity", &status.capacity)?,
            allocatable: resources("status.allocatable", &status.allocatable)?,
            attach_limits: Resources::default(),
            taints: taints("spec.taints", &claim.spec.taints)?,
            startup_taints: taints("spec.startupTaints", &claim.spec.startup_taints)?,
            is_overdue: known.is_some_and(|known| known.is_overdue),
            is_chosen: known.is_some_and(|known| known.is_chosen),
            moving_pods: known.and_then(|known| known.moving_pods.clone()),
        };
        record.object.metadata.managed_fields = None;
        if claim.metadata.uid.is_some()
            && ["Registered", "Initialized"].iter().all(|condition| record.has_reached(condition))
        {
            record.object.metadata.labels = None;
        }
        if record.provider_id().is_some() {
            record.object.spec.requirements = Vec::new();
            let kind =
                self.market.class_catalog(&claim.spec.node_class_ref).offer_of(&record.labels).map(|(kind, _)| kind);
            record.attach_limits = kind.map(|kind| kind.attach_limits.clone()).unwrap_or_default();
        } else if let Some(known) = known.filter(|_| claim.metadata.uid.is_some()) {
            record = ClaimRecord { object: record.object, ..known.clone() };
        } else if let Some(choice) =
            choices(claim, &self.catalog_for(claim, record.labels.text(keys::NODE_POOL)))?.first()
        {
            record.expect(choice);
        }
        self.put_claim(record);
        Ok(())
    }

    pub(super) fn put_claim(&mut self, record: ClaimRecord) {
        self.forget_claim(&record.name);
        if let Some(id) = record.provider_id() {
            self.claim_by_provider_id.insert(id.into(), record.name.clone());
        }
        if record.annotation(marks::INTERRUPTED).is_some() {
            self.serving.interrupted.insert(record.name.clone());
        }
        self.claims.insert(record.name.clone(), record);
    }

    pub fn forget_claim(&mut self, name: &Name) {
        self.hosts.take();
        self.built.remove(&Host::Claim(name.clone()));
        self.serving.interrupted.remove(name);
        if let Some(id) = self.claims.remove(name).as_ref().and_then(ClaimRecord::provider_id) {
            self.claim_by_provider_id.remove(id);
        }
    }

    /// Counts a claim as this machine from now on, ahead of its launch.
    pub fn expect_machine(&mut self, claim: &Name, choice: &Choice) {
        self.edit_claim(claim, |record| record.expect(choice));
    }

    /// For the unlaunched claims that were stored before their class had a catalog.
    pub(super) fn expect_unsized_claims(&mut self) {
        let is_unsized = |claim: &&ClaimRecord| claim.provider_id().is_none() && claim.allocatable.is_empty();
        for claim in self.claims.values().filter(is_unsized).cloned().collect::<Vec<_>>() {
            let catalog = self.catalog_for(&claim.object, claim.labels.text(keys::NODE_POOL));
            // The launch reports requirements that cannot be read.
            if let Some(choice) = choices(&claim.object, &catalog).unwrap_or_default().first() {
                self.expect_machine(&claim.name, choice);
            }
        }
    }

    /// Stops counting on a claim's node to finish starting.
    pub fn give_up_waiting(&mut self, claim: &Name) {
        self.edit_claim(claim, |record| record.is_overdue = true);
    }

    /// Makes the machine count as departing before anything is written, or takes that back.
    pub fn choose(&mut self, claim: &Name, is_chosen: bool) {
        self.edit_claim(claim, |record| (record.is_chosen, record.moving_pods) = (is_chosen, None));
    }

    /// Until the claim is deleted, no pod on its node but these needs another place.
    pub fn limit_move(&mut self, claim: &Name, pods: Arc<[Name]>) {
        self.edit_claim(claim, |record| record.moving_pods = Some(pods));
    }

    /// For a machine that stays after all. Its node counts as departing until the taint is off, but its pods need no
    /// other place.
    pub fn cancel_move(&mut self, claim: &Name) {
        self.edit_claim(claim, |record| (record.is_chosen, record.moving_pods) = (false, Some(Arc::default())));
    }

    fn edit_claim(&mut self, name: &Name, edit: impl FnOnce(&mut ClaimRecord)) {
        self.hosts.take();
        self.built.remove(&Host::Claim(name.clone()));
        if let Some(record) = self.claims.get_mut(name) {
            edit(record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_aliased_where_the_node_lacks_it_or_disagrees_with_itself() {
        const OLD: &str = "beta.kubernetes.io/arch";
        let aliased = |labels: &[(&str, &str)]| {
            aliased_labels(&labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()).to_vec()
        };
        assert_eq!(aliased(&[(keys::ARCH, "arm64")]), [OLD]);
        assert_eq!(aliased(&[(OLD, "arm64")]), [keys::ARCH]);
        assert_eq!(aliased(&[(OLD, "amd64"), (keys::ARCH, "arm64")]), [OLD]);
        assert!(aliased(&[(OLD, "arm64"), (keys::ARCH, "arm64")]).is_empty() && aliased(&[]).is_empty());
    }
}
