//! Tells each node why it stays, when that changes.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tonnage_model::{Reason, Stay, Verdict};
use tonnage_state::{Host, KeepCause, Survey};

use crate::Context;
use crate::events::Subject;

/// The API server keeps an event for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);
/// A node whose pods keep changing has a new reason every time.
const QUIET_FOR: Duration = Duration::from_secs(15);
/// So that these never crowd out the events of pods.
const MOST_AT_ONCE: usize = 5;

#[derive(Default)]
pub struct Reporter {
    /// By machine: an event's reason and message.
    current: FxHashMap<Host, (&'static str, String)>,
    said: FxHashMap<Host, (String, Instant)>,
}

impl Reporter {
    pub fn surveyed(&mut self, context: &Context, survey: &Survey) {
        for reason in Reason::ALL {
            let count = survey.review.candidates.iter().filter(|candidate| candidate.reason == reason).count();
            context.metrics.disruption.eligible.with_label_values(&[reason.as_str().to_lowercase()]).set(count as f64);
        }
        let inventory = &context.state.lock().inventory;
        for kept in &survey.kept {
            let (host, node) = (&survey.hosts[kept.node], &survey.review.snapshot.nodes[kept.node]);
            match survey.review.standings[kept.node].can_be_held
                && inventory.is_initialized(host)
                && !node.departing
                && kept.kind != KeepCause::Passing
            {
                true => self.current.insert(
                    host.clone(),
                    (
                        if kept.kind == KeepCause::Blocked { "DisruptionBlocked" } else { "Unconsolidatable" },
                        kept.why.clone(),
                    ),
                ),
                false => self.current.remove(host),
            };
        }
        self.current.retain(|host, _| inventory.parts_of(host).1.is_some());
        self.said.retain(|_, (_, since)| since.elapsed() < REPEAT_AFTER);
        let is_news = |host: &Host, message: &str| {
            self.said.get(host).is_none_or(|(said, since)| said != message && since.elapsed() > QUIET_FOR)
        };
        let news: Vec<_> =
            self.current.iter().filter(|(host, (_, message))| is_news(host, message)).take(MOST_AT_ONCE).collect();
        for (host, (reason, message)) in news {
            context.events.on_machine(inventory, host, reason, message);
            self.said.insert(host.clone(), (message.clone(), Instant::now()));
        }
    }

    pub fn reviewed(&mut self, context: &Context, survey: &Survey, verdict: &Verdict, took: Duration) {
        let (metrics, state) = (&context.metrics.disruption, context.state.lock());
        let first =
            verdict.moves.first().map_or((Reason::Underutilized, 0), |first| (first.reason, first.removed.len()));
        let labels = [&first.0.as_str().to_lowercase(), crate::metrics::move_kind(first.0, first.1)];
        metrics.evaluation.with_label_values(&labels).observe(took.as_secs_f64());
        for (&at, stay) in &verdict.stays {
            let candidate = &survey.review.candidates[at];
            let reason = match stay {
                Stay::Untried | Stay::TakesPods | Stay::Unsettled => continue,
                Stay::Budget if state.moves.has_begun_lately(&candidate.pool) || !verdict.moves.is_empty() => continue,
                Stay::Budget => {
                    let message = format!("Its budgets let no more nodes leave for the reason {}", candidate.reason);
                    let pool = state.inventory.pools().get(&candidate.pool);
                    pool.inspect(|pool| {
                        context.events.normal(Subject::pool(&pool.metadata), "DisruptionBlocked", message)
                    });
                    "DisruptionBlocked"
                }
                Stay::Unbalanced(score) => {
                    metrics.scores.with_label_values(&["rejected", &candidate.pool, "Balanced"]).observe(*score);
                    metrics.scored_moves.with_label_values(&["rejected", &candidate.pool, "Balanced"]).inc();
                    "ConsolidationRejected"
                }
                _ if candidate.reason == Reason::Drifted => "DisruptionBlocked",
                _ => "Unconsolidatable",
            };
            self.current.insert(survey.hosts[candidate.node].clone(), (reason, stay.to_string()));
        }
    }
}
