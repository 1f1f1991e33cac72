//! What our webhook makes of a pod, within its namespace's LimitRanges and quotas.

use std::sync::Arc;

use tonnage_api::objects::Pod;
use tonnage_model::{Name, Shape};

use super::usage::{LimitUsage, QuotaUsage};
use crate::cluster::pods::SharedPodSpec;
use crate::cluster::{ClusterState, PodRecord, Role};
use crate::resources::{PodResources, Side};
use crate::vertical::{Ask, Autoscaler, Link, Pair, RESOURCES, Ranges, Resized, Sizing};

/// The webhook's answer for a new pod.
pub struct NewPod<'i> {
    pub autoscaler: &'i Autoscaler,
    /// As it came.
    pub sizing: Sizing,
    pub admitted: Vec<Ask>,
    /// Without a start-up boost.
    pub settled: Vec<Ask>,
}

/// What would come in the place of a pod that is evicted now.
pub struct Successor {
    /// By container.
    pub asks: Vec<(Name, Ask)>,
    /// The largest share that it takes of what a quota has free.
    pub quota_share: f64,
}

/// The resource and side, if an autoscaler changes what the limit counts of this pod.
fn sized_measure(usage: &LimitUsage, pod: &PodResources) -> Option<(usize, Side)> {
    let (side, resource) = usage.limit.measure.as_ref().filter(|_| usage.limit.covers_sized(pod))?;
    Some((RESOURCES.iter().position(|name| name == resource)?, *side))
}

fn quota_share(usage: &QuotaUsage, pod: &PodResources, gone: Option<&PodResources>) -> f64 {
    let each = usage.limits.iter().filter(|quota| sized_measure(quota, pod).is_some()).map(|quota| {
        let taken = quota.limit.charge(pod) - gone.map_or(0, |gone| quota.limit.charge(gone));
        taken as f64 / (quota.limit.hard - quota.used).max(1) as f64
    });
    each.fold(0.0, f64::max)
}

impl ClusterState {
    /// Without quotas.
    pub fn ranges(&self, namespace: &Name) -> Ranges {
        Ranges::new(self.limit_ranges(namespace))
    }

    fn workload_of_sized(&self, namespace: &Name, sizing: &Sizing) -> Link {
        self.top(namespace, &sizing.owner, sizing.likely_parent.as_ref())
    }

    /// With the room that quotas leave such a pod. `gone` is a pod that gives its charge back first.
    fn ranges_for(&self, namespace: &Name, sizing: &Sizing, gone: Option<&PodResources>) -> Ranges {
        let mut ranges = self.ranges(namespace);
        let Some(usage) = self.quota_usage(namespace) else { return ranges };
        let workload = self.workload_of_sized(namespace, sizing);
        let wanted =
            [&workload, &sizing.owner].into_iter().filter_map(|link| self.owner(namespace, link)?.wanted).max();
        // A maximum is often far from what the workload ever needs, and would then keep it from growing at all.
        let scaled_out = self.most_replicas(namespace, &workload).min(wanted.map(|now| 2 * now));
        let most = wanted.max(scaled_out).unwrap_or(0);
        let peak = self.owner(namespace, &workload).map_or(most, |owner| owner.peak(most));
        for quota in &usage.limits {
            let Some((resource, side)) = sized_measure(quota, &sizing.resources) else { continue };
            let returned = gone.map(|gone| quota.limit.charge(gone));
            // Until its controller is known, any number of pods may follow.
            let room = wanted.map_or(0, |all| quota.room(&workload, peak, all - usage.pods_of(&workload), returned));
            ranges.add_quota(resource, side, room);
        }
        ranges
    }

    /// Gives up the change of one resource or both, if a quota would refuse the pod only with it. A pod that gets its
    /// first request may leave one scope for another.
    fn sized(
        &self,
        namespace: &Name,
        sizing: &Sizing,
        gone: Option<&PodResources>,
        size: impl Fn(&Ranges) -> Resized,
    ) -> Resized {
        let ranges = self.ranges_for(namespace, sizing, gone);
        let resized = size(&ranges);
        let Some(usage) = self.quota_usage(namespace) else { return resized };
        let only = |changed: [bool; 2]| -> Vec<Ask> {
            let each = sizing.asks().zip(&resized.asks).map(|(old, new)| {
                let of = |at: usize| if changed[at] { new } else { old };
                Ask { requests: [0, 1].map(|at| of(at).requests[at]), limits: [0, 1].map(|at| of(at).limits[at]) }
            });
            each.collect()
        };
        let is_admitted = |asks: &Vec<Ask>| {
            let pod = sizing.resources_with(asks);
            usage.refusal(&pod, gone).is_none() && ranges.limit_ranges.refusal(&pod).is_none()
        };
        match [[true, true], [false, true], [true, false], [false, false]].into_iter().map(only).find(is_admitted) {
            Some(asks) => Resized { asks, is_admissible: true },
            None => resized,
        }
    }

