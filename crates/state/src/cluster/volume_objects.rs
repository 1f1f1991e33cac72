//! What is kept of claims, volumes, classes and drivers.

use itertools::Itertools;
use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::{
    ClaimSpec, CsiDriver, NodeSelector, PersistentVolume, PersistentVolumeClaim, StorageClass, annotation,
};
use tonnage_model::{Labels, Name, Operator, Requirement, Selector, keys};

use crate::cluster::Key;
use crate::convert::{label_selector, node_terms, resources};

const EBS: &str = "ebs.csi.aws.com";
const AZURE_DISK: &str = "disk.csi.azure.com";
const GCE_DISK: &str = "pd.csi.storage.gke.io";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const OLD_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

pub(super) fn in_tree_driver(present: [bool; 3]) -> Option<&'static str> {
    [EBS, AZURE_DISK, GCE_DISK].into_iter().zip(present).find_map(|(driver, present)| present.then_some(driver))
}

/// What a volume means for the nodes of its pods.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Disk {
    pub driver: Option<Name>,
    /// In each list, one term must hold.
    pub topology: Vec<Vec<Selector>>,
}

impl Disk {
    fn new(driver: Option<Name>, mut topology: Vec<Vec<Selector>>) -> Self {
        topology.retain(|terms| !terms.is_empty());
        Self { driver, topology }
    }
}

/// What a claim asks of its volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// `None` takes the default class.
    pub(super) class: Option<Name>,
    pub(super) bytes: i64,
    pub(super) access_modes: Vec<Name>,
    is_block: bool,
    pub(super) selector: Option<Selector>,
}

impl Request {
    pub(super) fn of(spec: &ClaimSpec) -> Result<Self, FieldError> {
        Ok(Self {
            class: spec.storage_class_name.clone(),
            bytes: resources("spec.resources.requests", &spec.resources.requests)?.get("storage"),
            access_modes: spec.access_modes.clone(),
            is_block: spec.volume_mode == "Block",
            selector: spec.selector.as_ref().map(label_selector).transpose().under("spec.selector")?,
        })
    }
}

#[derive(PartialEq)]
pub(super) struct Volume {
    pub(super) disk: Disk,
    /// As its node affinity writes them.
    pub(super) node_label_keys: Vec<Name>,
    pub(super) class: Name,
    pub(super) bytes: i64,
    pub(super) access_modes: Vec<Name>,
    is_block: bool,
    labels: Labels,
    /// The claim that it is bound to, or kept for.
    pub(super) claim: Option<Key>,
    pub(super) is_available: bool,
    /// It is a folder of whichever node its pod runs on, so a pod that moves finds it empty.
    pub(super) is_host_folder: bool,
}

impl Volume {
    pub fn of(PersistentVolume { metadata, spec, status }: &PersistentVolume) -> Result<Self, FieldError> {
        let required = spec.node_affinity.required.as_ref();
        let mut topology = vec![node_terms(required).under("spec.nodeAffinity.required")?];
        for (key, value) in metadata.labels.iter().flatten() {
            if [keys::ZONE, keys::REGION].contains(&keys::stable(key)) {
                let operator = Operator::In(value.split("__").map(Name::from).collect());
                topology.push(vec![Selector(vec![Requirement { key: keys::stable(key).into(), operator }])]);
            }
        }
        let disks = [&spec.aws_elastic_block_store, &spec.azure_disk, &spec.gce_persistent_disk];
        let in_tree = in_tree_driver(disks.map(Option::is_some)).map(Name::from);
        let is_available = matches!(status.phase.as_str(), "" | "Available") && metadata.deletion_timestamp.is_none();
        Ok(Self {
            disk: Disk::new(spec.csi.as_ref().map(|csi| csi.driver.clone()).or(in_tree), topology),
            node_label_keys: required.into_iter().flat_map(NodeSelector::label_keys).unique().cloned().collect(),
            class: annotation(metadata, OLD_CLASS).map_or_else(|| spec.storage_class_name.clone(), Name::from),
            bytes: resources("spec.capacity", &spec.capacity)?.get("storage"),
            access_modes: spec.access_modes.clone(),
            is_block: spec.volume_mode == "Block",
            labels: metadata.labels.iter().flatten().filter(|_| is_available).collect(),
            claim: (spec.claim_ref.as_ref())
                .map(|reference| Key { namespace: reference.namespace.clone(), name: reference.name.clone() }),
            is_available,
            is_host_folder: spec.host_path.is_some() && required.is_none(),
        })
    }

