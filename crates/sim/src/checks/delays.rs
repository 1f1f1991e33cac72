//! What the autoscaler could have known.

use std::time::Duration;

use crate::time::Time;

/// The periods in which a fault kept news from the autoscaler, or held up what it had decided.
#[derive(Default)]
pub struct Delays(Vec<(Time, Time)>);

impl Delays {
    /// Periods must be added in the order of their starts.
    pub fn add(&mut self, start: Time, end: Time) {
        self.0.push((start, end));
    }

    /// Whether it has had at least `time`, free of delays, to act on something that happened at `since`.
    pub fn has_had(&self, time: Duration, since: Time, now: Time) -> bool {
        let mut known = since;
        for (start, end) in &self.0 {
            if *start <= known + time {
                known = known.max(*end);
            }
        }
        now > known + time
    }

    /// Whether a delay that had begun by `time` still went on a moment before `now`.
    pub fn spans(&self, time: Time, now: Time) -> bool {
        const MOMENT: Duration = Duration::from_secs(1);
        self.0.iter().any(|(start, end)| *start <= time + MOMENT && now <= *end + MOMENT)
    }
}
