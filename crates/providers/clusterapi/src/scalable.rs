//! One MachineDeployment, MachineSet or MachinePool, with its Machines.

use itertools::Itertools;
use serde_json::Value;
use tonnage_model::Name;
use tonnage_provider::groups::{Group, Instance, PRICE_TAG, Size, State, bounds, stated_price};

use crate::failure::failure;
use crate::objects::{Object, text};

pub const KINDS: [&str; 3] = ["MachineDeployment", "MachineSet", "MachinePool"];
/// The infrastructure of those MachinePools that remove a marked Machine first. Any other lets its cloud choose.
const HONOUR_DELETE_MARK: [&str; 3] = ["AzureMachinePool", "DockerMachinePool", "DevMachinePool"];
/// With any value but `false`, a MachinePool's replicas follow its cloud's, and writing them does nothing.
const MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";

/// Why a group cannot be scaled.
#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error("it is gone")]
    Gone,
    #[error("it is no longer scaled")]
    NotScaled,
    #[error("{MANAGED_BY} says that {0:?} sets its replicas")]
    ManagedElsewhere(String),
    #[error("{0}")]
    Bounds(#[source] tonnage_provider::groups::SettingError),
    #[error("spec.replicas is not set")]
    NoReplicas,
}

/// The objects of one namespace, or of all.
#[derive(Default)]
pub struct Objects {
    /// For each of [`KINDS`].
    pub scalables: [Vec<Object>; 3],
    pub machines: Vec<Object>,
}

pub struct Scalable<'o> {
    pub kind: &'static str,
    pub object: &'o Object,
    pub machines: Vec<&'o Object>,
    /// How many MachineSets have replicas or Machines.
    revisions: usize,
    api_group: &'o str,
}

/// Instances of different scale sets end in the same numbers.
pub fn machine_key(provider_id: &str) -> Name {
    let id = provider_id.to_lowercase();
    if id.starts_with("azure://") && id.contains("/virtualmachinescalesets/") {
        return id.into();
    }
    provider_id.rsplit('/').next().unwrap_or_default().into()
}

/// It stays the same while the Machine gets a provider ID.
pub fn id_of(machine: &Object) -> Name {
    format!("{}/{}", machine.namespace(), machine.name()).into()
}

impl Objects {
    pub fn scalables<'o>(&'o self, api_group: &'o str) -> Vec<Scalable<'o>> {
        let owner_of = |machine: &'o Object| {
            let pool = machine.owner("MachinePool").or(machine.label(&format!("{api_group}/pool-name")));
            let set = machine.owner("MachineSet").map(|name| ("MachineSet", name));
            (machine.namespace(), set.or(pool.map(|name| ("MachinePool", name))).unwrap_or_default())
        };
        let by_owner = self.machines.iter().into_group_map_by(|machine| owner_of(machine));
        let machines_of = |kind, owner: &'o Object| {
            by_owner.get(&(owner.namespace(), (kind, owner.name()))).cloned().unwrap_or_default()
        };
        let all =
            KINDS.into_iter().zip(&self.scalables).flat_map(|(kind, all)| all.iter().map(move |object| (kind, object)));
        let scalables = all.filter(|(_, object)| object.owner(KINDS[0]).is_none()).map(|(kind, object)| {
            let is_child = |set: &&Object| {
                kind == KINDS[0] && set.namespace() == object.namespace() && set.owner(kind) == Some(object.name())
            };
            let sets =
                self.scalables[1].iter().filter(is_child).map(|set| (set, machines_of(KINDS[1], set))).collect_vec();
            let is_active =
                |(set, machines): &&(&Object, Vec<&Object>)| set.replicas() > Some(0) || !machines.is_empty();
            let revisions = sets.iter().filter(is_active).count();
            let machines =
                sets.into_iter().flat_map(|(_, machines)| machines).chain(machines_of(kind, object)).collect();
            Scalable { kind, object, machines, revisions, api_group }
        });
        scalables.collect()
    }
}

