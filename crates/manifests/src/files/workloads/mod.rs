//! Counts each workload as its pods, less those that the input already holds.

pub mod batch_sets;
pub mod built_in;
mod desired;
mod new_pods;
pub mod other;
mod owners;
pub mod prometheus;
pub mod ray;
pub mod rollout;
pub mod scalers;
pub mod spark;
pub mod training;

use std::collections::{BTreeMap, BTreeSet};

use desired::PodSet;
pub use desired::{Custom, Desired, Spec};
use itertools::Itertools;
use kube_core::ObjectMeta;
use new_pods::{Missing, NamedLabels};
use owners::{Owners, has_marks, revision_key};
use rustc_hash::{FxHashMap, FxHashSet};
use scalers::Scaler;
use tonnage_api::field::{FieldError, Under, ensure};
use tonnage_api::objects::{Amount, Container, ResourceRequirements, annotation};
use tonnage_model::Name;
use tonnage_state::vertical::Link;
use tonnage_state::{Blueprint, ClusterState, Key, convert};

use super::{WARNING, limits};

/// In warnings, for each unknown kind.
const MOST_NAMED: usize = 10;

/// A kind, and an object of it.
type Id = (Name, Key);

/// What starts a workload that runs only now and then.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// In cron's form.
    Schedule(String),
    /// The events of a release, such as `pre-upgrade` or `test`.
    Hook(String),
}

struct Entry {
    link: Link,
    desired: Desired,
    trigger: Option<Trigger>,
}

#[derive(Default)]
pub struct Workloads {
    pub is_at_max: bool,
    entries: BTreeMap<Id, Entry>,
    /// The owner of each workload, and of each object of an unknown kind.
    parents: FxHashMap<Id, Id>,
    scalers: BTreeMap<Id, Scaler>,
    hook_pods: FxHashMap<Key, Trigger>,
    /// Objects of unknown kinds that seem to run pods, with where they are written.
    unplanned: BTreeMap<Id, String>,
    pods: i64,
}

fn id_of(kind: &str, metadata: &ObjectMeta) -> Id {
    (kind.into(), Key::namespaced(metadata))
}

fn hook(metadata: &ObjectMeta) -> Option<Trigger> {
    let events = ["helm.sh/hook", "argocd.argoproj.io/hook"].iter().find_map(|key| annotation(metadata, key));
    events.map(|events| Trigger::Hook(events.into()))
}

fn requesting(cpu: &str, memory: &str) -> ResourceRequirements {
    let requests = [("cpu", cpu), ("memory", memory)].map(|(name, amount)| (name.into(), Amount(amount.into())));
    ResourceRequirements { requests: requests.into(), ..ResourceRequirements::default() }
}

/// One that an operator adds. `field` is where its resources are written.
fn container(name: &str, field: &str, resources: ResourceRequirements) -> Result<Container, FieldError> {
    convert::resources("requests", &resources.requests)
        .and(convert::resources("limits", &resources.limits))
        .under(field)?;
    Ok(Container { name: name.into(), resources, ..Container::default() })
}

impl Entry {
    fn pods_in(&self, set: &PodSet) -> i64 {
        let Desired { replicas, is_suspended, is_finished, .. } = self.desired;
        if is_suspended || is_finished { 0 } else { set.count.saturating_mul(replicas.unwrap_or(1)) }
    }

    fn pods(&self) -> i64 {
        self.desired.sets.iter().map(|set| self.pods_in(set)).fold(0, i64::saturating_add)
    }
}

fn too_many(pods: i64) -> String {
    format!("{pods} takes the input past the limit of {} pods", limits::REPLICAS)
}

/// What the input holds of one workload.
#[derive(Default)]
struct Held {
    /// For each set.
    pods: Vec<i64>,
    /// The revision label of one of those, which its new pods would share.
    revision: Option<Name>,
}

