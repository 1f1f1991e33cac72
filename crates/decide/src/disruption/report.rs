//! Tells each node why it stays, when that changes.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tonnage_model::{Reason, ReviewOutcome, Stay};
use tonnage_state::{Host, KeepCause, Survey};

use crate::context::Context;
use crate::events::Subject;
use crate::metric;
use crate::state::{State, commands};

/// The API server keeps an event for an hour.
const REPEAT_AFTER: Duration = Duration::from_mins(30);
/// A node whose pods keep changing has a new reason every time.
const QUIET_FOR: Duration = Duration::from_secs(15);
/// So that these never crowd out the events of pods.
const MOST_AT_ONCE: usize = 5;

#[derive(Default)]
pub struct NodeReporter {
    /// By machine: an event's reason and message.
    current: BTreeMap<Host, (&'static str, String)>,
    said: FxHashMap<Host, (String, Timestamp)>,
    /// By reason, as the gauge shows them.
    eligible: [Option<usize>; 3],
}

impl NodeReporter {
    pub fn surveyed(&mut self, context: &Context, state: &State, survey: &Survey) {
        for reason in Reason::ALL {
            let count = survey.review.candidates.iter().filter(|candidate| candidate.reason == reason).count();
            if self.eligible[reason as usize].replace(count) != Some(count) {
                context.measure(&metric::ELIGIBLE_NODES, &[commands::reason_label(reason)], count as f64);
            }
        }
        let cluster = &state.cluster;
        for kept in &survey.kept {
            let (host, node) = (&survey.hosts[kept.node], &survey.review.snapshot.nodes[kept.node]);
            let is_managed =
                survey.review.standings[kept.node].can_be_held && cluster.is_initialized(host) && !node.departing;
            match kept.kind {
                KeepCause::Blocked if is_managed => {
                    self.current.insert(host.clone(), ("DisruptionBlocked", kept.why.clone()))
                }
                KeepCause::Lasting if is_managed => {
                    self.current.insert(host.clone(), ("Unconsolidatable", kept.why.clone()))
                }
                _ => self.current.remove(host),
            };
        }
        self.current.retain(|host, _| cluster.parts_of(host).1.is_some());
        self.said.retain(|_, (_, since)| context.since(*since) < REPEAT_AFTER);
        let is_news = |host: &Host, message: &str| {
            self.said.get(host).is_none_or(|(said, since)| said != message && context.since(*since) > QUIET_FOR)
        };
        let news =
            self.current.iter().filter(|(host, (_, message))| is_news(host, message)).take(MOST_AT_ONCE).collect_vec();
        for (host, (reason, message)) in news {
            context.on_machine(cluster, host, reason, message);
            self.said.insert(host.clone(), (message.clone(), context.now));
        }
    }

    pub fn reviewed(
        &mut self,
        context: &Context,
        state: &State,
        survey: &Survey,
        outcome: &ReviewOutcome,
        took: Duration,
    ) {
        let (reason, nodes) =
            outcome.moves.first().map_or((Reason::Underutilized, 0), |first| (first.reason, first.removed.len()));
        let labels = [commands::reason_label(reason), commands::consolidation_type(reason, nodes)];
        context.measure(&metric::EVALUATION, &labels, took.as_secs_f64());
        for (&at, stay) in &outcome.stays {
            let candidate = &survey.review.candidates[at];
            let reason = match stay {
                Stay::Untried | Stay::TakesPods | Stay::Unsettled => continue,
                Stay::Budget
                    if state.commands.has_begun_recently(&candidate.pool, context.now) || !outcome.moves.is_empty() =>
                {
                    continue;
                }
                Stay::Budget => {
                    if let Some(pool) = state.cluster.pools().get(&candidate.pool) {
                        let message =
                            format!("Its budgets let no more nodes leave for the reason {}", candidate.reason);
                        context.normal(Subject::pool(&pool.metadata), "DisruptionBlocked", message);
                    }
                    "DisruptionBlocked"
                }
                Stay::Unbalanced(score) => {
                    context.measure(&metric::CONSOLIDATION_SCORE, &["rejected", &candidate.pool, "Balanced"], *score);
                    context.count(&metric::SCORED_MOVES, &["rejected", &candidate.pool, "Balanced"]);
                    "ConsolidationRejected"
                }
                _ if candidate.reason == Reason::Drifted => "DisruptionBlocked",
                _ => "Unconsolidatable",
            };
            self.current.insert(survey.hosts[candidate.node].clone(), (reason, stay.to_string()));
        }
    }
}
