//! Resolves classes, and remembers each one's last resolution.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use kube_core::{DynamicObject, ResourceExt};
use parking_lot::Mutex;
use tonnage_model::Catalog;
use tonnage_model::keys::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, ZONE};
use tonnage_provider::{ClassQuery, Error, ResolvedClass};
use tonnage_transport::Moment;

use crate::api::wire::Fields;
use crate::catalog::{Market, Zone, catalog};
use crate::class::family::Family;
use crate::class::{Class, HASH_VERSION};
use crate::cluster::{ClusterFacts, SHIFTS_KEPT, certificates};
use crate::inheritance::{self, is_foreign};
use crate::keys;
use crate::profiles::Profiles;
use crate::resolution::Resolution;
use crate::selectors::network::Subnet;
use crate::selectors::{REFRESH, Selection, Selectors, Unmet};
use crate::status::{PROFILE, Status, VALIDATION};
use crate::templates::Templates;
use crate::types::Region;
use crate::types::sizing::Sizing;
use crate::validation::{KEPT, Trial};

/// While AWS has not answered something.
const SOON: Duration = Duration::from_secs(6);

const PROFILE_SHOWS_WITHIN: Duration = Duration::from_mins(2);

#[derive(Clone, Default)]
struct Known {
    /// `None` while the class as it is now cannot be resolved.
    current: Option<Arc<Resolution>>,
    /// The last good one, by which the class's nodes keep their prices.
    catalog: Arc<Catalog>,
    /// What was tried, the verdict, and until when it holds.
    validation: Option<(String, Result<(), Unmet>, Moment)>,
    /// Of [`inheritance::ANNOTATION`].
    kept_images: Option<String>,
    /// What was last tried, and since when.
    first_tried: Option<(String, Moment)>,
}

pub struct Resolver {
    pub region: Arc<Region>,
    pub facts: ClusterFacts,
    pub profiles: Profiles,
    pub templates: Arc<Templates>,
    selectors: Selectors,
    known: Mutex<HashMap<String, Known>>,
}

fn version(class: &DynamicObject) -> (Option<String>, Option<i64>) {
    (class.uid(), class.metadata.generation)
}

impl Resolver {
    pub fn new(region: Arc<Region>, facts: ClusterFacts, templates: Arc<Templates>) -> Self {
        let profiles = Profiles::new(facts.api.clone(), facts.settings.clone());
        Self { region, facts, profiles, templates, selectors: Selectors::default(), known: Mutex::default() }
    }

    /// Of the class as it is in this object.
    pub fn resolution(&self, class: &DynamicObject) -> Option<Arc<Resolution>> {
        self.known.lock().get(&class.name_any())?.current.clone().filter(|known| known.version == version(class))
    }

    pub fn forget(&self, class: &str) {
        self.known.lock().remove(class);
    }

    /// Of a zone in which some class has a subnet.
    pub fn zone_id(&self, zone: &str) -> Option<String> {
        let known = self.known.lock();
        let mut subnets = known.values().filter_map(|it| it.current.as_ref()).flat_map(|it| it.subnets.iter());
        subnets.find(|subnet| subnet.zone == zone).map(|subnet| subnet.zone_id.clone())
    }

