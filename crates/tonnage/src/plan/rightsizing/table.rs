//! Rightsizing as text.

use itertools::Itertools;
use tonnage_model::{Quantity, Resources};
use tonnage_state::vertical::{RESOURCES, amount};

use super::Rightsizing;
use super::containers::{Container, ranked};
use super::saving::{Packed, Saving};
use crate::terminal::{counted, hourly, inert, signed, table};

const MOST_ROWS: usize = 40;
const MOST_NAMES: usize = 5;

/// Such as `2 → 0.5`.
fn change(at: usize, old: Option<Quantity>, new: Option<Quantity>) -> String {
    let words = |stated: Option<Quantity>| {
        stated.map_or("-".into(), |it| Resources::describe_amount(RESOURCES[at], amount(at, it)))
    };
    if old == new { words(old) } else { format!("{} → {}", words(old), words(new)) }
}

/// For CPU and memory: the request, and the limit.
pub(super) fn changes(Container { current, recommended, .. }: &Container) -> [[String; 2]; 2] {
    [0, 1].map(|at| {
        [
            change(at, current.requests[at], recommended.requests[at]),
            change(at, current.limits[at], recommended.limits[at]),
        ]
    })
}

pub(super) fn history(container: &Container) -> String {
    match container.evidence.map(|evidence| evidence.covered as f64 / 3600.0) {
        None => "its VPA's".into(),
        Some(0.0) => "none".into(),
        Some(hours) if hours < 48.0 => format!("{hours:.1}h"),
        Some(hours) => format!("{:.1}d", hours / 24.0),
    }
}

pub(super) fn summary(found: &Saving) -> [String; 3] {
    let side = |title: &str, Packed { nodes, price_per_hour, unplaced_pods, .. }: &Packed| {
        let left =
            (*unplaced_pods > 0).then(|| format!(", and no room for {}", counted(*unplaced_pods as usize, "pod")));
        format!("{title}{}, {} an hour{}.", counted(*nodes, "node"), signed(*price_per_hour), left.unwrap_or_default())
    };
    let verdict = match found.saving_per_hour {
        0.0 if found.noise_per_hour > 0.0 => {
            format!(
                "Rightsizing would save nothing that shows: packings differ by up to {} an hour anyway.",
                signed(found.noise_per_hour)
            )
        }
        saving if saving < 0.0 => format!("Rightsizing would cost another {}.", hourly(-saving)),
        saving => format!("Rightsizing would save {}.", hourly(saving)),
    };
    [
        side("Packed afresh, as they are:    ", &found.current),
        side("Packed afresh, as recommended: ", &found.recommended),
        verdict,
    ]
}

pub fn render(found: &Rightsizing) -> String {
    let all = ranked(&found.sized);
    let rows = all.iter().take(MOST_ROWS).map(|container| {
        let [[cpu, cpu_limit], [memory, memory_limit]] = changes(container);
        let pods = Some(container.workload).filter(|it| it.pods > 0 || it.link.kind != "DaemonSet");
        let pods = pods.map_or("each node".into(), |workload| workload.pods.to_string());
        [
            container.workload.name(),
            container.name.to_string(),
            pods,
            history(container),
            cpu,
            cpu_limit,
            memory,
            memory_limit,
        ]
    });
    let header = ["WORKLOAD", "CONTAINER", "PODS", "HISTORY", "CPU", "LIMIT", "MEMORY", "LIMIT"];
    let more = (all.len() > MOST_ROWS).then(|| format!("{} more; -o csv lists them all.", all.len() - MOST_ROWS));
    let noted =
        all.iter().filter_map(|container| Some((container.note()?, container.workload.name()))).sorted().dedup();
    let noted = noted.chunk_by(|(note, _)| note.clone());
    let notes = noted.into_iter().map(|(note, workloads)| {
        let names = workloads.map(|(_, name)| name).collect_vec();
        let rest = (names.len() > MOST_NAMES).then(|| format!(" and {} more", names.len() - MOST_NAMES));
        inert(&format!("{}{}: {note}.", names.iter().take(MOST_NAMES).join(", "), rest.unwrap_or_default()))
    });
    let parts = [
        (!all.is_empty()).then(|| table(header, 2, rows)),
        more,
        Some({ notes }.join("\n")),
        Some(summary(&found.saving).join("\n")),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).join("\n\n")
}
