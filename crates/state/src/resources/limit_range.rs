//! A namespace's LimitRanges, as the API server applies them to a new pod.

use itertools::Itertools;
use tonnage_api::objects::{Limit, LimitRange};
use tonnage_model::{Name, Quantity};

use super::pod::{PodResources, Quantities, Requirements, Side};

/// One entry of `spec.limits`.
#[derive(Clone, Debug)]
pub struct RangeItem {
    range: Name,
    pub is_for_pod: bool,
    pub min: Quantities,
    pub max: Quantities,
    pub ratio: Quantities,
}

#[derive(Clone, Debug, Default)]
pub struct LimitRanges {
    pub items: Vec<RangeItem>,
    /// For a container.
    pub defaults: Requirements,
}

impl RangeItem {
    /// The end of a sentence about what has this request and this limit.
    fn breach(&self, resource: &str, request: Option<Quantity>, limit: Option<Quantity>) -> Option<String> {
        let stated = || request.into_iter().chain(limit);
        if let Some(min) =
            self.min.get(resource).filter(|min| request.is_none() || stated().any(|amount| amount < *min))
        {
            return Some(format!("must request at least {min} {resource}"));
        }
        if let Some(max) = self.max.get(resource).filter(|max| limit.is_none() || stated().any(|amount| amount > *max))
        {
            return Some(format!("must have a {resource} limit of at most {max}"));
        }
        let ratio = self.ratio.get(resource)?;
        let [request, limit] = [request, limit].map(|amount| (amount.unwrap_or_default().nanos() / 1_000_000) as f64);
        // The API server divides in floating point, which decides a ratio that is met exactly.
        let is_over = request == 0.0 || limit == 0.0 || limit / request * 1000.0 > ratio.millis() as f64;
        let times = ratio.millis() as f64 / 1000.0;
        is_over.then(|| format!("must have a {resource} limit of at most {times} times its request"))
    }

    fn refusal(&self, pod: &PodResources, resource: &str) -> Option<String> {
        let cause = if self.is_for_pod {
            let [request, limit] = [Side::Requests, Side::Limits].map(|side| pod.total(side, resource));
            format!("the pod {}", self.breach(resource, request, limit)?)
        } else {
            pod.containers.iter().find_map(|container| {
                let breach = self.breach(
                    resource,
                    container.stated.requests.get(resource),
                    container.stated.limits.get(resource),
                )?;
                Some(format!("container {} {breach}", container.name))
            })?
        };
        Some(format!("under LimitRange {}, {cause}", self.range))
    }
}

/// A default limit that is left out is the maximum, and a default request is the default limit or else the minimum.
fn defaults_of(limit: &Limit) -> Requirements {
    let (mut requests, mut limits) = (Quantities::of(&limit.default_request), Quantities::of(&limit.default));
    limits.fill(&Quantities::of(&limit.max));
    requests.fill(&limits);
    requests.fill(&Quantities::of(&limit.min));
    Requirements { requests, limits }
}

impl LimitRanges {
    pub fn new<'r>(all: impl Iterator<Item = &'r LimitRange>) -> Self {
        let mut ranges = Self::default();
        for (range, limit) in all.flat_map(|range| range.spec.limits.iter().flatten().map(move |limit| (range, limit)))
        {
            let is_for_pod = match limit.r#type.as_str() {
                "Pod" => true,
                "Container" => false,
                _ => continue,
            };
            let [min, max, ratio] = [&limit.min, &limit.max, &limit.max_limit_request_ratio].map(Quantities::of);
            ranges.items.push(RangeItem {
                range: tonnage_api::objects::name_of(&range.metadata),
                is_for_pod,
                min,
                max,
                ratio,
            });
            if !is_for_pod {
                let defaults = defaults_of(limit);
                ranges.defaults.requests.fill(&defaults.requests);
                ranges.defaults.limits.fill(&defaults.limits);
            }
        }
        ranges
    }

    pub fn add_defaults(&self, pod: &mut PodResources) {
        for container in &mut pod.containers {
            container.stated.requests.fill(&self.defaults.requests);
            container.stated.limits.fill(&self.defaults.limits);
        }
    }

    /// Why the pod would be refused for its amounts of this resource, as the end of a sentence.
    pub fn refusal_for(&self, pod: &PodResources, resource: &str) -> Option<String> {
        let over_default = pod.containers.iter().find_map(|container| {
            let limit = self
                .defaults
                .limits
                .get(resource)
                .filter(|limit| container.stated.limits.get(resource) == Some(*limit))?;
            (container.stated.requests.get(resource)? > limit).then(|| {
                format!(
                    "container {} requests more {resource} than the LimitRange's default limit of {limit}",
                    container.name
                )
            })
        });
        over_default.or_else(|| self.items.iter().find_map(|item| item.refusal(pod, resource)))
    }

    /// The same for any resource. The pod has its defaults already.
    pub fn refusal(&self, pod: &PodResources) -> Option<String> {
        let bounds = self.items.iter().flat_map(|item| [&item.min, &item.max, &item.ratio]);
        let named = bounds.chain([&self.defaults.limits]).flat_map(Quantities::iter).map(|(name, _)| name);
        named.unique().find_map(|resource| self.refusal_for(pod, resource))
    }
}
