//! The Kubernetes events that wait to be written. Warnings go first, and repeats are dropped.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tonnage_decide::{KubeEvent, Subject};

const QUIET_FOR: Duration = Duration::from_secs(120);
/// For each of the two types. Past it, events are dropped.
const MOST_QUEUED: usize = 1000;

#[derive(Default)]
struct Queues {
    warnings: VecDeque<KubeEvent>,
    normal: VecDeque<KubeEvent>,
    recent: FxHashMap<KubeEvent, Instant>,
    recent_after_sweep: usize,
}

#[derive(Default)]
pub struct EventQueue {
    queues: Mutex<Queues>,
    wake: Notify,
}

impl EventQueue {
    pub fn warning(&self, subject: Subject, reason: &'static str, message: String) {
        self.push(KubeEvent { subject, reason, message, is_warning: true });
    }

    pub fn push(&self, event: KubeEvent) {
        let Queues { warnings, normal, recent, recent_after_sweep } = &mut *self.queues.lock();
        let queue = if event.is_warning { warnings } else { normal };
        if queue.len() >= MOST_QUEUED || recent.get(&event).is_some_and(|sent| sent.elapsed() < QUIET_FOR) {
            return;
        }
        if recent.len() > 2 * *recent_after_sweep + MOST_QUEUED {
            recent.retain(|_, sent| sent.elapsed() < QUIET_FOR);
            *recent_after_sweep = recent.len();
        }
        recent.insert(event.clone(), Instant::now());
        queue.push_back(event);
        self.wake.notify_one();
    }

    pub async fn next(&self) -> KubeEvent {
        loop {
            let first = {
                let queues = &mut *self.queues.lock();
                queues.warnings.pop_front().or_else(|| queues.normal.pop_front())
            };
            match first {
                Some(event) => return event,
                None => self.wake.notified().await,
            }
        }
    }
}
