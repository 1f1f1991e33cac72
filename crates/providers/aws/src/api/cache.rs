//! Answers that are kept for a while, and for longer if they cannot be renewed.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tonnage_transport::{Clock, Moment};

use super::error::ApiError;

/// After a failure, as a share of the time for which an answer is kept, and within these bounds.
const RETRY: (u32, Duration, Duration) = (30, Duration::from_secs(5), Duration::from_mins(10));
const MOST_KEYS: usize = 2000;

type Slot<T> = Arc<tokio::sync::Mutex<Option<(Result<Arc<T>, ApiError>, Moment)>>>;

pub struct Cache<K, T>(Mutex<HashMap<K, Slot<T>>>);

impl<K, T> Default for Cache<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T> Cache<K, T> {
    /// Callers with one key share one call. It fails only if no call has ever succeeded.
    pub async fn get(
        &self,
        clock: &Clock,
        key: K,
        kept: Duration,
        fetch: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<Arc<T>, ApiError> {
        let slot = {
            let mut slots = self.0.lock();
            if slots.len() > MOST_KEYS {
                slots.clear();
            }
            slots.entry(key).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some((known, _)) = slot.as_ref().filter(|(_, due)| clock.now() < *due) {
            return known.clone();
        }
        let (share, least, most) = RETRY;
        let (result, wait) = match (fetch.await, slot.take()) {
            (Ok(new), _) => (Ok(Arc::new(new)), kept),
            (Err(error), Some((Ok(old), _))) => {
                tracing::warn!(%error, "an earlier answer stays in use");
                (Ok(old), (kept / share).clamp(least, most))
            }
            (Err(error), _) => {
                tracing::warn!(%error, "a call to AWS has failed");
                let wait = if error.is_refusal() { Duration::from_mins(1).min(kept) } else { least };
                (Err(error), wait)
            }
        };
        slot.insert((result, clock.now() + wait)).0.clone()
    }

    pub fn forget(&self, key: &K) {
        self.0.lock().remove(key);
    }
}
