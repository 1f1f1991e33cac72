//! EC2's status checks and scheduled events.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tonnage_provider::{Notice, Response};

use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::ApiError;
use crate::api::wire::{Fields, filter};

/// A check may fail for a moment, as during a reboot.
const FAILED_FOR: Duration = Duration::from_secs(120);
const EVENTS: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

/// The label of the metric, and the notice.
fn judge(status: &Value, now: Timestamp) -> Option<(&'static str, Notice)> {
    let notice = |cause, message, response| Notice {
        reason: "InstanceUnhealthy",
        message,
        cause,
        response,
        is_offering_at_risk: false,
    };
    for (check, category, cause) in
        [("instanceStatus", "InstanceStatus", "instance_status"), ("systemStatus", "SystemStatus", "system_status")]
    {
        let failed = status[check].list("details").iter().filter(|detail| detail.text("status") == "failed");
        let since = failed.filter_map(|detail| detail.time("impairedSince")).min();
        if status[check].text("status") == "impaired"
            && since.is_some_and(|since| since.checked_add(FAILED_FOR).is_ok_and(|due| due <= now))
        {
            return Some((
                category,
                notice(cause, format!("Its {check} check has failed for two minutes"), Response::Force),
            ));
        }
    }
    // EC2 keeps listing an event that is over, and says so only in its description.
    let is_due = |event: &&Value| EVENTS.contains(&event.text("code")) && !event.text("description").starts_with('[');
    let code = status.list("eventsSet").iter().find(is_due)?.text("code");
    Some(("EventStatus", notice("event_status", format!("EC2 has scheduled a {code}"), Response::Drain(None))))
}

/// By instance. The filters only keep the replies small: each status is judged here.
pub async fn unhealthy(api: &Api) -> Result<HashMap<String, (&'static str, Notice)>, ApiError> {
    let mut all = HashMap::new();
    for filter in [
        filter("event.code", EVENTS),
        filter("system-status.status", ["impaired"]),
        filter("instance-status.status", ["impaired"]),
    ] {
        let read = |status: &Value| Some((status.text("instanceId").to_string(), judge(status, Timestamp::now())?));
        all.extend(
            api.list(
                Action::DescribeInstanceStatus,
                json!({"Filter": [filter], "MaxResults": 1000}),
                "instanceStatusSet",
                read,
            )
            .await?,
        );
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_failure_or_an_open_event_counts() {
        let response =
            |status: Value| judge(&status, "2026-01-01T00:10:00Z".parse().unwrap()).map(|(_, notice)| notice.response);
        let failed = |since| json!({"status": "impaired", "details": [{"status": "failed", "impairedSince": since}]});
        assert_eq!(response(json!({"systemStatus": failed("2026-01-01T00:08:00.000Z")})), Some(Response::Force));
        assert_eq!(response(json!({"instanceStatus": failed("2026-01-01T00:09:00Z")})), None);
        assert_eq!(response(json!({"attachedEbsStatus": failed("2026-01-01T00:00:00Z")})), None);
        let event = |description| json!({"eventsSet": [{"code": "instance-retirement", "description": description}]});
        assert_eq!(response(event("The instance is on degraded hardware")), Some(Response::Drain(None)));
        assert_eq!(response(event("[Completed] The instance is on degraded hardware")), None);
    }
}