    /// Whether a claim of its class could bind to it.
    pub(super) fn serves(&self, request: &Request) -> bool {
        self.bytes >= request.bytes
            && self.is_block == request.is_block
            && request.access_modes.iter().all(|mode| self.access_modes.contains(mode))
            && request.selector.as_ref().is_none_or(|selector| selector.matches(&self.labels))
    }
}

#[derive(PartialEq)]
pub(super) struct Class {
    /// What it provisions, if anything.
    pub(super) disk: Option<Disk>,
    pub(super) waits_for_pod: bool,
    /// Set for a default class. The newest of those wins.
    pub(super) default_since: Option<jiff::Timestamp>,
}

impl Class {
    pub fn of(class: &StorageClass) -> Self {
        let driver = match class.provisioner.as_str() {
            "kubernetes.io/aws-ebs" => EBS,
            "kubernetes.io/azure-disk" => AZURE_DISK,
            "kubernetes.io/gce-pd" => GCE_DISK,
            other => other,
        };
        let terms = class.allowed_topologies.iter().map(|term| {
            let each = term.match_label_expressions.iter();
            let one_of = each
                .map(|e| Requirement { key: keys::stable(&e.key).into(), operator: Operator::In(e.values.clone()) });
            Selector(one_of.collect())
        });
        let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        let is_default = marks.iter().any(|key| annotation(&class.metadata, key) == Some("true"));
        let created = class.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        Self {
            disk: (driver != NO_PROVISIONER).then(|| Disk::new(Some(driver.into()), vec![terms.collect()])),
            waits_for_pod: class.volume_binding_mode == "WaitForFirstConsumer",
            default_since: is_default.then_some(created),
        }
    }
}

#[derive(PartialEq)]
pub struct Claim {
    pub(super) request: Request,
    pub(super) volume: Name,
    /// Where the scheduler has asked for the volume to be made, until it has been.
    pub(super) selected_node: Option<Name>,
    /// Why no pod can use it.
    pub(super) fault: Option<&'static str>,
    pub(super) is_bound: bool,
    /// False for one in a manifest that no cluster has seen yet.
    pub(super) is_applied: bool,
}

impl Claim {
    pub(super) fn of(claim: &PersistentVolumeClaim) -> Result<Self, FieldError> {
        let PersistentVolumeClaim { metadata, spec, status } = claim;
        let mut request = Request::of(spec)?;
        request.class = annotation(metadata, OLD_CLASS).map(Name::from).or(request.class);
        let selected_node = annotation(metadata, "volume.kubernetes.io/selected-node");
        let deleted = metadata.deletion_timestamp.as_ref().map(|_| "is being deleted");
        Ok(Self {
            request,
            volume: spec.volume_name.clone(),
            selected_node: selected_node.filter(|_| spec.volume_name.is_empty()).map(Name::from),
            fault: deleted.or((status.phase == "Lost").then_some("has lost its volume")),
            is_bound: status.phase == "Bound",
            is_applied: metadata.uid.is_some() || !status.phase.is_empty(),
        })
    }
}

#[derive(PartialEq)]
pub(super) struct Driver {
    pub(super) publishes_capacity: bool,
    pub(super) attaches: bool,
}

impl Driver {
    pub fn of(CsiDriver { spec, .. }: &CsiDriver) -> Self {
        Self { publishes_capacity: spec.storage_capacity, attaches: spec.attach_required != Some(false) }
    }
}
