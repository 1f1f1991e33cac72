//! Usage from before Tonnage was watching, folded into each workload's histories as it is read.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::vertical::{Link, Pair, Policy};

use crate::Tuning;
use crate::history::{History, Tracker};
use crate::pod_names::PodNames;
use crate::usage::is_plausible;

/// The parts of the whole time, of each of which the highest usage is kept.
const DRAWN: usize = 168;

/// In seconds.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

/// One container of one pod.
pub struct Series {
    pub namespace: Name,
    pub pod: Name,
    pub container: Name,
    /// Oldest first.
    pub samples: Vec<(i64, Pair)>,
}

/// All containers of one name.
pub struct Learned {
    pub(crate) history: History,
    /// By name of pod.
    trackers: FxHashMap<Name, Tracker>,
    /// The highest usage in each equal part of the period. It is zero where there is no sample.
    pub drawing: Vec<[f32; 2]>,
}

pub struct Past {
    pub period: Period,
    tuning: Tuning,
    workloads: Vec<(Name, Link)>,
    names: PodNames,
    /// For each workload, by container.
    learned: Vec<BTreeMap<Name, Learned>>,
    /// The samples that cannot be true.
    pub dropped: usize,
}

/// What the past says of one container.
pub struct Estimate {
    /// Where the adaptive estimator stands. `None` for a Job, and for a history that is too short.
    pub adaptive: Option<Pair>,
    /// It serves without a resize.
    pub lasting: Pair,
    /// The highest usage, with the margin.
    pub peak: Pair,
    /// In seconds.
    pub covered: i64,
    pub is_short: bool,
    /// When it was last heard from.
    pub last: i64,
}

impl Learned {
    /// Whether the pod has a sample from within a day of the container's last.
    pub fn has_heard_from(&self, pod: &str) -> bool {
        self.trackers.contains_key(pod)
    }
}

impl Past {
    /// Each workload is a namespace and a topmost controller.
    pub fn new(workloads: Vec<(Name, Link)>, period: Period, tuning: Tuning) -> Self {
        let (names, learned) = (PodNames::new(&workloads), workloads.iter().map(|_| BTreeMap::new()).collect());
        Self { period, tuning, workloads, names, learned, dropped: 0 }
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Name> {
        self.workloads.iter().map(|(namespace, _)| namespace)
    }

    /// Whether no series has been of any of its workloads.
    pub fn is_empty(&self) -> bool {
        self.learned.iter().all(BTreeMap::is_empty)
    }

    pub fn has_pod(&self, namespace: &str, pod: &str) -> bool {
        !self.names.of(namespace, pod).is_empty()
    }

    /// All series of one stretch of time, which comes after those of earlier calls. Strangers' are passed over.
    pub fn add(&mut self, stretch: &[Series]) {
        let mut by_container: BTreeMap<_, Vec<&Series>> = BTreeMap::new();
        for series in stretch {
            for workload in self.names.of(&series.namespace, &series.pod) {
                by_container.entry((workload, &series.container)).or_default().push(series);
            }
        }
        for ((workload, container), all) in by_container {
            self.add_to(workload, container, &all);
        }
    }

    /// The same for series whose workload and container are known.
    pub fn add_to(&mut self, workload: usize, container: &Name, all: &[&Series]) {
        let (Period { start, end, step }, interval) = (self.period, self.tuning.interval(&Policy::default()));
        let new = || Learned {
            history: self.tuning.history(),
            trackers: FxHashMap::default(),
            drawing: vec![[0.0; 2]; DRAWN],
        };
        let Learned { history, trackers, drawing } =
            self.learned[workload].entry(container.clone()).or_insert_with(new);
        let mut of_pods: Vec<_> = all.iter().map(|series| trackers.remove(&series.pod).unwrap_or_default()).collect();
        let each =
            all.iter().enumerate().flat_map(|(pod, series)| series.samples.iter().map(move |sample| (pod, *sample)));
        let mut samples: Vec<_> = each.collect();
        samples.sort_by_key(|(_, (time, _))| *time);
        for (pod, (time, used)) in samples {
            if !is_plausible(used) || !(start..=end).contains(&time) {
                self.dropped += 1;
                continue;
            }
            self.tuning.replay(history, &mut of_pods[pod], (time, (step / 60).max(1)), used);
            let part = &mut drawing[((time - start) * DRAWN as i64 / (end - start + 1)) as usize];
            *part = [0, 1].map(|at| part[at].max(used[at] as f32));
        }
        let latest = history.span.map_or(0, |(_, last)| last);
        trackers.retain(|_, tracker| latest - tracker.last_sample() < interval);
        trackers.extend(all.iter().map(|series| series.pod.clone()).zip(of_pods));
    }

    pub fn of(&self, workload: usize, container: &str) -> Option<&Learned> {
        self.learned[workload].get(container).filter(|learned| learned.history.span.is_some())
    }

    pub(crate) fn take(&mut self, workload: usize) -> BTreeMap<Name, Learned> {
        std::mem::take(&mut self.learned[workload])
    }

    /// For one of so many containers of its pod.
    pub fn estimate(&self, workload: usize, container: &str, containers: usize) -> Option<Estimate> {
        let (history, tuning, link) =
            (&self.of(workload, container)?.history, &self.tuning, &self.workloads[workload].1);
        let [cpu, memory] = [0, 1].map(|at| tuning.follow(history, at, containers).filter(|_| !link.is_job()));
        Some(Estimate {
            adaptive: cpu.zip(memory).map(|size| tuning.capped(size.into())),
            lasting: tuning.lasting(history, containers)?,
            peak: history.peak.map(|peak| tuning.with_margin(peak) as i64),
            covered: history.covered(),
            is_short: tuning.is_short(Some(history), link),
            last: history.span?.1,
        })
    }
}
