//! How often a call is repeated, and how long to wait before each repeat.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::clock::Moment;

const SHORTEST_POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_secs(30);

/// For a call that got no answer, or a server error: three repeats, after 1, 3 and 9 seconds.
pub fn transient() -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_factor(3.0).with_max_times(3).build()
}

/// For a write that lost to another writer: four repeats, without a wait.
pub fn conflict() -> ConstantBuilder {
    ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(4)
}

/// For a call that must succeed in the end: a repeat every five seconds.
pub fn forever() -> ConstantBuilder {
    ConstantBuilder::new().with_delay(Duration::from_secs(5)).without_max_times()
}

/// When to read again something that is expected to change. The interval doubles from 1 to 30 seconds.
#[derive(Clone, Copy, Default)]
pub struct PollSchedule {
    pub due: Moment,
    interval: Duration,
}

impl PollSchedule {
    pub fn starting_at(due: Moment) -> Self {
        Self { due, interval: Duration::ZERO }
    }

    pub fn note_poll(&mut self, now: Moment) {
        self.interval = (self.interval * 2).clamp(SHORTEST_POLL, LONGEST_POLL);
        self.due = now + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use backon::Retryable;

    use super::*;
    use crate::Clock;

    #[tokio::test]
    async fn a_transient_fault_is_repeated_after_1_3_and_9_seconds() {
        let (clock, mut calls) = (Clock::Manual(Default::default()), Vec::new());
        let call = || {
            calls.push(clock.now().as_secs());
            std::future::ready(Err::<(), _>("no answer"))
        };
        assert_eq!(call.retry(transient()).sleep(clock.clone()).await, Err("no answer"));
        assert_eq!(calls, [0, 1, 4, 13]);
    }

    #[test]
    fn polls_slow_down_to_one_in_30_seconds() {
        let mut schedule = PollSchedule::default();
        let due = [(); 7].map(|()| {
            schedule.note_poll(schedule.due);
            schedule.due.as_secs()
        });
        assert_eq!(due, [1, 3, 7, 15, 31, 61, 91]);
    }
}
