//! What a pod asks of an autoscaler of node groups, by annotation or by its volumes.

use std::time::Duration;

use crate::convert::go_duration;
use crate::marks;
use crate::objects::{Pod, PodVolume, annotation};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Evictability {
    #[default]
    Unstated,
    Safe,
    Unsafe,
    OnCompletion,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Wishes {
    pub evictability: Evictability,
    /// It keeps data on its node's disk, and has not said that the data may go.
    pub has_local_data: bool,
    pub scale_up_delay: Duration,
    pub daemon_eviction: Option<bool>,
}

impl Wishes {
    pub fn of(pod: &Pod) -> Self {
        let stated = |key| annotation(&pod.metadata, key).unwrap_or_default();
        let is_local = |volume: &&PodVolume| {
            volume.host_path.is_some() || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory")
        };
        let may_go =
            |volume: &PodVolume| stated(marks::SAFE_LOCAL_VOLUMES).split(',').any(|name| name.trim() == volume.name);
        Self {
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
}
