//! Runs a Job's pods, and starts again those that end early.

use tonnage_api::field::FieldError;

use super::admission::Admission;
use crate::store::{Owner, OwnerStatus, Store};

const DEFAULT_BACKOFF_LIMIT: i64 = 6;

/// `failures` are its pods that have been deleted or lost since the last call.
pub fn sync(store: &mut Store, admission: &mut Admission, job: &Owner, failures: u32) -> Result<(), FieldError> {
    let rules = job.spec.pod_failure_policy.rules.iter();
    let mut ignored = rules.filter(|rule| rule.action == "Ignore").flat_map(|rule| &rule.on_pod_conditions);
    let ignores_disruptions = ignored.any(|condition| condition.r#type == "DisruptionTarget");
    let failed = job.status.failed + if ignores_disruptions { 0 } else { failures };
    let active: Vec<_> = store.pods.of_owner(job.id).filter(|pod| !pod.is_terminating()).map(|pod| pod.id).collect();

    if i64::from(failed) > job.spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT) {
        for pod in active {
            store.pods.delete(&mut store.log, pod, None);
        }
        // The workload itself stays, for later runs.
        if job.id == job.workload {
            store.owners.update(&mut store.log, job.id, |job| (job.replicas, job.status) = (0, OwnerStatus::default()));
        } else {
            store.owners.remove(&mut store.log, job.id);
        }
        return Ok(());
    }
    for _ in active.len()..job.replicas as usize {
        let pod = admission.new_pod(store, job, None)?;
        store.pods.create(&mut store.log, pod);
    }
    let status = OwnerStatus { pods: job.replicas, failed, ..job.status };
    if status != job.status {
        store.owners.update(&mut store.log, job.id, |job| job.status = status);
    }
    Ok(())
}