    pub async fn resolve(&self, query: &ClassQuery) -> Result<ResolvedClass, Error> {
        let (name, object) = (query.class.name_any(), &query.class);
        let of_claims = query.claims.iter().filter_map(|claim| Some(claim.annotations.get(keys::PROFILE)?.as_str()));
        self.profiles.note_use(
            of_claims
                .chain(object.data["status"].given("instanceProfile"))
                .chain(object.data["spec"].given("instanceProfile")),
        );
        let (mut known, mut status) = (self.known.lock().get(&name).cloned().unwrap_or_default(), Status::of(object));
        let old = known.current.take().filter(|old| old.version == version(object));
        let outcome = match Class::read(&name, &object.data["spec"]) {
            Ok(class) => self.resolve_class(query, class, old, &mut known, &mut status).await,
            Err(error) if error.field().starts_with("spec.tags") => Err(Unmet::new("TagValidationFailed", error)),
            Err(error) => Err(Unmet::new("SpecValidationFailed", error)),
        };
        status.set(VALIDATION, outcome.as_ref().copied());
        // A claim with Karpenter's hash must still be compared with the class's.
        let is_compared = query
            .claims
            .iter()
            .any(|claim| claim.class == name && !claim.is_deleting && is_foreign(&claim.annotations));
        let hash = known.current.as_ref().filter(|_| !is_compared).map(|it| it.hash.clone());
        let annotations = hash.map(|hash| {
            [(keys::CLASS_HASH.into(), hash), (keys::CLASS_HASH_VERSION.into(), HASH_VERSION.into())].into()
        });
        let mut annotations: BTreeMap<_, _> = annotations.unwrap_or_default();
        annotations.extend(known.kept_images.take().map(|note| (inheritance::ANNOTATION.into(), note)));
        let refresh = match &outcome {
            Err(Unmet { is_definite: false, .. }) => SOON,
            _ if is_compared => SOON,
            _ if self.facts.settings.follows_zonal_shift => SHIFTS_KEPT,
            _ => REFRESH,
        };
        let resolved = ResolvedClass {
            status: Some(status.finish()),
            annotations,
            estimated: &[CPU, MEMORY, PODS, EPHEMERAL_STORAGE, keys::POD_ENI],
            revision: known.current.as_ref().map(|it| it.revision()).unwrap_or_default(),
            refresh_after: Some(refresh),
            ..ResolvedClass::of(known.catalog.clone())
        };
        self.known.lock().insert(name, known);
        Ok(resolved)
    }

    /// The result is that of `ValidationSucceeded`.
    async fn resolve_class(
        &self,
        query: &ClassQuery,
        class: Class,
        old: Option<Arc<Resolution>>,
        known: &mut Known,
        status: &mut Status,
    ) -> Result<(), Unmet> {
        let (api, settings) = (&*self.facts.api, &*self.facts.settings);
        let unanswered =
            |reason, cause: &dyn std::fmt::Display| Unmet { is_definite: false, reason, message: cause.to_string() };
        let cluster = self.facts.get(class.family == Family::Al2023).await;
        let cluster = cluster.or_else(|error| old.as_ref().map(|old| old.cluster.clone()).ok_or(error));
        let cluster = cluster.map_err(|error| unanswered("ClusterResolutionFailed", &error))?;
        let (mut selection, profile, types, offerings, prices) = tokio::join!(
            self.selectors.select(api, settings, &class, &cluster.version, &query.claims),
            self.profile(query, &class),
            self.region.types(),
            self.region.offerings(),
            self.region.prices(),
        );
        if let Some((images, note)) =
            inheritance::kept_images(&query.class, &class, &cluster.version, status.holds("AMIsReady"))
        {
            (selection.images, known.kept_images) = (Ok(Arc::new(images)), Some(note));
        }
        status.set_selection(&selection);
        match &profile {
            Ok(None) => status.set(PROFILE, Ok(())),
            _ => status.set_field(PROFILE, "instanceProfile", profile.as_ref().map(|name| name.as_deref().into())),
        }
        let waiting = |cause: Unmet| Unmet {
            reason: "DependenciesNotReady",
            message: "another of its conditions does not hold".into(),
            ..cause
        };
        let Selection { subnets, security_groups, images, reservations, placement_group } = selection;
        let (subnets, placement_group) = (subnets.map_err(waiting)?, placement_group.map_err(waiting)?);
        let is_clustered = Option::as_ref(&placement_group).filter(|group| group.strategy == "cluster");
        let member = is_clustered
            .and_then(|group| query.claims.iter().find(|claim| claim.labels.text(keys::PLACEMENT_GROUP) == group.id));
        let market = Market {
            region: api.region().into(),
            types: types.map_err(|error| unanswered("InstanceTypeResolutionFailed", &error))?,
            offerings: offerings.map_err(|error| unanswered("InstanceTypeResolutionFailed", &error))?,
            prices,
            zones: self.zones(&subnets, member.map(|claim| claim.labels.text(ZONE))).await,
            images: images.map_err(waiting)?,
            reservations: reservations.map_err(waiting)?,
            placement_group,
        };
        let (security_groups, profile) = (security_groups.map_err(waiting)?, profile.map_err(waiting)?);
        let sizing = Sizing::of(&class, settings.overhead);
        if old.is_none_or(|old| !old.market.is_same(&market)) {
            let new = catalog(&class, &sizing, &market);
            if new != *known.catalog {
                known.catalog = Arc::new(new);
            }
        }
        let (hash, version) = (class.hash(&certificates(&cluster.certificate_authority)), version(&query.class));
        let catalog = known.catalog.clone();
        let resolution = Arc::new(Resolution {
            class,
            version,
            hash,
            cluster,
            subnets,
            security_groups,
            profile,
            market,
            sizing,
            catalog,
        });
        known.current = Some(resolution.clone());
        self.validate(query, &resolution, known, status.holds(VALIDATION)).await
    }

