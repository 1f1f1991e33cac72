//! An autoscaler's status, and whether it is worth a write.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonnage_api::crd::vertical::{ContainerRecommendation, PodRecommendation, VerticalCondition, VerticalStatus};
use tonnage_api::objects::{Amount, Amounts};
use tonnage_model::Name;
use tonnage_state::AutoscaledPods;
use tonnage_state::vertical::{ADAPTIVE, Advice, BOOST_ROOM, LOW_CONFIDENCE, RESIZE_REFUSED, RESOURCES, quantity};

use crate::cap::Cap;
use crate::following;
use crate::recommendation::Recommendation;

/// Confidence moves the bounds a little with every sample. They are rewritten once they are off by this share.
const DRIFT: f64 = 0.01;

fn is_same(new: &Recommendation, stored: &Recommendation) -> bool {
    let is_near = |a: i64, b: i64| a.abs_diff(b) as f64 <= DRIFT * a.max(b) as f64;
    let agree = |(a, b): (&Option<Advice>, &Option<Advice>)| match a.zip(*b) {
        Some((a, b)) => {
            (a.target, a.uncapped) == (b.target, b.uncapped) && is_near(a.lower, b.lower) && is_near(a.upper, b.upper)
        }
        None => a == b,
    };
    new.keys().eq(stored.keys()) && new.values().flatten().zip(stored.values().flatten()).all(agree)
}

fn written(recommendation: &Recommendation) -> PodRecommendation {
    let each = recommendation.iter().map(|(name, advice)| {
        let amounts = |of: fn(Advice) -> i64| -> Amounts {
            let amount =
                |at: usize| Some((RESOURCES[at].into(), Amount(quantity(at, of(advice[at]?)).to_string().into())));
            (0..2).filter_map(amount).collect()
        };
        ContainerRecommendation {
            container_name: Some(name.clone()),
            target: amounts(|advice| advice.target),
            lower_bound: Some(amounts(|advice| advice.lower)),
            upper_bound: Some(amounts(|advice| advice.upper)),
            uncapped_target: Some(amounts(|advice| advice.uncapped)),
        }
    });
    PodRecommendation { container_recommendations: Some(each.collect()) }
}

fn conditions(
    autoscaled: &AutoscaledPods,
    is_provided: bool,
    cap: Cap,
    short: &[Name],
    now: Timestamp,
) -> Vec<VerticalCondition> {
    let object = &autoscaled.autoscaler.object;
    let stored = object.status.iter().flat_map(|status| &status.conditions).flatten();
    let no_pods = autoscaled.members.is_empty().then(|| "No pod belongs to it".to_owned());
    let has = |name: &&str| {
        autoscaled.members.iter().flat_map(|member| &member.sizing.containers).any(|container| container.name == *name)
    };
    let named = object.spec.policies().iter().filter_map(|policy| policy.container_name.as_deref());
    let strays = named.filter(|name| *name != "*" && no_pods.is_none() && !has(name)).join(", ");
    let unprovided = match &no_pods {
        _ if is_provided => None,
        Some(message) => Some(("NoPodsMatched", message.clone())),
        None => Some(("NoMetrics", "None of its controlled containers has had a sample".into())),
    };
    let unsure = || format!("No memory is lowered yet, since the history of {} is too short", short.join(", "));
    let (autoscaler, newest) = (&autoscaled.autoscaler, autoscaled.members.first());
    let is_adaptive = autoscaler.wants_adaptive && autoscaler.fault.is_none();
    let adaptive = "A target that equals its lower bound follows usage. Its upper bound is then the size for new pods";
    let refused = "A resize in place has been refused, so its pods keep a size that lasts";
    let holding = [
        (ADAPTIVE, is_adaptive.then(|| adaptive.into())),
        (BOOST_ROOM, cap.boost_room.map(|room| format!("{room}m is the most CPU that a node could give its pod"))),
        (RESIZE_REFUSED, (is_adaptive && following::is_refused(autoscaled, now)).then(|| refused.into())),
        ("Spared", newest.and_then(|member| autoscaler.why_spared(&member.sizing)).map(String::from)),
        ("CappedByNodeSize", cap.words),
        ("CappedByQuota", autoscaled.quota_cap.clone()),
        ("ConfigUnsupported", autoscaled.fault.clone()),
        ("HorizontalConflict", autoscaled.conflict.clone()),
        (LOW_CONFIDENCE, (!short.is_empty()).then(unsure)),
        ("NoPodsMatched", no_pods),
        (
            "Overruled",
            autoscaled.senior.as_ref().map(|name| format!("{name} is older, and changes these pods instead")),
        ),
        ("UnknownContainer", (!strays.is_empty()).then(|| format!("Its pods have no container {strays} to size"))),
    ];
    let holding = holding.into_iter().filter_map(|(kind, message)| Some((kind, true, Some((kind, message?)))));
    let each = holding.chain([("RecommendationProvided", is_provided, unprovided)]).map(|(kind, holds, cause)| {
        let (status, (reason, message)) = (if holds { "True" } else { "False" }, cause.unzip());
        let unchanged = stored.clone().find(|old| old.r#type == kind && old.status == status);
        let since = unchanged.and_then(|old| old.last_transition_time.clone());
        VerticalCondition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.map(String::from),
            message,
            last_transition_time: since.or_else(|| Timestamp::from_second(now.as_second()).ok().map(Time)),
            observed_generation: object.metadata.generation,
        }
    });
    each.collect_vec()
}

/// A status to write. Its stored form is many times as large, so that is made only for the write.
pub struct NewStatus {
    rest: VerticalStatus,
    recommendation: Recommendation,
}

impl From<NewStatus> for VerticalStatus {
    fn from(NewStatus { rest, recommendation }: NewStatus) -> Self {
        Self { recommendation: Some(written(&recommendation)), ..rest }
    }
}

pub fn changed(
    autoscaled: &AutoscaledPods,
    recommendation: Recommendation,
    cap: Cap,
    short_histories: &[Name],
    now: Timestamp,
) -> Option<NewStatus> {
    let (object, conditions) = (
        &autoscaled.autoscaler.object,
        Some(conditions(autoscaled, !recommendation.is_empty(), cap, short_histories, now)),
    );
    let observed_generation = object.metadata.generation;
    let is_current =
        |stored: &VerticalStatus| stored.conditions == conditions && stored.observed_generation == observed_generation;
    (!object.status.as_ref().is_some_and(is_current) || !is_same(&recommendation, &autoscaled.autoscaler.advice))
        .then_some(NewStatus {
            rest: VerticalStatus { observed_generation, conditions, recommendation: None },
            recommendation,
        })
}
