//! Sorts the objects of the input by kind, and reports what is wrong with them.

mod kinds;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use itertools::Itertools;
use kube_core::{ObjectMeta, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonnage_api::crd::NodePool;
use tonnage_api::field::{FieldError, Step, ensure};
use tonnage_api::objects::*;
use tonnage_model::{Catalog, Name};
use tonnage_state::vertical::Gates;
use tonnage_state::{Blueprint, ClusterState, Key, Stored, convert};

use super::documents::Document;
use super::duplicates::{Duplicates, Sighting};
use super::fields::{self, Findings};
use super::schema::Schema;
use super::workloads::{Custom, Desired, Spec, Trigger, Workloads, built_in, other, scalers};
use super::{Input, limits, split};
use crate::InputError;

#[derive(Default)]
pub struct Loaded {
    pub cluster: ClusterState,
    /// How many objects of each kind play no part in a plan.
    pub skipped: BTreeMap<String, usize>,
    /// What was assumed or left out.
    pub notes: Vec<String>,
    /// Those of the notes that name an unknown field.
    pub ignored_fields: Vec<String>,
    /// By name, the workloads that run only now and then.
    pub scheduled: BTreeMap<Name, Trigger>,
    /// As they are written. Their provider reads them.
    pub ec2_classes: Vec<serde_json::Value>,
}

pub struct Manifests {
    catalog: Arc<Catalog>,
    loaded: Loaded,
    workloads: Workloads,
    /// Written by hand, so they wait for the LimitRanges and classes that may come later.
    unadmitted: BTreeMap<Key, Pod>,
    duplicates: Duplicates,
    /// By kind and name of field: the note on its first use, and how many more there are.
    unknown_fields: BTreeMap<(&'static str, String), (String, usize)>,
    errors: Vec<InputError>,
    objects_read: usize,
}

/// Its metadata is only checked once the kind is known to matter.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    name: Name,
    namespace: Value,
    uid: Value,
}

#[derive(Clone, Copy)]
struct Object<'o> {
    document: &'o Document<'o>,
    head: &'o Head,
    file: &'o Arc<str>,
    /// The one that its input was given.
    namespace: Option<&'o str>,
    /// Completes a `generateName`.
    number: usize,
}

impl Object<'_> {
    fn place(&self, metadata: &mut ObjectMeta) -> Result<(), FieldError> {
        let generated = metadata.generate_name.as_ref().map(|prefix| format!("{prefix}{}", self.number));
        metadata.name = metadata.name.take().filter(|name| !name.is_empty()).or(generated);
        metadata.namespace = self.namespace.map(Into::into).or(metadata.namespace.take());
        ensure(metadata.name.is_some(), "metadata.name", "it is missing")
    }

    fn parse<K: Resource + DeserializeOwned>(&self) -> Result<K, FieldError> {
        let mut object: K = self.document.parse()?;
        self.place(object.meta_mut())?;
        Ok(object)
    }

    fn parse_custom<S: DeserializeOwned + Default>(&self) -> Result<Custom<S>, FieldError> {
        let mut object: Custom<S> = self.document.parse()?;
        self.place(&mut object.metadata)?;
        Ok(Custom { api_version: self.head.api_version.clone(), kind: self.head.kind.clone(), ..object })
    }

    fn uid(&self) -> &str {
        self.head.metadata.uid.as_str().unwrap_or_default()
    }

    /// Such as `app.yaml:14: Pod web`.
    fn title(&self, line: usize) -> String {
        format!("{}:{line}: {} {}", self.file, self.head.kind, self.head.metadata.name)
    }
}

/// With its line, if that is not the line of its field.
type Fault = (FieldError, Option<usize>);

impl Manifests {
    pub fn new(catalog: Arc<Catalog>, now: jiff::Timestamp) -> Self {
        let mut cluster = ClusterState::new(catalog.clone(), now);
        cluster.storage.is_partial = true;
        cluster.follow_sizes(Gates::ALL, None);
        let loaded = Loaded { cluster, ..Loaded::default() };
        let (workloads, unadmitted, duplicates, unknown_fields, errors) = Default::default();
        Self { catalog, loaded, workloads, unadmitted, duplicates, unknown_fields, errors, objects_read: 0 }
    }

    pub fn with_default_spread(mut self, spread: tonnage_state::DefaultSpread) -> Self {
        self.loaded.cluster.defaults.spread = spread;
        self
    }

    /// Whether each workload that is scaled horizontally has its most replicas.
    pub fn at_max_replicas(mut self, is_at_max: bool) -> Self {
        self.workloads.is_at_max = is_at_max;
        self
    }

    /// A file that was only found in a folder may be something else, such as a chart's values.
    pub fn add_text(&mut self, file: &str, text: Result<String, InputError>, was_found: bool) {
        self.add_input(&Input { file: file.into(), namespace: None, was_found }, text);
    }

