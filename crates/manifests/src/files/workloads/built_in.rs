//! Deployments, StatefulSets, Jobs and the other workloads of Kubernetes itself.

use tonnage_api::field::{FieldError, Under};
use tonnage_api::objects::{Workload, WorkloadSpec, name_of};
use tonnage_state::convert::Schedule;

use super::desired::{Desired, PodSet, count, stateful_labels};

pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub const JOB_NAMES: [&str; 3] = ["job-name", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"];

/// The pods that run at once. Errors are relative to the spec.
pub fn job_pods(spec: &WorkloadSpec, succeeded: i64) -> Result<PodSet, FieldError> {
    let left = count("completions", spec.completions, i64::MAX)?.saturating_sub(succeeded).max(0);
    PodSet::new("template", spec.template.as_ref(), count("parallelism", spec.parallelism, 1)?.min(left))
}

fn job(name: &str, job: &Workload) -> Result<Desired, FieldError> {
    let mut set = job_pods(&job.spec, job.status.succeeded.into()).under("spec")?;
    set = set.labelled(&JOB_NAMES.map(|key| (key, name)));
    if job.spec.completion_mode == "Indexed" {
        set = set.numbered(|index| vec![(COMPLETION_INDEX, index.to_string())]);
    }
    let mut conditions = job.status.conditions.iter();
    let is_finished = conditions.any(|c| matches!(c.r#type.as_str(), "Complete" | "Failed") && c.status == "True");
    Ok(Desired { sets: vec![set], is_suspended: job.spec.suspend, is_finished, ..Desired::default() })
}

pub fn desired(kind: &str, workload: &Workload) -> Result<Desired, FieldError> {
    let (name, spec) = (name_of(&workload.metadata), &workload.spec);
    if kind == "Job" {
        return job(&name, workload);
    }
    if kind == "CronJob" {
        let template =
            spec.job_template.as_ref().ok_or_else(|| FieldError::new("spec.jobTemplate", "it is missing"))?;
        // The API server also takes an interval, and a time zone before the fields.
        let is_cron = !["@every ", "TZ=", "CRON_TZ="].iter().any(|start| spec.schedule.starts_with(start));
        if let Err(cause) = spec.schedule.parse::<Schedule>()
            && is_cron
            && !spec.schedule.is_empty()
        {
            return Err(FieldError::new("spec.schedule", cause));
        }
        return Ok(Desired {
            is_suspended: spec.suspend,
            schedule: Some(spec.schedule.to_string()),
            yields_to_children: true,
            ..job(&name, template).under("spec.jobTemplate")?
        });
    }
    let replicas = Some(count("spec.replicas", spec.replicas, 1)?);
    let mut set = PodSet::new("spec.template", spec.template.as_ref(), 1)?;
    if kind == "StatefulSet" {
        let first = i64::from(spec.ordinals.start);
        set = set.numbered(move |index| stateful_labels(&name, first + index));
        set.claim_templates = spec.volume_claim_templates.clone();
    }
    Ok(Desired { sets: vec![set], replicas, ..Desired::default() })
}
