//! A rate limit with a burst.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A token bucket, kept as the time at which it will be full again.
pub struct Pace {
    interval: Duration,
    burst: Duration,
    full_at: Mutex<Instant>,
}

impl Pace {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self::per_second(per_second.max(1).into(), burst)
    }

    /// A rate of zero or less is no limit.
    pub fn per_second(rate: f64, burst: u32) -> Self {
        let interval = Duration::from_secs_f64(if rate > 0.0 { rate.recip().min(1e6) } else { 0.0 });
        Self { interval, burst: interval * burst.max(1), full_at: Mutex::new(Instant::now()) }
    }

    /// Takes a token, and returns how long to wait for it.
    fn take(&self, now: Instant) -> Duration {
        let mut full_at = self.full_at.lock();
        *full_at = now.max(*full_at) + self.interval;
        full_at.duration_since(now).saturating_sub(self.burst)
    }

    /// Takes a token only if there is one now.
    pub fn try_turn(&self) -> bool {
        let now = Instant::now();
        let has_token = self.full_at.lock().duration_since(now) + self.interval <= self.burst;
        has_token && self.take(now).is_zero()
    }

    pub async fn turn(&self) {
        let wait = self.take(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let pace = Pace::new(10, 2);
        let now = Instant::now();
        assert_eq!([(); 4].map(|()| pace.take(now).as_millis()), [0, 0, 100, 200]);
        assert_eq!(pace.take(now + Duration::from_secs(60)), Duration::ZERO);
    }
}
