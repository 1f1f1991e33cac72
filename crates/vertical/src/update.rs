//! Which pods are far enough from their recommendation to be resized or evicted.

use std::time::Duration;

use clap::{ArgAction, Args};
use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tonnage_model::Name;
use tonnage_state::convert::go_duration;
use tonnage_state::vertical::{Advice, Ask, Autoscaler, MEMORY, Mode, Pair, RESOURCES, Resizing, Sizing, Vitals};
use tonnage_state::{ClusterState, ControllerPods, Key, PodRecord, Successor};

use crate::tuning::between;

const DEFERRAL_LASTS: Duration = Duration::from_secs(300);
/// A new pod keeps its lasting size while it warms up.
const WARM_UP: Duration = Duration::from_mins(5);
const RESIZE_TAKES: Duration = Duration::from_secs(3600);
/// A smaller change may be only the rounding of a limit's ratio.
const LEAST_CHANGE: f64 = 0.01;

/// Whether the pod's node is being removed.
pub fn is_leaving(cluster: &ClusterState, pod: &PodRecord) -> bool {
    pod.node
        .as_ref()
        .is_some_and(|node| cluster.nodes().contains_key(node) && cluster.is_departing(&cluster.host_of(node)))
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Resizing pods")]
pub struct UpdateRules {
    /// With fewer live pods than this, none of a controller's is disturbed
    #[arg(long, value_name = "N", default_value = "2")]
    pub(crate) min_replicas: usize,
    /// The share of a controller's pods that may be disturbed at once, node moves included
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = between::<0, 1>)]
    pub(crate) eviction_tolerance: f64,
    /// A pod within its bounds is changed only if it is off its target by this share
    #[arg(long, value_name = "SHARE", default_value = "0.1", value_parser = between::<0, 1000>)]
    pod_update_threshold: f64,
    /// A pod within its bounds is changed only once it has run for this long
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = go_duration)]
    in_recommendation_bounds_eviction_lifetime_threshold: Duration,
    /// A pod is changed at once if a container ran out of memory this soon after it started
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = go_duration)]
    evict_after_oom_threshold: Duration,
    /// A resize that restarts no container needs no share of the tolerance
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, hide_possible_values = true)]
    in_place_skip_disruption_budget: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// With whether its replacement is larger than what it has now.
    Evict {
        grows: bool,
    },
    Resize {
        patch: Vec<Value>,
        restarts: bool,
        to: Pair,
    },
    /// A resize that ends the start-up boost of these containers.
    Unboost {
        patch: Vec<Value>,
        containers: Vec<Name>,
        restarts: bool,
    },
}

impl UpdateRules {
    /// Whether a pod that has run this long with these requests is due for its recommendation.
    pub(crate) fn is_off(&self, has: Pair, advice: [Advice; 2], age: Duration) -> bool {
        let is_outside = |at: usize| {
            differs(has[at], advice[at].target) && !(advice[at].lower..=advice[at].upper).contains(&has[at])
        };
        let difference: f64 = (0..2).map(|at| has[at].abs_diff(advice[at].target) as f64 / has[at].max(1) as f64).sum();
        (0..2).any(is_outside)
            || (age >= self.in_recommendation_bounds_eviction_lifetime_threshold
                && difference >= self.pod_update_threshold)
    }
}

impl Default for UpdateRules {
    fn default() -> Self {
        crate::tuning::defaults()
    }
}

impl Action {
    /// Whether any container stops for it.
    pub fn restarts(&self) -> bool {
        matches!(self, Self::Evict { .. } | Self::Resize { restarts: true, .. } | Self::Unboost { restarts: true, .. })
    }

    pub fn evicts(&self) -> bool {
        matches!(self, Self::Evict { .. })
    }
}

#[derive(Clone, Debug)]
pub struct Proposal {
    pub pod: Key,
    pub uid: Name,
    pub action: Action,
    /// Whether it counts against the tolerance.
    pub disturbs: bool,
    /// Growing pods go first, and then those furthest off.
    pub urgency: (bool, f64),
    /// What the pod, or its replacement, would request in all.
    pub total: Pair,
    /// The largest share that it takes of what a quota has free.
    pub quota_share: f64,
    /// The end of a sentence about the pod, if an eviction would lose it or gain nothing.
    pub obstacle: Option<String>,
    /// It is evicted so that a neighbour can grow in place.
    pub makes_way: bool,
}

/// By UID of pod, the total that the API server has refused to resize it to.
pub type Attempts = FxHashMap<Name, Pair>;

