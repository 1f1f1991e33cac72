use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const TYPE: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["lastTransitionTime", "status", "type"]))]
pub struct Condition {
    #[schemars(length(max = 316), extend("pattern" = TYPE))]
    pub r#type: String,
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    #[serde(default)]
    #[schemars(!default, length(max = 1024), extend("pattern" = "^([A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?|)$"))]
    pub reason: String,
    #[serde(default)]
    #[schemars(!default, length(max = 32768))]
    pub message: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    /// `None` while it is unknown.
    pub fn holds(&self, kind: &str) -> Option<bool> {
        self.get(kind).filter(|condition| condition.status != "Unknown").map(|condition| condition.status == "True")
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.holds(kind) == Some(true)
    }

    /// Since when it has been true.
    pub fn true_since(&self, kind: &str) -> Option<Timestamp> {
        self.get(kind).filter(|condition| condition.status == "True").map(|condition| condition.last_transition_time.0)
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.r#type != kind);
    }

    pub fn set_true(&mut self, kind: &str, now: Timestamp) {
        self.set(kind, Some(true), kind, "", now);
    }

    /// The time of transition moves only when the status does.
    pub fn set(&mut self, kind: &str, holds: Option<bool>, reason: &str, message: &str, now: Timestamp) {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.get(kind).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let second = Time(Timestamp::from_second(now.as_second()).unwrap_or_default());
        let condition = Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.chars().take(4096).collect(),
            last_transition_time: unchanged.unwrap_or(second),
            observed_generation: None,
        };
        match self.0.iter_mut().find(|old| old.r#type == kind) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// Derives `Ready` from its parts, and stamps every condition with the generation that it speaks of.
    pub fn conclude(&mut self, parts: &[&str], generation: Option<i64>, now: Timestamp) {
        for part in parts {
            if self.get(part).is_none() {
                self.set(part, None, "AwaitingReconciliation", "not evaluated yet", now);
            }
        }
        let those = |holds| parts.iter().filter(|part| self.holds(part) == holds).copied().collect::<Vec<_>>();
        let (failed, unknown) = (those(Some(false)), those(None));
        if !failed.is_empty() {
            self.set("Ready", Some(false), "UnhealthyDependents", &format!("{}=False", failed.join("=False, ")), now);
        } else if !unknown.is_empty() {
            self.set("Ready", None, "ReconcilingDependents", &format!("{}=Unknown", unknown.join("=Unknown, ")), now);
        } else {
            self.set_true("Ready", now);
        }
        for condition in &mut self.0 {
            condition.observed_generation = generation;
        }
    }
}

/// Only a claim's conditions may go without a reason and a message.
pub(super) fn require_reasons(root: &mut serde_json::Value) {
    let condition = &mut root["properties"]["status"]["properties"]["conditions"]["items"];
    condition["required"] = serde_json::json!(["lastTransitionTime", "message", "reason", "status", "type"]);
    condition["properties"]["reason"]["minLength"] = 1.into();
}
