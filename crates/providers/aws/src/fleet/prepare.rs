//! Turns an order into an attempt.

use std::collections::BTreeMap;

use itertools::Itertools;
use kube_core::ResourceExt;
use tonnage_api::crd::NodeClaim;
use tonnage_api::marks;
use tonnage_model::keys::{CAPACITY_TYPE, NODE_POOL, PODS};
use tonnage_model::{CapacityType, Name, Resources};
use tonnage_provider::{Error, Order, Shortage};
use tonnage_state::convert::{Choice, resources, selector_of_requirements};
use tonnage_transport::Moment;

use super::attempt::{Attempt, Config, Override};
use super::subnets::SubnetLedger;
use crate::class::HASH_VERSION;
use crate::keys;
use crate::resolution::Resolution;
use crate::selectors::network::Subnet;
use crate::selectors::reservations::BLOCK;
use crate::settings::Settings;
use crate::templates::Templates;
use crate::templates::data::{Variant, data};
use crate::types::hardware::Hardware;
use crate::user_data::NodeSettings;

/// EC2 picks the spot pool that is least at risk among those up to this much dearer than the first.
const SPOT_MARKUP: f64 = 1.1;
const MOST_OVERRIDES: usize = 30;
/// Each may need a call, and counts against the account's quota for a while.
const MOST_TEMPLATES: usize = 5;

pub struct Candidate<'a> {
    choice: Choice<'a>,
    hardware: &'a Hardware,
    subnet: &'a Subnet,
}

pub fn requests(claim: &NodeClaim) -> Resources {
    claim.spec.resources.as_ref().and_then(|asked| resources("", &asked.requests).ok()).unwrap_or_default()
}

/// Nobody gets such a type by chance.
fn is_exotic(hardware: &Hardware) -> bool {
    hardware.is_metal || !hardware.label("gpu-count").is_empty() || !hardware.label("accelerator-count").is_empty()
}

/// The offerings that one fleet may choose from, best first, and the shortages of addresses that ruled others out.
pub fn candidates<'a>(
    order: &'a Order,
    resolution: &'a Resolution,
    settings: &Settings,
    ledger: &mut SubnetLedger,
    now: Moment,
) -> (Vec<Candidate<'a>>, Vec<Shortage>) {
    let counts_pods = settings.checks_subnet_addresses && !resolution.cluster.is_ipv6();
    let needed = 1 + if counts_pods { requests(&order.claim).get(PODS) } else { 0 };
    let (claim, mut found, mut shortages) = (order.claim.name_any(), Vec::<Candidate>::new(), Vec::new());
    ledger.release(&claim);
    let zones = order.choices().map(|choice| &choice.offer.zone).unique();
    let subnets: BTreeMap<_, _> =
        zones.filter_map(|zone| Some((zone, ledger.roomiest(&resolution.subnets, zone, now)?))).collect();
    for (&zone, (subnet, left)) in subnets.iter().filter(|(_, (_, left))| *left < needed) {
        // A type whose pod limit fits may still be launched there.
        let too_large = order.catalog.types.iter().filter(|kind| kind.capacity.get(PODS) >= *left);
        shortages.push(Shortage {
            instance_types: if *left > 1 {
                too_large.map(|kind| kind.name.clone()).sorted().collect()
            } else {
                Vec::new()
            },
            zone: Some(zone.clone()),
            class: Some(resolution.class.name.as_str().into()),
            cause: format!("subnet {} has too few free addresses", subnet.id),
            ..Shortage::default()
        });
    }
    for choice in order.choices() {
        let subnet = subnets.get(&choice.offer.zone).filter(|(_, left)| *left >= needed);
        let Some(((subnet, _), hardware)) = subnet.zip(resolution.market.types.get(&choice.kind.name)) else {
            continue;
        };
        let goes_with = |first: &Candidate| {
            let (offer, best) = (choice.offer, first.choice.offer);
            (offer.capacity_type, offer.reservation_id()) == (best.capacity_type, best.reservation_id())
                && (offer.capacity_type != CapacityType::Spot
                    || offer.price.dollars() <= best.price.dollars() * SPOT_MARKUP)
                && (is_exotic(first.hardware) || !is_exotic(hardware))
        };
        if found.len() < MOST_OVERRIDES && found.first().is_none_or(goes_with) {
            found.push(Candidate { choice, hardware, subnet });
        }
    }
    if let Some(first) = found.first() {
        ledger.promise(&claim, &first.subnet.id, needed, now);
    }
    (found, shortages)
}

/// The claim's own value, or else the first that its requirements allow.
fn option(order: &Order, key: &str) -> Option<Name> {
    let stated = order.claim.labels().get(key).map(Name::from);
    let rules = selector_of_requirements(&order.claim.spec.requirements).unwrap_or_default().0;
    let rules = rules.iter().filter(|rule| rule.key == key).collect_vec();
    let values = &order.catalog.options.iter().find(|option| option.key == key)?.values;
    let allowed = values.iter().find(|value| !rules.is_empty() && rules.iter().all(|rule| rule.allows(Some(value))));
    stated.or(allowed.cloned())
}

