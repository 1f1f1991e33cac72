//! The metrics that count what has happened, under the peers' names so that dashboards carry over. Those that describe
//! the cluster are read off the state at each scrape.

use jiff::Timestamp;
use tonnage_api::crd::Conditions;
use tonnage_model::Name;

#[derive(Debug, PartialEq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram(&'static [f64]),
}

#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub kind: MetricKind,
    pub help: &'static str,
    pub labels: &'static [&'static str],
}

/// What a counter gains, a gauge is set to, or a histogram observes.
#[derive(Clone, Debug)]
pub struct Sample {
    pub metric: &'static Metric,
    pub labels: Vec<Name>,
    pub value: f64,
    /// It is a duration, to which the executor adds the time that the step itself took.
    pub includes_step: bool,
}

impl Metric {
    pub fn sample(&'static self, labels: &[&str], value: f64) -> Sample {
        Sample { metric: self, labels: labels.iter().map(Name::new).collect(), value, includes_step: false }
    }
}

const COUNTER: MetricKind = MetricKind::Counter;
const GAUGE: MetricKind = MetricKind::Gauge;
const SECONDS: MetricKind = MetricKind::Histogram(&[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0,
]);
/// From a quarter of an hour to 30 days, in seconds.
const LIFETIMES: MetricKind =
    MetricKind::Histogram(&[900.0, 1800.0, 3600.0, 7200.0, 21600.0, 43200.0, 86400.0, 259200.0, 604800.0, 2592000.0]);
const SCORES: MetricKind = MetricKind::Histogram(&[0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 100.0]);

macro_rules! metrics {
    ($($id:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub static $id: Metric = Metric { name: $name, kind: $kind, help: $help, labels: &[$(stringify!($label)),*] };)*
        pub static ALL: &[&Metric] = &[$(&$id),*];
    };
}

