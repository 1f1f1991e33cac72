//! The provider of NodePools whose class is an EC2NodeClass.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use kube_core::{ApiResource, DynamicObject, ResourceExt};
use tonnage_api::crd::EC2NodeClass;
use tonnage_model::Catalog;
use tonnage_provider::{
    ClassQuery, Error, Finding, Inspection, LaunchResult, Launched, LaunchedClaim, MachineRef, MachineSupplier,
    Message, Notice, Order, Provider, ResolvedClass, Termination,
};

use crate::api::Api;
use crate::api::cache::Cache;
use crate::api::wire::Fields;
use crate::cluster::ClusterFacts;
use crate::fleet::Launcher;
use crate::instances::{Instance, Instances};
use crate::queue::Queue;
use crate::resolver::Resolver;
use crate::settings::{Kubernetes, Settings};
use crate::templates::Templates;
use crate::types::Region;
use crate::{drift, health, keys, queue};

const REPAIR_AFTER: &[(&str, Duration)] = &[
    ("Ready", Duration::from_mins(30)),
    ("AcceleratedHardwareReady", Duration::from_mins(10)),
    ("StorageReady", Duration::from_mins(30)),
    ("NetworkingReady", Duration::from_mins(30)),
    ("KernelReady", Duration::from_mins(30)),
    ("ContainerRuntimeReady", Duration::from_mins(30)),
];
const POLL: Duration = Duration::from_mins(1);
const STATUS_KEPT: Duration = Duration::from_secs(50);
const SWEEP_EVERY: Duration = Duration::from_mins(2);
const PROFILES_EVERY: u32 = 15;
/// A younger instance is never a stray, since its launch may not have been recorded yet.
const LEAST_STRAY_AGE: Duration = Duration::from_secs(30);
/// In one inspection, so that tagging does not hold up what else it finds.
const MOST_TAGGED: usize = 60;

pub struct Ec2 {
    pub(crate) api: Arc<Api>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) resolver: Resolver,
    pub(crate) instances: Arc<Instances>,
    pub(crate) queue: Option<Queue>,
    launcher: Launcher,
    are_statuses_denied: AtomicBool,
    statuses: Cache<(), HashMap<String, (&'static str, Notice)>>,
}

impl Ec2 {
    pub fn new(region: Arc<Region>, settings: Settings, kubernetes: Box<dyn Kubernetes>) -> Self {
        let (api, settings) = (region.api.clone(), Arc::new(settings));
        let templates = Arc::new(Templates::new(api.clone(), settings.clone()));
        let instances = Arc::new(Instances::new(api.clone(), settings.clone()));
        Self {
            launcher: Launcher::new(api.clone(), settings.clone(), templates.clone(), instances.clone()),
            resolver: Resolver::new(region, ClusterFacts::new(api.clone(), settings.clone(), kubernetes), templates),
            queue: settings.queue.as_ref().map(|name| Queue::new(api.clone(), name)),
            statuses: Cache::default(),
            are_statuses_denied: AtomicBool::new(false),
            api,
            settings,
            instances,
        }
    }

    /// Deletes the launch templates that are idle.
    pub async fn collect_templates(&self) -> Result<(), Error> {
        Ok(self.resolver.templates.collect(None).await?)
    }

    /// Deletes the instance profiles that no class, claim or instance has named for an hour.
    pub async fn collect_profiles(&self) -> Result<(), Error> {
        self.machines().await?;
        Ok(self.resolver.profiles.collect().await?)
    }

    /// An old status must not drain an instance that has recovered, so a failure leaves none.
    async fn unhealthy(&self) -> HashMap<String, (&'static str, Notice)> {
        if self.are_statuses_denied.load(Ordering::Relaxed) {
            return HashMap::new();
        }
        health::unhealthy(&self.api).await.unwrap_or_else(|error| {
            let is_denied = error.code == "UnauthorizedOperation";
            self.are_statuses_denied.store(is_denied, Ordering::Relaxed);
            tracing::warn!(%error, until_restart = is_denied, "cannot read the status checks");
            HashMap::new()
        })
    }

    async fn shift_test(&self) -> impl Fn(&Instance) -> bool {
        let shifted = self.resolver.facts.shifted_zones().await;
        move |instance| {
            !shifted.is_empty()
                && (shifted.contains(&instance.zone_id)
                    || self.resolver.zone_id(&instance.zone).is_some_and(|id| shifted.contains(&id)))
        }
    }

    async fn tag(&self, finding: &mut Finding, claim: &LaunchedClaim, instance: &Instance) {
        let node = claim.node.as_deref().unwrap_or_default();
        let tags = [("Name", node), (keys::CLAIM_TAG, &claim.name), (keys::CLUSTER_TAG, &self.settings.cluster_name)];
        match self.instances.tag(instance, tags).await {
            Ok(()) => finding.annotations.extend(keys::TAGGED.map(|key| (key, "true".into()))),
            Err(error) => tracing::warn!(nodeclaim = %claim.name, %error, "cannot tag an instance"),
        }
    }
}

#[async_trait]
impl Provider for Ec2 {
    fn supplier(&self) -> MachineSupplier {
        MachineSupplier {
            name: "aws",
            class_kind: ApiResource::erase::<EC2NodeClass>(&()),
            class_finalizer: Some(keys::FINALIZER),
            catalog: Arc::new(Catalog { label_keys: crate::catalog::label_keys(), ..Catalog::default() }),
            has_fixed_catalog: false,
            taints: Vec::new(),
            repair_after: REPAIR_AFTER,
            drift_reasons: &drift::REASONS,
            inspect_interval: POLL,
            list_interval: POLL,
            has_queue: self.queue.is_some(),
            scheme: keys::SCHEME,
        }
    }

