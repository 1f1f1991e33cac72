//! Whatever makes pods.

use std::rc::Rc;
use std::time::Duration;

use tonnage_api::objects::WorkloadSpec;
use tonnage_model::{Name, Selector};
use tonnage_state::Key;

use super::template::Template;
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::Display)]
pub enum OwnerKind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    /// Stands for a pod with no controller. It is no object of the API.
    Pod,
}

impl OwnerKind {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::Job => "batch/v1",
            Self::Pod => "v1",
            _ => "apps/v1",
        }
    }
}

/// A number of pods, or a share of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Pods(u32),
    Percent(u32),
}

impl Count {
    /// `None` unless it is a whole number, with or without a percent sign.
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            Some(digits) => digits.parse().ok().map(Self::Percent),
            None => text.parse().ok().map(Self::Pods),
        }
    }

    pub fn rounded_up(self, total: u32) -> u32 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => percent.saturating_mul(total).div_ceil(100),
        }
    }

    pub fn rounded_down(self, total: u32) -> u32 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => percent.saturating_mul(total) / 100,
        }
    }
}

/// How a workload replaces its pods when its template changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    RollingUpdate { max_surge: Count, max_unavailable: Count },
    Recreate,
    OnDelete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OwnerStatus {
    /// Without those that are terminating.
    pub pods: u32,
    /// Kept only for a StatefulSet, as is the next.
    pub ready: u32,
    /// The revision of its oldest pod.
    pub current_revision: u32,
    /// A Job's pods that ended early.
    pub failed: u32,
}

#[derive(Clone)]
pub struct Owner {
    pub id: OwnerId,
    pub kind: OwnerKind,
    pub key: Key,
    /// The workload of the manifests that it belongs to: itself, its Deployment, or the Job that it is a run of.
    pub workload: OwnerId,
    /// The name of a ReplicaSet's Deployment.
    pub deployment: Option<Name>,
    /// A Deployment's, oldest first.
    pub replica_sets: Vec<OwnerId>,
    pub created: Time,
    /// As written, without the template. `replicas` and `template` below are current.
    pub spec: Rc<WorkloadSpec>,
    /// For a Job, its parallelism.
    pub replicas: u32,
    pub template: Rc<Template>,
    /// The scheduler spreads the pods that it selects, unless they have constraints of their own.
    pub selector: Option<Rc<Selector>>,
    pub revision: u32,
    pub strategy: Strategy,
    /// How long a Job's pod runs. `None` is for ever.
    pub run_time: Option<Duration>,
    pub status: OwnerStatus,
}

impl Owner {
    /// Whether its `replicas` are pods that somebody wants, and that no other owner counts.
    pub fn is_demand(&self) -> bool {
        self.deployment.is_none() && self.kind != OwnerKind::DaemonSet
    }

    /// The value of `pod-template-hash`, and the end of `controller-revision-hash`.
    pub fn revision_hash(revision: u32) -> String {
        format!("r{revision}")
    }
}