    /// `only` is the zone of a cluster placement group that has a machine.
    async fn zones(&self, subnets: &[Subnet], only: Option<&str>) -> Vec<Zone> {
        let shifted = self.facts.shifted_zones().await;
        let each = subnets.iter().unique_by(|subnet| &subnet.zone).sorted_by_key(|subnet| &subnet.zone).map(
            |Subnet { zone, zone_id, .. }| Zone {
                name: zone.clone(),
                id: zone_id.clone(),
                is_closed: shifted.contains(zone_id) || only.is_some_and(|only| only != zone),
            },
        );
        each.collect()
    }

    async fn profile(&self, query: &ClassQuery, class: &Class) -> Result<Option<String>, Unmet> {
        let current = query.class.data["status"].given("instanceProfile");
        match &class.spec.role {
            None => Ok(class.spec.instance_profile.clone()),
            Some(_) if query.is_read_only => Ok(current.map(String::from)),
            Some(role) => {
                let name = self.profiles.ensure(class, &query.class.uid().unwrap_or_default(), role, current).await;
                name.map(Some).map_err(|error| Unmet::of_call("InstanceProfileCreationFailed", "role", &error))
            }
        }
    }

    /// A call that gives no verdict leaves a class that was valid so.
    async fn validate(
        &self,
        query: &ClassQuery,
        resolution: &Resolution,
        known: &mut Known,
        was_valid: bool,
    ) -> Result<(), Unmet> {
        let (api, trial) = (&self.facts.api, Trial::new(resolution, &self.facts.settings)?);
        if query.is_read_only || !self.facts.settings.validates {
            return Ok(());
        }
        let annotations =
            query.class.annotations().iter().filter(|(key, _)| !key.starts_with(keys::CLASS_HASH)).collect_vec();
        let tried = format!("{:?}", (&resolution.version, resolution.revision(), &resolution.profile, annotations));
        if let Some((_, verdict, _)) =
            known.validation.as_ref().filter(|(last, _, until)| *last == tried && api.clock.now() < *until)
        {
            return verdict.clone();
        }
        known.first_tried.take_if(|(first, _)| *first != tried);
        let (_, since) = known.first_tried.get_or_insert_with(|| (tried.clone(), api.clock.now()));
        let is_new = api.clock.now().saturating_sub(*since) < PROFILE_SHOWS_WITHIN;
        let verdict = trial.run(api, &self.templates, is_new).await;
        match &verdict {
            Err(Unmet { is_definite: false, .. }) if was_valid => return Ok(()),
            Err(Unmet { is_definite: false, .. }) => {}
            _ => {
                known.validation = Some((tried, verdict.clone(), api.clock.now() + KEPT[usize::from(verdict.is_err())]))
            }
        }
        verdict
    }
}
