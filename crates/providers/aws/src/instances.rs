//! Finds, tags and terminates instances.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use tonnage_model::keys::NODE_POOL;
use tonnage_provider::{Error, MachineRef, Termination};

use crate::api::Api;
use crate::api::action::Action;
use crate::api::batch::Batcher;
use crate::api::cache::Cache;
use crate::api::error::{ApiError, ErrorKind, unless};
use crate::api::wire::{Fields, filter, tag_list};
use crate::keys;
use crate::settings::Settings;

/// Until then, that EC2 does not list an instance proves nothing.
const LISTED_AFTER: Duration = Duration::from_mins(5);
/// A deleted claim waits this long for an instance that it may have. One that shows later is collected as a stray.
const AWAITED_FOR: Duration = Duration::from_mins(1);
/// Between the clocks of EC2 and the API server.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
const LISTING_KEPT: Duration = Duration::from_secs(20);
/// The most values that a filter takes.
const FILTER_VALUES: usize = 200;
const TERMINATED_AT_ONCE: usize = 500;

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub kind: String,
    pub zone: String,
    pub zone_id: String,
    pub image: String,
    pub state: String,
    pub subnet: String,
    pub security_groups: Vec<String>,
    pub profile: String,
    pub reservation: Option<String>,
    pub partition: Option<String>,
    pub is_spot: bool,
    pub launched: Option<Timestamp>,
    pub is_ours: bool,
    /// Only those that Tonnage reads.
    pub tags: BTreeMap<String, String>,
}

impl Instance {
    fn read(instance: &Value, settings: &Settings) -> Option<Self> {
        let (placement, mut tags) = (&instance["placement"], instance.tags("tagSet"));
        let is_ours = settings.owns(&tags) && tags.contains_key(NODE_POOL);
        tags.retain(|key, _| ["Name", keys::CLAIM_TAG, keys::CLUSTER_TAG].contains(&key.as_str()));
        Some(Self {
            id: instance.given("instanceId")?.into(),
            kind: instance.text("instanceType").into(),
            zone: placement.text("availabilityZone").into(),
            zone_id: placement.text("availabilityZoneId").into(),
            image: instance.text("imageId").into(),
            state: instance["instanceState"].text("name").into(),
            subnet: instance.text("subnetId").into(),
            security_groups: instance
                .list("groupSet")
                .iter()
                .map(|group| group.text("groupId").into())
                .sorted()
                .collect(),
            profile: instance["iamInstanceProfile"].text("arn").rsplit('/').next().unwrap_or_default().into(),
            reservation: instance.given("capacityReservationId").map(String::from),
            partition: placement.given("partitionNumber").map(String::from),
            is_spot: instance.text("instanceLifecycle") == "spot",
            launched: instance.time("launchTime"),
            is_ours,
            tags,
        })
    }

    pub fn is_ending(&self) -> bool {
        ["shutting-down", "terminated"].contains(&self.state.as_str())
    }
}

/// By ID.
pub type Listing = HashMap<String, Instance>;

pub struct Instances {
    api: Arc<Api>,
    settings: Arc<Settings>,
    by_id: Batcher<Instance>,
    by_claim: Batcher<Vec<Instance>>,
    /// The answer is the state that the instance is then in.
    terminations: Batcher<String>,
    listing: Cache<(), Result<Arc<Listing>, ApiError>>,
}

