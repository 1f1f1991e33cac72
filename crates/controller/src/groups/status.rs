//! Cluster Autoscaler's status ConfigMap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use serde_json::{Value, json};

use super::GroupRules;
use super::account::Account;
use super::health::{Counts, Readiness};
use crate::Context;
use crate::cluster::Error;
use crate::state::State;

const UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The status of each part, and since when.
#[derive(Default)]
struct Transitions {
    earlier: BTreeMap<String, (&'static str, String)>,
    current: BTreeMap<String, (&'static str, String)>,
}

impl Transitions {
    fn part(&mut self, path: String, status: &'static str, mut fields: Value) -> Value {
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let since =
            self.earlier.remove(&path).filter(|(old, _)| *old == status).map_or(now.clone(), |(_, since)| since);
        (fields["status"], fields["lastProbeTime"], fields["lastTransitionTime"]) =
            (status.into(), now.into(), since.as_str().into());
        self.current.insert(path, (status, since));
        fields
    }

    /// For one group, or with `None` for the cluster.
    fn parts(&mut self, state: &State, account: Option<&Account>, rules: &GroupRules) -> Value {
        let (State { inventory, groups, .. }, name) = (state, account.map_or("", |own| &own.group.id));
        let counts = account.map_or_else(|| groups.counts(inventory, rules), |own| own.counts(inventory, rules));
        let accounts = || groups.accounts.values().filter(|own| account.is_none() || own.group.id == name);
        let (mut health, mut growth) = (json!({"nodeCounts": node_counts(&counts)}), json!({}));
        let is_growing = |own: &Account| {
            !own.pipeline.awaited.is_empty() || own.claims(inventory).any(|claim| !claim.has_reached("Initialized"))
        };
        let mut status = if accounts().any(is_growing) { "InProgress" } else { "NoActivity" };
        if let Some(own) = account {
            (health["cloudProviderTarget"], health["minSize"], health["maxSize"]) =
                (own.target().into(), own.group.min.into(), own.group.max.into());
            if let Some(failure) = own.hold() {
                (status, growth["backoffInfo"]) =
                    ("Backoff", json!({"errorCode": failure.code, "errorMessage": failure.message}));
            } else if !counts.is_healthy(rules) {
                status = "Unhealthy";
            }
        }
        let candidates = accounts()
            .flat_map(|own| own.members.values())
            .filter(|claim| groups.findings.unneeded.contains_key(*claim))
            .count();
        let (is_healthy, shrinking) =
            (counts.is_healthy(rules), if candidates > 0 { "CandidatesPresent" } else { "NoCandidates" });
        json!({
            "health": self.part(format!("{name} health"), if is_healthy { "Healthy" } else { "Unhealthy" }, health),
            "scaleUp": self.part(format!("{name} up"), status, growth),
            "scaleDown": self.part(format!("{name} down"), shrinking, json!({"candidates": candidates})),
        })
    }

    fn status(&mut self, state: &State, rules: &GroupRules, time: &str) -> Value {
        self.earlier = std::mem::take(&mut self.current);
        let groups = state.groups.accounts.values().map(|account| {
            let mut parts = self.parts(state, Some(account), rules);
            parts["name"] = account.group.id.as_str().into();
            parts
        });
        let mut status = json!({"time": time, "nodeGroups": groups.collect::<Vec<_>>(), "clusterWide": self.parts(state, None, rules),
            "autoscalerStatus": if state.groups.listed.is_some() { "Running" } else { "Initializing" }});
        state.groups.fault.as_ref().inspect(|fault| status["message"] = fault.as_str().into());
        status
    }
}

fn node_counts(counts: &Counts) -> Value {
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

fn api(context: &Context) -> Api<ConfigMap> {
    Api::namespaced(context.cluster.client.clone(), &context.settings.groups.namespace)
}

/// Cluster Autoscaler's role allows an update of this map, and no patch.
async fn write(context: &Context, time: String, status: String) -> Result<(), Error> {
    let (api, name, params) = (api(context), &context.settings.groups.status_config_map_name, PostParams::default());
    let found = context.cluster.call(api.get_opt(name)).await?;
    let mut map = found.unwrap_or(ConfigMap {
        metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
        ..ConfigMap::default()
    });
    map.metadata.annotations.get_or_insert_default().insert(UPDATED.into(), time);
    map.data.get_or_insert_default().insert("status".into(), status);
    match map.metadata.uid {
        Some(_) => context.cluster.call(api.replace(name, &params, &map)).await.map(drop),
        None => context.cluster.call(api.create(&params, &map)).await.map(drop),
    }
}

pub async fn run(context: Arc<Context>) -> String {
    let (rules, mut transitions, mut said) = (&context.settings.groups, Transitions::default(), None);
    loop {
        let time = Timestamp::now().strftime("%F %T%.3f +0000 UTC").to_string();
        let status = transitions.status(&context.state.lock(), rules, &time);
        let fault = match serde_saphyr::to_string(&status) {
            Ok(text) => write(&context, time, text).await.err().map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        };
        if let Some(error) = fault.as_ref().filter(|_| fault != said) {
            tracing::warn!(error, "cannot write the status ConfigMap");
        }
        said = fault;
        tokio::time::sleep(rules.scan_interval.max(SHORTEST_PAUSE)).await;
    }
}

pub async fn delete(context: &Context) {
    let _ = context
        .cluster
        .call(api(context).delete(&context.settings.groups.status_config_map_name, &DeleteParams::default()))
        .await;
}
