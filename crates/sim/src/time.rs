//! Simulated time.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1;

/// The time since the simulation began.
pub type Time = Duration;

/// Monday 2027-01-04 at midnight UTC. Budgets with a schedule count from it.
pub const START: Timestamp = Timestamp::constant(1_799_020_800, 0);

pub fn timestamp(time: Time) -> Timestamp {
    START.checked_add(time).unwrap_or(Timestamp::MAX)
}

/// Zero for a moment before the start.
pub fn of_timestamp(timestamp: Timestamp) -> Time {
    timestamp.duration_since(START).try_into().unwrap_or_default()
}

/// The API server keeps whole seconds.
pub fn api_time(time: Time) -> v1::Time {
    v1::Time(timestamp(Time::from_secs(time.as_secs())))
}

pub fn api_text(time: Time) -> String {
    api_time(time).0.to_string()
}

/// Such as `2d 03:15:00`.
pub fn clock(time: Time) -> String {
    let seconds = time.as_secs();
    let days = if seconds >= 86_400 { format!("{}d ", seconds / 86_400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}
