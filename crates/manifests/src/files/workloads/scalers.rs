//! HorizontalPodAutoscalers and KEDA, which bound the replicas of a workload.

use tonnage_api::field::{FieldError, Under, ensure};
use tonnage_api::objects::{WorkloadSpec, annotation};
use tonnage_state::Key;

use super::built_in::job_pods;
use super::desired::{Custom, Desired, PodSet, Spec, count, some_fields};
use super::{Id, id_of};

const PAUSED: &str = "autoscaling.keda.sh/paused";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
const KEDA_MAX: i64 = 100;

some_fields! {
    pub struct Autoscaler { scale_target_ref: Target, min_replicas: Option<i64>, max_replicas: Option<i64> }
    pub struct Target { kind: Option<String>, name: String }
    pub struct ScaledObject {
        scale_target_ref: Target,
        min_replica_count: Option<i64>,
        max_replica_count: Option<i64>,
        // These two are an HPA's words, and a common slip.
        min_replicas: Option<i64>,
        max_replicas: Option<i64>,
    }
    pub struct ScaledJob { job_target_ref: WorkloadSpec, min_replica_count: Option<i64>, max_replica_count: Option<i64> }
}

pub struct Scaler {
    pub id: Id,
    pub target: Id,
    pub bounds: Bounds,
    /// Another controller made it, and has its own say on the bounds.
    pub is_owned: bool,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    least: i64,
    most: Option<i64>,
    /// An HPA leaves a workload alone that was scaled to zero.
    scales_from_zero: bool,
}

impl Bounds {
    fn new(fields: [&str; 2], least: i64, most: Option<i64>, scales_from_zero: bool) -> Result<Self, FieldError> {
        count(fields[0], Some(least), 0)?;
        ensure(most.is_none_or(|most| most >= least), fields[1], format_args!("it is below {}, {least}", fields[0]))?;
        Ok(Self { least, most, scales_from_zero })
    }

    fn of_keda(least: Option<i64>, most: Option<i64>) -> Result<Self, FieldError> {
        let fields = ["minReplicaCount", "maxReplicaCount"];
        Self::new(fields, least.unwrap_or(0), most.or(Some(KEDA_MAX)), true).under("spec")
    }

    /// The replicas of a workload whose spec says `written`.
    pub fn replicas(self, written: i64, is_at_max: bool) -> i64 {
        match self.most {
            _ if written == 0 && self.least > 0 && !self.scales_from_zero => 0,
            Some(most) if is_at_max || written > most => most,
            _ => written.max(self.least),
        }
    }
}

fn scaler<S: Default>(object: &Custom<S>, target: &Target, bounds: Bounds) -> Scaler {
    let id = id_of(&object.kind, &object.metadata);
    let key = Key { namespace: id.1.namespace.clone(), name: target.name.as_str().into() };
    let is_owned = object.metadata.owner_references.iter().flatten().next().is_some();
    Scaler { id, target: (target.kind.as_deref().unwrap_or("Deployment").into(), key), bounds, is_owned }
}

pub fn of_autoscaler(object: &Custom<Autoscaler>) -> Result<Scaler, FieldError> {
    let spec = &object.spec;
    let bounds = Bounds::new(["minReplicas", "maxReplicas"], spec.min_replicas.unwrap_or(1), spec.max_replicas, false);
    Ok(scaler(object, &spec.scale_target_ref, bounds.under("spec")?))
}

pub fn of_scaled_object(object: &Custom<ScaledObject>) -> Result<Scaler, FieldError> {
    let spec = &object.spec;
    ensure(spec.min_replicas.is_none(), "spec.minReplicas", "there is no such field; write minReplicaCount")?;
    ensure(spec.max_replicas.is_none(), "spec.maxReplicas", "there is no such field; write maxReplicaCount")?;
    let mut bounds = Bounds::of_keda(spec.min_replica_count, spec.max_replica_count)?;
    if let Some(text) = annotation(&object.metadata, PAUSED_REPLICAS) {
        let not_a_count = |_| FieldError::new("", format!("{text:?} is not a count")).under_key(PAUSED_REPLICAS);
        let paused = text.parse::<u32>().map_err(not_a_count).under("metadata.annotations")?.into();
        (bounds.least, bounds.most) = (paused, Some(paused));
    } else if annotation(&object.metadata, PAUSED).is_some_and(|text| text != "false") {
        (bounds.least, bounds.most) = (0, None);
    }
    Ok(scaler(object, &spec.scale_target_ref, bounds))
}

impl Spec for ScaledJob {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let spec = &object.spec;
        // Unlike a ScaledObject, it may have a minimum above its maximum, which then counts for both.
        let most = count("spec.maxReplicaCount", spec.max_replica_count, KEDA_MAX)?;
        let least = count("spec.minReplicaCount", spec.min_replica_count, 0)?.min(most);
        let set = job_pods(&spec.job_target_ref, 0).under("spec.jobTargetRef")?;
        let set = set.selected_by(&[("scaledjob.keda.sh/name", &object.name())]);
        let (count, max_count) = (set.count.saturating_mul(least), Some(set.count.saturating_mul(most)));
        let sets = vec![PodSet { count, max_count, ..set }];
        let note = (least == 0).then_some("runs Jobs only on demand, so it has pods only under --max-replicas");
        Ok(Desired { sets, note, ..Desired::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_are_kept_within_the_bounds() {
        let [hpa, keda] = [false, true].map(|from_zero| Bounds::new(["", ""], 3, Some(9), from_zero).unwrap());
        assert_eq!([0, 1, 5, 20].map(|written| hpa.replicas(written, false)), [0, 3, 5, 9]);
        assert_eq!([0, 1, 5, 20].map(|written| hpa.replicas(written, true)), [0, 9, 9, 9]);
        assert_eq!([keda.replicas(0, false), keda.replicas(0, true)], [3, 9]);
    }
}
