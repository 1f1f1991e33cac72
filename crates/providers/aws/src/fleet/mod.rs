//! Launches exactly one instance for a claim, by an instant fleet.
//!
//! A request is stored on the claim before it is sent, and is repeated with the same client token until EC2 has
//! answered. Another is made only once it is certain that this token has launched nothing.

pub mod attempt;
mod errors;
mod prepare;
mod subnets;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube_core::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonnage_api::marks;
use tonnage_model::keys::{INSTANCE_TYPE, ZONE};
use tonnage_model::{CapacityType, InstanceType, Offer};
use tonnage_provider::{Error, LaunchResult, Machine, Order, Outcome};
use tonnage_state::convert::Choice;
use tonnage_transport::Moment;

use self::attempt::{Attempt, Override};
use self::errors::Errors;
use self::subnets::SubnetLedger;
use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::ErrorKind;
use crate::api::wire::Fields;
use crate::instances::Instances;
use crate::keys;
use crate::resolution::Resolution;
use crate::settings::Settings;
use crate::templates::Templates;

/// A template that was just made may be unknown to fleets for a moment.
const TEMPLATE_SHOWS_AFTER: Duration = Duration::from_secs(1);

/// Longer than a claim waits for its launch.
const UNSENT_KEPT: Duration = Duration::from_mins(10);

pub struct Launcher {
    api: Arc<Api>,
    settings: Arc<Settings>,
    templates: Arc<Templates>,
    instances: Arc<Instances>,
    subnets: Mutex<SubnetLedger>,
    /// The tokens that this process has made and that EC2 has never got, each with when it was made.
    unsent: Mutex<HashMap<String, Moment>>,
}

/// What EC2 has launched.
struct Landed {
    id: String,
    kind: String,
    zone: String,
    image: String,
}

/// For a failure after which there may be an instance, so that the attempt is repeated and not replaced.
fn unsettled(error: Error) -> Error {
    Error::Failed(error.to_string())
}