impl Instances {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self {
            api,
            settings,
            by_id: Batcher::new(Action::DescribeInstances, "describe_instances", FILTER_VALUES),
            by_claim: Batcher::new(Action::DescribeInstances, "describe_instances", FILTER_VALUES),
            terminations: Batcher::new(Action::TerminateInstances, "terminate_instances", TERMINATED_AT_ONCE),
            listing: Cache::default(),
        }
    }

    async fn query(&self, fields: Value) -> Result<Vec<Instance>, ApiError> {
        let read = |reservation: &Value| {
            reservation.list("instancesSet").iter().filter_map(|it| Instance::read(it, &self.settings)).collect_vec()
        };
        self.api.list(Action::DescribeInstances, fields, "reservationSet", read).await
    }

    async fn describe(&self, filters: Vec<Value>) -> Result<Vec<Instance>, ApiError> {
        self.query(json!({"Filter": filters, "MaxResults": 1000})).await
    }

    /// This cluster's, with those that have just been terminated. A failure is never covered by an old listing.
    pub async fn list(&self) -> Result<Arc<Listing>, ApiError> {
        let fetch = async {
            let owner = filter(&format!("tag:{}{}", keys::OWNER_TAG, self.settings.cluster_name), ["owned"]);
            let found = self.describe(vec![owner, filter("tag-key", [keys::CLASS])]).await;
            Ok(found
                .map(|all| Arc::new(all.into_iter().filter(|it| it.is_ours).map(|it| (it.id.clone(), it)).collect())))
        };
        Result::clone(&*self.listing.get(&self.api.clock, (), LISTING_KEPT, fetch).await?)
    }

    /// It asks by a filter, since an unknown ID would fail the whole batch.
    pub async fn get(&self, id: &str) -> Result<Option<Instance>, ApiError> {
        let describe = |ids: Vec<String>| async move {
            Ok(self
                .describe(vec![filter("instance-id", ids)])
                .await?
                .into_iter()
                .map(|it| (it.id.clone(), Ok(it)))
                .collect())
        };
        match self.by_id.ask(&self.api, id, describe).await {
            // During a zone's outage, EC2 may answer only calls that name instances in other zones.
            Err(error) if error.kind == ErrorKind::Unknown => {
                Ok(unless(self.query(json!({"InstanceId": [id]})).await, ApiError::is_not_found)?.pop())
            }
            answer => answer,
        }
    }

    /// Those that were launched for the claim and are not ending. An older one was for another claim of its name.
    pub async fn of_claim(&self, claim: &str, created: Timestamp) -> Result<Vec<Instance>, ApiError> {
        let describe = |claims: Vec<String>| async move {
            let found = self.describe(vec![filter(&format!("tag:{}", keys::CLAIM_TAG), claims)]).await?.into_iter();
            let by_claim = found.into_group_map_by(|it| it.tags.get(keys::CLAIM_TAG).cloned().unwrap_or_default());
            Ok(by_claim.into_iter().map(|(claim, all)| (claim, Ok(all))).collect())
        };
        let earliest = created.saturating_sub(CLOCK_SKEW).unwrap_or(created);
        let mut found = self.by_claim.ask(&self.api, claim, describe).await?.unwrap_or_default();
        found.retain(|it| it.is_ours && !it.is_ending() && it.launched.is_none_or(|launched| launched >= earliest));
        Ok(found)
    }

    pub async fn exists(&self, machine: &MachineRef) -> Result<bool, Error> {
        let Some(id) = machine.provider_id.as_deref().and_then(keys::instance_id) else { return Ok(true) };
        Ok(self.get(id).await?.map_or(machine.age < LISTED_AFTER, |instance| instance.state != "terminated"))
    }

    async fn terminate_batch(&self, ids: Vec<String>) -> Result<HashMap<String, Result<String, ApiError>>, ApiError> {
        let send = async |ids: &[String]| {
            let reply = self.api.call(Action::TerminateInstances, json!({"InstanceId": ids})).await?;
            let states = reply
                .list("instancesSet")
                .iter()
                .map(|it| (it.text("instanceId").to_string(), Ok(it["currentState"].text("name").into())));
            Ok::<_, ApiError>(states.collect::<HashMap<_, _>>())
        };
        match send(&ids).await {
            // One bad instance fails them all.
            Err(error) if error.is_refusal() && ids.len() > 1 => {
                let mut all = HashMap::new();
                for id in ids {
                    all.extend(send(std::slice::from_ref(&id)).await.unwrap_or_else(|error| [(id, Err(error))].into()));
                }
                Ok(all)
            }
            result => result,
        }
    }

    /// `is_shifted` tells whether an instance's zone must be left alone for now.
    pub async fn terminate(
        &self,
        machine: &MachineRef,
        is_shifted: impl Fn(&Instance) -> bool,
    ) -> Result<Termination, Error> {
        let found = match machine.provider_id.as_deref() {
            None => {
                let created = Timestamp::now().saturating_sub(machine.age).unwrap_or(Timestamp::MIN);
                let found = self.of_claim(&machine.claim, created).await?;
                if found.is_empty() && machine.abandoned_for.is_some_and(|time| time < AWAITED_FOR) {
                    return Ok(Termination::Started);
                }
                found
            }
            Some(provider_id) => {
                let id = keys::instance_id(provider_id)
                    .ok_or_else(|| Error::Invalid(format!("{provider_id} is no EC2 instance")))?;
                match self.get(id).await? {
                    Some(instance) => vec![instance],
                    None if machine.age < LISTED_AFTER => return Ok(Termination::Started),
                    None => Vec::new(),
                }
            }
        };
        let mut progress = Termination::Gone;
        for instance in found {
            let mut state = instance.state.clone();
            if !instance.is_ending() {
                if !instance.is_ours {
                    return Err(Error::Invalid(format!(
                        "instance {} lacks the tags of this cluster, so it is left alone",
                        instance.id
                    )));
                }
                if is_shifted(&instance) {
                    return Err(ApiError::new(
                        Action::TerminateInstances,
                        ErrorKind::Unsent,
                        format!("zone {} is shifted", instance.zone),
                    )
                    .into());
                }
                let answer = self.terminations.ask(&self.api, &instance.id, |ids| self.terminate_batch(ids)).await;
                state = unless(answer, ApiError::is_not_found)?.unwrap_or_default();
            }
            if state != "terminated" {
                progress = Termination::Started;
            }
        }
        Ok(progress)
    }

    /// Adds those that it lacks.
    pub async fn tag(&self, instance: &Instance, tags: [(&str, &str); 3]) -> Result<(), ApiError> {
        let missing = tags.into_iter().filter(|(key, _)| !instance.tags.contains_key(*key));
        let missing: BTreeMap<_, _> = missing.map(|(key, value)| (key.into(), value.into())).collect();
        if !missing.is_empty() {
            self.api.call(Action::CreateTags, json!({"ResourceId": [instance.id], "Tag": tag_list(&missing)})).await?;
        }
        Ok(())
    }
}
