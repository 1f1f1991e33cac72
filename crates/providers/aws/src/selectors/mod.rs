//! Resolves a class's selectors. Classes with the same terms share their calls, and a failed call leaves the old list.

pub mod aliases;
pub mod images;
pub mod network;
pub mod reservations;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tonnage_provider::LaunchedClaim;

use self::images::{Image, Parameters};
use self::network::{PlacementGroup, SecurityGroup, Subnet};
use self::reservations::Reservation;
use crate::api::Api;
use crate::api::cache::Cache;
use crate::api::error::ApiError;
use crate::class::Class;
use crate::settings::Settings;

pub const REFRESH: Duration = Duration::from_mins(1);
/// So that an answer has just expired when its class is next resolved.
const EARLY: Duration = Duration::from_secs(5);

/// Why a selector has given nothing to use, as the parts of a condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Unmet {
    /// False if AWS has not answered.
    pub is_definite: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Unmet {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { is_definite: true, reason, message: message.to_string() }
    }

    pub fn of_call(reason: &'static str, field: &str, error: &ApiError) -> Self {
        Self { is_definite: error.is_refusal(), reason, message: format!("spec.{field}: {error}") }
    }
}

pub type Selected<T> = Result<Arc<T>, Unmet>;

pub struct Selection {
    pub subnets: Selected<Vec<Subnet>>,
    pub security_groups: Selected<Vec<SecurityGroup>>,
    pub images: Selected<Vec<Image>>,
    pub reservations: Selected<Vec<Reservation>>,
    pub placement_group: Selected<Option<PlacementGroup>>,
}

#[derive(Default)]
pub struct Selectors {
    subnets: Cache<String, Vec<Subnet>>,
    security_groups: Cache<String, Vec<SecurityGroup>>,
    images: Cache<String, Vec<Image>>,
    parameters: Parameters,
    reservations: Cache<String, Vec<Reservation>>,
    placement_groups: Cache<String, Option<PlacementGroup>>,
}

/// `reasons` are for no match, and for a failed call.
fn some<T>(
    found: Result<Arc<Vec<T>>, ApiError>,
    field: &str,
    reasons: [&'static str; 2],
    hint: &str,
) -> Selected<Vec<T>> {
    match found {
        Ok(all) if all.is_empty() => Err(Unmet::new(reasons[0], format!("spec.{field}: {hint}"))),
        found => found.map_err(|error| Unmet::of_call(reasons[1], field, &error)),
    }
}

impl Selectors {
    pub async fn select(
        &self,
        api: &Api,
        settings: &Settings,
        class: &Class,
        kubernetes: &str,
        claims: &[LaunchedClaim],
    ) -> Selection {
        let (spec, clock, kept) = (&class.spec, &api.clock, REFRESH - EARLY);
        let subnets = async {
            let (terms, kept) = (&spec.subnet_selector_terms, settings.subnet_refresh.saturating_sub(EARLY));
            let found = self.subnets.get(clock, json!(terms).to_string(), kept, network::subnets(api, terms)).await;
            some(found, "subnetSelectorTerms", ["SubnetsNotFound", "SubnetResolutionFailed"], "no subnet matches")
        };
        let security_groups = async {
            let terms = &spec.security_group_selector_terms;
            let found = self
                .security_groups
                .get(clock, json!(terms).to_string(), kept, network::security_groups(api, terms))
                .await;
            some(
                found,
                "securityGroupSelectorTerms",
                ["SecurityGroupsNotFound", "SecurityGroupResolutionFailed"],
                "no security group matches",
            )
        };
        let reservations = async {
            let terms = if settings.uses_reservations { &spec.capacity_reservation_selector_terms[..] } else { &[] };
            let found = self
                .reservations
                .get(clock, json!(terms).to_string(), kept, reservations::reservations(api, terms, claims))
                .await;
            found.map_err(|error| {
                Unmet::of_call("CapacityReservationResolutionFailed", "capacityReservationSelectorTerms", &error)
            })
        };
        let placement_group = async {
            let Some(selector) = &spec.placement_group_selector else { return Ok(Arc::default()) };
            match self
                .placement_groups
                .get(clock, json!(selector).to_string(), kept, network::placement_group(api, selector))
                .await
            {
                Ok(group) if group.is_none() => {
                    Err(Unmet::new("PlacementGroupNotFound", "spec.placementGroupSelector: no available group matches"))
                }
                found => found.map_err(|error| {
                    Unmet::of_call("PlacementGroupResolutionFailed", "placementGroupSelector", &error)
                }),
            }
        };
        let (subnets, security_groups, images, reservations, placement_group) = tokio::join!(
            subnets,
            security_groups,
            self.images(api, settings, class, kubernetes),
            reservations,
            placement_group
        );
        Selection { subnets, security_groups, images, reservations, placement_group }
    }

    async fn images(&self, api: &Api, settings: &Settings, class: &Class, kubernetes: &str) -> Selected<Vec<Image>> {
        let (terms, kept) = (&class.spec.ami_selector_terms, settings.image_refresh.saturating_sub(EARLY));
        let (key, reasons) = (json!([terms, kubernetes]).to_string(), ["AMINotFound", "AMIResolutionFailed"]);
        let Some((family, version)) = &class.alias else {
            let found = self.images.get(&api.clock, key, kept, images::of_terms(api, &self.parameters, terms)).await;
            return some(found, "amiSelectorTerms", reasons, "no available image matches");
        };
        let parameters = aliases::parameters(*family, version, kubernetes)
            .map_err(|error| Unmet::new("UnsupportedAlias", format!("spec.amiSelectorTerms[0].alias: {error}")))?;
        let found = self.images.get(&api.clock, key, kept, images::of_alias(api, &self.parameters, &parameters)).await;
        let hint = format!("SSM names no available image for it, as at {}", parameters[0].name);
        some(found, "amiSelectorTerms[0].alias", reasons, &hint)
    }
}
