//! What a pod asks of an autoscaler, by annotation or by its volumes.

use std::time::Duration;

use tonnage_api::marks;
use tonnage_api::objects::{Pod, PodVolume, annotation};
use tonnage_model::Name;

use crate::convert::go_duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Evictability {
    #[default]
    Unstated,
    Safe,
    Unsafe,
    OnCompletion,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct EvictionHints {
    pub evictability: Evictability,
    /// It keeps data on its node's disk, and has not said that the data may go.
    pub has_local_data: bool,
    /// The same for a folder of the host, which outlives the pod, that it may write to.
    pub writes_to_host: bool,
    /// The claims that it only reads, or whose data may go.
    pub spared_claims: Vec<Name>,
    /// It runs to completion, for something other than a Job, whose retries are not known.
    pub runs_once: bool,
    /// In seconds from its start.
    pub active_deadline: Option<i64>,
    pub may_surge: bool,
    /// Whether a move for savings may stop it while it is its workload's only replica.
    pub allows_downtime: bool,
    pub scale_up_delay: Duration,
    pub daemon_eviction: Option<bool>,
}

impl EvictionHints {
    pub fn of(pod: &Pod) -> Self {
        let stated = |key| annotation(&pod.metadata, key).unwrap_or_default();
        // A misspelt value was still meant to forbid.
        let is_allowed = |key| annotation(&pod.metadata, key).is_none_or(|value| value.eq_ignore_ascii_case("true"));
        let is_local = |volume: &&PodVolume| {
            volume.host_path.is_some() || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory")
        };
        let may_go =
            |volume: &PodVolume| stated(marks::SAFE_LOCAL_VOLUMES).split(',').any(|name| name.trim() == volume.name);
        let is_at_stake = |volume: &PodVolume| {
            let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
            let mut mounts = containers
                .flat_map(|container| &container.volume_mounts)
                .filter(|mount| mount.name == volume.name)
                .peekable();
            !may_go(volume) && (mounts.peek().is_none() || mounts.any(|mount| !mount.read_only))
        };
        let holds_data = |volume: &&PodVolume| {
            volume.host_path.as_ref().is_some_and(|host_path| !["Socket", "CharDevice"].contains(&&*host_path.r#type))
        };
        let spared_claims = pod.spec.volumes.iter().filter_map(|volume| {
            let claim = volume.persistent_volume_claim.as_ref()?;
            (claim.read_only || !is_at_stake(volume)).then(|| claim.claim_name.clone())
        });
        Self {
            writes_to_host: pod.spec.volumes.iter().filter(holds_data).any(is_at_stake),
            spared_claims: spared_claims.collect(),
            active_deadline: pod.spec.active_deadline_seconds,
            may_surge: is_allowed(marks::SURGE),
            allows_downtime: is_allowed(marks::ALLOW_DOWNTIME),
            runs_once: matches!(&*pod.spec.restart_policy, "Never" | "OnFailure")
                && !pod.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Job"),
            evictability: match stated(marks::SAFE_TO_EVICT) {
                "true" => Evictability::Safe,
                "false" => Evictability::Unsafe,
                "on-completion" => Evictability::OnCompletion,
                _ => Evictability::Unstated,
            },
            has_local_data: !pod.spec.volumes.iter().filter(is_local).all(may_go),
            scale_up_delay: annotation(&pod.metadata, marks::SCALE_UP_DELAY)
                .and_then(|text| go_duration(text).ok())
                .unwrap_or_default(),
            daemon_eviction: stated(marks::DAEMON_EVICTION).parse().ok(),
        }
    }

    /// The end of a sentence about a pod that is no daemon, if it keeps its node from every move.
    /// `host_folders` are its claims that are bound to a folder of the host.
    pub fn keeps_node<'n>(
        &self,
        has_controller: bool,
        mut host_folders: impl Iterator<Item = &'n Name>,
    ) -> Option<&'static str> {
        match self.evictability {
            Evictability::Safe => None,
            Evictability::Unsafe => Some("has cluster-autoscaler.kubernetes.io/safe-to-evict: false"),
            Evictability::OnCompletion => Some("is yet to complete"),
            Evictability::Unstated if !has_controller => Some("has no controller to bring it back"),
            Evictability::Unstated if self.runs_once => {
                Some("runs to completion, and its controller might not run it again")
            }
            Evictability::Unstated => {
                let writes = self.writes_to_host || host_folders.any(|claim| !self.spared_claims.contains(claim));
                writes.then_some("has local storage, in a hostPath that it may write to")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn keeps_node(has_controller: bool, annotations: Value, volume: Value, is_read_only: bool) -> bool {
        let container = json!({"volumeMounts": [{"name": "v", "readOnly": is_read_only}]});
        let pod =
            json!({"metadata": {"annotations": annotations}, "spec": {"containers": [container], "volumes": [volume]}});
        EvictionHints::of(&serde_json::from_value(pod).unwrap()).keeps_node(has_controller, [].iter()).is_some()
    }

    #[test]
    fn a_pod_that_would_be_lost_keeps_its_node_unless_it_says_that_it_may_go() {
        let safe = |value: &str| json!({marks::SAFE_TO_EVICT: value});
        let (scratch, folder) =
            (json!({"name": "v", "emptyDir": {}}), json!({"name": "v", "hostPath": {"path": "/data"}}));
        assert!(!keeps_node(true, json!({}), scratch.clone(), false));
        assert!(keeps_node(false, json!({}), scratch.clone(), false));
        assert!(keeps_node(true, safe("false"), scratch, false));
        assert!(keeps_node(true, json!({}), folder.clone(), false));
        assert!(!keeps_node(true, json!({}), folder.clone(), true));
        assert!(!keeps_node(true, json!({}), json!({"name": "v", "hostPath": {"type": "Socket"}}), false));
        assert!(!keeps_node(true, json!({marks::SAFE_LOCAL_VOLUMES: "w, v"}), folder.clone(), false));
        assert!(!keeps_node(false, safe("true"), folder, false));
    }
}
