//! Whether an instance is still what its class would launch.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use tonnage_model::keys::CAPACITY_TYPE;
use tonnage_provider::{Drift, Finding, LaunchedClaim, Notice, Response};

use crate::class::HASH_VERSION;
use crate::instances::Instance;
use crate::keys;
use crate::resolution::Resolution;

const CLASS_DRIFT: &str = "NodeClassDrift";
pub const RESERVATION_DRIFT: &str = "CapacityReservationDrift";
pub const REASONS: [&str; 6] =
    [CLASS_DRIFT, "AMIDrift", "SecurityGroupDrift", "SubnetDrift", RESERVATION_DRIFT, "PlacementGroupDrift"];
/// A new instance may not show its reservation before this.
const RESERVATION_SHOWS_AFTER: Duration = Duration::from_mins(1);

/// The hash that the claim should have. One with Karpenter's gets the class's, unless it had drifted by Karpenter's.
fn hash<'a>(claim: &'a LaunchedClaim, of_class: &BTreeMap<String, String>, current: &'a str) -> &'a str {
    let [own, version] = [keys::CLASS_HASH, keys::CLASS_HASH_VERSION].map(|key| claim.annotations.get(key));
    let was_behind = version == of_class.get(keys::CLASS_HASH_VERSION) && own != of_class.get(keys::CLASS_HASH);
    let keeps = version.is_some_and(|version| version == HASH_VERSION)
        || was_behind
        || claim.drifted.as_deref() == Some(CLASS_DRIFT);
    own.filter(|_| keeps && version.is_some()).map_or(current, String::as_str)
}

/// The outer `None` if that cannot be told.
fn drift(
    claim: &LaunchedClaim,
    instance: &Instance,
    resolution: &Resolution,
    hash: &str,
    uses_reservations: bool,
) -> Option<Option<Drift>> {
    let image = resolution.image_for(resolution.market.types.get(instance.kind.as_str())?).map(|image| &image.id);
    let groups = resolution.security_groups.iter().map(|group| &group.id).collect_vec();
    let reservation =
        claim.labels.get(keys::RESERVATION_ID).filter(|_| uses_reservations && instance.reservation.is_some());
    let placement = Option::as_ref(&resolution.market.placement_group).map_or("", |group| &group.id);
    let causes = [
        (hash != resolution.hash).then(|| "its class has changed".to_string()),
        (image != Some(claim.image_id.as_ref().unwrap_or(&instance.image))).then(|| {
            image.map_or("its class has no image for its type".into(), |image| {
                format!("its class now has the image {image}")
            })
        }),
        // Every instance has a group and a subnet, so a listing without them says nothing.
        (!instance.security_groups.is_empty() && !instance.security_groups.iter().eq(groups.iter().copied()))
            .then(|| format!("its class now has the security groups {}", groups.iter().join(", "))),
        (!instance.subnet.is_empty() && resolution.subnets.iter().all(|subnet| subnet.id != instance.subnet))
            .then(|| format!("its class no longer selects {}", instance.subnet)),
        reservation
            .filter(|id| resolution.market.reservations.iter().all(|it| it.id != **id))
            .map(|id| format!("its class no longer selects {id}")),
        (claim.labels.text(keys::PLACEMENT_GROUP) != placement).then(|| "its class has another placement group".into()),
    ];
    Some(REASONS.into_iter().zip(causes).find_map(|(reason, message)| Some(Drift { reason, message: message? })))
}

/// `of_class` are the annotations of the class's object.
pub fn judge(
    finding: &mut Finding,
    claim: &LaunchedClaim,
    instance: &Instance,
    (resolution, of_class): (&Resolution, &BTreeMap<String, String>),
    uses_reservations: bool,
) {
    let hash = hash(claim, of_class, &resolution.hash);
    for (key, value) in [(keys::CLASS_HASH, hash), (keys::CLASS_HASH_VERSION, HASH_VERSION)] {
        if claim.annotations.get(key).is_none_or(|stored| stored != value) {
            finding.annotations.insert(key, value.into());
        }
    }
    if let Some(drift) = drift(claim, instance, resolution, hash, uses_reservations) {
        (finding.is_judged, finding.drift) = (true, drift);
    }
    let Some(id) = claim.labels.get(keys::RESERVATION_ID) else { return };
    if let Some(block) = resolution.market.reservations.iter().find(|it| it.id == *id && it.is_expiring) {
        finding.notice = Some(Notice {
            reason: "CapacityReservationExpiring",
            message: format!("Capacity block {id} is about to end"),
            cause: "capacity_block_expiring",
            response: Response::Drain(block.reclaimed_at()),
            is_offering_at_risk: false,
        });
    }
    let is_plain = claim.labels.text(keys::RESERVATION_TYPE) != "capacity-block"
        && claim.labels.text(keys::RESERVATION_INTERRUPTIBLE) != "true";
    if is_plain && instance.reservation.is_none() && instance.state == "running" && claim.age > RESERVATION_SHOWS_AFTER
    {
        finding.labels.insert(CAPACITY_TYPE, Some("on-demand".into()));
        finding.labels.extend(
            [keys::RESERVATION_ID, keys::RESERVATION_TYPE, keys::RESERVATION_INTERRUPTIBLE].map(|key| (key, None)),
        );
    }
}
