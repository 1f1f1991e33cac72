//! A class's status, in Karpenter's form.

use jiff::Timestamp;
use kube_core::DynamicObject;
use serde_json::{Value, json};
use tonnage_api::crd::Conditions;

use crate::selectors::{Selection, Unmet};

pub const VALIDATION: &str = "ValidationSucceeded";
pub const PROFILE: &str = "InstanceProfileReady";
const RESERVATIONS: &str = "CapacityReservationsReady";
const PARTS: [&str; 7] =
    ["AMIsReady", "SubnetsReady", "SecurityGroupsReady", PROFILE, RESERVATIONS, "PlacementGroupReady", VALIDATION];

pub struct Status {
    fields: Value,
    conditions: Conditions,
    generation: Option<i64>,
}

impl Status {
    pub fn of(class: &DynamicObject) -> Self {
        let conditions = serde_json::from_value(class.data["status"]["conditions"].clone()).unwrap_or_default();
        Self { fields: json!({}), conditions, generation: class.metadata.generation }
    }

    /// Whether the stored status says so of the class as it is now.
    pub fn holds(&self, condition: &str) -> bool {
        self.conditions
            .get(condition)
            .is_some_and(|it| it.status == "True" && it.observed_generation == self.generation)
    }

    pub fn set(&mut self, condition: &str, result: Result<(), &Unmet>) {
        match result {
            Ok(()) => self.conditions.set_true(condition, Timestamp::now()),
            Err(Unmet { is_definite, reason, message }) => {
                self.conditions.set(condition, is_definite.then_some(false), reason, message, Timestamp::now());
            }
        }
    }

    /// A call that has failed leaves the stored field.
    pub fn set_field(&mut self, condition: &str, field: &str, result: Result<Value, &Unmet>) {
        match &result {
            Ok(value) => self.fields[field] = if *value == json!([]) { Value::Null } else { value.clone() },
            Err(unmet) if !unmet.reason.ends_with("Failed") => self.fields[field] = Value::Null,
            Err(_) => {}
        }
        self.set(condition, result.map(drop));
    }

    pub fn set_selection(&mut self, selection: &Selection) {
        let Selection { subnets, security_groups, images, reservations, placement_group } = selection;
        self.set_field("SubnetsReady", "subnets", subnets.as_ref().map(|all| json!(all)));
        self.set_field("SecurityGroupsReady", "securityGroups", security_groups.as_ref().map(|all| json!(all)));
        self.set_field("AMIsReady", "amis", images.as_ref().map(|all| json!(all)));
        self.set_field(
            RESERVATIONS,
            "capacityReservations",
            reservations.as_ref().map(|all| all.iter().map(|it| it.status()).collect()),
        );
        self.set("PlacementGroupReady", placement_group.as_ref().map(drop));
    }

    /// `Ready` quotes the first part that does not hold, since a NodePool's status shows only `Ready`.
    pub fn finish(mut self) -> Value {
        self.conditions.conclude(&PARTS, self.generation, Timestamp::now());
        let unmet = PARTS.iter().filter_map(|part| self.conditions.get(part)).filter(|it| it.status != "True");
        let cause = unmet
            .min_by_key(|it| (it.reason == "AwaitingReconciliation", it.reason == "DependenciesNotReady"))
            .map(|it| it.message.clone());
        if let Some((ready, cause)) = self.conditions.0.iter_mut().find(|it| it.r#type == "Ready").zip(cause) {
            ready.message = format!("{}: {cause}", ready.message);
        }
        self.fields["conditions"] = json!(self.conditions);
        self.fields
    }
}
