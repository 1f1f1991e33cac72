//! Arithmetic on times that saturates, since flags and objects may hold any span.

use std::time::Duration;

use jiff::Timestamp;

pub fn add(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Zero for a time that is yet to come.
pub fn since(time: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(time).try_into().unwrap_or_default()
}
