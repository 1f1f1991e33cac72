//! Whether a Machine that has no Node has failed.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tonnage_provider::groups::Failure;

use crate::objects::text;

/// Providers report errors that they go on to retry in the same way as final ones.
const RETRY_GRACE: SignedDuration = SignedDuration::from_secs(60);
const PROVISIONING: [&str; 3] = ["InfrastructureReady", "BootstrapConfigReady", "BootstrapReady"];
/// Each provider has its own reasons, such as `InstanceProvisionFailed` or `InstanceTerminated`.
const FAILURE_WORDS: [&str; 6] = ["Fail", "Error", "Invalid", "Terminated", "Insufficient", "Quota"];

fn from_condition(condition: &Value, now: Timestamp) -> Option<Failure> {
    let (kind, reason) = (text(&condition["type"]), text(&condition["reason"]));
    let since = text(&condition["lastTransitionTime"]).parse::<Timestamp>().ok();
    let has_failed = PROVISIONING.contains(&kind)
        && (condition["severity"] == "Error" || FAILURE_WORDS.iter().any(|word| reason.contains(word)))
        && since.is_some_and(|since| now.duration_since(since) >= RETRY_GRACE);
    let has_timed_out = kind == "HealthCheckSucceeded" && reason == "NodeStartupTimeout";
    (condition["status"] == "False" && (has_failed || has_timed_out))
        .then(|| Failure::new(reason, format!("{kind} is False: {}", text(&condition["message"]))))
}

/// `v1beta2` never sets the phase `Failed`. Each version also carries the other's fields, under another key.
pub fn failure(status: &Value, now: Timestamp) -> Option<Failure> {
    let versions = [status, &status["v1beta2"], &status["deprecated"]["v1beta1"]];
    let stated = |version: &Value| {
        let (reason, message) = (version["failureReason"].as_str(), version["failureMessage"].as_str());
        Some(Failure::new(reason.unwrap_or("ProvisioningFailed"), message.or(reason)?))
    };
    let mut conditions = versions.into_iter().filter_map(|version| version["conditions"].as_array()).flatten();
    (versions.into_iter().find_map(stated))
        .or_else(|| conditions.find_map(|condition| from_condition(condition, now)))
        .or_else(|| (status["phase"] == "Failed").then(|| Failure::new("ProvisioningFailed", "its phase is Failed")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_is_read_from_either_version_and_a_condition_must_last() {
        let now: Timestamp = "2030-01-01T00:10:00Z".parse().unwrap();
        let unmet = |kind: &str, reason: &str, minute: u32| json!({"conditions": [{"type": kind, "status": "False", "reason": reason, "lastTransitionTime": format!("2030-01-01T00:{minute:02}:00Z")}]});
        for (status, code) in [
            (json!({"phase": "Provisioning"}), ""),
            (json!({"phase": "Failed"}), "ProvisioningFailed"),
            (json!({"failureReason": "CreateError", "failureMessage": "no"}), "CreateError"),
            (
                json!({"phase": "Provisioning", "deprecated": {"v1beta1": {"failureReason": "CreateError"}}}),
                "CreateError",
            ),
            (unmet("InfrastructureReady", "InstanceProvisionFailed", 9), "InstanceProvisionFailed"),
            (unmet("InfrastructureReady", "InstanceProvisionFailed", 10), ""),
            (unmet("InfrastructureReady", "WaitingForBootstrapData", 0), ""),
            (
                json!({"v1beta2": unmet("BootstrapConfigReady", "DataSecretGenerationFailed", 0)}),
                "DataSecretGenerationFailed",
            ),
            (unmet("HealthCheckSucceeded", "NodeStartupTimeout", 10), "NodeStartupTimeout"),
            (unmet("NodeHealthy", "InspectionFailed", 0), ""),
        ] {
            assert_eq!(failure(&status, now).unwrap_or_default().code, code, "{status}");
        }
    }
}
