//! Containers that ran out of memory. Each is noted as it is seen, since its pod may be gone by the next pass.

use jiff::{SignedDuration, Timestamp};
use tonnage_api::objects::{Event, Pod, annotation};
use tonnage_model::{Name, Quantity};

use crate::cluster::{ClusterState, Key};
use crate::vertical::{Autoscaler, Link, MEMORY, Sizing, kills};

/// A standby replica keeps kills in case it becomes the recommender, up to these bounds.
const MOST_KEPT: usize = 50_000;
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug)]
pub struct Kill {
    pub pod: Key,
    pub uid: Name,
    pub container: Name,
    pub time: Timestamp,
    /// Of the kill before it, if that was seen too.
    pub earlier: Option<Timestamp>,
    /// What it asked for, or for an eviction what it used.
    pub bytes: i64,
    owner: Option<(Link, Option<Link>)>,
}

impl ClusterState {
    fn note_kill(&mut self, kill: Kill) {
        let all = &mut self.vertical.kills;
        if all.len() >= MOST_KEPT {
            all.retain(|_, kept| self.now.duration_since(kept.time) < KEPT_FOR);
        }
        let id = (kill.uid.clone(), kill.container.clone());
        if all.get(&id).map_or(all.len() < MOST_KEPT, |known| known.time < kill.time) {
            let earlier = all.get(&id).map(|known| known.time).or(kill.earlier);
            all.insert(id, Kill { earlier, ..kill });
        }
    }

    pub fn note_kills(&mut self, pod: &Pod) {
        for (container, time) in kills(&pod.status) {
            let Some(sizing) =
                Link::to_controller_of(&pod.metadata).map(|owner| Sizing::new(owner, &pod.metadata, &pod.spec))
            else {
                return;
            };
            // An init container that is no sidecar is not sized.
            let Some(sized) = sizing.containers.iter().find(|sized| sized.name == *container) else { continue };
            let bytes = sized.ask.request(MEMORY);
            let (key, uid) = (Key::namespaced(&pod.metadata), pod.metadata.uid.as_deref().unwrap_or_default().into());
            let owner = Some((sizing.owner, sizing.likely_parent));
            self.note_kill(Kill { pod: key, uid, container: container.clone(), time, earlier: None, bytes, owner });
        }
    }

    /// For a kubelet's `Evicted` event.
    pub fn note_eviction(&mut self, event: &Event) {
        let list = |key| annotation(&event.metadata, key).unwrap_or_default().split(',');
        let Some(time) = event.metadata.creation_timestamp.as_ref().filter(|_| event.involved_object.kind == "Pod")
        else {
            return;
        };
        let pod = Key { name: event.involved_object.name.clone(), ..Key::namespaced(&event.metadata) };
        let owner = self
            .pod(&pod)
            .and_then(|record| record.sizing())
            .map(|sizing| (sizing.owner.clone(), sizing.likely_parent.clone()));
        let each = list("offending_containers").zip(list("offending_containers_usage")).zip(list("starved_resource"));
        for ((container, used), _) in each.filter(|(_, resource)| *resource == "memory") {
            let Ok(used) = used.parse::<Quantity>() else { continue };
            let (pod, uid, container) = (pod.clone(), event.involved_object.uid.clone(), container.into());
            self.note_kill(Kill {
                pod,
                uid,
                container,
                time: time.0,
                earlier: None,
                bytes: used.units(),
                owner: owner.clone(),
            });
        }
    }

    /// A pod's name starts with its controller's, which is all that is left of one that was never seen.
    fn owner_by_name(&self, pod: &Key) -> Option<Link> {
        let stems = pod.name.rmatch_indices('-').take(2).map(|(end, _)| &pod.name[..end]);
        let kinds = ["ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController", "Deployment", "CronJob"];
        let mut links = stems.flat_map(|stem| kinds.map(|kind| Link::new("", kind, stem)));
        links.find(|link| self.owner(&pod.namespace, link).is_some())
    }

    /// Each with its pod's topmost controller. Those of an autoscaler that is not wanted yet are kept.
    pub(super) fn take_kills(&mut self, is_wanted: impl Fn(&Autoscaler) -> bool) -> Vec<(Link, Kill)> {
        let all = std::mem::take(&mut self.vertical.kills).into_values().filter_map(|kill| {
            let (owner, likely) = kill.owner.clone().or_else(|| Some((self.owner_by_name(&kill.pod)?, None)))?;
            Some((self.top(&kill.pod.namespace, &owner, likely.as_ref()), kill))
        });
        let (taken, kept): (Vec<_>, Vec<_>) = all.partition(|(top, kill)| {
            let all = self.vertical.by_target.get(&(kill.pod.namespace.clone(), top.clone()));
            all.is_none_or(|all| all.iter().any(|autoscaler| is_wanted(autoscaler)))
        });
        for (_, kill) in kept {
            self.note_kill(kill);
        }
        taken
    }
}
