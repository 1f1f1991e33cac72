//! A controller's pod template, and the pod that it would make in the place of a running one.

use std::sync::Arc;

use tonnage_api::objects::{PodStatus, PodTemplate, WorkloadSpec, WorkloadStatus};
use tonnage_model::{Labels, Name, PodTerm, Shape};

use super::scheduling_rules::SchedulingRules;
use crate::cluster::defaults::Defaults;
use crate::convert;
use crate::resources::{PodResources, Quantities};
use crate::vertical::Heap;

const REVISION: &str = "controller-revision-hash";
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

#[derive(Debug)]
pub struct Template {
    /// Before defaults.
    pub resources: Arc<PodResources>,
    pub node_name: Name,
    pub has_gates: bool,
    /// `None` if it cannot change under its pods, which then have its scheduling rules already.
    editable: Option<Box<Editable>>,
}

#[derive(Debug)]
struct Editable {
    rules: SchedulingRules,
    /// A StatefulSet's, if its status is known.
    revision: Name,
    /// A StatefulSet's pods of lower ordinals come back from an earlier template.
    partition: Option<i64>,
}

/// How a template stands to a running pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Same,
    /// Nothing shows that it has changed since it made the pod.
    Unknown,
    Changed,
}

/// Which of two amounts the next pod gets, where the template and the running pod differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// Also where the template states nothing.
    TemplateAlone,
    Template,
    Larger,
    Pod,
}

pub fn ordinal(labels: &Labels) -> Option<i64> {
    labels.text(POD_INDEX).parse().ok().or_else(|| labels.text(POD_NAME).rsplit_once('-')?.1.parse().ok())
}

/// Whether the pod has every rule of the template. Admission only adds to them.
fn has_rules_of(pod: &Shape, template: &Shape) -> bool {
    fn within<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
        part.iter().all(|item| whole.contains(item))
    }
    let has_term = |term: &PodTerm| {
        pod.terms().any(|other| other.topology_key == term.topology_key && within(&term.selector.0, &other.selector.0))
    };
    let (stated, wanted) = (&pod.node_rules, &template.node_rules);
    within(&wanted.selector.0, &stated.selector.0)
        && wanted.terms.iter().all(|term| stated.terms.iter().any(|candidate| within(&term.0, &candidate.0)))
        && (wanted.terms.is_empty() || wanted.terms.len() == stated.terms.len())
        && within(&wanted.tolerations, &stated.tolerations)
        && template.devices == pod.devices
        && within(&template.host_ports, &pod.host_ports)
        && template.terms().all(has_term)
}

impl Template {
    pub fn new(written: &PodTemplate, resources: Arc<PodResources>, is_editable: bool) -> Self {
        let editable =
            || Box::new(Editable { rules: SchedulingRules::of(written), revision: Name::default(), partition: None });
        let (node_name, has_gates) = (written.spec.node_name.clone(), !written.spec.scheduling_gates.is_empty());
        Self { resources, node_name, has_gates, editable: is_editable.then(editable) }
    }

    /// For a StatefulSet's.
    pub fn note_revisions(&mut self, spec: &WorkloadSpec, status: &WorkloadStatus) {
        let Some(editable) = &mut self.editable else { return };
        let (strategy, partition) = (&spec.update_strategy.r#type, spec.update_strategy.rolling_update.partition);
        let is_rolled_out = !status.update_revision.is_empty() && status.update_revision == status.current_revision;
        editable.revision = status.update_revision.clone();
        editable.partition = (strategy != "OnDelete" && partition > 0 && !is_rolled_out)
            .then(|| partition.saturating_add(spec.ordinals.start.into()));
    }

    /// Whether both make the same pods. The rules are compared as text, since objects have no equality.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let rules = |template: &Self| template.editable.as_ref().map(|editable| format!("{editable:?}"));
        (&self.resources, &self.node_name) == (&other.resources, &other.node_name) && rules(self) == rules(other)
    }

