//! What a simulation has shown, and the words for it that the table and the page share.

use std::time::Duration;

use serde::Serialize;
use tonnage_sim::{FaultCounts, Figures, Outcome, Warnings, clock};

use crate::terminal::{counted, inert, signed};

#[derive(Serialize)]
pub struct Report<'r> {
    pub notes: &'r [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<super::bill::Recorded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub levels: Option<Vec<super::levels::AtLevel>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rightsizing: Option<super::rightsizing::Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commitment: Option<super::commitment::Advice>,
    #[serde(flatten)]
    pub outcome: &'r Outcome,
}

pub fn time(seconds: f64) -> String {
    clock(Duration::from_secs_f64(seconds))
}

/// Beyond this ratio of the price to the floor, most of the gap is usually the floor's.
const LOOSE_FLOOR: f64 = 1.25;

/// What a reader could take amiss in these figures.
pub fn notes(figures: &Figures, has_levels: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(first) = figures.stopped_workloads.first() {
        let more = Some(figures.stopped_workloads.len() - 1).filter(|more| *more > 0);
        notes.push(format!(
            "Single replicas were down while they moved: {first}{}. To forbid that for savings, annotate the pod \
             template or the NodePool with {}: \"false\".",
            more.map(|more| format!(" and {more} more")).unwrap_or_default(),
            tonnage_api::marks::ALLOW_DOWNTIME
        ));
    }
    if figures.mean_floor_per_hour > 0.0 && figures.mean_price_per_hour > LOOSE_FLOOR * figures.mean_floor_per_hour {
        notes.push("With few nodes or many rules, the floor is loose: no set of nodes may come near it.".into());
    }
    if has_levels {
        notes.push("In a small cluster or over a short time, a higher level is not always cheaper.".into());
    }
    notes
}

impl Report<'_> {
    pub fn headline(&self) -> String {
        let figures = &self.outcome.figures;
        let (price, floor) = (figures.mean_price_per_hour, figures.mean_floor_per_hour);
        let comparison = match 100.0 * (price / floor - 1.0) {
            _ if floor == 0.0 => String::new(),
            gap => format!(
                ", {:.1}% {} the floor of {}",
                gap.abs(),
                if gap < 0.0 { "below" } else { "above" },
                signed(floor)
            ),
        };
        let (length, cost, mean) = (time(figures.seconds), signed(figures.cost), signed(price));
        if figures.commitments.is_empty() {
            return format!("{length} cost {cost}: {mean} an hour on average{comparison}.");
        }
        let bill = figures.mean_bill_per_hour;
        format!(
            "The bill for {length} was {}: {} an hour on average. At list prices its nodes cost {cost}.",
            signed(bill * figures.seconds / 3600.0),
            signed(bill)
        )
    }

    pub fn beside_recorded(&self) -> Option<String> {
        let (recorded, cost) = (self.recorded.as_ref()?, self.outcome.figures.cost);
        let comparison = match 100.0 * (cost / recorded.cost - 1.0) {
            _ if recorded.cost == 0.0 => String::new(),
            gap => format!(" Tonnage's is {:.1}% {}.", gap.abs(), if gap < 0.0 { "lower" } else { "higher" }),
        };
        let unpriced = crate::scene::unpriced_note(recorded.unpriced_nodes as usize).map(|note| format!(" {note}"));
        let (cost, mean) = (signed(recorded.cost), signed(recorded.mean_price_per_hour));
        Some(format!(
            "The recorded bill was {cost}: {mean} an hour on average.{comparison}{}",
            unpriced.unwrap_or_default()
        ))
    }

    /// Each is a name and its value.
    pub fn totals(&self) -> Vec<[String; 2]> {
        let figures = &self.outcome.figures;
        let totals = [
            ("Price at the end", signed(figures.final_price_per_hour)),
            ("Nodes launched", figures.launched.to_string()),
            ("Evictions", figures.evictions.to_string()),
            ("Outages of single pods", figures.outages.single.to_string()),
            ("Outages of replicated workloads", figures.outages.replicated.to_string()),
            ("Moves that launched a node", figures.moves.launching.to_string()),
            ("Of those, rolled back", figures.moves.rolled_back.to_string()),
            ("Work of Jobs lost to evictions", format!("{:.1}%", 100.0 * figures.lost_work)),
            ("Pending pod-seconds", format!("{:.0}", figures.pending_pod_seconds)),
            ("Replicated workloads on one node", format!("{:.1}%", 100.0 * figures.on_one_node)),
        ];
        let mut rows: Vec<[String; 2]> = totals.map(|(name, value)| [name.into(), value]).into();
        if signed(figures.mean_bill_per_hour) != signed(figures.mean_price_per_hour) {
            rows.push(["Mean bill, with commitments, disks and fees".into(), signed(figures.mean_bill_per_hour)]);
            rows.extend(figures.mean_bill_floor_per_hour.map(|floor| ["Its floor".into(), signed(floor)]));
        }
        let used = figures.commitments.iter();
        rows.extend(used.map(|it| [format!("Use of Commitment {}", it.name), format!("{:.1}%", 100.0 * it.used)]));
        if let Some(reclaims) = &self.outcome.reclaims {
            rows.push(["Spot machines reclaimed".into(), reclaims.machines.to_string()]);
            rows.push(["Outages from reclaims".into(), reclaims.outages.to_string()]);
            rows.push(["Of those, expected on average".into(), format!("{:.2}", reclaims.expected_outages)]);
        }
        rows
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.outcome.warnings.iter().map(|(reason, Warnings { count, last })| {
            format!("Warning {reason}, {}. The last was for {}", counted(*count as usize, "time"), inert(last))
        })
    }

    /// Why the exit status is 1.
    pub fn problems(&self) -> Vec<String> {
        let Outcome { violations, pending_at_end, seed, .. } = self.outcome;
        let at_levels = self.levels.iter().flatten().flat_map(|level| &level.totals.violations);
        let with_rightsizing = self.rightsizing.iter().flat_map(|both| &both.with.totals.violations);
        let violations: Vec<_> = violations.iter().chain(at_levels).chain(with_rightsizing).collect();
        let broken = violations.iter().map(|violation| {
            format!(
                "Safety rule {} was broken at {}: {}.",
                violation.rule,
                time(violation.seconds),
                inert(&violation.message)
            )
        });
        let mut problems: Vec<String> = broken.collect();
        if !violations.is_empty() {
            problems.push(format!("This is a bug in Tonnage. The same command with --seed {seed} replays it."));
        }
        if *pending_at_end > 0 {
            problems.push(format!(
                "{} still pending at the end. {}",
                counted(*pending_at_end, "pod"),
                if self.outcome.warnings.contains_key("FailedScheduling") {
                    "The warning FailedScheduling gives the last cause."
                } else {
                    "A pod that comes less than --boot-time before the end has no node yet."
                }
            ));
        }
        problems
    }
}

pub fn faults_by_kind(faults: &FaultCounts) -> impl Iterator<Item = [String; 2]> {
    faults.by_kind.iter().map(|(fault, count)| [fault.to_string(), count.to_string()])
}