impl<'o> Scalable<'o> {
    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.kind, self.object.namespace(), self.object.name())
    }

    pub fn delete_mark(&self) -> String {
        format!("{}/delete-machine", self.api_group)
    }

    /// `None` if it is not for an autoscaler to scale.
    pub fn bounds(&self) -> Result<Option<(u32, u32)>, GroupError> {
        let [min, max] =
            ["min", "max"].map(|end| format!("{}/cluster-api-autoscaler-node-group-{end}-size", self.api_group));
        let stated = |key: &str| self.object.annotation(key).unwrap_or("0");
        if stated(&max) == "0"
            || self.object.annotation("cluster.x-k8s.io/paused").is_some()
            || self.object.is_deleting()
        {
            return Ok(None);
        }
        let manager =
            self.object.annotation(MANAGED_BY).filter(|manager| *manager != "false" && self.kind == "MachinePool");
        if let Some(manager) = manager {
            return Err(GroupError::ManagedElsewhere(manager.into()));
        }
        bounds((&min, stated(&min)), (&max, stated(&max))).map(Some).map_err(GroupError::Bounds)
    }

    fn not_deleting(&self) -> impl Iterator<Item = &'o Object> {
        self.machines.iter().copied().filter(|machine| !machine.is_deleting())
    }

    /// The Machines that would go first.
    pub fn marked(&self) -> Vec<&'o Object> {
        self.not_deleting().filter(|machine| machine.annotation(&self.delete_mark()).is_some()).collect()
    }

    /// Whether the replicas have been lowered for every marked Machine.
    pub fn are_marks_due(&self) -> bool {
        self.not_deleting().count() >= self.object.replicas().unwrap_or(0) as usize + self.marked().len()
    }

    /// Why a lower count could take a node that was not drained, whatever is marked.
    fn ignores_delete_mark(&self) -> Option<String> {
        let infrastructure = text(&self.object.spec["template"]["spec"]["infrastructureRef"]["kind"]);
        (self.kind == "MachinePool" && !HONOUR_DELETE_MARK.contains(&infrastructure))
            .then(|| format!("its {infrastructure} is not known to honour {}", self.delete_mark()))
    }

    /// Those of a MachinePool's instances.
    pub fn provider_ids(&self) -> &[Value] {
        self.object.spec["providerIDList"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn keeps_machines(&self) -> Option<String> {
        match self.kind {
            _ if self.revisions > 1 => Some("it is being rolled out".into()),
            "MachinePool" if self.machines.is_empty() => Some("it has no Machines, so no one node can be named".into()),
            _ => self.ignores_delete_mark(),
        }
    }

    pub fn size(&self) -> Result<Size, GroupError> {
        let target = self.object.replicas().ok_or(GroupError::NoReplicas)?;
        let (mark, are_marks_due) = (self.delete_mark(), self.are_marks_due());
        let of_machine = |machine: &&Object| {
            let node = text(&machine.status["nodeRef"]["name"]);
            let state = match failure(&machine.status, jiff::Timestamp::now()) {
                _ if machine.is_deleting() || (are_marks_due && machine.annotation(&mark).is_some()) => State::Deleting,
                _ if !node.is_empty() => State::Running,
                Some(failure) => State::Failed(failure),
                None => State::Creating,
            };
            let key = Some(machine_key(text(&machine.spec["providerID"]))).filter(|key| !key.is_empty());
            Instance {
                id: id_of(machine),
                key,
                node: Some(Name::from(node)).filter(|node| !node.is_empty()),
                host_name: None,
                // Cluster API replaces such machines itself.
                is_outdated: false,
                state,
            }
        };
        let listed = self.provider_ids().iter().filter(|_| self.machines.is_empty());
        let listed = listed.map(|id| Instance::new(machine_key(text(id)), State::Running));
        Ok(Size { target, instances: self.machines.iter().map(of_machine).chain(listed).collect() })
    }

    /// Without its template.
    pub fn group(&self, (min, max): (u32, u32), faults: &mut Vec<String>) -> Group {
        let mut group = Group {
            keeps_machines: self.keeps_machines(),
            ..Group::new(&self.id(), min, max, self.size().map_err(tonnage_provider::groups::UnknownSize::unreadable))
        };
        if let Some(cause) = self.ignores_delete_mark() {
            faults.push(format!("it is never shrunk: {cause}"));
        }
        let prefix = format!("{}/autoscaling-options-", self.api_group);
        for (key, value) in self.object.metadata.annotations.iter().flatten() {
            let outcome = match key.strip_prefix(&prefix) {
                Some(option) => group.overrides.set(option, value),
                None if key == PRICE_TAG => stated_price(value).map(|price| group.price = Some(price)),
                None => Ok(()),
            };
            if let Err(cause) = outcome {
                faults.push(format!("the annotation {key}: {cause}"));
            }
        }
        let domains = self.object.spec["failureDomains"].as_array().into_iter().flatten();
        group.zones = domains.map(|zone| text(zone).into()).collect_vec();
        // A failure domain need not be named as its zone is, so one alone says nothing.
        if group.zones.len() == 1 {
            group.zones.clear();
        }
        group
    }
}