    pub fn add_input(&mut self, input: &Input, text: Result<String, InputError>) {
        let text = match text {
            _ if self.errors.len() >= limits::ERRORS => return,
            Ok(text) => text,
            Err(error) => return self.errors.push(error),
        };
        let (file, read_before) = (&input.file, self.objects_read);
        let result = split::documents_ahead(file, &text, |document| {
            if let Err((object, (error, line))) = self.add_document(document, input) {
                let line = line.unwrap_or_else(|| document.line_of(&error.path));
                self.errors.push(InputError::new(file, Some(line), format!("{object}{error}")));
            }
            if self.errors.len() < limits::ERRORS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if self.objects_read == read_before && !input.was_found {
            self.loaded.notes.push(format!("There is no object in {file}."));
        }
        if let Err(error) = result {
            self.errors.push(InputError::new(file, Some(error.line), error.cause));
        }
    }

    fn add_document(&mut self, document: &Document, input: &Input) -> Result<(), (String, Fault)> {
        let unnamed = |error| (String::new(), (error, None));
        let mut head: Head = if document.is_map() { document.parse().map_err(unnamed)? } else { Head::default() };
        if let Some((api_version, kind)) = document.implied.clone().filter(|_| head.kind.is_empty()) {
            head = Head { api_version, kind, ..head };
        }
        if input.was_found && head.kind.is_empty() && head.api_version.is_empty() {
            *self.loaded.skipped.entry("non-Kubernetes document".into()).or_default() += 1;
            return Ok(());
        }
        ensure(document.is_map(), "", "this is not a Kubernetes object, which is a map with a kind")
            .map_err(unnamed)?;
        ensure(!head.kind.is_empty(), "kind", "it is missing").map_err(unnamed)?;
        self.objects_read += 1;
        let (file, namespace) = (&input.file, input.namespace);
        let object = Object { document, head: &head, file, namespace, number: self.objects_read };
        let named = |fault| (format!("{}: ", format!("{} {}", head.kind, head.metadata.name).trim_end()), fault);
        self.add_object(object).map_err(named)
    }

    fn add_object(&mut self, mut object: Object) -> Result<(), Fault> {
        let (Object { document, head, .. }, at_field) = (object, |error| (error, None));
        let kind = kinds::find(&head.api_version, &head.kind);
        let schema = if let Ok(Some(kind)) = kind { kind.schema() } else { &Schema::Any };
        let findings = fields::inspect(document, schema).map_err(at_field)?;
        let repeated = match (&findings.repeated, &document.repeated) {
            (Some(error), _) => Some(error.clone()),
            (_, in_yaml) => in_yaml.as_ref().map(|(key, _)| FieldError::new("", fields::REPEATED).under_key(key)),
        };
        let refuse = |error: FieldError| {
            let line =
                document.repeated.as_ref().map_or_else(|| document.line_of_repeat(&error.path), |repeat| repeat.1);
            Err((error, Some(line)))
        };
        // Whatever the kind, a second `kind` or `items` hides objects.
        if let Some(error) = findings.repeated.clone().filter(|error| error.path.len() == 1) {
            return refuse(error);
        }
        let kind = kind.map_err(at_field)?;
        if kind.is_none() && !self.add_other(&object).map_err(at_field)? {
            return Ok(());
        }
        if let Some(error) = repeated {
            return refuse(error);
        }
        let is_namespaced = kind.is_none_or(|kind| kind.is_namespaced);
        let is_moved = object.namespace.is_some();
        if !is_namespaced {
            object.namespace = None;
        }
        if let Some(kind) = kind {
            self.check_fields(kind.name, &object, &findings).map_err(at_field)?;
            (kind.read)(self, &object).map_err(at_field)?;
            // Whoever dumps one of these dumps them all.
            if kind.name.ends_with("Class") && !object.uid().is_empty() {
                self.loaded.cluster.note_listed(kind.name);
            }
        }
        if head.metadata.name.is_empty() {
            return Ok(());
        }
        let written = head.metadata.namespace.as_str().filter(|namespace| !namespace.is_empty());
        let namespace = if is_namespaced { object.namespace.or(written).unwrap_or("default") } else { "" };
        let key = Key { namespace: namespace.into(), name: head.metadata.name.clone() };
        let (file, uid) = (object.file.clone(), object.uid().into());
        // Each release of a chart puts its own labels on what the releases share.
        let is_shared = match &*head.kind {
            // Its labels count, unless the input's objects go to another.
            "Namespace" => is_moved,
            "Node" | "NodeClaim" | "PersistentVolume" => false,
            _ => !is_namespaced,
        };
        let fingerprint = if is_shared { findings.content } else { findings.fingerprint };
        let sighting = Sighting { file, line: document.line, uid, fingerprint };
        self.duplicates.add(&head.kind, key, sighting).map_err(at_field)
    }

    /// An API server drops the fields that it does not know, so those of a dump belong to another version, unless
    /// the dump was edited.
    fn check_fields(&mut self, kind: &'static str, object: &Object, findings: &Findings) -> Result<(), FieldError> {
        let annotations = findings.annotations.iter().filter_map(|annotation| annotation.mistake(kind));
        // A Deployment copies its annotations to its ReplicaSets, so a dump would show the mistake twice.
        let annotations = annotations.filter(|_| kind != "ReplicaSet" || object.uid().is_empty());
        // Without a field that narrows it or ends it, a commitment would cover too much.
        let unknown =
            findings.unknown.iter().filter(|it| kind == "Commitment" && it.path[0] == Step::Key("spec".into()));
        let unknown = unknown.map(|it| FieldError { cause: "there is no such field".into(), ..it.clone() });
        let mistakes = findings.mistakes.iter().cloned().chain(annotations).chain(unknown).collect_vec();
        let doubts = match (object.uid().is_empty(), mistakes.first()) {
            (true, Some(mistake)) => return Err(mistake.clone()),
            (true, None) => &findings.unknown,
            (false, _) => &mistakes,
        };
        for doubt in doubts {
            let Some(Step::Key(name)) = doubt.path.last() else { continue };
            let id = (kind, if self.unknown_fields.len() < limits::ERRORS { name.clone() } else { String::new() });
            let first = || (format!("{}: {doubt}", object.title(object.document.line_of(&doubt.path))), 0);
            self.unknown_fields.entry(id).and_modify(|(_, more)| *more += 1).or_insert_with(first);
        }
        Ok(())
    }

    fn store<K: Resource + DeserializeOwned + Stored>(&mut self, object: &Object) -> Result<(), FieldError> {
        object.parse::<K>()?.store(&mut self.loaded.cluster)
    }

    fn add_ec2_class(&mut self, object: &Object) -> Result<(), FieldError> {
        let class: kube_core::DynamicObject = object.parse()?;
        self.loaded.ec2_classes.push(serde_json::json!(class));
        Ok(())
    }

    fn add_pool(&mut self, object: &Object) -> Result<(), FieldError> {
        let pool: NodePool = object.parse()?;
        convert::pool(&pool, self.catalog.clone())?;
        match convert::disruption(&pool) {
            // The CRD admits a few bad schedules. In a cluster they only keep the pool's nodes, so they do in its dump.
            Err(error) if !object.uid().is_empty() => {
                self.loaded.notes.push(format!("{}: {error}.", object.title(object.document.line_of(&error.path))));
            }
            checked => drop(checked?),
        }
        pool.store(&mut self.loaded.cluster)
    }

    fn add_commitment(&mut self, object: &Object) -> Result<(), FieldError> {
        let commitment = object.parse()?;
        convert::commitment(&commitment)?;
        commitment.store(&mut self.loaded.cluster)
    }

    fn add_pod(&mut self, object: &Object) -> Result<(), FieldError> {
        let pod: Pod = object.parse()?;
        pod.store(&mut self.loaded.cluster)?;
        self.workloads.add_pod(&pod.metadata);
        let key = Key::namespaced(&pod.metadata);
        if pod.metadata.uid.is_none() && pod.status.phase.is_empty() {
            self.unadmitted.insert(key, pod);
        } else {
            self.unadmitted.remove(&key);
        }
        Ok(())
    }

    fn add_built_in(&mut self, object: &Object) -> Result<(), FieldError> {
        let (kind, mut workload) = (&object.head.kind, object.document.parse::<Workload>()?);
        object.place(&mut workload.metadata)?;
        self.loaded.cluster.store_controller("", kind, &workload);
        self.workloads.add("", kind, &workload.metadata, built_in::desired(kind, &workload)?)
    }

    fn add_custom<S: Spec>(&mut self, object: &Object) -> Result<(), FieldError> {
        let custom = object.parse_custom::<S>()?;
        self.add_desired(object, &custom.metadata, S::desired(&custom)?)
    }

    fn add_desired(&mut self, object: &Object, metadata: &ObjectMeta, desired: Desired) -> Result<(), FieldError> {
        let Head { api_version, kind, .. } = object.head;
        // An operator that makes a workload of another kind decides that one's template itself.
        if let ([set], Some(_), None) = (&desired.sets[..], desired.replicas, &desired.child) {
            let spec =
                WorkloadSpec { replicas: desired.replicas, template: Some(set.template.clone()), ..Default::default() };
            let workload = Workload { metadata: metadata.clone(), spec, ..Workload::default() };
            self.loaded.cluster.store_controller(api_version, kind, &workload);
        }
        self.workloads.add(api_version, kind, metadata, desired)
    }

    fn add_horizontal_autoscaler(&mut self, object: &Object) -> Result<(), FieldError> {
        self.store::<HorizontalPodAutoscaler>(object)?;
        self.workloads.add_scaler(scalers::of_autoscaler(&object.parse_custom()?)?);
        Ok(())
    }

    fn add_scaled_object(&mut self, object: &Object) -> Result<(), FieldError> {
        let triggers = object.parse_custom::<ScaledObjectSpec>()?;
        self.loaded.cluster.store_scaled_object(&Key::namespaced(&triggers.metadata), &triggers.spec);
        self.workloads.add_scaler(scalers::of_scaled_object(&object.parse_custom()?)?);
        Ok(())
    }

    /// Returns whether it is planned.
    fn add_other(&mut self, object: &Object) -> Result<bool, FieldError> {
        let Head { api_version, kind, .. } = object.head;
        let custom =
            other::may_run_pods(kinds::group_of(api_version), kind).then(|| object.parse_custom::<Value>().ok());
        if let Some(custom) = custom.flatten() {
            if let Some(desired) = other::desired(&custom) {
                return self.add_desired(object, &custom.metadata, desired).map(|()| true);
            }
            let holds_pods = other::holds_pods(&object.document.parse().unwrap_or_default());
            self.workloads.add_unplanned(
                kind,
                &custom.metadata,
                holds_pods.then(|| object.title(object.document.line)),
            );
        }
        *self.loaded.skipped.entry(kind.clone()).or_default() += 1;
        Ok(false)
    }

    fn size_buffers(&mut self) {
        for (key, buffer) in self.loaded.cluster.buffer_objects().clone().into_iter().filter(|(_, b)| b.is_active()) {
            let beside = |name: &str| Key { name: name.into(), ..key.clone() };
            let blueprint = match (&buffer.spec.pod_template_ref, &buffer.spec.scalable_ref) {
                (Some(found), _) => self
                    .loaded
                    .cluster
                    .pod_template(&beside(&found.name))
                    .cloned()
                    .map(|template| Blueprint { template, replicas: 0 }),
                (None, found) => {
                    found.as_ref().and_then(|found| self.workloads.blueprint(&found.kind, beside(&found.name)))
                }
            };
            let missing = || FieldError::new("spec", "its podTemplateRef or scalableRef names nothing in the input");
            let sized =
                blueprint.ok_or_else(missing).and_then(|found| self.loaded.cluster.size_buffer(&buffer, &found));
            if let Err(error) = sized {
                self.loaded.notes.push(format!("CapacityBuffer {key} is left out: {error}."));
            }
        }
    }

    /// `source` names the whole input, for a fault that is in no one file.
    pub fn finish(mut self, source: &str) -> Result<Loaded, Vec<InputError>> {
        if self.errors.is_empty() && self.objects_read == 0 {
            self.errors.push(InputError::new(source, None, "there is no Kubernetes object in it"));
        }
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        let unknown_fields = std::mem::take(&mut self.unknown_fields).into_values();
        self.loaded.ignored_fields.extend(unknown_fields.map(|(first, more)| match more {
            0 => format!("{first}."),
            _ => format!("{first}. The same holds for {more} more."),
        }));
        self.loaded.notes.extend(self.loaded.ignored_fields.iter().cloned());
        self.loaded.notes.extend(std::mem::take(&mut self.duplicates).notes());
        self.workloads.resolve(&mut self.loaded.notes).map_err(|error| vec![InputError::new(source, None, error)])?;
        self.size_buffers();
        let Loaded { cluster, notes, scheduled, .. } = &mut self.loaded;
        let mut unknown_classes = BTreeSet::new();
        let admit = || {
            for (key, mut pod) in self.unadmitted {
                unknown_classes.extend(cluster.defaults.admit(&key.namespace, &mut pod.spec));
                pod.store(cluster)?;
            }
            self.workloads.expand(cluster, &mut unknown_classes, notes)
        };
        *scheduled = admit().map_err(|error: FieldError| vec![InputError::new(source, None, error)])?;

        if !unknown_classes.is_empty() {
            notes.push(format!("Not in the input, so without effect: {}.", unknown_classes.iter().join(", ")));
        }
        let elsewhere = cluster.pods.on_node.iter().filter(|(node, _)| !cluster.nodes().contains_key(*node));
        let count: usize = elsewhere.map(|(_, pods)| pods.len()).sum();
        if count > 0 {
            notes.push(format!("Pods that run on nodes which are not in the input need no new node: {count}."));
        }
        let has_claims = !cluster.storage.claims.is_empty() || cluster.wanted.iter().any(|w| !w.mounts.is_empty());
        if has_claims && !cluster.storage.has_classes() {
            notes.push("There is no StorageClass in the input, so new volumes are taken to fit any node.".into());
        }
        Ok(self.loaded)
    }
}