    /// False if the pod comes back from an earlier template, which is not known.
    pub fn applies_to(&self, pod: &Shape) -> bool {
        let partition = self.editable.as_ref().and_then(|editable| editable.partition);
        partition.is_none_or(|first| ordinal(&pod.labels).is_some_and(|number| number >= first))
    }

    /// With the next pod's scheduling rules and labels, if those are not the running pod's.
    pub fn revision(&self, pod: &Shape, defaults: &Defaults) -> (Revision, Option<Shape>) {
        let Some(Editable { rules, revision, .. }) = self.editable.as_deref() else { return (Revision::Same, None) };
        let is_known = !revision.is_empty() && pod.labels.get(REVISION).is_some();
        if is_known && pod.labels.text(REVISION) == revision {
            return (Revision::Same, None);
        }
        let PodTemplate { mut metadata, mut spec } = rules.to_template();
        let labels = metadata.labels.get_or_insert_default();
        for key in [POD_NAME, POD_INDEX, REVISION, "pod-template-hash"] {
            let value = if key == REVISION && is_known { Some(revision) } else { pod.labels.get(key) };
            labels.extend(value.map(|value| (key.into(), value.to_string())));
        }
        defaults.admit(&pod.namespace, &mut spec);
        // Its PriorityClass may not be known.
        spec.priority = spec.priority.or(Some(pod.priority));
        let Ok(mut next) = convert::shape(pod.namespace.clone(), &metadata, &spec, &PodStatus::default()) else {
            return (Revision::Unknown, None);
        };
        let kind = pod.replica_of.as_ref().and_then(|workload| workload.split('/').next());
        defaults.spread.apply(kind.unwrap_or_default(), &spec, &mut next);
        if !is_known && has_rules_of(pod, &next) {
            return (Revision::Unknown, None);
        }
        let by_default = pod.node_rules.tolerations.iter().filter(|toleration| {
            matches!(toleration.key.as_deref(), Some("node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable"))
        });
        next.node_rules.tolerations.extend(by_default.cloned());
        (Revision::Changed, Some(next))
    }
}

/// The next pod's resources. `written` is the template's, and `made` the same with its defaults.
pub fn merge(mut made: PodResources, written: &PodResources, running: &PodResources, source: Source) -> PodResources {
    let pick = |amounts: &mut Quantities, written: &Quantities, theirs: &Quantities| {
        for (name, had) in theirs.iter() {
            let amount = match (source, amounts.get(name)) {
                (Source::TemplateAlone, _) | (Source::Template, Some(_)) => continue,
                (Source::Pod, _) if written.get(name).is_some() => had,
                // A default may have been raised since the pod was made.
                (_, stated) => stated.map_or(had, |stated| stated.max(had)),
            };
            amounts.set(name, amount);
        }
    };
    for (container, written) in made.containers.iter_mut().zip(&written.containers) {
        let Some(theirs) = running.container(&container.name) else { continue };
        pick(&mut container.stated.requests, &written.stated.requests, &theirs.stated.requests);
        pick(&mut container.stated.limits, &written.stated.limits, &theirs.stated.limits);
        // A webhook may have set it.
        container.heap = if container.heap == Heap::default() { theirs.heap } else { container.heap };
    }
    if let Some(theirs) = running.pod_level.as_ref().filter(|_| source != Source::TemplateAlone) {
        let (pod_level, written) =
            (made.pod_level.get_or_insert_default(), written.pod_level.clone().unwrap_or_default());
        pick(&mut pod_level.requests, &written.requests, &theirs.requests);
        pick(&mut pod_level.limits, &written.limits, &theirs.limits);
    }
    made.add_injected(running);
    if made.runtime_class.is_empty() || made.runtime_class == running.runtime_class {
        (made.runtime_class, made.overhead) = (running.runtime_class.clone(), running.overhead.clone());
    }
    if made.priority_class.is_empty() {
        made.priority_class = running.priority_class.clone();
    }
    made
}
