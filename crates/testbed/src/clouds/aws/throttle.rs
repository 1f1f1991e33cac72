//! EC2's token buckets.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use crate::items;

/// The tokens in each, and as of when.
#[derive(Default)]
pub struct Throttle(HashMap<String, (f64, Duration)>);

impl Throttle {
    pub fn admit(&mut self, action: &str, fields: &Value, now: Duration) -> bool {
        let is_narrowed = fields.as_object().is_some_and(|all| all.len() > 2);
        let (of_calls, of_instances) = match action {
            "CreateFleet" => ((50.0, 5.0), Some((1, 2.0))),
            "CreateLaunchTemplate" | "DeleteLaunchTemplate" => ((50.0, 5.0), None),
            "RunInstances" => ((5.0, 2.0), None),
            "TerminateInstances" => ((100.0, 5.0), Some((items(&fields["InstanceId"]).len(), 20.0))),
            "CreateTags" => ((100.0, 10.0), None),
            _ if is_narrowed => ((100.0, 20.0), None),
            _ => ((50.0, 10.0), None),
        };
        let of_instances = of_instances.filter(|_| fields["DryRun"].is_null());
        self.take(action.into(), of_calls, 1, now)
            && of_instances
                .is_none_or(|(count, refill)| self.take(format!("{action} instances"), (1000.0, refill), count, now))
    }

    fn take(&mut self, bucket: String, (size, refill): (f64, f64), count: usize, now: Duration) -> bool {
        let (tokens, since) = self.0.entry(bucket).or_insert((size, now));
        (*tokens, *since) = (size.min(*tokens + (now - *since).as_secs_f64() * refill), now);
        let has_enough = *tokens >= count as f64;
        *tokens -= if has_enough { count as f64 } else { 0.0 };
        has_enough
    }
}