struct PodUpdate<'j> {
    rules: &'j UpdateRules,
    autoscaler: &'j Autoscaler,
    sizing: &'j Sizing,
    vitals: &'j Vitals,
    /// What its containers should ask for.
    asks: Vec<Ask>,
    /// How long its resize may wait for room before the pod itself is evicted.
    deferral: Duration,
    /// A request goes back to its template's.
    restores: bool,
    now: Timestamp,
}

pub(crate) fn differs(old: i64, new: i64) -> bool {
    old.abs_diff(new) as f64 > LEAST_CHANGE * old as f64
}

impl PodUpdate<'_> {
    fn has_lasted(&self, since: Timestamp, span: Duration) -> bool {
        since.checked_add(span).is_ok_and(|end| end <= self.now)
    }

    /// Each request that would change: its container, its resource, and what it is and would be.
    fn changes(&self) -> impl Iterator<Item = (&Name, usize, i64, i64)> {
        let all = self.sizing.containers.iter().zip(&self.asks).cartesian_product(0..2);
        all.map(|((container, new), at)| (&container.name, at, container.ask.request(at), new.request(at)))
            .filter(|(.., old, new)| differs(*old, *new))
    }

    fn difference(&self) -> f64 {
        let share = |resource: usize| {
            let advised = self.sizing.containers.iter().zip(&self.asks).filter(|(container, _)| {
                container.is_observed && self.autoscaler.advice_for(&container.name, resource).is_some()
            });
            let (old, new) = advised.fold((0.0, 0.0), |(old, new), (container, ask)| {
                (old + container.ask.request(resource) as f64, new + ask.request(resource) as f64)
            });
            (new - old).abs() / old.max(1.0)
        };
        share(0) + share(1)
    }

    fn is_due(&self) -> bool {
        let is_outside = self.changes().any(|(name, resource, old, _)| {
            let is_warm = || self.vitals.ready_since.is_some_and(|since| self.has_lasted(since, WARM_UP));
            self.autoscaler.advice_for(name, resource).is_some_and(|advice| {
                old == 0
                    || !(advice.lower..=advice.upper).contains(&old)
                    || (self.autoscaler.follows(name, resource) && is_warm())
            })
        });
        let soon = self.autoscaler.oom_threshold.unwrap_or(self.rules.evict_after_oom_threshold);
        let has_starved =
            self.vitals.starved.iter().any(|(name, ran)| *ran < soon && !self.autoscaler.policy(name).is_off);
        let is_old = self.vitals.started.is_some_and(|since| {
            self.has_lasted(since, self.rules.in_recommendation_bounds_eviction_lifetime_threshold)
        });
        self.restores
            || is_outside
            || (self.changes().next().is_some()
                && (has_starved || (is_old && self.difference() >= self.rules.pod_update_threshold)))
    }

    /// Whether all that would change follows usage, and so is not worth an eviction.
    fn only_follows(&self) -> bool {
        self.changes().all(|(name, resource, ..)| self.autoscaler.follows(name, resource))
    }

    fn meets_requirements(&self) -> bool {
        let meets = |container: &Name| {
            self.autoscaler.requirements.iter().all(|wanted| {
                self.changes().any(|(name, resource, old, new)| {
                    name == container && wanted.resources[resource] && (new > old) == wanted.wants_higher
                })
            })
        };
        self.sizing.containers.iter().any(|container| meets(&container.name))
    }

    fn is_stuck(&self) -> bool {
        self.vitals.resizing.is_some_and(|resizing| match resizing {
            Resizing::Deferred(since) => self.has_lasted(since, self.deferral),
            Resizing::InProgress(since) => self.has_lasted(since, RESIZE_TAKES),
            Resizing::Infeasible | Resizing::Failed => true,
        })
    }

    fn patch(&self, uid: &Name) -> Vec<Value> {
        let same_pod = json!({"op": "test", "path": "/metadata/uid", "value": uid});
        [same_pod]
            .into_iter()
            .chain(self.sizing.patch(&self.asks).into_iter().map(|(.., operation)| operation))
            .chain(self.sizing.pod_level_patch(&self.asks))
            .collect()
    }

    fn restarts(&self) -> bool {
        self.sizing.containers.iter().zip(&self.asks).cartesian_product(0..2).any(|((container, new), at)| {
            container.restarts[at]
                && (container.ask.requests[at], container.ask.limits[at]) != (new.requests[at], new.limits[at])
        })
    }

    fn cuts_under_heap(&self) -> bool {
        self.sizing.containers.iter().zip(&self.asks).any(|(container, new)| container.is_cut_under_heap(new))
    }

    fn resize(&self, uid: &Name) -> Action {
        Action::Resize { patch: self.patch(uid), restarts: self.restarts(), to: self.sizing.total(&self.asks) }
    }

    fn unboost(&self, uid: &Name) -> Option<Action> {
        let boosted = self
            .sizing
            .containers
            .iter()
            .filter(|container| container.unboosted.is_some())
            .map(|container| container.name.clone())
            .collect_vec();
        let lasts =
            boosted.iter().filter_map(|name| Some(self.autoscaler.policy(name).boost?.lasts)).max().unwrap_or_default();
        self.has_lasted(self.vitals.ready_since?, lasts).then(|| Action::Unboost {
            patch: self.patch(uid),
            containers: boosted,
            restarts: self.restarts(),
        })
    }

    /// Whether the next pod would be as near its target in each request, and nearer in some.
    fn gains_from(&self, Successor { asks, .. }: &Successor) -> bool {
        let sized =
            self.sizing.containers.iter().zip(&self.asks).cartesian_product(0..2).filter(|((container, _), at)| {
                self.autoscaler.advice_for(&container.name, *at).is_some()
                    && !self.autoscaler.leaves_to_horizontal(&container.name, *at)
            });
        let each = sized.filter_map(|((container, settled), at)| {
            let (_, next) = asks.iter().find(|(name, _)| *name == container.name)?;
            Some((container.ask.request(at), settled.request(at), next.request(at)))
        });
        let is_starved =
            |(old, settled, next): (i64, i64, i64)| next < old.min(settled) && differs(old.min(settled), next);
        let is_nearer =
            |(old, settled, next): (i64, i64, i64)| differs(old, next) && next.cmp(&old) == settled.cmp(&old);
        !each.clone().any(is_starved) && (self.is_stuck() || each.clone().any(is_nearer))
    }

    /// `next` is what its replacement would request in all while it starts.
    fn action(&self, pod: &PodRecord, refused: Option<&Pair>, next: impl Fn() -> Pair) -> Option<Action> {
        let total = self.sizing.total(&self.asks);
        let is_wanted = || self.is_due() && self.meets_requirements();
        let (can_resize, is_deferred) =
            (!self.sizing.resources.is_best_effort(), matches!(self.vitals.resizing, Some(Resizing::Deferred(_))));
        // A pod whose resize is stuck does not have what its spec says.
        let has = self.sizing.total(&self.sizing.asks().copied().collect_vec());
        let evict =
            || Action::Evict { grows: self.is_stuck() || next().into_iter().zip(has).any(|(next, has)| next > has) };
        match self.autoscaler.mode {
            _ if self.sizing.is_boosted() => self.unboost(&pod.uid),
            Mode::Off | Mode::Initial => None,
            Mode::Recreate => is_wanted().then(evict),
            // The room that it waits for is no longer needed.
            _ if is_deferred && self.only_follows() && self.changes().any(|(.., old, new)| new < old) => {
                Some(self.resize(&pod.uid))
            }
            Mode::InPlaceOrRecreate if self.is_stuck() => Some(evict()),
            Mode::InPlace if self.vitals.resizing == Some(Resizing::Infeasible) => {
                self.changes().any(|(.., old, new)| new < old).then(|| self.resize(&pod.uid))
            }
            _ if self.vitals.resizing.is_some() || !self.is_due() => None,
            // Its first request would change its class of service.
            Mode::InPlaceOrRecreate if !can_resize && self.autoscaler.wants_adaptive => is_wanted().then(evict),
            Mode::InPlaceOrRecreate if refused.is_some() || self.cuts_under_heap() => {
                (is_wanted() && !self.only_follows()).then(evict)
            }
            _ => refused.is_none_or(|tried| (0..2).any(|at| total[at] < tried[at])).then(|| self.resize(&pod.uid)),
        }
    }
}

