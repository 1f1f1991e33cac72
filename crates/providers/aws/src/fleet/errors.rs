//! What each of a fleet's errors says about what to try next.

use itertools::Itertools;
use serde_json::Value;
use tonnage_model::{CapacityType, Catalog, InstanceType, Name, keys::CAPACITY_TYPE, keys::CPU};
use tonnage_provider::Shortage;

use super::attempt::{Attempt, Override};
use crate::api::action::Action;
use crate::api::error::ApiError;
use crate::api::wire::Fields;
use crate::keys;

#[derive(Default)]
pub struct Errors {
    pub shortages: Vec<Shortage>,
    pub full_subnets: Vec<String>,
    pub lacks_template: bool,
    /// The first that no other offering would cure.
    pub fault: Option<ApiError>,
}

/// The types of one group count against one quota of vCPUs.
fn quota_group(kind: &InstanceType) -> &str {
    match kind.labels.text("karpenter.k8s.aws/instance-category") {
        "g" | "gr" | "vt" => "g",
        own @ ("p" | "f" | "x" | "inf" | "trn" | "dl" | "hpc" | "u") => own,
        _ => "standard",
    }
}

/// A smaller type may still fit in what is left of the quota.
fn over_quota(catalog: &Catalog, refused: &str) -> Vec<Name> {
    let Some(refused) = catalog.types.iter().find(|kind| kind.name == refused) else { return vec![refused.into()] };
    let is_over = |kind: &&InstanceType| {
        quota_group(kind) == quota_group(refused) && kind.capacity.get(CPU) >= refused.capacity.get(CPU)
    };
    catalog.types.iter().filter(is_over).map(|kind| kind.name.clone()).sorted().collect()
}

impl Errors {
    /// `set` holds the items of an `errorSet`. One that names no override is about all of them.
    pub fn read(set: &[Value], attempt: &Attempt, catalog: &Catalog) -> Self {
        let mut errors = Self::default();
        for error in set {
            let named = &error["launchTemplateAndOverrides"]["overrides"];
            let is = |field, value: &str| named.given(field).is_none_or(|given| given == value);
            let concerned = attempt.overrides().map(|(_, it)| it);
            let concerned = concerned.filter(|Override(kind, subnet, zone, _)| {
                is("instanceType", kind) && is("subnetId", subnet) && is("availabilityZone", zone)
            });
            for concerned in concerned {
                errors.note(error.text("errorCode"), error.text("errorMessage"), concerned, attempt, catalog);
            }
        }
        // EC2 adds this code to whatever has kept a fleet from launching.
        if errors.fault.is_some() || errors.lacks_template || !errors.full_subnets.is_empty() {
            errors.shortages.retain(|shortage| shortage.cause != "UnfulfillableCapacity");
        }
        errors.shortages = errors.shortages.into_iter().sorted().dedup().collect();
        errors
    }

    fn note(
        &mut self,
        code: &str,
        message: &str,
        Override(kind, subnet, zone, _): &Override,
        attempt: &Attempt,
        catalog: &Catalog,
    ) {
        let label = |key: &str| attempt.labels.get(key).map(Name::from);
        let everything = Shortage { cause: code.into(), ..Shortage::default() };
        let of_market = Shortage {
            capacity_type: label(CAPACITY_TYPE).and_then(|name| CapacityType::from_name(&name)),
            ..everything.clone()
        };
        // A placement group or a dedicated host may lack what the zone has.
        let is_special =
            label(keys::PLACEMENT_GROUP).is_some() || label(keys::TENANCY).is_some_and(|it| it == "dedicated");
        let class = attempt.tags.get(keys::CLASS).filter(|_| is_special).map(Name::from);
        let shortage = match code {
            _ if message.contains("spread placement group") => {
                Shortage { zone: Some(zone.into()), class, ..everything }
            }
            "InsufficientInstanceCapacity"
            | "InsufficientCapacity"
            | "UnfulfillableCapacity"
            | "Unsupported"
            | "InvalidFleetConfiguration"
            | "SpotMaxPriceTooLow"
            | "ReservationCapacityExceeded" => Shortage {
                instance_types: vec![kind.into()],
                zone: Some(zone.into()),
                reservation: label(keys::RESERVATION_ID),
                class,
                ..of_market
            },
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => {
                Shortage { instance_types: over_quota(catalog, kind), ..of_market }
            }
            "MaxFleetCountExceeded" => everything,
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => Shortage {
                capacity_type: Some(CapacityType::Spot),
                cause: format!("{code}; run: aws iam create-service-linked-role --aws-service-name spot.amazonaws.com"),
                ..everything
            },
            "InsufficientFreeAddressesInSubnet" => return self.full_subnets.push(subnet.clone()),
            _ if code.starts_with("InvalidLaunchTemplate") && code.contains("NotFound") => {
                return self.lacks_template = true;
            }
            _ => {
                self.fault.get_or_insert_with(|| ApiError::of_code(Action::CreateFleet, 400, code, message));
                return;
            }
        };
        self.shortages.push(shortage);
    }
}
