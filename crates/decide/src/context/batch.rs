//! Gathers triggers, so that pods which arrive together are planned together.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    first: Timestamp,
    last: Timestamp,
    is_urgent: bool,
}

impl Batch {
    pub fn with_trigger(batch: Option<Self>, is_urgent: bool, now: Timestamp) -> Self {
        let first = batch.map_or(now, |batch| batch.first.min(now));
        Self { first, last: now, is_urgent: is_urgent || batch.is_some_and(|batch| batch.is_urgent) }
    }

    /// It closes once `idle` has passed with no trigger, or `most` since the first.
    pub fn time_left(&self, idle: Duration, most: Duration, now: Timestamp) -> Duration {
        let since = |time: Timestamp| Duration::try_from(now.duration_since(time)).unwrap_or(Duration::MAX);
        if self.is_urgent {
            return Duration::ZERO;
        }
        idle.saturating_sub(since(self.last)).min(most.saturating_sub(since(self.first)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The millisecond at which a batch closes, with a trigger at each given one.
    fn closes_at(triggers: &[i64], is_urgent: bool) -> Option<i64> {
        let mut batch = None;
        (0..20_000).find(|millisecond| {
            let now = Timestamp::from_millisecond(*millisecond).unwrap();
            if triggers.contains(millisecond) {
                batch = Some(Batch::with_trigger(batch, is_urgent, now));
            }
            batch.is_some_and(|batch| batch.time_left(Duration::from_secs(1), Duration::from_secs(10), now).is_zero())
        })
    }

    #[test]
    fn a_batch_closes_when_idle_at_its_limit_or_at_once_if_urgent() {
        assert_eq!(closes_at(&[0, 600, 1200], false), Some(2200));
        assert_eq!(closes_at(&(1..100).map(|step| step * 300).collect::<Vec<_>>(), false), Some(10_300));
        assert_eq!(closes_at(&[50], true), Some(50));
    }
}