/// An HPA that came after the pod was made smaller would take it for busy. Returns whether any request rises.
fn restore_for_horizontal(cluster: &ClusterState, autoscaler: &Autoscaler, pod: &PodRecord, asks: &mut [Ask]) -> bool {
    let Some(sizing) = pod.sizing().filter(|_| !autoscaler.horizontal.is_empty()) else { return false };
    let (template, mut restores) = (cluster.unsized_pod(pod), false);
    for (container, new) in sizing.containers.iter().zip(asks) {
        for at in (0..2).filter(|at| autoscaler.leaves_to_horizontal(&container.name, *at)) {
            let written = template.container(&container.name).and_then(|written| written.ask().requests[at]);
            if written > new.requests[at] && new.limits[at].is_none_or(|limit| written <= Some(limit)) {
                (new.requests[at], restores) = (written, true);
            }
        }
    }
    restores
}

/// The eviction of a pod whose room a neighbour needs. It gets room elsewhere first.
fn making_way(cluster: &ClusterState, key: &Key, pod: &PodRecord) -> Proposal {
    let next = cluster.next_shape(pod);
    Proposal {
        pod: key.clone(),
        uid: pod.uid.clone(),
        action: Action::Evict { grows: true },
        disturbs: true,
        urgency: (true, f64::MAX),
        total: RESOURCES.map(|resource| next.requests.get(resource)),
        quota_share: 0.0,
        obstacle: None,
        makes_way: true,
    }
}

