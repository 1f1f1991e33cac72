//! What is kept of a pod's controller, and whether that can make a pod.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube_core::ObjectMeta;
use tonnage_api::objects::{ExitCodes, PodFailureRule, UpdateStrategy, WorkloadSpec, WorkloadStatus};

use super::template::Template;
use crate::cluster::pod_budgets::Count;
use crate::vertical::{Link, Sizing, Switch};

/// A controller that has lacked pods for longer is not merely about to make them.
const CREATES_WITHIN: SignedDuration = SignedDuration::from_secs(10);
const DEFAULT_BACKOFF_LIMIT: i64 = 6;
/// The exit codes of a container that SIGKILL or SIGTERM has ended.
const SIGNALLED: [i32; 2] = [137, 143];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Trouble {
    Deleting,
    ReplicaFailure,
    /// It has had fewer pods than it wants since then.
    Short(Timestamp),
    /// The end of a sentence about a Job.
    Job(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Owner {
    pub parent: Option<Link>,
    /// On the controller itself, or on its pods' template.
    pub switch: Option<Switch>,
    /// Its template's, while it may have no pod to tell.
    pub sizing: Option<Arc<Sizing>>,
    /// `None` for a kind that keeps no fixed number.
    pub replicas: Option<i64>,
    /// How many pods it runs at once, if that is known.
    pub(super) wanted: Option<i64>,
    /// The pods that a rollout adds to those.
    surge: Option<Count>,
    pub(super) template: Option<Arc<Template>>,
    /// The first ordinal of a StatefulSet that makes its pods in order, while some are not ready.
    pub(super) waits_from: Option<i32>,
    pub(super) trouble: Option<Trouble>,
    /// Whether its replicas have been seen to change.
    pub(in crate::cluster) was_scaled: bool,
    /// A Job's, in seconds.
    pub(in crate::cluster) active_deadline: Option<i64>,
}

fn pods_at_once(kind: &str, spec: &WorkloadSpec, status: &WorkloadStatus) -> Option<i64> {
    let is_finished =
        || status.conditions.iter().any(|c| matches!(&*c.r#type, "Complete" | "Failed") && c.status == "True");
    match kind {
        "DaemonSet" => status.desired_number_scheduled,
        "CronJob" => spec.job_template.as_ref().and_then(|job| pods_at_once("Job", &job.spec, &job.status)),
        "Job" if spec.suspend || is_finished() => Some(0),
        "Job" => {
            let left = spec.completions.map_or(i64::MAX, |all| all.saturating_sub(status.succeeded.into()));
            Some(spec.parallelism.unwrap_or(1).min(left))
        }
        _ => Some(spec.replicas.unwrap_or(1)),
    }
    .map(|count| count.clamp(0, i32::MAX.into()))
}

fn surge(kind: &str, spec: &WorkloadSpec) -> Option<Count> {
    let stated = |strategy: &UpdateStrategy| Count::of("", &strategy.rolling_update.max_surge).ok().flatten();
    match kind {
        "Deployment" if matches!(&*spec.strategy.r#type, "" | "RollingUpdate") => {
            stated(&spec.strategy).or(Some(Count::Percent(25)))
        }
        "DaemonSet" => stated(&spec.update_strategy),
        _ => None,
    }
}

/// Any of its running pods may be evicted at the same time, so there must be retries left for all.
fn job_failure(spec: &WorkloadSpec, status: &WorkloadStatus, running: i64) -> Option<&'static str> {
    let is_for_evictions = |rule: &&PodFailureRule| {
        rule.on_pod_conditions
            .iter()
            .any(|condition| condition.r#type == "DisruptionTarget" && matches!(&*condition.status, "" | "True"))
    };
    // The first rule that matches counts. An exit code cannot be relied on to excuse a pod, but may well fail its Job.
    let may_be_for_signals = |rule: &&PodFailureRule| {
        let matches =
            |codes: &ExitCodes| SIGNALLED.iter().any(|code| codes.values.contains(code) == (codes.operator == "In"));
        rule.action != "Ignore" && rule.on_exit_codes.as_ref().is_some_and(matches)
    };
    let rule = spec.pod_failure_policy.rules.iter().find(|rule| is_for_evictions(rule) || may_be_for_signals(rule));
    let action = rule.map(|rule| rule.action.as_str());
    let limit = spec.backoff_limit.or(spec.backoff_limit_per_index.is_none().then_some(DEFAULT_BACKOFF_LIMIT));
    match action {
        _ if spec.completions.is_none() && status.succeeded > 0 => Some("makes no more pods, since one has succeeded"),
        Some("Ignore") => None,
        Some("FailJob" | "FailIndex") => Some("would fail by its podFailurePolicy"),
        _ if spec.backoff_limit_per_index == Some(0) => Some("would fail by its backoffLimitPerIndex"),
        _ => limit
            .is_some_and(|limit| status.failed.saturating_add(running) > limit)
            .then_some("counts an eviction as a failure, and could fail by its backoffLimit"),
    }
}

impl Owner {
    /// For a controller of a custom kind, of which only the scale is known.
    pub(in crate::cluster) fn scaled_to(replicas: i64) -> Self {
        Self { replicas: Some(replicas), wanted: Some(replicas.clamp(0, i32::MAX.into())), ..Self::default() }
    }

    /// Without its template. `known` is its last version.
    pub(super) fn new(
        kind: &str,
        (metadata, spec, status): (&ObjectMeta, &WorkloadSpec, &WorkloadStatus),
        known: Option<&Self>,
        now: Timestamp,
    ) -> Self {
        let wanted = pods_at_once(kind, spec, status);
        let has = match kind {
            "Job" => status.active,
            "DaemonSet" => status.current_number_scheduled,
            // A Deployment makes no pods itself.
            "Deployment" | "CronJob" => None,
            _ => status.replicas,
        };
        let short_since = match known.map(|known| &known.trouble) {
            Some(Some(Trouble::Short(since))) => *since,
            Some(None) => now,
            _ => Timestamp::MIN,
        };
        let fails_to_create = (status.conditions.iter()).any(|condition| {
            condition.r#type == "ReplicaFailure" && condition.status == "True" && condition.reason != "FailedDelete"
        });
        let running = has.or(wanted).unwrap_or(0).max(1);
        let trouble = match (kind == "Job").then(|| job_failure(spec, status, running)).flatten() {
            _ if metadata.deletion_timestamp.is_some() => Some(Trouble::Deleting),
            _ if fails_to_create => Some(Trouble::ReplicaFailure),
            Some(words) => Some(Trouble::Job(words)),
            None => has.is_some_and(|has| Some(has) < wanted).then_some(Trouble::Short(short_since)),
        };
        let is_ordered = kind == "StatefulSet" && spec.pod_management_policy != "Parallel";
        Self {
            parent: Link::to_controller_of(metadata),
            switch: None,
            sizing: None,
            replicas: spec.replicas.or(status.desired_number_scheduled),
            wanted,
            surge: surge(kind, spec),
            template: None,
            waits_from: (is_ordered && has.is_some() && Some(status.ready_replicas) < wanted)
                .then_some(spec.ordinals.start),
            trouble,
            was_scaled: known.is_some_and(|known| known.was_scaled || known.wanted != wanted),
            active_deadline: spec.active_deadline_seconds,
        }
    }

    pub(in crate::cluster) fn wanted(&self) -> Option<i64> {
        self.wanted
    }

    /// The most pods that it has at once, while it rolls so many out.
    pub(in crate::cluster) fn peak(&self, replicas: i64) -> i64 {
        replicas.saturating_add(self.surge.map_or(0, |surge| surge.among(replicas)))
    }

    pub(in crate::cluster) fn makes_same_pods(&self, other: &Self) -> bool {
        self.parent == other.parent
            && match (&self.template, &other.template) {
                (Some(ours), Some(other)) => ours.is_same_as(other),
                (ours, other) => ours.is_none() && other.is_none(),
            }
    }

    /// The end of a sentence about it, if it would make no pod in the place of an evicted one.
    pub(super) fn why_no_pods(&self, now: Timestamp) -> Option<&'static str> {
        match self.trouble.as_ref()? {
            Trouble::Deleting => Some("is being deleted"),
            Trouble::ReplicaFailure => Some("cannot create pods; see its ReplicaFailure condition"),
            Trouble::Short(since) => {
                (now.duration_since(*since) >= CREATES_WITHIN).then_some("has fewer pods than it should have")
            }
            Trouble::Job(words) => Some(words),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_may_lack_pods_for_a_moment_unless_it_was_first_seen_so() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let seen = |has, known: Option<&Owner>, second| {
            let spec = WorkloadSpec { replicas: Some(3), ..WorkloadSpec::default() };
            let status = WorkloadStatus { replicas: Some(has), ..WorkloadStatus::default() };
            Owner::new("ReplicaSet", (&ObjectMeta::default(), &spec, &status), known, at(second))
        };
        assert!(seen(2, None, 0).why_no_pods(at(0)).is_some());
        let short = seen(1, Some(&seen(2, Some(&seen(3, None, 0)), 100)), 105);
        assert_eq!([109, 110].map(|second| short.why_no_pods(at(second)).is_some()), [false, true]);
        assert_eq!(seen(3, Some(&short), 111).why_no_pods(at(200)), None);
    }
}
