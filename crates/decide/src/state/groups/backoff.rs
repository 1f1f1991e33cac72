//! How long a group that has failed to grow is avoided.

use std::time::Duration;

use jiff::Timestamp;
use tonnage_provider::groups::Failure;

use crate::settings::groups::GroupRules;
use crate::time;

#[derive(Default)]
pub struct GroupBackoff {
    /// When the group last failed, and the backoff that this began.
    last: Option<(Timestamp, Duration)>,
    until: Option<(Timestamp, Failure)>,
}

impl GroupBackoff {
    /// One scale-up may fail for many machines, which counts once.
    pub fn fail(&mut self, failure: Failure, rules: &GroupRules, now: Timestamp) {
        let span = match self.last.map(|(failed, span)| (time::since(failed, now), span)) {
            Some((ago, span)) if ago < span => return,
            Some((ago, span)) if ago < rules.node_group_backoff_reset_timeout => {
                span.saturating_mul(2).min(rules.max_node_group_backoff_duration)
            }
            _ => rules.initial_node_group_backoff_duration,
        };
        (self.last, self.until) = (Some((now, span)), Some((time::add(now, span), failure)));
    }

    /// For a cause that is not the group's fault, and so does not lengthen the next backoff.
    pub fn pause(&mut self, failure: Failure, until: Timestamp) {
        self.until = Some((until, failure));
    }

    pub fn cause(&self, now: Timestamp) -> Option<&Failure> {
        self.until.as_ref().filter(|(until, _)| now < *until).map(|(_, failure)| failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_to_its_cap_and_is_forgotten_in_time() {
        let (mut backoff, rules) = (GroupBackoff::default(), crate::settings::flags::defaults());
        let at = |minutes: u64| Timestamp::UNIX_EPOCH + Duration::from_mins(minutes);
        let minutes = [0, 1, 5, 15, 35, 65, 300].map(|failed| {
            backoff.fail(Failure::default(), &rules, at(failed));
            (failed..).find(|minute| backoff.cause(at(*minute)).is_none()).unwrap() - failed
        });
        assert_eq!(minutes, [5, 4, 10, 20, 30, 30, 5]);
    }
}