    fn admitted(&self, autoscaler: &Autoscaler, sizing: &Sizing, gone: Option<&PodResources>) -> Resized {
        let admit = |ranges: &Ranges| autoscaler.admit(sizing, ranges, self.vertical.most_boost);
        self.sized(&autoscaler.key.namespace, sizing, gone, admit)
    }

    /// A running pod as its mode would have it, were it resized in place.
    pub fn settled(&self, autoscaler: &Autoscaler, sizing: &Sizing) -> Resized {
        self.sized(&autoscaler.key.namespace, sizing, Some(&sizing.resources), |ranges| {
            autoscaler.settle(sizing, ranges)
        })
    }

    /// The same whatever the mode.
    pub fn recommended(&self, autoscaler: &Autoscaler, sizing: &Sizing) -> Resized {
        self.sized(&autoscaler.key.namespace, sizing, Some(&sizing.resources), |ranges| {
            autoscaler.resize(sizing, ranges)
        })
    }

    /// The largest share that a resize in place to these would take of what a quota has free.
    pub fn quota_share(&self, namespace: &Name, sizing: &Sizing, asks: &[Ask]) -> f64 {
        let share = |usage: Arc<_>| quota_share(&usage, &sizing.resources_with(asks), Some(&sizing.resources));
        self.quota_usage(namespace).map_or(0.0, share)
    }

    /// Words, if a quota keeps such a running pod under its recommendation.
    pub fn why_capped(&self, autoscaler: &Autoscaler, sizing: &Sizing) -> Option<String> {
        let namespace = &autoscaler.key.namespace;
        let usage = self.quota_usage(namespace)?;
        let [wanted, granted] =
            [autoscaler.resize(sizing, &self.ranges(namespace)), self.recommended(autoscaler, sizing)]
                .map(|resized| sizing.resources_with(&resized.asks));
        let short = usage.limits.iter().filter(|quota| quota.limit.charge(&granted) < quota.limit.charge(&wanted));
        let tightness =
            |quota: &&LimitUsage| quota.limit.charge(&wanted) as f64 / (quota.limit.hard - quota.used).max(1) as f64;
        let limit = &short.max_by(|a, b| tightness(a).total_cmp(&tightness(b)))?.limit;
        let (name, quota, hard) = (&limit.name, &limit.quota, limit.describe(limit.hard));
        Some(format!(
            "Its pods stay under their target, since ResourceQuota {quota} has no room for all of them at that size: it allows {hard} of {name}"
        ))
    }

    fn admitting_autoscaler(&self, namespace: &Name, sizing: &Sizing) -> Option<&Arc<Autoscaler>> {
        self.vertical.is_admitting.then(|| self.autoscaler_of(namespace, sizing))?
    }

    pub(super) fn sized_shape(
        &self,
        shape: &Arc<Shape>,
        sizing: Option<&Sizing>,
        gone: Option<&PodResources>,
    ) -> Arc<Shape> {
        let sized = sizing.and_then(|sizing| {
            let autoscaler = self.admitting_autoscaler(&shape.namespace, sizing)?;
            Some(sizing.shape_with(&self.admitted(autoscaler, sizing, gone).asks, shape))
        });
        sized.filter(|next| next != &**shape).map_or_else(|| shape.clone(), Arc::new)
    }

    /// The shape, as the webhook would admit a new pod that is made like this.
    pub fn admitted_shape(&self, shape: &Arc<Shape>, sizing: Option<&Sizing>) -> Arc<Shape> {
        self.sized_shape(shape, sizing, None)
    }

    /// The next pod as the webhook would admit it if no quota had room to spare.
    pub(super) fn least_next_pod(&self, shared: &Arc<SharedPodSpec>) -> Arc<PodResources> {
        let (next, namespace) = (self.next_pod(shared), &shared.shape.namespace);
        let sized = next.sizing.as_ref().and_then(|sizing| {
            let (autoscaler, mut ranges) = (self.admitting_autoscaler(namespace, sizing)?, self.ranges(namespace));
            for resource in 0..2 {
                ranges.add_quota(resource, Side::Requests, 0);
            }
            Some(Arc::new(sizing.resources_with(&autoscaler.admit(sizing, &ranges, self.vertical.most_boost).asks)))
        });
        sized.unwrap_or_else(|| next.resources.clone())
    }

    /// With its volumes. A pod whose size follows usage counts at what it will need again within the day.
    pub(in crate::cluster) fn lasting_shape(&self, pod: &PodRecord) -> Option<Arc<Shape>> {
        let (sizing, namespace) = (pod.sizing().filter(|_| pod.deleted.is_none())?, &pod.shape().namespace);
        let autoscaler = self.autoscaler_of(namespace, sizing).filter(|it| it.lasting_sizes().next().is_some())?;
        let (mut shape, total) = (
            Shape::clone(&self.whole_shape(pod)),
            sizing.total(&autoscaler.resize(sizing, &self.ranges(namespace)).asks),
        );
        let more = [0, 1].map(|at| (total[at] - shape.requests.get(RESOURCES[at])).max(0));
        for (resource, more) in RESOURCES.into_iter().zip(more).filter(|(_, more)| *more > 0) {
            shape.requests.add(resource, more);
        }
        (more != [0, 0]).then(|| Arc::new(shape))
    }

