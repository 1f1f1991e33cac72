//! One pass: folds usage and kills into each autoscaler's histories, and says what its status should be.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tonnage_model::{Name, Shape};
use tonnage_state::vertical::{Advice, Autoscaler, MEMORY, Pair};
use tonnage_state::{AutoscaledPods, Key};

use crate::history::{History, Tracker};
use crate::past::{Learned, Past};
use crate::recommendation::Recommendation;
use crate::{NewStatus, Tuning, Usage, cap, floor, following, status};

/// By container, the sizes of the requests that follow usage.
type Currents = BTreeMap<Name, [Option<i64>; 2]>;

/// A recommendation may fall only if this share of the containers has been heard from.
const QUORUM: f64 = 0.9;
/// In seconds. A younger pod is not expected to have metrics.
const METRICS_COME_WITHIN: i64 = 120;

/// What is known of the containers of one name.
pub(crate) struct Record {
    pub history: History,
    /// By UID of pod.
    pub trackers: FxHashMap<Name, Tracker>,
    /// Those of its checkpoint that are not ours.
    pub annotations: BTreeMap<String, String>,
}

pub struct Recommender {
    pub(crate) tuning: Tuning,
    /// By autoscaler and container. An autoscaler is here once its checkpoints have been looked for.
    pub(crate) records: BTreeMap<Key, BTreeMap<Name, Record>>,
    /// Those that asked for the adaptive estimator in the last pass.
    pub(crate) adaptive: FxHashSet<Key>,
    passes: u64,
}

impl Record {
    pub fn new(history: History) -> Self {
        Self { history, trackers: FxHashMap::default(), annotations: BTreeMap::new() }
    }
}

