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
use crate::recommendation::Recommendation;
use crate::{NewStatus, Tuning, Usage, cap, floor, status};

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
    passes: u64,
}

impl Record {
    pub fn new(history: History) -> Self {
        Self { history, trackers: FxHashMap::default(), annotations: BTreeMap::new() }
    }
}

impl Recommender {
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, records: BTreeMap::new(), passes: 0 }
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
        let mut all =
            autoscaled_pods.iter().map(|autoscaled| self.recommend(autoscaled, usage, now.as_second())).collect_vec();
        let short = autoscaled_pods
            .iter()
            .zip(&all)
            .map(|(autoscaled, recommendation)| self.short_histories(autoscaled, recommendation))
            .collect_vec();
        let caps = cap::to_nodes(autoscaled_pods, &mut all, &short, rooms);
        let each = izip!(autoscaled_pods, all, caps, short).filter_map(|(autoscaled, recommendation, cap, short)| {
            Some((autoscaled.autoscaler.clone(), status::changed(autoscaled, recommendation, cap, &short, now)?))
        });
        each.collect()
    }

    fn is_short(&self, autoscaled: &AutoscaledPods, container: &Name) -> bool {
        self.tuning.is_short(self.records[&autoscaled.autoscaler.key].get(container).map(|record| &record.history))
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
                let is_new = used.is_some_and(|(time, used)| record.history.add_sample(tracker, time, used, interval));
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

    fn recommend(&mut self, autoscaled: &AutoscaledPods, usage: &Usage, now: i64) -> Recommendation {
        let heard = self.observe(autoscaled, usage, now);
        let (autoscaler, records) = (&autoscaled.autoscaler, &self.records[&autoscaled.autoscaler.key]);
        if autoscaler.fault.is_some() {
            return autoscaler.advice.clone();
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
                let advise = |resource: usize| {
                    let policy = Some(autoscaler.policy(name)).filter(|policy| policy.controls(resource))?;
                    let new = records
                        .get(name)
                        .and_then(|record| self.tuning.estimate(&record.history, resource, names.len()));
                    let kept =
                        autoscaler.advice_for(name, resource).filter(|_| new.is_none() || !heard.contains(&name));
                    let mut advice = new.into_iter().chain(kept).reduce(higher)?;
                    if resource == MEMORY {
                        advice = floor::apply(autoscaled, name, self.is_short(autoscaled, name), advice);
                    }
                    Some(self.tuning.clamp(policy, resource, advice))
                };
                recommendation.entry(name.clone()).or_insert_with(|| [0, 1].map(advise));
            }
        }
        recommendation.retain(|_, advice| advice.iter().any(Option::is_some));
        recommendation
    }
}

fn higher(a: Advice, b: Advice) -> Advice {
    let (lower, upper) = (a.lower.max(b.lower), a.upper.max(b.upper));
    Advice { target: a.target.max(b.target), lower, upper, uncapped: a.uncapped.max(b.uncapped) }
}