    async fn resolve(&self, query: &ClassQuery) -> Result<ResolvedClass, Error> {
        self.resolver.resolve(query).await
    }

    async fn finalize(&self, class: &DynamicObject) -> Result<(), Error> {
        let (name, uid) = (class.name_any(), class.uid().unwrap_or_default());
        let (has_role, current) =
            (class.data["spec"].given("role").is_some(), class.data["status"].given("instanceProfile"));
        self.resolver.profiles.finalize(&name, &uid, has_role, current).await?;
        self.resolver.templates.collect(Some(&name)).await?;
        self.resolver.forget(&name);
        Ok(())
    }

    async fn launch(&self, order: &Order) -> Result<LaunchResult, Error> {
        let resolution = order.class.as_ref().and_then(|class| self.resolver.resolution(class));
        self.launcher.launch(order, resolution.as_deref()).await
    }

    async fn terminate(&self, machine: &MachineRef) -> Result<Termination, Error> {
        self.instances.terminate(machine, self.shift_test().await).await
    }

    async fn exists(&self, machine: &MachineRef) -> Result<bool, Error> {
        self.instances.exists(machine).await
    }

    async fn machines(&self) -> Result<Vec<Launched>, Error> {
        let listing = self.instances.list().await?;
        let running = || listing.values().filter(|instance| !instance.is_ending());
        self.resolver.profiles.note_use(running().map(|instance| instance.profile.as_str()));
        let latest = Timestamp::now().saturating_sub(LEAST_STRAY_AGE).unwrap_or(Timestamp::MIN);
        let each =
            running().filter(|instance| instance.launched.is_some_and(|launched| launched <= latest)).map(|instance| {
                Launched {
                    claim: instance.tags.get(keys::CLAIM_TAG).map_or("", String::as_str).into(),
                    provider_id: keys::provider_id(&instance.zone, &instance.id),
                }
            });
        Ok(each.collect())
    }

    async fn inspect(&self, Inspection { classes, claims }: &Inspection) -> Result<Vec<Finding>, Error> {
        self.resolver
            .profiles
            .note_use(claims.iter().filter_map(|claim| Some(claim.annotations.get(keys::PROFILE)?.as_str())));

        let statuses = async { Ok(self.unhealthy().await) };
        let (listing, unhealthy) =
            tokio::try_join!(self.instances.list(), self.statuses.get(&self.api.clock, (), STATUS_KEPT, statuses))?;
        let resolutions = classes
            .iter()
            .filter_map(|(name, class)| Some((name, (self.resolver.resolution(class)?, class.annotations()))));
        let (resolutions, is_shifted) = (resolutions.collect::<HashMap<_, _>>(), self.shift_test().await);
        let listed =
            claims.iter().filter_map(|claim| Some((claim, listing.get(keys::instance_id(&claim.provider_id)?)?)));
        let mut findings = Vec::new();
        for (claim, instance) in listed {
            let mut finding = Finding { claim: claim.name.clone(), ..Finding::default() };
            if let Some((resolution, annotations)) =
                resolutions.get(&claim.class).filter(|_| !claim.is_deleting && !instance.is_ending())
            {
                let (class, uses_reservations) = ((&**resolution, *annotations), self.settings.uses_reservations);
                drift::judge(&mut finding, claim, instance, class, uses_reservations);
                // The listing may be from before the reservation ended, which only relabels its nodes.
                if finding.drift.as_ref().is_some_and(|drift| drift.reason == drift::RESERVATION_DRIFT) {
                    finding = Finding { claim: claim.name.clone(), ..Finding::default() };
                    if let Ok(Some(fresh)) = self.instances.get(&instance.id).await {
                        drift::judge(&mut finding, claim, &fresh, class, uses_reservations);
                    }
                }
            }
            if instance.is_ending() && !claim.is_deleting {
                finding.notice = Some(queue::terminating());
            } else if let Some((category, notice)) = unhealthy.get(&instance.id).filter(|_| !is_shifted(instance)) {
                self.api
                    .metrics
                    .unhealthy
                    .with_label_values(&[category])
                    .inc_by(f64::from(u8::from(!claim.is_deleting)));
                finding.notice = Some(notice.clone());
            }
            findings.push((finding, claim, instance));
        }
        let untagged = findings.iter_mut().filter(|(_, claim, instance)| {
            let is_tagged = keys::TAGGED.iter().all(|key| claim.annotations.contains_key(*key));
            claim.node.is_some() && !is_tagged && !claim.is_deleting && !instance.is_ending() && !is_shifted(instance)
        });
        let calls: Vec<_> =
            untagged.take(MOST_TAGGED).map(|(finding, claim, instance)| self.tag(finding, claim, instance)).collect();
        join_all(calls).await;
        Ok(findings.into_iter().map(|(finding, ..)| finding).collect())
    }

    async fn receive(&self) -> Result<Vec<Message>, Error> {
        Ok(try_join_all(self.queue.iter().map(Queue::receive)).await?.concat())
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), Error> {
        let Some(queue) = &self.queue else { return Ok(()) };
        Ok(join_all(receipts.iter().map(|receipt| queue.delete(receipt)))
            .await
            .into_iter()
            .collect::<Result<(), _>>()?)
    }

    async fn resume(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn run(&self) -> String {
        let mut round = 0_u32;
        loop {
            if let Err(error) = self.collect_templates().await {
                tracing::warn!(%error, "cannot delete idle launch templates");
            }
            if round.is_multiple_of(PROFILES_EVERY)
                && !self.settings.is_isolated
                && let Err(error) = self.collect_profiles().await
            {
                tracing::warn!(%error, "cannot delete unused instance profiles");
            }
            round = round.wrapping_add(1);
            self.api.clock.sleep(SWEEP_EVERY).await;
        }
    }
}