/// For one controller's pods, the most urgent first. The tolerance is yet to be applied.
pub fn propose(
    siblings: &ControllerPods,
    cluster: &ClusterState,
    rules: &UpdateRules,
    refused: &Attempts,
    now: Timestamp,
) -> Vec<Proposal> {
    let each = siblings.pods.iter().filter_map(|(key, pod)| {
        let (sizing, vitals, autoscaler) = (pod.sizing()?, pod.vitals.as_deref()?, &**siblings.autoscaler);
        let is_displaced = siblings.displaced.contains(&&pod.uid);
        if is_displaced || !siblings.is_sized {
            return (is_displaced && !is_leaving(cluster, pod)).then(|| making_way(cluster, key, pod));
        }
        let settled = Some(cluster.settled(autoscaler, sizing)).filter(|settled| settled.is_admissible)?;
        let next = || cluster.next_total(autoscaler, pod);
        let deferral = match vitals.resizing {
            Some(Resizing::Deferred(_)) if cluster.awaits_neighbour(pod) => RESIZE_TAKES,
            Some(Resizing::Deferred(_)) if autoscaler.wants_adaptive => {
                DEFERRAL_LASTS + cluster.deferral_wait(pod).unsigned_abs()
            }
            _ => DEFERRAL_LASTS,
        };
        let mut asks = settled.asks;
        let restores = autoscaler.is_generated && restore_for_horizontal(cluster, autoscaler, pod, &mut asks);
        let mut update = PodUpdate { rules, autoscaler, sizing, vitals, asks, deferral, restores, now };
        for (new, container) in update.asks.iter_mut().zip(&sizing.containers) {
            // The end of a boost changes nothing but CPU.
            let stays_in_place = autoscaler.mode == Mode::InPlace || autoscaler.follows(&container.name, MEMORY);
            if sizing.is_boosted() || (stays_in_place && container.is_cut_under_heap(new)) {
                (new.requests[MEMORY], new.limits[MEMORY]) =
                    (container.ask.requests[MEMORY], container.ask.limits[MEMORY]);
            }
        }
        let action = update.action(pod, refused.get(&pod.uid), next).filter(|_| !is_leaving(cluster, pod))?;
        let disturbs = match &action {
            Action::Evict { .. } => true,
            Action::Resize { restarts, .. } => {
                *restarts || !(rules.in_place_skip_disruption_budget || autoscaler.wants_adaptive)
            }
            Action::Unboost { restarts, .. } => *restarts,
        };
        let urgency = (update.changes().any(|(.., old, new)| new > old), update.difference());
        let (total, quota_share, obstacle) = if action.evicts() {
            let successor = cluster.successor(autoscaler, pod);
            let lost = cluster
                .why_not_replaced(pod)
                .map(|why| format!("might not start again. {}", why.trim_end_matches('.')));
            let futile = (!successor.as_ref().is_some_and(|next_pod| update.gains_from(next_pod))).then(|| {
                "would come back no nearer its target, by its template, LimitRanges and ResourceQuotas".into()
            });
            (next(), successor.map_or(0.0, |next_pod| next_pod.quota_share), lost.or(futile))
        } else {
            (sizing.total(&update.asks), cluster.quota_share(&key.namespace, sizing, &update.asks), None)
        };
        let (pod, uid) = ((*key).clone(), pod.uid.clone());
        Some(Proposal { pod, uid, action, disturbs, urgency, total, quota_share, obstacle, makes_way: false })
    });
    each.sorted_by(|a, b| {
        b.urgency.partial_cmp(&a.urgency).unwrap_or(std::cmp::Ordering::Equal).then(a.pod.cmp(&b.pod))
    })
    .collect()
}
