//! Token buckets at four fifths of a server's own, and the pauses that its `Retry-After` headers ask for.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Moment;

/// Other clients of the account draw on the same buckets.
const SHARE: f64 = 0.8;
/// What routine reads leave in each bucket for the reads before a write.
const RESERVE: f64 = 1.0 / 3.0;
const MOST_BUCKETS: usize = 4096;

/// One of the server's token buckets.
#[derive(Clone, Copy)]
pub struct Rate {
    pub burst: f64,
    pub per_minute: f64,
}

struct State<Call, Bucket> {
    /// When each will be full again.
    full_at: HashMap<Bucket, Moment>,
    paused_until: HashMap<Call, Moment>,
}

/// `Call` is a kind of call that the server pauses as a whole. `Bucket` names a bucket, which kinds may share.
pub struct Limiter<Call, Bucket>(Mutex<State<Call, Bucket>>);

impl<Call, Bucket> Default for Limiter<Call, Bucket> {
    fn default() -> Self {
        Self(Mutex::new(State { full_at: HashMap::new(), paused_until: HashMap::new() }))
    }
}

impl<Call: Eq + Hash, Bucket: Eq + Hash> Limiter<Call, Bucket> {
    /// Takes a token from each of the buckets, or takes none and says how long until it can.
    pub fn take(
        &self,
        call: Call,
        buckets: Vec<(Bucket, Rate)>,
        is_routine: bool,
        now: Moment,
    ) -> Result<(), Duration> {
        let State { full_at, paused_until } = &mut *self.0.lock();
        let mut wait = paused_until.get(&call).map_or(Duration::ZERO, |until| until.saturating_sub(now));
        let mut after = Vec::new();
        for (bucket, rate) in buckets {
            let token = Duration::from_secs_f64(60.0 / (rate.per_minute * SHARE));
            let full = full_at.get(&bucket).map_or(now, |full| now.max(*full)) + token;
            let usable = rate.burst * SHARE * if is_routine { 1.0 - RESERVE } else { 1.0 };
            wait = wait.max((full - now).saturating_sub(token.mul_f64(usable)));
            after.push((bucket, full));
        }
        if !wait.is_zero() {
            return Err(wait);
        }
        if full_at.len() > MOST_BUCKETS {
            full_at.retain(|_, full| *full > now);
        }
        full_at.extend(after);
        Ok(())
    }

    pub fn pause(&self, call: Call, until: Moment) {
        let mut state = self.0.lock();
        let known = state.paused_until.entry(call).or_default();
        *known = until.max(*known);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_reads_leave_a_reserve_and_a_pause_stops_only_its_call() {
        let (limiter, now) = (Limiter::default(), Duration::ZERO);
        let bucket = |name| vec![(name, Rate { burst: 30.0, per_minute: 10.0 })];
        let passed =
            |is_routine| (0..100).filter(|_| limiter.take("list", bucket("a"), is_routine, now).is_ok()).count();
        assert_eq!((passed(true), passed(false)), (16, 8));
        limiter.pause("get", Duration::from_secs(20));
        assert_eq!(limiter.take("get", bucket("b"), false, Duration::from_secs(5)), Err(Duration::from_secs(15)));
        assert_eq!(limiter.take("list", bucket("b"), true, now), Ok(()));
    }
}
