//! A workload of the manifests, and the owner of pods that is made of it.

use std::rc::Rc;

use serde_json::{Value, json};
use tonnage_api::field::{FieldError, Under};
use tonnage_api::marks::RIGHTSIZE;
use tonnage_api::objects::{LabelSelector, WorkloadSpec};
use tonnage_state::{Key, PodResources, convert};

use crate::store::{Count, Owner, OwnerId, OwnerKind, OwnerStatus, Store, Strategy, key_of};

/// The DaemonSet controller adds a toleration of each, as key and effect.
const DAEMON_TOLERATIONS: [(&str, &str); 3] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

#[derive(Clone)]
pub struct Workload {
    pub kind: OwnerKind,
    pub key: Key,
    /// Without its template.
    spec: Value,
    template: Value,
    /// Whether it had volume claims, which are not simulated.
    pub had_claims: bool,
}

impl Workload {
    pub fn new(kind: OwnerKind, mut object: Value) -> Self {
        let key = key_of(&object);
        let switch =
            ["labels", "annotations"].into_iter().find_map(|field| object["metadata"][field].get(RIGHTSIZE).cloned());
        let (mut spec, mut written) = match kind {
            OwnerKind::Pod => (json!({}), object),
            _ => {
                let written = object["spec"].as_object_mut().and_then(|spec| spec.remove("template"));
                (object["spec"].take(), written.unwrap_or_else(|| json!({})))
            }
        };
        let mut template = json!({"metadata": {}, "spec": written["spec"].take()});
        for field in ["labels", "annotations"] {
            if let Some(values) = written["metadata"].get(field) {
                template["metadata"][field] = values.clone();
            }
        }
        // A simulated controller has no labels of its own.
        if let Some(switch) = switch {
            template["metadata"]["annotations"][RIGHTSIZE] = switch;
        }
        let claim_templates = spec.as_object_mut().and_then(|spec| spec.remove("volumeClaimTemplates"));
        let mut had_claims = claim_templates.is_some();
        if let Some(pod) = template["spec"].as_object_mut() {
            // No node of the manifests is simulated.
            pod.remove("nodeName");
            if let Some(volumes) = pod.get_mut("volumes").and_then(Value::as_array_mut) {
                let before = volumes.len();
                volumes.retain(|volume| volume["persistentVolumeClaim"].is_null() && volume["ephemeral"].is_null());
                had_claims |= volumes.len() < before;
            }
            if kind == OwnerKind::DaemonSet
                && let Some(tolerations) = pod.entry("tolerations").or_insert(json!([])).as_array_mut()
            {
                tolerations.extend(
                    DAEMON_TOLERATIONS.map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect})),
                );
            }
        }
        // With its claim, a second pod might not be able to run beside the first.
        if had_claims {
            template["metadata"]["annotations"][tonnage_api::marks::SURGE] = "false".into();
        }
        Self { kind, key, spec, template, had_claims }
    }

    /// `Kind/namespace/name`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.kind, self.key)
    }

    /// As its template states them.
    pub fn resources(&self) -> PodResources {
        PodResources::of(&serde_json::from_value(self.template["spec"].clone()).unwrap_or_default())
    }

    pub fn service_account(&self) -> &str {
        self.template["spec"]["serviceAccountName"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
    }

    /// At its own replicas.
    pub fn owner(&self, store: &mut Store) -> Result<Owner, FieldError> {
        let spec: WorkloadSpec =
            serde_path_to_error::deserialize(&self.spec).map_err(FieldError::from).under("spec")?;
        let replicas = match self.kind {
            OwnerKind::Job if spec.suspend => 0,
            OwnerKind::Job => spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(i64::MAX)),
            OwnerKind::DaemonSet => 0,
            _ => spec.replicas.unwrap_or(1),
        };
        let id = OwnerId(store.log.next_version());
        Ok(Owner {
            id,
            kind: self.kind,
            key: self.key.clone(),
            workload: id,
            deployment: None,
            replica_sets: Vec::new(),
            created: store.log.now,
            replicas: replicas.try_into().map_err(|_| FieldError::new("spec.replicas", "it is not a count"))?,
            template: store
                .templates
                .make(self.kind.into(), &self.key.namespace, self.template.clone())
                .under("spec.template")?,
            selector: self.spread_selector().under("spec.selector")?.map(Rc::new),
            revision: 1,
            strategy: self.strategy()?,
            run_time: None,
            status: OwnerStatus::default(),
            spec: Rc::new(spec),
        })
    }

    /// The scheduler's default spread does not apply to the pods of Jobs and DaemonSets.
    fn spread_selector(&self) -> Result<Option<tonnage_model::Selector>, FieldError> {
        if !matches!(self.kind, OwnerKind::Deployment | OwnerKind::ReplicaSet | OwnerKind::StatefulSet) {
            return Ok(None);
        }
        let of_template = || json!({"matchLabels": self.template["metadata"].get("labels").unwrap_or(&json!({}))});
        let written = self.spec.get("selector").cloned().unwrap_or_else(of_template);
        let selector: LabelSelector = serde_path_to_error::deserialize(written).map_err(FieldError::from)?;
        convert::label_selector(&selector).map(Some)
    }

    fn strategy(&self) -> Result<Strategy, FieldError> {
        let strategy = &self.spec[if self.kind == OwnerKind::Deployment { "strategy" } else { "updateStrategy" }];
        let count = |field: &str| {
            let written = &strategy["rollingUpdate"][field];
            let text = written.as_str().map_or_else(|| written.to_string(), String::from);
            let count = if written.is_null() { Some(Count::Percent(25)) } else { Count::parse(&text) };
            let cause = format!("{text:?} is neither a count nor a percentage");
            count.ok_or_else(|| FieldError::new(field, cause)).under("spec.strategy.rollingUpdate")
        };
        Ok(match strategy["type"].as_str() {
            Some("Recreate") => Strategy::Recreate,
            Some("OnDelete") => Strategy::OnDelete,
            None | Some("RollingUpdate") => {
                Strategy::RollingUpdate { max_surge: count("maxSurge")?, max_unavailable: count("maxUnavailable")? }
            }
            Some(other) => {
                let cause = format!("{other:?} is not RollingUpdate, Recreate or OnDelete");
                return Err(FieldError::new("spec.strategy.type", cause));
            }
        })
    }
}
