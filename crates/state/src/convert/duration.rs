use std::time::Duration;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration; write it as 500ms, 10s or 1h30m")]
pub struct DurationError(String);

/// Reads a duration as Go writes it, such as `1s`, `500ms` or `1h30m`.
pub fn go_duration(text: &str) -> Result<Duration, DurationError> {
    let parsed = match text {
        "0" => Some(jiff::SignedDuration::ZERO),
        _ if text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains([' ', ':']) => text.parse().ok(),
        _ => None,
    };
    let duration = parsed.and_then(|duration| Duration::try_from(duration).ok());
    // Go's own limit, which also keeps every deadline computed from it in range.
    let duration = duration.filter(|duration| duration.as_nanos() <= i64::MAX as u128);
    duration.ok_or_else(|| DurationError(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_writes_and_nothing_looser() {
        for (text, millis) in [("0", 0), ("0s", 0), ("500ms", 500), ("1.5s", 1500), ("1h30m0s", 5_400_000)] {
            assert_eq!(go_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "10", "-1s", "1d", "PT1S", "1 s", "Never", "9999999999h"] {
            assert!(go_duration(text).is_err(), "{text}");
        }
    }
}