/// Whether an overlay has changed a price, which EC2 knows nothing of.
fn is_repriced(resolution: &Resolution, Choice { kind, offer, .. }: &Choice) -> bool {
    resolution.catalog.offer_of(&kind.node_labels(offer)).is_none_or(|(_, plain)| plain.price != offer.price)
}

/// Makes the templates that it needs. `candidates` is not empty.
pub async fn attempt(
    order: &Order,
    number: u32,
    candidates: &[Candidate<'_>],
    resolution: &Resolution,
    settings: &Settings,
    templates: &Templates,
) -> Result<Attempt, Error> {
    let (claim, best, asked) = (&order.claim, candidates[0].choice.offer, requests(&order.claim));
    let invalid = |cause: String| Error::Invalid(format!("EC2NodeClass {}: {cause}", resolution.class.name));
    let profile = resolution.profile.clone().ok_or_else(|| invalid("it has no instance profile yet".into()))?;
    let reservation = resolution.market.reservations.iter().find(|it| Some(&it.id) == best.reservation_id());
    let (tenancy, partition) =
        (option(order, keys::TENANCY).unwrap_or("default".into()), option(order, keys::PARTITION));
    let mut labels = BTreeMap::from([(CAPACITY_TYPE.to_string(), best.capacity_type.to_string())]);
    labels.extend(
        reservation
            .iter()
            .flat_map(|it| it.labels().iter().map(|(key, value)| (key.to_string(), value.to_string())).collect_vec()),
    );
    let mut node_labels = claim.labels().clone();
    node_labels.extend(labels.clone().into_iter().chain([(keys::CLASS.into(), resolution.class.name.clone())]));
    let group = Option::as_ref(&resolution.market.placement_group).map(|group| group.id.as_str());
    let chosen = [
        (keys::TENANCY, Some(tenancy.as_str())),
        (keys::PARTITION, partition.as_deref()),
        (keys::PLACEMENT_GROUP, group),
        (keys::CLASS, Some(&resolution.class.name)),
    ];
    labels.extend(chosen.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))));
    let mut tags = settings.tags(&resolution.class);
    tags.insert(NODE_POOL.into(), claim.labels().get(NODE_POOL).cloned().unwrap_or_default());
    let common = Variant {
        node: NodeSettings {
            labels: node_labels,
            taints: [&claim.spec.taints[..], &claim.spec.startup_taints].concat(),
            max_pods: 0,
        },
        tags: tags.clone(),
        has_enclave: asked.get(keys::ENCLAVE_SLOTS) > 0,
        is_spot: best.capacity_type == CapacityType::Spot,
        is_dedicated: tenancy == "dedicated",
        partition: partition.as_deref(),
        reservation,
        avoids_reservations: settings.uses_reservations,
        ..Variant::default()
    };

    let (mut kinds, mut configs) = (Vec::new(), Vec::<Config>::new());
    for (rank, Candidate { hardware, subnet, .. }) in candidates.iter().enumerate() {
        let Some(image) = resolution.image_for(hardware) else { continue };
        // Each type gets a template with its own pod limit.
        let kind = (
            &image.id,
            resolution.sizing.pods(hardware),
            if asked.get(keys::EFA) > 0 { hardware.efa_interfaces } else { 0 },
        );
        if !kinds.contains(&kind) && kinds.len() < MOST_TEMPLATES {
            let variant = Variant {
                image: kind.0,
                node: NodeSettings { max_pods: kind.1, ..common.node.clone() },
                efa: kind.2,
                ..common.clone()
            };
            let data = data(resolution, &variant).map_err(|error| invalid(format!("spec.userData: {error}")))?;
            configs.push(Config {
                template: templates.ensure(data, &tags).await?,
                image: image.id.clone(),
                overrides: Vec::new(),
            });
            kinds.push(kind);
        }
        if let Some(at) = kinds.iter().position(|known| *known == kind) {
            configs[at].overrides.push(Override(
                hardware.name.to_string(),
                subnet.id.clone(),
                subnet.zone.to_string(),
                rank,
            ));
        }
    }
    if configs.is_empty() {
        return Err(invalid("none of its images suits the claim's types".into()));
    }

    let market = match reservation {
        Some(it) if it.kind == BLOCK => BLOCK,
        Some(it) if it.is_interruptible => "reserved-capacity",
        _ if common.is_spot => "spot",
        _ => "on-demand",
    };
    let strategy = match common.is_spot {
        true if candidates.iter().any(|it| is_repriced(resolution, &it.choice)) => "capacity-optimized-prioritized",
        true => "price-capacity-optimized",
        false => "prioritized",
    };
    let is_relaxed = claim.annotations().get(marks::MIN_VALUES_RELAXED).is_some_and(|it| it == "true");
    tags.insert(keys::CLAIM_TAG.into(), claim.name_any());
    let annotations = [
        (keys::CLASS_HASH, resolution.hash.clone()),
        (keys::CLASS_HASH_VERSION, HASH_VERSION.into()),
        (keys::PROFILE, profile),
    ];
    Ok(Attempt {
        number,
        market: market.into(),
        strategy: strategy.into(),
        configs,
        tags,
        context: resolution.class.spec.context.clone().filter(|_| !is_relaxed),
        labels,
        annotations: annotations.map(|(key, value)| (key.into(), value)).into(),
    })
}