impl Workloads {
    fn note_owner(&mut self, id: &Id, metadata: &ObjectMeta) {
        let owners = metadata.owner_references.as_deref().unwrap_or_default();
        if let Some(owner) = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first()) {
            let key = Key { namespace: id.1.namespace.clone(), name: owner.name.as_str().into() };
            self.parents.insert(id.clone(), (owner.kind.as_str().into(), key));
        }
    }

    pub fn add(
        &mut self,
        api_version: &str,
        kind: &str,
        metadata: &ObjectMeta,
        mut desired: Desired,
    ) -> Result<(), FieldError> {
        let id = id_of(kind, metadata);
        // Argo CD does not apply such an object.
        let is_skipped = annotation(metadata, "argocd.argoproj.io/hook") == Some("Skip");
        desired.is_finished |= metadata.deletion_timestamp.is_some();
        desired.is_suspended |= is_skipped;
        // A hook that is a Deployment stays once it is installed.
        let hook = hook(metadata).filter(|_| desired.replicas.is_none() && kind.ends_with("Job"));
        let trigger = desired.schedule.take().map(Trigger::Schedule).or(hook);
        let field = match kind {
            _ if desired.replicas.is_some() => "spec.replicas",
            "Job" => "spec.parallelism",
            _ => "spec",
        };
        let entry = Entry { link: Link::new(api_version, kind, &id.1.name), desired, trigger };
        let total = (self.pods - self.entries.get(&id).map_or(0, Entry::pods)).saturating_add(entry.pods());
        ensure(total <= limits::REPLICAS, field, too_many(entry.pods()))?;
        self.pods = total;
        self.note_owner(&id, metadata);
        if let Some((kind, name)) = &entry.desired.child {
            let child = (Name::from(*kind), Key { namespace: id.1.namespace.clone(), name: name.into() });
            self.parents.entry(child).or_insert(id.clone());
        }
        self.entries.insert(id, entry);
        Ok(())
    }

    pub fn add_pod(&mut self, metadata: &ObjectMeta) {
        self.hook_pods.extend(hook(metadata).map(|trigger| (Key::namespaced(metadata), trigger)));
    }

    pub fn add_scaler(&mut self, scaler: Scaler) {
        self.scalers.insert(scaler.id.clone(), scaler);
    }

    /// `title` is given if it seems to run pods.
    pub fn add_unplanned(&mut self, kind: &str, metadata: &ObjectMeta, title: Option<String>) {
        let id = id_of(kind, metadata);
        self.note_owner(&id, metadata);
        self.unplanned.extend(title.map(|title| (id, title)));
    }

    pub fn blueprint(&self, kind: &str, key: Key) -> Option<Blueprint> {
        let entry = self.entries.get(&(kind.into(), key))?;
        let set = entry.desired.sets.first()?;
        Some(Blueprint { template: set.template.clone(), replicas: entry.pods_in(set) })
    }

    /// Gives the workload the template that it refers to. Returns the object that it replaces.
    fn follow_reference(&mut self, id: &Id, notes: &mut Vec<String>) -> Option<Id> {
        let reference = self.entries.get_mut(id)?.desired.reference.take()?;
        let namespace = if reference.kind.starts_with("Cluster") { "default".into() } else { id.1.namespace.clone() };
        let source = (reference.kind, Key { namespace, name: reference.name });
        let found = self.entries.get(&source).and_then(|entry| entry.desired.sets.first());
        let found = found.map(|set| (set.template.clone(), set.count));
        let entry = self.entries.get_mut(id)?;
        let Some((mut template, count)) = found else {
            let (name, source) = (format!("{} {}", id.0, id.1), format!("{} {}", source.0, source.1.name));
            notes.push(match entry.desired.sets.is_empty() {
                true => format!(
                    "{WARNING}{name} is not planned, since its pod template is in {source}, which the input lacks."
                ),
                false => format!("{name} is planned without the rules of {source}, which the input lacks."),
            });
            return None;
        };
        if let Some((first, resources)) = template.spec.containers.first_mut().zip(reference.resources) {
            first.resources = resources;
        }
        entry.desired.sets = vec![PodSet { template, count: reference.count.unwrap_or(count), ..PodSet::default() }];
        reference.replaces.then_some(source)
    }

    fn scale(&mut self, notes: &mut Vec<String>) {
        // One that is written by hand or by KEDA's user comes before one that a controller derived from it.
        let (mut scaled, mut scalers) = (FxHashMap::default(), self.scalers.values().collect::<Vec<_>>());
        scalers.sort_by_key(|scaler| scaler.is_owned);
        for Scaler { id: (kind, key), target, bounds, is_owned } in scalers {
            let replicas = self.entries.get_mut(target).and_then(|entry| entry.desired.replicas.as_mut());
            let why = match (scaled.get(target), replicas) {
                (None, Some(replicas)) => {
                    *replicas = bounds.replicas(*replicas, self.is_at_max);
                    scaled.insert(target, kind);
                    continue;
                }
                _ if *is_owned => continue,
                (Some(first), _) => format!("already has a {first}"),
                (None, None) => "is not a workload of the input that can be scaled".into(),
            };
            notes.push(format!("{kind} {key} sets no replicas: {} {} {why}.", target.0, target.1.name));
        }
        for set in self.entries.values_mut().flat_map(|entry| &mut entry.desired.sets).filter(|_| self.is_at_max) {
            set.count = set.count.max(set.max_count.unwrap_or(0));
        }
    }

    /// Settles what depends on other objects, once all are read.
    pub fn resolve(&mut self, notes: &mut Vec<String>) -> Result<(), FieldError> {
        let referring = self.entries.iter().filter(|(_, entry)| entry.desired.reference.is_some());
        for id in referring.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            if let Some(replaced) = self.follow_reference(&id, notes).and_then(|id| self.entries.get_mut(&id)) {
                replaced.desired.is_finished = true;
            }
        }
        self.scale(notes);
        let mut total = 0_i64;
        for ((kind, key), entry) in &self.entries {
            total = total.saturating_add(entry.pods());
            ensure(total <= limits::REPLICAS, "", format_args!("{kind} {key}: {}", too_many(entry.pods())))?;
            notes.extend(entry.desired.note.map(|note| format!("{kind} {key} {note}.")));
            notes.extend(entry.desired.warning.map(|warning| format!("{WARNING}{kind} {key} {warning}.")));
        }
        let suspended = self.entries.values().filter(|entry| entry.desired.is_suspended).count();
        if suspended > 0 {
            notes.push(format!("Suspended workloads count as no pods: {suspended}."));
        }
        Ok(())
    }

    fn held(&self, owners: &Owners, cluster: &ClusterState) -> FxHashMap<Id, Held> {
        let mut all: FxHashMap<Id, Held> = FxHashMap::default();
        let pods = cluster.all_pods().filter(|(key, _)| !self.entries.is_empty() && !self.hook_pods.contains_key(key));
        for (key, pod) in pods {
            // A StatefulSet waits for a terminating pod. The others replace it at once.
            let Some(id) =
                owners.maker(key, pod).filter(|id| pod.deleted.is_none() || pod.comes_back() || id.0 == "StatefulSet")
            else {
                continue;
            };
            let (entry, labels, held) = (&self.entries[id], &pod.shape().labels, all.entry(id.clone()).or_default());
            let sets = &entry.desired.sets;
            held.pods.resize(sets.len(), 0);
            let has_room = || sets.iter().zip(&held.pods).position(|(set, pods)| *pods < entry.pods_in(set));
            if let Some(at) = sets.iter().position(|set| has_marks(set, labels)).or_else(has_room) {
                held.pods[at] += 1;
            }
            held.revision = held.revision.take().max(revision_key(&id.0).and_then(|key| labels.get(key).cloned()));
        }
        all
    }

    /// The workloads whose pods another one counts.
    fn covered(&self, owners: &Owners) -> FxHashSet<Id> {
        let mut covered = FxHashSet::default();
        for (id, entry) in &self.entries {
            if owners.counted_by(id) != Some(id) || owners.marked_by(id).is_some() {
                covered.insert(id.clone());
            } else if entry.pods() > 0 {
                covered.extend(owners.ancestors(id));
            }
        }
        covered
    }

    fn scheduled(&self, owners: &Owners) -> BTreeMap<Name, Trigger> {
        let workloads = self.entries.keys().filter_map(|id| {
            let mut line = [id.clone()].into_iter().chain(owners.ancestors(id));
            Some((format!("{}/{}", id.0, id.1).into(), line.find_map(|id| self.entries.get(&id)?.trigger.clone())?))
        });
        let pods = self.hook_pods.iter().map(|(key, trigger)| (format!("Pod/{key}").into(), trigger.clone()));
        workloads.chain(pods).collect()
    }

    /// For each object that seems to run pods, unless the input has what it made or what made it.
    fn warnings(&self, owners: &Owners, cluster: &ClusterState) -> Vec<String> {
        if self.unplanned.is_empty() {
            return Vec::new();
        }
        let pods = cluster.all_pods().map(|(key, _)| (Name::from("Pod"), key.clone()));
        let makers: FxHashSet<Id> =
            pods.chain(self.entries.keys().cloned()).flat_map(|id| owners.ancestors(&id).collect::<Vec<_>>()).collect();
        let lost = self.unplanned.iter().filter(|(id, _)| !makers.contains(id) && owners.counted_by(id).is_none());
        let cause = "seems to run pods, but its kind is unknown, so they are not in this plan";
        let mut warnings = Vec::new();
        for (kind, mut objects) in &lost.chunk_by(|((kind, _), _)| kind) {
            warnings.extend(objects.by_ref().take(MOST_NAMED).map(|(_, title)| format!("{WARNING}{title} {cause}.")));
            let more = objects.count();
            if more > 0 {
                warnings.push(format!("{WARNING}The same holds for {more} more of the kind {kind}."));
            }
        }
        warnings
    }

    /// Adds the missing pods to the cluster state, and returns the workloads that run only now and then.
    pub fn expand(
        mut self,
        cluster: &mut ClusterState,
        unknown_classes: &mut BTreeSet<String>,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<Name, Trigger>, FieldError> {
        let owners = Owners::new(&self.entries, &self.parents, cluster);
        let (mut held, covered, scheduled) =
            (self.held(&owners, cluster), self.covered(&owners), self.scheduled(&owners));
        notes.extend(self.warnings(&owners, cluster));
        let mut named = NamedLabels::default();
        for (_, pod) in cluster.all_pods() {
            named.add_shape(pod.shape());
        }
        for set in self.entries.values().flat_map(|entry| &entry.desired.sets) {
            named.add_spec(&set.template.spec);
        }

        cluster.wanted.reserve_exact(self.entries.len());
        for (id, entry) in self.entries.iter_mut().filter(|(id, _)| !covered.contains(id)) {
            let (Held { pods, revision }, namespace) = (held.remove(id).unwrap_or_default(), &id.1.namespace);
            for (at, mut set) in std::mem::take(&mut entry.desired.sets).into_iter().enumerate() {
                let (total, held) = (entry.pods_in(&set), pods.get(at).copied().unwrap_or(0));
                if total <= held {
                    continue;
                }
                // Its controller adds this label, and `matchLabelKeys` relies on it.
                if let Some(key) = revision_key(&id.0) {
                    let labels = set.template.metadata.labels.get_or_insert_default();
                    labels.entry(key.into()).or_insert(revision.as_ref().unwrap_or(&id.1.name).to_string());
                }
                unknown_classes.extend(cluster.defaults.admit(namespace, &mut set.template.spec));
                if let Some(cause) = cluster.why_out_of_range(namespace, &set.template.spec) {
                    notes.push(format!(
                        "{WARNING}{} {} is planned, but its pods would be refused: {cause}.",
                        id.0, id.1
                    ));
                }
                let wanted =
                    Missing { owner: &entry.link, namespace, set: &set, total, held }.wanted(&named, cluster)?;
                cluster.wanted.extend(wanted);
            }
        }
        notes.extend(cluster.exceeded_quotas().into_iter().map(|sentence| format!("{WARNING}{sentence}")));
        Ok(scheduled)
    }
}
