//! What a VerticalPodAutoscaler recommends, and what it would do to its pods.

use itertools::Itertools;
use tonnage_model::Resources;
use tonnage_state::ClusterState;
use tonnage_state::vertical::{Autoscaler, Mode, RESOURCES, amount};
use tonnage_vertical::Forecast;

use super::Section;

const MOST_PODS: usize = 20;

fn facts(autoscaler: &Autoscaler) -> Vec<String> {
    let estimator = if autoscaler.wants_adaptive { "adaptive" } else { "histogram" };
    let lines = [
        Some(format!(
            "It sizes {}, in the mode {:?}, with the {estimator} estimator.",
            autoscaler.target, autoscaler.mode
        )),
        autoscaler.is_generated.then(|| "Tonnage has made it, since rightsizing is switched on there.".into()),
        autoscaler.fault.as_ref().map(|fault| format!("It is not followed: {fault}.")),
        autoscaler.conflict().map(|conflict| conflict + "."),
    ];
    let conditions = autoscaler.object.status.iter().flat_map(|status| &status.conditions).flatten();
    let others = conditions.filter(|it| !["Adaptive", "HorizontalConflict"].contains(&&*it.r#type));
    lines
        .into_iter()
        .flatten()
        .chain(others.filter_map(|it| Some(format!("{}.", it.message.as_ref()?))))
        .unique()
        .collect()
}

fn recommendation(autoscaler: &Autoscaler) -> Vec<String> {
    let each = autoscaler.advice.keys().cartesian_product(0..2).filter_map(|(name, at)| {
        let (advice, words) =
            (autoscaler.advice_for(name, at)?, |amount| Resources::describe_amount(RESOURCES[at], amount));
        let rest = match advice.upper {
            _ if autoscaler.leaves_to_horizontal(name, at) => ", which is not applied".into(),
            upper if autoscaler.follows(name, at) => {
                format!(", which follows usage. New pods start at {}", words(upper))
            }
            i64::MAX => String::new(),
            upper => format!(", with bounds of {} and {}", words(advice.lower), words(upper)),
        };
        Some(format!("{name}: {}{rest}.", Resources::describe(RESOURCES[at], advice.target)))
    });
    each.chain(autoscaler.advice.is_empty().then(|| "It has none yet.".into())).collect()
}

/// What keeps its pods from their target for good, or for now.
fn limits(cluster: &ClusterState, autoscaler: &Autoscaler) -> Vec<String> {
    let workload = cluster.workloads().remove(&(autoscaler.key.namespace.clone(), autoscaler.target.clone()));
    let sizing = workload.and_then(|workload| workload.sizing);
    let containers =
        sizing.iter().flat_map(|sizing| &sizing.containers).filter(|it| autoscaler.policy(&it.name).keeps_limits);
    let capped = containers.cartesian_product(0..2).filter_map(|(container, at)| {
        let (limit, target) =
            (amount(at, container.ask.limits[at]?), autoscaler.advice_for(&container.name, at)?.target);
        let words = Resources::describe(RESOURCES[at], limit);
        (target > limit)
            .then(|| format!("{} gets no more than its limit of {words}. Raise that in its template.", container.name))
    });
    let waits = autoscaler.has_short_history && (autoscaler.is_generated || autoscaler.wants_adaptive);
    capped.chain(waits.then(|| "No request is lowered until it has a day of history.".into())).collect()
}

fn changes(autoscaler: &Autoscaler, resizes: &[Forecast]) -> Vec<String> {
    let own = resizes.iter().filter(|resize| resize.autoscaler == autoscaler.key).collect_vec();
    let each = own.iter().take(MOST_PODS).map(|Forecast { pod, action, from, to, hold, .. }| {
        let [from, to] = [*from, *to].map(Forecast::describe);
        format!(
            "Pod {pod}: {action}, from {from} to {to}.{}",
            hold.as_ref().map(|why| format!(" It {why}.")).unwrap_or_default()
        )
    });
    let rest = match own.len() {
        0 if matches!(autoscaler.mode, Mode::Off | Mode::Initial) => {
            Some("None: its mode changes no running pod.".into())
        }
        0 => Some("None is due.".into()),
        count => {
            (count > MOST_PODS).then(|| format!("{} more; `tonnage status -o json` lists them all.", count - MOST_PODS))
        }
    };
    each.chain(rest).collect()
}

pub fn explain(cluster: &ClusterState, autoscaler: &Autoscaler, resizes: &[Forecast]) -> Vec<Section> {
    vec![
        (format!("VerticalPodAutoscaler {}", autoscaler.key), facts(autoscaler)),
        ("Its recommendation".into(), recommendation(autoscaler)),
        ("Pods that would change".into(), [changes(autoscaler, resizes), limits(cluster, autoscaler)].concat()),
    ]
}
