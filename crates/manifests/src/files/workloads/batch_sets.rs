//! JobSets and LeaderWorkerSets, which run groups of pods.

use kube_core::ObjectMeta;
use tonnage_api::field::{FieldError, Under, each, ensure};
use tonnage_api::objects::{AffinityTerm, ClaimTemplate, Expression, LabelSelector, PodTemplate, Workload, annotation};

use super::built_in::{COMPLETION_INDEX, JOB_NAMES, job_pods};
use super::desired::{Custom, Desired, PodSet, Spec, count, some_fields, stateful_labels};

const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";
const JOB_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
const SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const GROUP_TOPOLOGY: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";

some_fields! {
    pub struct JobSet { replicated_jobs: Vec<ReplicatedJob>, suspend: bool }
    pub struct ReplicatedJob { name: String, replicas: Option<i64>, template: Workload }

    pub struct LeaderWorkerSet { replicas: Option<i64>, leader_worker_template: Group }
    pub struct Group {
        size: Option<i64>,
        leader_template: Option<PodTemplate>,
        worker_template: Option<PodTemplate>,
        volume_claim_templates: Vec<ClaimTemplate>,
    }
}

/// Keeps the pods with one value of `key` in one domain, and those with other values out of it.
fn exclusive(mut set: PodSet, key: &str, topology_key: Option<&str>) -> PodSet {
    if let Some(topology_key) = topology_key {
        let has_key = Expression { key: key.into(), operator: "Exists".into(), values: Vec::new() };
        let label_selector = Some(LabelSelector { match_expressions: vec![has_key], ..LabelSelector::default() });
        let term = AffinityTerm { topology_key: topology_key.into(), label_selector, ..AffinityTerm::default() };
        let affinity = &mut set.template.spec.affinity;
        affinity.pod_affinity.required.push(AffinityTerm { match_label_keys: vec![key.into()], ..term.clone() });
        affinity.pod_anti_affinity.required.push(AffinityTerm { mismatch_label_keys: vec![key.into()], ..term });
    }
    set
}

fn replicated(set: &ObjectMeta, job: &ReplicatedJob, succeeded: i64) -> Result<PodSet, FieldError> {
    let (name, jobs) = (set.name.as_deref().unwrap_or_default(), count("replicas", job.replicas, 1)?);
    let mut pods = job_pods(&job.template.spec, 0).under("template.spec")?;
    let (in_a_job, prefix) = (pods.count.max(1), format!("{name}-{}", job.name));
    pods.count = pods.count.saturating_mul(jobs.saturating_sub(succeeded).max(0));
    let pods = pods
        .selected_by(&[("jobset.sigs.k8s.io/jobset-name", name), ("jobset.sigs.k8s.io/replicatedjob-name", &job.name)])
        .numbered(move |index| {
            let (job, index) = (index / in_a_job, index % in_a_job);
            let names = JOB_NAMES.into_iter().chain([JOB_KEY]).map(|key| (key, format!("{prefix}-{job}")));
            names
                .chain([("jobset.sigs.k8s.io/job-index", job.to_string()), (COMPLETION_INDEX, index.to_string())])
                .collect()
        });
    Ok(exclusive(pods, JOB_KEY, annotation(&job.template.metadata, JOB_TOPOLOGY).or(annotation(set, JOB_TOPOLOGY))))
}

impl Spec for JobSet {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        let succeeded = |job: &ReplicatedJob| {
            let status =
                object.status["replicatedJobsStatus"].as_array()?.iter().find(|entry| entry["name"] == job.name);
            status?["succeeded"].as_i64()
        };
        let jobs = &object.spec.replicated_jobs;
        ensure(!jobs.is_empty(), "spec.replicatedJobs", "it is missing")?;
        Ok(Desired {
            sets: each("spec.replicatedJobs", jobs, |job| {
                replicated(&object.metadata, job, succeeded(job).unwrap_or(0))
            })?,
            is_suspended: object.spec.suspend,
            is_finished: object.has_condition(&["Completed", "Failed"]),
            ..Desired::default()
        })
    }
}

fn leader_and_workers(object: &Custom<LeaderWorkerSet>) -> Result<Vec<PodSet>, FieldError> {
    let (name, group) = (object.name(), &object.spec.leader_worker_template);
    let size = group.size.unwrap_or(1);
    ensure(size >= 1, "size", "it must be 1 or more")?;
    let workers = PodSet::new("workerTemplate", group.worker_template.as_ref(), size - 1)?;
    let leader = PodSet::new("leaderTemplate", group.leader_template.as_ref().or(group.worker_template.as_ref()), 1)?;
    let leader = leader.selected_by(&[(SET_NAME, &name), (WORKER_INDEX, "0")]);
    let sets = [(leader, 0), (workers.selected_by(&[(SET_NAME, &name)]), 1)].map(|(set, first)| {
        let (name, in_a_group) = (name.clone(), set.count.max(1));
        let set = PodSet { claim_templates: group.volume_claim_templates.clone(), ..set }.numbered(move |index| {
            let (group, worker) = (index / in_a_group, first + index % in_a_group);
            let leader = format!("{name}-{group}");
            let mut labels = if worker == 0 { stateful_labels(&name, group) } else { stateful_labels(&leader, worker) };
            labels.push(("leaderworkerset.sigs.k8s.io/group-index", group.to_string()));
            labels.extend([(GROUP_KEY, leader), (WORKER_INDEX, worker.to_string())]);
            labels
        });
        exclusive(set, GROUP_KEY, annotation(&object.metadata, GROUP_TOPOLOGY))
    });
    Ok(sets.into())
}

impl Spec for LeaderWorkerSet {
    fn desired(object: &Custom<Self>) -> Result<Desired, FieldError> {
        Ok(Desired {
            sets: leader_and_workers(object).under("spec.leaderWorkerTemplate")?,
            replicas: Some(count("spec.replicas", object.spec.replicas, 1)?),
            child: Some(("StatefulSet", object.name().into())),
            ..Desired::default()
        })
    }
}
