//! How long a Job's pod is expected to run on.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tonnage_model::{Name, Resources};

use super::{ClusterState, PodRecord};

/// Of each kind, and of all kinds.
const RUNS_KEPT: [usize; 2] = [16, 128];
const MOST_KINDS: usize = 4096;
/// In seconds, as is the next. A pod takes about this long to start again.
const RESTART: i64 = 60;
/// A saving is not counted on for longer.
const HORIZON: i64 = 4 * 3600;

/// The seconds that the last pods ran for, newest first.
#[derive(Default)]
pub(super) struct JobRuns {
    /// By namespace and size, since runs of one program seldom share a name.
    by_kind: FxHashMap<(Name, Resources), VecDeque<i64>>,
    all: VecDeque<i64>,
}

fn kind_of(pod: &PodRecord) -> (Name, Resources) {
    (pod.shape().namespace.clone(), pod.shape().requests.clone())
}

/// The mean time left of the runs that lasted longer than `age`. The guess counts as one of them.
fn mean_left<'r>(runs: impl IntoIterator<Item = &'r i64>, age: i64, guess: i64) -> i64 {
    let left = runs.into_iter().map(|seconds| seconds - age).filter(|left| *left > 0).chain([guess]);
    let (sum, count) = left.fold((0, 0), |(sum, count), left| (sum + left.min(HORIZON), count + 1));
    sum / count
}

impl JobRuns {
    pub fn note(&mut self, pod: &PodRecord, seconds: i64) {
        if self.by_kind.len() == MOST_KINDS {
            self.by_kind.clear();
        }
        for (runs, kept) in [self.by_kind.entry(kind_of(pod)).or_default(), &mut self.all].into_iter().zip(RUNS_KEPT) {
            runs.push_front(seconds);
            runs.truncate(kept);
        }
    }

    /// By the earlier runs of its kind, and then of any. With none, it is taken to be half done.
    fn seconds_left(&self, pod: &PodRecord, age: i64) -> i64 {
        let of_any_kind = mean_left(&self.all, age, age.max(RESTART));
        mean_left(self.by_kind.get(&kind_of(pod)).into_iter().flatten(), age, of_any_kind)
    }
}

impl ClusterState {
    /// In seconds, for a pod that runs to completion and has started.
    pub(super) fn run_time(&self, pod: &PodRecord) -> Option<i64> {
        let is_job = pod.shared.owner.as_ref().is_some_and(|(kind, _)| kind == "Job");
        let started = pod.started().filter(|_| is_job || pod.shared.eviction_hints.runs_once)?;
        Some(self.now.duration_since(started).as_secs().max(0))
    }

    /// For such a pod: the time that an eviction would lose, over the time for which a move could then save.
    pub(super) fn restart_ratio(&self, pod: &PodRecord) -> Option<f64> {
        let age = self.run_time(pod)?;
        let job = pod.shared.controller().and_then(|job| self.owner(&pod.shape().namespace, &job));
        let deadlines = [job.and_then(|job| job.active_deadline), pod.shared.eviction_hints.active_deadline];
        let until_deadline = deadlines.into_iter().flatten().map(|seconds| seconds.saturating_sub(age));
        let left = until_deadline.fold(self.job_runs.seconds_left(pod, age), i64::min).max(1);
        Some((age + RESTART) as f64 / left as f64)
    }
}
