//! Means over equal periods of the timeline.

use std::time::Duration;

use crate::time::Time;

/// Enough for a chart, and a multiple of the rows of a table.
pub const PERIODS: usize = 240;

/// A value that changes in steps.
pub struct Gauge {
    end: Time,
    value: f64,
    since: Time,
    /// For each period, the value times the seconds for which it held.
    areas: Vec<f64>,
}

pub fn period_start(end: Time, period: usize) -> Time {
    end * period as u32 / PERIODS as u32
}

pub fn period_of(end: Time, time: Time) -> usize {
    let estimate = ((time.as_nanos() * PERIODS as u128 / end.as_nanos().max(1)) as usize).min(PERIODS - 1);
    // A period's start is rounded down.
    if estimate + 1 < PERIODS && period_start(end, estimate + 1) <= time { estimate + 1 } else { estimate }
}

impl Gauge {
    pub fn new(end: Time) -> Self {
        Self { end, value: 0.0, since: Duration::ZERO, areas: vec![0.0; PERIODS] }
    }

    pub fn value(&self) -> f64 {
        self.value
    }

    /// Nothing counts after the end.
    pub fn set(&mut self, now: Time, value: f64) {
        if now > self.end || value == self.value {
            return;
        }
        self.advance(now);
        self.value = value;
    }

    pub fn add(&mut self, now: Time, change: f64) {
        self.set(now, self.value + change);
    }

    fn advance(&mut self, now: Time) {
        while self.since < now {
            let period = period_of(self.end, self.since);
            let until = period_start(self.end, period + 1).min(now);
            self.areas[period] += self.value * (until - self.since).as_secs_f64();
            self.since = until;
        }
    }

    /// The value times seconds over the whole timeline, and its mean in each period.
    pub fn finish(mut self) -> (f64, Vec<f64>) {
        self.advance(self.end);
        let length = self.end.as_secs_f64() / PERIODS as f64;
        (self.areas.iter().sum(), self.areas.iter().map(|area| area / length).collect())
    }
}

/// What a price that changes in steps has come to in each hour of the clock.
#[derive(Default)]
pub struct Hourly {
    price: f64,
    since: Time,
    costs: Vec<f64>,
}

impl Hourly {
    pub fn add(&mut self, now: Time, change: f64) {
        while self.since < now {
            let hour = self.since.as_secs() / 3600;
            let until = Duration::from_hours(hour + 1).min(now);
            self.costs.resize(hour as usize + 1, 0.0);
            self.costs[hour as usize] += self.price * (until - self.since).as_secs_f64() / 3600.0;
            self.since = until;
        }
        self.price += change;
    }

    pub fn finish(mut self, end: Time) -> Vec<f64> {
        self.add(end, 0.0);
        self.costs
    }
}
