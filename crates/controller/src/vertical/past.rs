//! Starts the recommender from Prometheus. A reading may take minutes, so passes go on meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tokio::task::JoinSet;
use tonnage_decide::Subject;
use tonnage_state::Key;
use tonnage_state::vertical::Autoscaler;
use tonnage_transport::prometheus;
use tonnage_vertical::Recommender;
use tonnage_vertical::past::Past;

use crate::context::Context;
use crate::usage_history;

const RETRY_AFTER: Duration = Duration::from_mins(5);

enum Progress {
    /// Its first reading has not ended.
    Waiting,
    Failed(Instant),
    Done,
}

type Reading = (Vec<Arc<Autoscaler>>, Result<Past, prometheus::Error>);

#[derive(Default)]
pub struct Readings {
    autoscalers: FxHashMap<Key, Progress>,
    /// At most one.
    running: JoinSet<Reading>,
}

async fn read(context: &Context, autoscalers: &[Arc<Autoscaler>]) -> Result<Past, prometheus::Error> {
    let rules = &context.settings.vertical;
    let workloads = autoscalers.iter().map(|it| (it.key.namespace.clone(), it.target.clone())).collect();
    let mut past = Past::new(workloads, rules.prometheus.period(Timestamp::now()), rules.tuning.clone());
    let server = rules.prometheus.server(&rules.prometheus_address.0)?;
    let found = usage_history::read(&server, &rules.prometheus, &mut past, |_| {}).await?;
    match usage_history::lack(found) {
        Some(cause) => tracing::warn!(cause, "Prometheus gives no history"),
        None => tracing::info!(autoscalers = autoscalers.len(), dropped = past.dropped, "read history from Prometheus"),
    }
    Ok(past)
}

impl Readings {
    /// Such an autoscaler gets no recommendation yet, since the first few samples could lower its CPU.
    pub fn is_awaited(&self, autoscaler: &Key) -> bool {
        matches!(self.autoscalers.get(autoscaler), Some(Progress::Waiting))
    }

    /// Takes a reading that has ended, and starts the next.
    pub fn advance(&mut self, context: &Arc<Context>, recommender: &mut Recommender) {
        if let Some(Ok(reading)) = self.running.try_join_next() {
            self.take(context, recommender, reading);
        }
        let known = context
            .lock()
            .state()
            .cluster
            .autoscalers()
            .values()
            .filter(|it| recommender.knows(&it.key))
            .cloned()
            .collect_vec();
        self.autoscalers.retain(|key, _| recommender.knows(key));
        let due = known.into_iter().filter(|autoscaler| {
            let first = || if recommender.lacks_history(autoscaler) { Progress::Waiting } else { Progress::Done };
            match self.autoscalers.entry(autoscaler.key.clone()).or_insert_with(first) {
                Progress::Waiting => true,
                Progress::Failed(time) => time.elapsed() >= RETRY_AFTER,
                Progress::Done => false,
            }
        });
        let (due, context) = (due.collect_vec(), context.clone());
        if self.running.is_empty() && !due.is_empty() {
            self.running.spawn(async move {
                let past = read(&context, &due).await;
                (due, past)
            });
        }
    }

    fn take(&mut self, context: &Context, recommender: &mut Recommender, (autoscalers, mut past): Reading) {
        if let Err(error) = &past {
            tracing::warn!(%error, "cannot read history from Prometheus, and will try again");
        }
        for (position, autoscaler) in autoscalers.iter().enumerate() {
            let progress = match &mut past {
                Ok(past) => {
                    recommender.learn(&autoscaler.key, past, position);
                    Progress::Done
                }
                Err(error) => {
                    let message = format!("Prometheus cannot be read: {error}");
                    context.events.warning(Subject::autoscaler(autoscaler), "FailedToReadHistory", message);
                    Progress::Failed(Instant::now())
                }
            };
            self.autoscalers.insert(autoscaler.key.clone(), progress);
        }
    }
}