    /// As its template states them. A container that is not there is added by a webhook.
    pub fn written_resources(&self, pod: &PodRecord) -> Arc<PodResources> {
        self.next_pod(&pod.shared).written.clone()
    }

    /// The pod as its template, its defaults and other webhooks would make it.
    pub fn unsized_pod(&self, pod: &PodRecord) -> PodResources {
        let mut made =
            self.with_defaults(&self.limit_ranges(&pod.shape().namespace), &self.next_pod(&pod.shared).written);
        made.add_injected(&pod.shared.admitted.resources);
        made
    }

    /// The most that the next pod would request in all, its start-up boost included.
    pub fn next_total(&self, autoscaler: &Autoscaler, pod: &PodRecord) -> Pair {
        let next = self.next_pod(&pod.shared);
        let Some(sizing) = &next.sizing else {
            return RESOURCES.map(|resource| next.resources.requests().get(resource));
        };
        sizing.total(&self.admitted(autoscaler, sizing, Some(&pod.shared.admitted.resources)).asks)
    }

    /// Most controllers make the next pod while the evicted one still counts, and try again later if that is refused.
    pub fn successor(&self, autoscaler: &Autoscaler, pod: &PodRecord) -> Option<Successor> {
        let (next, usage) = (self.next_pod(&pod.shared), self.quota_usage(&autoscaler.key.namespace));
        let sizing = next.sizing.as_ref()?;
        let is_refused = |usage: &Arc<QuotaUsage>| usage.refusal(&self.least_next_pod(&pod.shared), None).is_some();
        let waits = matches!(pod.role, Role::Stateful | Role::Daemon) || usage.as_ref().is_some_and(is_refused);
        let gone = waits.then_some(&*pod.shared.admitted.resources);
        let settle = |ranges: &Ranges| autoscaler.settle(sizing, ranges);
        let asks = self.sized(&autoscaler.key.namespace, sizing, gone, settle).asks;
        let share = |usage: Arc<_>| {
            quota_share(&usage, &sizing.resources_with(&self.admitted(autoscaler, sizing, gone).asks), None)
        };
        let names = sizing.containers.iter().map(|container| container.name.clone());
        Some(Successor { quota_share: usage.map_or(0.0, share), asks: names.zip(asks).collect() })
    }

    /// With the containers that webhooks after ours have added to a running pod of its workload, where those count.
    fn with_injected(&self, namespace: &Name, sizing: &Sizing) -> Option<Sizing> {
        if self.defaults.ranges_in(namespace).next().is_none() && self.quota_usage(namespace).is_none() {
            return None;
        }
        let workload = self.workload_of_sized(namespace, sizing);
        let siblings = self.replacement.specs_in(namespace).filter(|(shared, _)| self.workload_of(shared) == workload);
        let fullest = siblings
            .map(|(shared, _)| &shared.admitted.resources)
            .max_by_key(|resources| resources.containers.len())?;
        let mut resources = PodResources::clone(&sizing.resources);
        resources.add_injected(fullest);
        let mut whole = sizing.with_resources(Arc::new(resources));
        for container in whole.containers.iter_mut().skip(sizing.containers.len()) {
            container.is_observed = false;
        }
        Some(whole)
    }

    /// `None` if no autoscaler changes it. Unless it is a dry run, it counts against the quotas from now on.
    pub fn size_new_pod(&self, namespace: &Name, pod: &Pod, is_dry_run: bool) -> Option<NewPod<'_>> {
        // A copy of a sized pod has that pod's annotations.
        let metadata = kube_core::ObjectMeta { annotations: None, ..pod.metadata.clone() };
        let controller = Link::to_controller_of(&metadata);
        let sizing = controller.clone().map(|owner| Sizing::new(owner, &metadata, &pod.spec));
        let likely_parent = sizing.as_ref().and_then(|sizing| sizing.likely_parent.clone());
        let mut whole_pod = None;
        let answer = sizing.and_then(|sizing| {
            let (autoscaler, whole) = (self.autoscaler_of(namespace, &sizing)?, self.with_injected(namespace, &sizing));
            let whole = whole.as_ref().unwrap_or(&sizing);
            let admitted = self.admitted(autoscaler, whole, None).asks;
            let unboosted = |ranges: &Ranges| autoscaler.admit(whole, ranges, Some(0));
            let settled = self.sized(namespace, whole, None, unboosted).asks;
            whole_pod = Some(whole.resources_with(&admitted));
            Some(NewPod { autoscaler, sizing, admitted, settled })
        });
        if let Some(usage) = self.quota_usage(namespace).filter(|_| !is_dry_run) {
            let resources = whole_pod.unwrap_or_else(|| PodResources::of(&pod.spec));
            if usage.refusal(&resources, None).is_none() {
                let workload = controller.as_ref().map(|link| self.top(namespace, link, likely_parent.as_ref()));
                self.note_in_flight(namespace, controller, workload.unwrap_or_default(), resources);
            }
        }
        answer
    }
}
