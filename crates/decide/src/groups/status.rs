//! Keeps Cluster Autoscaler's status ConfigMap.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tonnage_state::Key;

use crate::api::{ApiError, ApiResult, Kind, Request, Verb};
use crate::conditions::INITIALIZED;
use crate::context::Context;
use crate::context::open_calls::Pending;
use crate::context::schedule::Next;
use crate::settings::groups::GroupRules;
use crate::state::State;
use crate::state::groups::group::NodeGroupState;
use crate::state::groups::health::{NodeCounts, Readiness};

const UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub fn request(rules: &GroupRules, verb: Verb) -> Request {
    let key = Key { namespace: rules.namespace.as_str().into(), name: rules.status_config_map_name.as_str().into() };
    Request::new(Kind::ConfigMap, key, verb)
}

/// Cluster Autoscaler's role allows an update of this map and no patch, so it is read first.
#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Reading(Pending<ApiResult>),
    Writing(Pending<ApiResult>),
}

#[derive(Default)]
pub struct GroupStatus {
    phase: Phase,
    transitions: Transitions,
    last_error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum StatusError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::ser::Error),
}

impl GroupStatus {
    pub fn run(&mut self, context: &Context, state: &mut State) -> Next {
        let rules = &context.settings.groups;
        let result = match &self.phase {
            Phase::Idle => {
                self.phase = Phase::Reading(context.send(request(rules, Verb::Get)));
                return Next::Reply;
            }
            Phase::Reading(read) => match context.reply(read).map(|map| self.update(context, state, map)) {
                None => return Next::Reply,
                Some(Ok(verb)) => {
                    self.phase = Phase::Writing(context.send(request(rules, verb)));
                    return Next::Reply;
                }
                Some(Err(error)) => Err(error),
            },
            Phase::Writing(write) => match context.reply(write) {
                None => return Next::Reply,
                Some(answer) => answer.map(drop).map_err(StatusError::from),
            },
        };
        let error = result.err().map(|error| error.to_string());
        if error.is_some() && error != self.last_error {
            tracing::warn!(error, "cannot write the status ConfigMap");
        }
        (self.phase, self.last_error) = (Phase::Idle, error);
        Next::Pause(rules.scan_interval.max(SHORTEST_PAUSE))
    }

    fn update(&mut self, context: &Context, state: &State, map: ApiResult) -> Result<Verb, StatusError> {
        let name = &context.settings.groups.status_config_map_name;
        let (mut map, verb): (_, fn(Value) -> Verb) = match map {
            Err(error) if error.code() == Some(404) => {
                (json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}), Verb::Create)
            }
            found => (found?, Verb::Replace),
        };
        let time = context.now.strftime("%F %T%.3f +0000 UTC").to_string();
        map["data"]["status"] = serde_saphyr::to_string(&self.transitions.status(context, state, &time))?.into();
        map["metadata"]["annotations"][UPDATED] = time.into();
        Ok(verb(map))
    }
}

/// The status of each part, and since when.
#[derive(Default)]
struct Transitions {
    earlier: BTreeMap<String, (&'static str, String)>,
    current: BTreeMap<String, (&'static str, String)>,
}

impl Transitions {
    fn part(&mut self, context: &Context, path: String, status: &'static str, mut fields: Value) -> Value {
        let now = context.now.strftime("%FT%TZ").to_string();
        let since =
            self.earlier.remove(&path).filter(|(old, _)| *old == status).map_or(now.clone(), |(_, since)| since);
        (fields["status"], fields["lastProbeTime"], fields["lastTransitionTime"]) =
            (status.into(), now.into(), since.as_str().into());
        self.current.insert(path, (status, since));
        fields
    }

    /// For one group, or with `None` for the cluster.
    fn parts(&mut self, context: &Context, state: &State, only: Option<&NodeGroupState>) -> Value {
        let (cluster, groups, rules) = (&state.cluster, &state.groups, &context.settings.groups);
        let name = only.map_or("", |group| group.id());
        let counts = only.map_or_else(|| groups.counts(cluster, rules), |group| group.counts(cluster, rules));
        let covered = || groups.by_id.values().filter(|group| only.is_none() || group.id() == name);
        let is_growing = |group: &NodeGroupState| {
            !group.pending.awaited.is_empty() || group.claims(cluster).any(|claim| !claim.has_reached(INITIALIZED))
        };
        let (mut health, mut growth) = (json!({"nodeCounts": node_counts(&counts)}), json!({}));
        let mut scale_up = if covered().any(is_growing) { "InProgress" } else { "NoActivity" };
        if let Some(group) = only {
            health["cloudProviderTarget"] = group.target().into();
            (health["minSize"], health["maxSize"]) = (group.listed.min.into(), group.listed.max.into());
            if let Some(failure) = group.backoff_cause(context.now) {
                (scale_up, growth["backoffInfo"]) =
                    ("Backoff", json!({"errorCode": failure.code, "errorMessage": failure.message}));
            } else if !counts.is_healthy(rules) {
                scale_up = "Unhealthy";
            }
        }
        let candidates = covered()
            .flat_map(|group| group.members.values())
            .filter(|claim| groups.unneeded.contains_key(*claim))
            .count();
        let scale_down = if candidates > 0 { "CandidatesPresent" } else { "NoCandidates" };
        let healthy = if counts.is_healthy(rules) { "Healthy" } else { "Unhealthy" };
        json!({
            "health": self.part(context, format!("{name} health"), healthy, health),
            "scaleUp": self.part(context, format!("{name} up"), scale_up, growth),
            "scaleDown": self.part(context, format!("{name} down"), scale_down, json!({"candidates": candidates})),
        })
    }

    fn status(&mut self, context: &Context, state: &State, time: &str) -> Value {
        self.earlier = std::mem::take(&mut self.current);
        let groups = state.groups.by_id.values().map(|group| {
            let mut parts = self.parts(context, state, Some(group));
            parts["name"] = group.id().as_str().into();
            parts
        });
        let mut status = json!({
            "time": time,
            "nodeGroups": groups.collect_vec(),
            "clusterWide": self.parts(context, state, None),
            "autoscalerStatus": if state.groups.listed.is_some() { "Running" } else { "Initializing" },
        });
        if let Some(error) = &state.groups.scan_error {
            status["message"] = error.as_str().into();
        }
        status
    }
}

fn node_counts(counts: &NodeCounts) -> Value {
    json!({
        "registered": {
            "total": counts.registered(),
            "ready": counts.of(Readiness::Ready),
            "notStarted": counts.of(Readiness::NotStarted),
            "suspended": 0,
            "beingDeleted": counts.of(Readiness::BeingDeleted),
            "unready": {"total": counts.unready(), "resourceUnready": counts.of(Readiness::ResourceUnready)},
        },
        "unregistered": counts.unregistered,
        "longUnregistered": counts.long_unregistered,
    })
}