impl Recommender {
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, records: BTreeMap::new(), adaptive: FxHashSet::default(), passes: 0 }
    }

    /// Returns the statuses that differ from those stored.
    ///
    /// `rooms` gives the largest nodes that each pod could get, or `None` if that is not known.
    pub fn pass(
        &mut self,
        autoscaled_pods: &[AutoscaledPods],
        usage: &Usage,
        now: Timestamp,
        rooms: impl FnOnce(Vec<Arc<Shape>>) -> Option<Vec<Vec<Pair>>>,
    ) -> Vec<(Arc<Autoscaler>, NewStatus)> {
        self.passes += 1;
        let keys: FxHashSet<_> = autoscaled_pods.iter().map(|autoscaled| &autoscaled.autoscaler.key).collect();
        self.records.retain(|key, _| keys.contains(key));
        let autoscalers = autoscaled_pods.iter().map(|autoscaled| &autoscaled.autoscaler);
        self.adaptive = autoscalers.filter(|it| it.wants_adaptive).map(|it| it.key.clone()).collect();
        let (mut all, currents): (Vec<_>, Vec<_>) =
            autoscaled_pods.iter().map(|autoscaled| self.recommend(autoscaled, usage, now)).unzip();
        let short = autoscaled_pods
            .iter()
            .zip(&all)
            .map(|(autoscaled, recommendation)| self.short_histories(autoscaled, recommendation))
            .collect_vec();
        let caps = cap::to_nodes(autoscaled_pods, &mut all, &short, rooms);
        for (autoscaled, recommendation, currents) in izip!(autoscaled_pods, &mut all, currents) {
            let Autoscaler { wants_adaptive, fault, .. } = &*autoscaled.autoscaler;
            for (name, both) in recommendation.iter_mut().filter(|_| *wants_adaptive && fault.is_none()) {
                *both = [0, 1].map(|at| Some(following::written(both[at]?, currents.get(name).and_then(|it| it[at]))));
            }
        }
        let each = izip!(autoscaled_pods, all, caps, short).filter_map(|(autoscaled, recommendation, cap, short)| {
            Some((autoscaled.autoscaler.clone(), status::changed(autoscaled, recommendation, cap, &short, now)?))
        });
        each.collect()
    }

    /// Whether it has no history of the autoscaler, or one that is too short to lower memory by.
    pub fn lacks_history(&self, autoscaler: &Autoscaler) -> bool {
        let is_short = |record: &Record| self.tuning.is_short(Some(&record.history), &autoscaler.target);
        self.records.get(&autoscaler.key).is_none_or(|all| all.is_empty() || all.values().any(is_short))
    }

    /// Takes each history of the workload at that position that covers more than the autoscaler's own.
    pub fn learn(&mut self, autoscaler: &Key, past: &mut Past, workload: usize) {
        let Some(records) = self.records.get_mut(autoscaler) else { return };
        for (name, Learned { mut history, .. }) in past.take(workload) {
            let record = records.entry(name).or_insert_with(|| Record::new(self.tuning.history()));
            if history.covered() > record.history.covered() {
                history.keep_kills_of(&record.history);
                (record.history, record.trackers) = (history, FxHashMap::default());
            }
        }
    }

    fn is_short(&self, autoscaled: &AutoscaledPods, container: &Name) -> bool {
        let history = self.records[&autoscaled.autoscaler.key].get(container).map(|record| &record.history);
        self.tuning.is_short(history, &autoscaled.autoscaler.target)
    }

    /// The containers whose memory is not to be lowered yet.
    fn short_histories(&self, autoscaled: &AutoscaledPods, recommendation: &Recommendation) -> Vec<Name> {
        let short =
            recommendation.iter().filter(|(name, advice)| advice[MEMORY].is_some() && self.is_short(autoscaled, name));
        short.map(|(name, _)| name.clone()).collect()
    }

    /// Returns the names of the containers of which enough have been heard from.
    fn observe<'f>(&mut self, autoscaled: &'f AutoscaledPods, usage: &Usage, now: i64) -> Vec<&'f Name> {
        let (autoscaler, tuning) = (&autoscaled.autoscaler, &self.tuning);
        let records = self.records.entry(autoscaler.key.clone()).or_default();
        let mut heard: BTreeMap<&Name, [u32; 2]> = BTreeMap::new();
        for member in &autoscaled.members {
            let sample =
                usage.pods.get(&Key { namespace: autoscaler.key.namespace.clone(), name: member.name.clone() });
            // A StatefulSet's pod has the name of the one before it.
            let sample = sample.filter(|sample| sample.time >= member.created.as_second());
            let is_expected = member.is_running && now - member.created.as_second() > METRICS_COME_WITHIN;
            for name in member.sizing.containers.iter().map(|container| &container.name) {
                let used = sample.and_then(|sample| {
                    Some((sample.time, sample.containers.iter().find(|(listed, _)| listed == name)?.1))
                });
                let record = records.entry(name.clone()).or_insert_with(|| Record::new(tuning.history()));
                let tracker = record.trackers.entry(member.uid.clone()).or_default();
                let interval = tuning.interval(autoscaler.policy(name));
                let is_new = used.is_some_and(|(time, used)| {
                    record.history.add_sample(tracker, (time, usage.minutes.max(1)), used, interval)
                });
                let [fresh, expected] = heard.entry(name).or_default();
                (*fresh, *expected) = (*fresh + u32::from(is_new), *expected + u32::from(is_new || is_expected));
                tracker.seen_in = self.passes;
            }
        }
        for kill in &autoscaled.kills {
            let policy = autoscaler.policy(&kill.container);
            let (time, interval) = (kill.time.as_second().min(now), tuning.interval(policy));
            if now - time < interval {
                let record = records.entry(kill.container.clone()).or_insert_with(|| Record::new(tuning.history()));
                let tracker = record.trackers.entry(kill.uid.clone()).or_default();
                let earlier = kill.earlier.map(Timestamp::as_second).filter(|earlier| now - earlier < interval);
                for time in earlier.into_iter().filter(|earlier| *earlier < time).chain([time]) {
                    record.history.add_kill(tracker, time, kill.bytes, interval, |bytes| tuning.bumped(policy, bytes));
                }
            }
        }
        records.retain(|name, record| {
            let policy = autoscaler.policy(name);
            record.history.kills.retain(|(_, time)| now - time < tuning.lifetime(policy));
            record.trackers.retain(|_, tracker| {
                tracker.seen_in == self.passes || tracker.remembers_kill(now, tuning.interval(policy))
            });
            record.history.span.map_or(!record.trackers.is_empty(), |(_, last)| now - last < tuning.lifetime(policy))
        });
        let has_quorum =
            |[fresh, expected]: &[u32; 2]| *fresh > 0 && f64::from(*fresh) >= QUORUM * f64::from(*expected);
        heard.into_iter().filter(|(_, counts)| has_quorum(counts)).map(|(name, _)| name).collect()
    }

    fn recommend(&mut self, autoscaled: &AutoscaledPods, usage: &Usage, now: Timestamp) -> (Recommendation, Currents) {
        let (heard, mut currents) = (self.observe(autoscaled, usage, now.as_second()), Currents::new());
        let (autoscaler, records) = (&autoscaled.autoscaler, &self.records[&autoscaled.autoscaler.key]);
        if autoscaler.fault.is_some() {
            return (autoscaler.advice.clone(), currents);
        }
        // Without pods, the containers are those that were last recommended for, or else last heard from.
        let latest = records.values().filter_map(|record| Some(record.history.span?.1)).max();
        let last_heard = records.iter().filter(|(_, record)| {
            record.history.span.is_some_and(|(_, last)| Some(last + METRICS_COME_WITHIN) >= latest)
        });
        let pods = autoscaled
            .members
            .iter()
            .map(|member| member.sizing.containers.iter().map(|container| &container.name).collect_vec());
        let earlier = || {
            if autoscaler.advice.is_empty() {
                last_heard.clone().map(|(name, _)| name).collect()
            } else {
                autoscaler.advice.keys().collect()
            }
        };
        let mut recommendation = Recommendation::new();
        for mut names in pods.dedup().chain(autoscaled.members.is_empty().then(earlier)) {
            names.retain(|name| !autoscaler.policy(name).is_off);
            for &name in &names {
                let mut advise = |resource: usize| {
                    let policy = Some(autoscaler.policy(name)).filter(|policy| policy.controls(resource))?;
                    let history = records.get(name).map(|record| &record.history);
                    let new = history.and_then(|history| self.tuning.estimate(history, resource, names.len()));
                    let stored =
                        autoscaler.advice_for(name, resource).filter(|_| new.is_none() || !heard.contains(&name));
                    let kept = stored.zip(autoscaler.lasting(name, resource));
                    let kept =
                        kept.map(|(advice, target)| Advice { target, uncapped: advice.uncapped.max(target), ..advice });
                    let bounded = |advice: Advice| match resource {
                        MEMORY => floor::apply(autoscaled, name, self.is_short(autoscaled, name), advice),
                        _ => advice,
                    };
                    let bounded = |advice| self.tuning.clamp(policy, resource, bounded(advice));
                    let lasting = new.into_iter().chain(kept).reduce(higher)?;
                    let followed = history.filter(|_| following::may_follow(autoscaled, name, resource, now));
                    let current = followed.and_then(|history| self.tuning.follow(history, resource, names.len()));
                    let current = current.map(|size| size.max(stored.map_or(0, |advice| advice.target)));
                    let exactly = |size| Advice { target: size, lower: 0, upper: size, uncapped: size };
                    currents.entry(name.clone()).or_default()[resource] =
                        current.map(|size| bounded(exactly(size)).target);
                    Some(bounded(match current {
                        // It has room for the peaks of the last days already.
                        Some(size) if resource == MEMORY => exactly(size),
                        Some(size) => higher(lasting, exactly(size)),
                        None => lasting,
                    }))
                };
                recommendation.entry(name.clone()).or_insert_with(|| [advise(0), advise(1)]);
            }
        }
        recommendation.retain(|_, advice| advice.iter().any(Option::is_some));
        (recommendation, currents)
    }
}

fn higher(a: Advice, b: Advice) -> Advice {
    let (lower, upper) = (a.lower.max(b.lower), a.upper.max(b.upper));
    Advice { target: a.target.max(b.target), lower, upper, uncapped: a.uncapped.max(b.uncapped) }
}