impl Launcher {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>, templates: Arc<Templates>, instances: Arc<Instances>) -> Self {
        Self { api, settings, templates, instances, subnets: Mutex::default(), unsent: Mutex::default() }
    }

    pub async fn launch(&self, order: &Order, resolution: Option<&Resolution>) -> Result<LaunchResult, Error> {
        let recorded = order.attempt().map(serde_json::from_str::<Attempt>).transpose().map_err(|error| {
            Error::Failed(format!("its annotation {} cannot be read: {error}", marks::LAUNCH_ATTEMPT))
        })?;
        if let Some(attempt) = recorded.as_ref().filter(|_| !order.is_attempt_refused) {
            return self.send(order, attempt).await;
        }
        let resolution = resolution.ok_or_else(|| Error::Failed("its EC2NodeClass has not been resolved".into()))?;
        let (candidates, shortages) =
            prepare::candidates(order, resolution, &self.settings, &mut self.subnets.lock(), self.api.clock.now());
        if candidates.is_empty() {
            return Ok(LaunchResult { outcome: Outcome::Refused, shortages });
        }
        let number = recorded.map_or(1, |last| last.number.saturating_add(1));
        let attempt = prepare::attempt(order, number, &candidates, resolution, &self.settings, &self.templates).await?;
        let (mut unsent, now) = (self.unsent.lock(), self.api.clock.now());
        unsent.retain(|_, made| now.saturating_sub(*made) < UNSENT_KEPT);
        unsent.insert(attempt.token(&order.claim.uid().unwrap_or_default()), now);
        Ok(LaunchResult { outcome: Outcome::Prepared(json!(attempt).to_string()), shortages })
    }

    async fn find(&self, order: &Order, attempt: &Attempt) -> Result<Option<LaunchResult>, Error> {
        let created = order.claim.creation_timestamp().map_or(Timestamp::MIN, |time| time.0);
        let Some(found) = self.instances.of_claim(&order.claim.name_any(), created).await?.into_iter().next() else {
            return Ok(None);
        };
        let landed = Landed { id: found.id, kind: found.kind, zone: found.zone, image: found.image };
        let mut attempt = attempt.clone();
        if found.is_spot != (attempt.market == "spot") {
            let capacity_type = if found.is_spot { CapacityType::Spot } else { CapacityType::OnDemand };
            attempt.labels.insert(tonnage_model::keys::CAPACITY_TYPE.into(), capacity_type.to_string());
        }
        Ok(Some(Outcome::Launched(self.machine(order, &attempt, landed).await?).into()))
    }

    async fn send(&self, order: &Order, attempt: &Attempt) -> Result<LaunchResult, Error> {
        let (claim, uid) = (order.claim.name_any(), order.claim.uid().unwrap_or_default());
        let unsent = self.unsent.lock().remove_entry(&attempt.token(&uid));
        let reply = match self.api.call(Action::CreateFleet, attempt.request(&uid)).await {
            Ok(reply) => reply,
            // That a repeat is refused says nothing of the first request. If that launched nothing, the claim times out.
            Err(error) if error.code == "IdempotentParameterMismatch" || (error.is_refusal() && unsent.is_none()) => {
                return self.find(order, attempt).await.map_err(unsettled)?.ok_or_else(|| unsettled(error.into()));
            }
            Err(error) if matches!(error.kind, ErrorKind::Throttled | ErrorKind::Unsent) => {
                self.unsent.lock().extend(unsent);
                return Err(error.into());
            }
            Err(error) if error.is_refusal() => {
                json!({"errorSet": [{"errorCode": error.code, "errorMessage": error.message}]})
            }
            Err(error) => return Err(error.into()),
        };
        let Errors { shortages, full_subnets, lacks_template, fault } =
            Errors::read(reply.list("errorSet"), attempt, &order.catalog);
        for subnet in &full_subnets {
            self.subnets.lock().note_full(subnet, self.api.clock.now());
        }
        if let Some(launched) =
            reply.list("fleetInstanceSet").iter().find(|it| it.texts("instanceIds").next().is_some())
        {
            let machine = async { self.machine(order, attempt, self.landed(&claim, launched, attempt).await?).await };
            let machine = machine.await.map_err(unsettled)?;
            return Ok(LaunchResult { outcome: Outcome::Launched(machine), shortages });
        }
        self.subnets.lock().release(&claim);
        if lacks_template {
            for config in &attempt.configs {
                self.templates.forget(&config.template).await;
            }
            self.api.clock.sleep(TEMPLATE_SHOWS_AFTER).await;
        }
        if let Some(fault) = &fault {
            tracing::warn!(nodeclaim = claim, %fault, "a fleet has failed");
            if fault.kind == ErrorKind::Throttled {
                self.api.slow_down(Action::CreateFleet);
            }
        }
        match fault {
            // Whatever its code, the same token would only bring the same answer.
            Some(fault) if shortages.is_empty() && fault.is_refusal() => Err(fault.into()),
            Some(fault) if shortages.is_empty() => Err(Error::Invalid(fault.to_string())),
            _ => Ok(LaunchResult { outcome: Outcome::Refused, shortages }),
        }
    }

    async fn landed(&self, claim: &str, launched: &Value, attempt: &Attempt) -> Result<Landed, Error> {
        let (id, named) = (
            launched.texts("instanceIds").next().unwrap_or_default(),
            &launched["launchTemplateAndOverrides"]["overrides"],
        );
        let field = |name| launched.given(name).or(named.given(name));
        let chosen = attempt.overrides().find(|(_, Override(kind, subnet, zone, _))| {
            field("instanceType") == Some(kind)
                && field("subnetId").map_or(field("availabilityZone") == Some(zone), |it| it == subnet)
        });
        let Some((config, Override(kind, subnet, zone, _))) = chosen else {
            let found =
                self.instances.get(id).await?.ok_or_else(|| Error::Failed(format!("EC2 does not list {id} yet")))?;
            return Ok(Landed { id: found.id, kind: found.kind, zone: found.zone, image: found.image });
        };
        self.subnets.lock().move_promise(claim, subnet);
        Ok(Landed { id: id.into(), kind: kind.clone(), zone: zone.clone(), image: config.image.clone() })
    }

    async fn machine(&self, order: &Order, attempt: &Attempt, landed: Landed) -> Result<Machine, Error> {
        // The class may have lost the type or the zone since the attempt was made.
        let unknown = InstanceType { name: landed.kind.as_str().into(), ..InstanceType::default() };
        let kind = order.catalog.types.iter().find(|kind| kind.name == landed.kind).unwrap_or(&unknown);
        let plain = Offer::new(landed.zone.as_str().into(), CapacityType::OnDemand, Default::default());
        let in_zone = kind.offers.iter().filter(|offer| offer.zone == landed.zone);
        let offer = in_zone.min_by_key(|offer| {
            offer.reservation_id().map(|id| id.as_str()) != attempt.labels.get(keys::RESERVATION_ID).map(String::as_str)
        });
        let mut labels = Choice { kind, offer: offer.unwrap_or(&plain), is_planned: false }.labels(&order.claim);
        labels.extend(attempt.labels.iter());
        labels.extend([(INSTANCE_TYPE, &landed.kind), (ZONE, &landed.zone)]);
        if order.catalog.options.iter().any(|option| option.key == keys::PARTITION)
            && !attempt.labels.contains_key(keys::PARTITION)
        {
            let partition = self.instances.get(&landed.id).await?.and_then(|instance| instance.partition);
            let partition = partition
                .ok_or_else(|| Error::Failed(format!("EC2 does not list the partition of {} yet", landed.id)))?;
            labels.insert(keys::PARTITION, partition);
        }
        let (mut capacity, mut allocatable) = (kind.capacity.clone(), kind.allocatable.clone());
        let lists_interfaces =
            order.class.as_ref().is_some_and(|class| !class.data["spec"].list("networkInterfaces").is_empty());
        if kind.capacity.get(keys::EFA) > 0 && prepare::requests(&order.claim).get(keys::EFA) == 0 && !lists_interfaces
        {
            for amounts in [&mut capacity, &mut allocatable] {
                amounts.add(keys::EFA, -kind.capacity.get(keys::EFA));
            }
        }
        let provider_id = keys::provider_id(&landed.zone, &landed.id);
        Ok(Machine {
            provider_id,
            image_id: Some(landed.image),
            labels,
            annotations: attempt.annotations.clone(),
            capacity,
            allocatable,
        })
    }
}
