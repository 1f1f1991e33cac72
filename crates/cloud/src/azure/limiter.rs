//! The one rate limiter: Azure's token buckets at four fifths of their size, and each `Retry-After`.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::clock::Moment;

/// Other clients of the subscription draw on the same buckets.
const SHARE: f64 = 0.8;
/// What routine reads leave in each bucket for the reads before a write.
const RESERVE: f64 = 1.0 / 3.0;
/// Sovereign clouds may still allow only 12,000 reads and 1,200 writes in an hour.
const READS: Rate = (250.0, 200.0);
const WRITES: Rate = (200.0, 20.0);
const MOST_BUCKETS: usize = 4096;

/// A bucket's size, and what it gains in a minute.
type Rate = (f64, f64);

/// The kinds of call that Azure throttles apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Resize,
    Delete,
    GetSet,
    ListSets,
    ListUniform,
    ListFlexible,
    Poll,
    Usages,
    Sizes,
}

impl Call {
    /// For one resource, and for the subscription under a name that calls may share.
    fn rates(self) -> (Option<Rate>, (Self, Rate)) {
        match self {
            Self::Resize => (Some((12.0, 4.0)), (self, (375.0, 125.0))),
            Self::Delete => (None, (self, (1500.0, 500.0))),
            Self::GetSet => (Some((36.0, 12.0)), (self, (2400.0, 800.0))),
            Self::ListSets => (None, (self, (1080.0, 360.0))),
            Self::ListUniform => (Some((30.0, 10.0)), (Self::ListSets, (1080.0, 360.0))),
            Self::ListFlexible => (None, (self, (900.0, 300.0))),
            Self::Poll => (Some((45.0, 15.0)), (self, (15000.0, 5000.0))),
            Self::Usages | Self::Sizes => (None, (self, READS)),
        }
    }

    pub fn is_write(self) -> bool {
        matches!(self, Self::Resize | Self::Delete)
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Bucket {
    Resource(Call, String),
    Subscription(Call),
    Identity { is_write: bool },
}

#[derive(Default)]
struct Buckets {
    /// When each will be full again.
    full_at: HashMap<Bucket, Moment>,
    paused_until: HashMap<Call, Moment>,
}

#[derive(Default)]
pub struct Limiter(Mutex<Buckets>);

impl Limiter {
    /// Takes a token from each of the call's buckets, or says how long until it can.
    pub fn take(&self, call: Call, resource: &str, is_routine: bool, now: Moment) -> Result<(), Duration> {
        let Buckets { full_at, paused_until } = &mut *self.0.lock();
        let ((own, (shared, rate)), is_write) = (call.rates(), call.is_write());
        let mut buckets = vec![
            (Bucket::Subscription(shared), rate),
            (Bucket::Identity { is_write }, if is_write { WRITES } else { READS }),
        ];
        buckets.extend(own.map(|rate| (Bucket::Resource(call, resource.into()), rate)));
        let mut wait = paused_until.get(&call).map_or(Duration::ZERO, |until| until.saturating_sub(now));
        let after = buckets.into_iter().map(|(bucket, (size, refill))| {
            let token = Duration::from_secs_f64(60.0 / (refill * SHARE));
            let full = full_at.get(&bucket).map_or(now, |full| now.max(*full)) + token;
            let usable = size * SHARE * if is_routine { 1.0 - RESERVE } else { 1.0 };
            wait = wait.max((full - now).saturating_sub(token.mul_f64(usable)));
            (bucket, full)
        });
        let after: Vec<_> = after.collect();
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
        let mut buckets = self.0.lock();
        let known = buckets.paused_until.entry(call).or_default();
        *known = until.max(*known);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_reads_leave_a_reserve_and_a_pause_stops_only_its_call() {
        let (limiter, now) = (Limiter::default(), Duration::ZERO);
        let passed =
            |is_routine| (0..100).filter(|_| limiter.take(Call::ListUniform, "a", is_routine, now).is_ok()).count();
        assert_eq!((passed(true), passed(false)), (16, 8));
        limiter.pause(Call::GetSet, Duration::from_secs(20));
        assert_eq!(limiter.take(Call::GetSet, "a", false, Duration::from_secs(5)), Err(Duration::from_secs(15)));
        assert_eq!(limiter.take(Call::ListUniform, "b", true, now), Ok(()));
    }
}
