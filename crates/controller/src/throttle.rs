//! Spaces calls out, and bounds how many are under way.

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;
use tonnage_decide::RateLimiter;

/// A rate alone would let calls pile up on an API server that is already slow, and our Lease wait behind them.
const MOST_IN_FLIGHT: usize = 160;

pub struct Throttle {
    started: Instant,
    rate: Mutex<RateLimiter>,
    in_flight: Semaphore,
}

impl Throttle {
    /// A rate of zero or less is no limit.
    pub fn new(per_second: f64, burst: u32) -> Self {
        let rate = Mutex::new(RateLimiter::per_second(per_second, burst));
        Self { started: Instant::now(), rate, in_flight: Semaphore::new(MOST_IN_FLIGHT) }
    }

    /// The call counts as under way until the result is dropped.
    pub async fn turn(&self) -> impl Send {
        let wait = self.rate.lock().take(Timestamp::UNIX_EPOCH + self.started.elapsed());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let permit: Option<SemaphorePermit> = self.in_flight.acquire().await.ok();
        permit
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_do_not_pile_up_on_a_slow_server() {
        let (throttle, open, most) = (Throttle::new(1000.0, 1000), Cell::new(0), Cell::new(0));
        let slow_call = async || {
            let _turn = throttle.turn().await;
            open.update(|open| open + 1);
            most.update(|most| most.max(open.get()));
            tokio::time::sleep(Duration::from_secs(15)).await;
            open.update(|open| open - 1);
        };
        futures::future::join_all((0..1000).map(|_| slow_call())).await;
        assert_eq!(most.get(), MOST_IN_FLIGHT);
    }
}
