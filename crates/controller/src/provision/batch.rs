//! Gathers triggers, so that pods which arrive together are planned together.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

/// Pods that are still pending are looked at again this often.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Batch {
    triggered: Notify,
    is_urgent: AtomicBool,
}

impl Batch {
    pub fn trigger(&self) {
        self.triggered.notify_one();
    }

    /// For pods that have waited out a batch already.
    pub fn trigger_now(&self) {
        self.is_urgent.store(true, Ordering::Relaxed);
        self.trigger();
    }

    /// Returns once `idle` has passed with no trigger, or `most` since the first.
    pub async fn closed(&self, idle: Duration, most: Duration) {
        if timeout(RETRY, self.triggered.notified()).await.is_ok() {
            let quiet = async {
                while !self.is_urgent.swap(false, Ordering::Relaxed)
                    && timeout(idle, self.triggered.notified()).await.is_ok()
                {}
            };
            let _ = timeout(most, quiet).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// On a paused clock: the milliseconds until the batch closes, with a trigger at each given time.
    async fn closes_after(triggers: impl IntoIterator<Item = u64>, trigger: fn(&Batch)) -> u128 {
        let (batch, start) = (Batch::default(), Instant::now());
        let send = async {
            for at in triggers {
                tokio::time::sleep_until(start + Duration::from_millis(at)).await;
                trigger(&batch);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = batch.closed(Duration::from_secs(1), Duration::from_secs(10)) => start.elapsed().as_millis(),
            never = send => never,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_closes_when_idle_at_its_limit_or_at_once_if_urgent() {
        assert_eq!(closes_after([0, 600, 1200], Batch::trigger).await, 2200);
        assert_eq!(closes_after((1..100).map(|step| step * 300), Batch::trigger).await, 10_300);
        assert_eq!(closes_after([50], Batch::trigger_now).await, 50);
        assert_eq!(closes_after([], Batch::trigger).await, 10_000);
    }
}
