//! The capacity reservations that a class selects.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use tonnage_api::crd::ec2_node_class::ReservationTerm;
use tonnage_model::{Labels, Name};
use tonnage_provider::LaunchedClaim;

use super::network::{list_each, queries};
use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::ApiError;
use crate::api::wire::{Fields, filter, tag_filters};
use crate::keys;

pub const BLOCK: &str = "capacity-block";
/// Before a block's end, its nodes are drained, and then EC2 takes them.
const DRAINED_BEFORE: Duration = Duration::from_mins(40);
const RECLAIMED_BEFORE: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservation {
    pub id: Name,
    pub instance_type: Name,
    pub zone: Name,
    pub owner: String,
    pub criteria: String,
    /// `default`, or [`BLOCK`].
    pub kind: String,
    pub is_interruptible: bool,
    pub end: Option<Timestamp>,
    /// Its free instances, and those that this cluster has.
    pub count: u32,
    pub is_expiring: bool,
}

impl Reservation {
    /// From `status.capacityReservations`, which has no count.
    pub fn of_status(entry: &Value) -> Self {
        Self {
            id: entry.text("id").into(),
            instance_type: entry.text("instanceType").into(),
            zone: entry.text("availabilityZone").into(),
            kind: entry.given("reservationType").unwrap_or("default").into(),
            is_interruptible: entry.is_true("interruptible"),
            is_expiring: entry.text("state") == "expiring",
            ..Self::default()
        }
    }

    pub fn status(&self) -> Value {
        let mut status = json!({
            "id": self.id,
            "instanceType": self.instance_type,
            "availabilityZone": self.zone,
            "ownerID": self.owner,
            "instanceMatchCriteria": self.criteria,
            "reservationType": self.kind,
            "interruptible": self.is_interruptible,
            "state": if self.is_expiring { "expiring" } else { "active" },
        });
        if let Some(end) = self.end {
            status["endTime"] = end.strftime("%FT%TZ").to_string().into();
        }
        status
    }

    pub fn labels(&self) -> Labels {
        let interruptible = self.is_interruptible.to_string();
        [
            (keys::RESERVATION_ID, self.id.as_str()),
            (keys::RESERVATION_TYPE, &self.kind),
            (keys::RESERVATION_INTERRUPTIBLE, &interruptible),
        ]
        .into_iter()
        .collect()
    }

    pub fn reclaimed_at(&self) -> Option<Timestamp> {
        self.end?.checked_sub(RECLAIMED_BEFORE).ok()
    }
}

/// `claims` must be from before the call, so that one which launches meanwhile is not counted twice.
pub async fn reservations(
    api: &Api,
    terms: &[ReservationTerm],
    claims: &[LaunchedClaim],
) -> Result<Vec<Reservation>, ApiError> {
    let filters = |term: &ReservationTerm| {
        let fields = [("owner-id", &term.owner_id), ("instance-match-criteria", &term.instance_match_criteria)];
        let given =
            fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| filter(name, [value]));
        tag_filters(&term.tags).into_iter().chain(given).chain([filter("state", ["active"])]).collect()
    };
    let read = |found: &Value| {
        let (id, kind, end) = (
            found.given("capacityReservationId")?,
            found.given("reservationType").unwrap_or("default"),
            found.time("endDate"),
        );
        let held = claims.iter().filter(|claim| claim.labels.text(keys::RESERVATION_ID) == id).count() as i64;
        let count = (found.number("availableInstanceCount") + held).min(found.number("totalInstanceCount"));
        let drained_at = end.and_then(|end| end.checked_sub(DRAINED_BEFORE).ok());
        (found.text("state") == "active").then(|| Reservation {
            id: id.into(),
            instance_type: found.text("instanceType").into(),
            zone: found.text("availabilityZone").into(),
            owner: found.text("ownerId").into(),
            criteria: found.given("instanceMatchCriteria").unwrap_or("targeted").into(),
            kind: kind.into(),
            is_interruptible: found.is_true("interruptible"),
            end,
            count: count.try_into().unwrap_or(0),
            is_expiring: kind == BLOCK && drained_at.is_some_and(|time| time <= Timestamp::now()),
        })
    };
    let (action, items) = (Action::DescribeCapacityReservations, "capacityReservationSet");
    let by_filters = terms.iter().filter(|term| term.id.is_empty()).map(|term| ("", filters(term)));
    let mut all = list_each(api, action, queries("", by_filters), items, read).await?;
    // There is no filter for IDs, and one that is gone fails its whole call.
    for term in terms.iter().filter(|term| !term.id.is_empty()) {
        let found = api.list(action, json!({"CapacityReservationId": [term.id]}), items, read).await;
        all.extend(crate::api::error::unless(found, ApiError::is_not_found)?);
    }
    Ok(all.into_iter().sorted_by_key(|it| it.id.clone()).dedup_by(|a, b| a.id == b.id).collect())
}
