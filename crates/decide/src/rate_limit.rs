//! A rate limit with a burst.

use std::time::Duration;

use jiff::Timestamp;

/// A token bucket, kept as the time at which it will be full again.
pub struct RateLimiter {
    interval: Duration,
    burst: Duration,
    full_at: Timestamp,
}

impl RateLimiter {
    /// A rate of zero or less is no limit.
    pub fn per_second(rate: f64, burst: u32) -> Self {
        let interval = Duration::from_secs_f64(if rate > 0.0 { rate.recip().min(1e6) } else { 0.0 });
        Self { interval, burst: interval * burst.max(1), full_at: Timestamp::MIN }
    }

    fn until_full(&self, now: Timestamp) -> Duration {
        self.full_at.duration_since(now).try_into().unwrap_or_default()
    }

    /// Takes a token, and returns how long to wait for it.
    pub fn take(&mut self, now: Timestamp) -> Duration {
        self.full_at = now.max(self.full_at).checked_add(self.interval).unwrap_or(Timestamp::MAX);
        self.until_full(now).saturating_sub(self.burst)
    }

    /// Takes a token only if there is one now.
    pub fn try_take(&mut self, now: Timestamp) -> bool {
        self.until_full(now) + self.interval <= self.burst && self.take(now).is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (mut limiter, now) = (RateLimiter::per_second(10.0, 2), Timestamp::UNIX_EPOCH);
        assert_eq!([(); 4].map(|()| limiter.take(now).as_millis()), [0, 0, 100, 200]);
        assert!(!limiter.try_take(now));
        assert_eq!(limiter.take(now + Duration::from_secs(60)), Duration::ZERO);
    }
}