metrics! {
    CLAIMS_CREATED: COUNTER "karpenter_nodeclaims_created_total" [reason, nodepool, min_values_relaxed]
        "Claims created.";
    NODES_CREATED: COUNTER "karpenter_nodes_created_total" [nodepool, zone] "Nodes registered.";
    PODS_BOUND: COUNTER "tonnage_pods_bound_total" [] "Pods that Tonnage bound to their planned node.";
    SCHEDULING: SECONDS "karpenter_scheduler_scheduling_duration_seconds" [controller]
        "Time to snapshot, solve and check.";
    UNSCHEDULABLE: GAUGE "karpenter_scheduler_unschedulable_pods_count" [controller] "Pods left out of the last plan.";
    IGNORED: GAUGE "karpenter_scheduler_ignored_pods_count" [] "Pending pods that no new node can serve.";
    PENDING_BY_ZONE: GAUGE "karpenter_scheduler_pending_pods_by_effective_zone_count" [controller, zone]
        "Pods in the last plan, by the zone that they are tied to.";
    POD_DECISION: SECONDS "karpenter_pods_scheduling_decision_duration_seconds" []
        "From a pod's creation to its first nomination.";
    POD_BOUND: SECONDS "karpenter_pods_bound_duration_seconds" [] "From a pod's creation to its binding.";
    NOMINEE_BOUND: SECONDS "karpenter_pods_provisioning_bound_duration_seconds" []
        "From a pod's first nomination to its binding.";
    POD_STARTUP: SECONDS "karpenter_pods_startup_duration_seconds" [] "From a pod's creation until it runs.";
    NOMINEE_STARTUP: SECONDS "karpenter_pods_provisioning_startup_duration_seconds" []
        "From a pod's first nomination until it runs.";
    PROVIDER_CALLS: SECONDS "karpenter_cloudprovider_duration_seconds" [controller, method, provider]
        "Calls to the provider.";
    PROVIDER_ERRORS: COUNTER "karpenter_cloudprovider_errors_total" [controller, method, provider, error]
        "Calls to the provider that failed.";
    CLAIM_TRANSITIONS: COUNTER "operator_nodeclaim_status_condition_transitions_total" [type, status, reason]
        "Changes of a condition's status.";
    CLAIM_STATUS_LASTED: SECONDS "operator_nodeclaim_status_condition_transition_seconds" [type, status]
        "How long a condition had its previous status.";
    POOL_TRANSITIONS: COUNTER "operator_nodepool_status_condition_transitions_total" [type, status, reason]
        "Changes of a condition's status.";
    POOL_STATUS_LASTED: SECONDS "operator_nodepool_status_condition_transition_seconds" [type, status]
        "How long a condition had its previous status.";

    CLAIMS_DISRUPTED: COUNTER "karpenter_nodeclaims_disrupted_total"
        [reason, nodepool, capacity_type, consolidation_policy, termination_mode] "Claims that Tonnage deleted.";
    PODS_DISRUPTED: COUNTER "karpenter_pods_disruption_initiated_total"
        [reason, nodepool, capacity_type, consolidation_policy, termination_mode] "Pods on the claims that Tonnage deleted, without DaemonSet pods.";
    CLAIMS_TERMINATED: COUNTER "karpenter_nodeclaims_terminated_total" [nodepool, capacity_type, zone]
        "Claims finalised.";
    NODES_TERMINATED: COUNTER "karpenter_nodes_terminated_total" [nodepool, zone] "Nodes removed.";
    NODES_DRAINED: COUNTER "karpenter_nodes_drained_total" [nodepool] "Nodes drained.";
    CLAIM_TERMINATION: SECONDS "karpenter_nodeclaims_termination_duration_seconds" [nodepool]
        "From a claim's deletion until it is finalised.";
    INSTANCE_TERMINATION: SECONDS "karpenter_nodeclaims_instance_termination_duration_seconds" [nodepool]
        "From the end of a drain until the machine is gone.";
    NODE_TERMINATION: SECONDS "karpenter_nodes_termination_duration_seconds" [nodepool]
        "From a claim's deletion until its node is removed.";
    NODE_LIFETIME: LIFETIMES "karpenter_nodes_lifetime_duration_seconds" [nodepool] "A node's age when it is removed.";
    REPAIRS: COUNTER "karpenter_nodeclaims_unhealthy_disrupted_total" [condition, nodepool, capacity_type, image_id]
        "Claims deleted because their node stayed unhealthy.";
    EVICTION_REQUESTS: COUNTER "karpenter_pods_eviction_requests_total" [code] "Calls to the Eviction API.";
    PODS_DRAINED: COUNTER "karpenter_pods_drained_total" [reason] "Pods evicted or deleted by a drain.";
    DECISIONS: COUNTER "karpenter_voluntary_disruption_decisions_total" [decision, reason, consolidation_type]
        "Moves begun.";
    DECISIONS_BY_POOL: COUNTER "karpenter_voluntary_disruption_decisions_by_nodepool_total"
        [decision, reason, consolidation_type, nodepool] "Moves begun, once for each pool that they take nodes from.";
    ROLLBACKS: COUNTER "karpenter_voluntary_disruption_queue_failures_total" [decision, reason, consolidation_type]
        "Moves rolled back.";
    FAILED_VALIDATIONS: COUNTER "karpenter_voluntary_disruption_failed_validations_total" [consolidation_type]
        "Moves rolled back because the cluster had changed.";
    EVALUATION: SECONDS "karpenter_voluntary_disruption_decision_evaluation_duration_seconds"
        [reason, consolidation_type] "Time to look for moves.";
    ELIGIBLE_NODES: GAUGE "karpenter_voluntary_disruption_eligible_nodes" [reason]
        "Nodes that nothing forbids removing.";
    CONSOLIDATION_SCORE: SCORES "karpenter_consolidation_score" [decision, nodepool, policy]
        "Scores under the Balanced policy.";
    SCORED_MOVES: COUNTER "karpenter_consolidation_moves_total" [decision, nodepool, policy]
        "Moves scored under the Balanced policy.";

    GROUP_ERRORS: COUNTER "cluster_autoscaler_errors_total" [type] "Scans and removals that failed.";
    SCALED_UP: COUNTER "cluster_autoscaler_scaled_up_nodes_total" [gpu_resource_name, gpu_name, dra_drivers]
        "Nodes added.";
    SCALED_DOWN: COUNTER "cluster_autoscaler_scaled_down_nodes_total" [reason, gpu_resource_name, gpu_name, dra_drivers]
        "Nodes removed.";
    FAILED_SCALE_UPS: COUNTER "cluster_autoscaler_failed_scale_ups_total"
        [reason, gpu_resource_name, gpu_name, dra_drivers] "Scale-ups that failed.";
    GROUP_EVICTIONS: COUNTER "cluster_autoscaler_evicted_pods_total" [eviction_result] "Evictions.";
    UNREGISTERED_REMOVED: COUNTER "cluster_autoscaler_old_unregistered_nodes_removed_count" []
        "Machines removed for having no Node.";
    SKIPPED_SCALINGS: COUNTER "cluster_autoscaler_skipped_scale_events_count" [direction, reason]
        "Decisions that met a limit.";
    GROUP_DURATIONS: SECONDS "cluster_autoscaler_function_duration_seconds" [function]
        "Time for each part of the work.";

    REQUEST_ANSWERS: COUNTER "tonnage_provisioning_request_answers_total" [class, condition, reason]
        "Conditions written.";
    REQUEST_WAIT: SECONDS "tonnage_provisioning_request_wait_seconds" [class]
        "From a request's creation until it is provisioned.";
    REQUEST_ROUND: SECONDS "tonnage_provisioning_request_round_seconds" [step]
        "Time that a round takes to decide, and to write.";

    VPA_ADMISSIONS: COUNTER "tonnage_vpa_admissions_total" [outcome] "Reviews that the webhook has answered.";
    VPA_UPDATES: COUNTER "tonnage_vpa_pod_updates_total" [action] "Pods evicted, resized or unboosted.";
    VPA_WRITES: COUNTER "tonnage_vpa_writes_total" [kind] "Statuses and checkpoints written.";
    VPA_DROPPED_SAMPLES: COUNTER "tonnage_vpa_dropped_samples_total" [] "Samples that were stale, absurd or unreadable.";
    VPA_PASS: SECONDS "tonnage_vpa_pass_seconds" [part] "Time for a pass, without its writes.";

    DRY_RUN_NODES: GAUGE "tonnage_dry_run_nodes" [action] "Nodes that a dry run would launch, or remove.";
    DRY_RUN_PODS: GAUGE "tonnage_dry_run_pods" [action] "Pods that a dry run would evict, resize, or leave_pending.";
    DRY_RUN_DOLLARS: GAUGE "tonnage_dry_run_dollars_per_hour" [action]
        "What a dry run would spend on pending pods, or save by its moves.";
}

/// The samples for each condition whose status has changed. `metrics` are the count and the duration.
pub(crate) fn transitions(
    [count, lasted]: [&'static Metric; 2],
    before: Option<&Conditions>,
    after: &Conditions,
    now: Timestamp,
) -> Vec<Sample> {
    let mut samples = Vec::new();
    for new in &after.0 {
        let old = before.and_then(|before| before.get(&new.r#type));
        if old.is_some_and(|old| old.status == new.status) {
            continue;
        }
        samples.push(count.sample(&[&new.r#type, &new.status, &new.reason], 1.0));
        if let Some(old) = old {
            let seconds = now.duration_since(old.last_transition_time.0).as_secs_f64().max(0.0);
            samples.push(lasted.sample(&[&old.r#type, &old.status], seconds));
        }
    }
    samples
}
