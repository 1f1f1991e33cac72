//! A VerticalPodAutoscaler, read.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use tonnage_api::crd::VerticalPodAutoscaler;
use tonnage_api::crd::vertical::{ContainerPolicy, ContainerRecommendation, StartupBoost, VerticalCondition};
use tonnage_api::field::{FieldError, Under, each, ensure};
use tonnage_api::marks;
use tonnage_api::objects::{Amount, Amounts, annotation, label};
use tonnage_model::{Name, Quantity};

use super::{CPU, Gates, Link, RESOURCES, Utilization, amount};
use crate::Key;
use crate::convert::resources;

/// The condition that holds while some history is too short to lower memory by.
pub const LOW_CONFIDENCE: &str = "LowConfidence";
/// The condition under which a target that equals its lower bound follows usage. Its upper bound then lasts.
pub const ADAPTIVE: &str = "Adaptive";
/// The condition that holds for a while after the API server has refused a resize in place.
pub const RESIZE_REFUSED: &str = "ResizeRefused";
/// The condition whose message starts with the most CPU that a boosted pod may ask for.
pub const BOOST_ROOM: &str = "BoostLimitedByNodeSize";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Off,
    Initial,
    Recreate,
    InPlaceOrRecreate,
    InPlace,
}

impl Mode {
    pub(super) fn new(written: Option<&str>) -> Result<Self, FieldError> {
        Ok(match written {
            Some("Off") => Self::Off,
            Some("Initial") => Self::Initial,
            None | Some("Recreate" | "Auto") => Self::Recreate,
            Some("InPlaceOrRecreate") => Self::InPlaceOrRecreate,
            Some("InPlace") => Self::InPlace,
            Some(other) => {
                let cause = format!("{other:?} is not Off, Initial, Recreate, InPlaceOrRecreate or InPlace");
                return Err(FieldError::new("updatePolicy.updateMode", cause));
            }
        })
    }
}

/// A starting container gets `factor` times its CPU, and `millicores` more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boost {
    pub factor: i64,
    pub millicores: i64,
    pub lasts: Duration,
}

fn parsed(field: &str, written: Option<&Amount>) -> Result<Option<Quantity>, FieldError> {
    written.map(|written| written.0.parse().map_err(|error| FieldError::new(field, error))).transpose()
}

pub(super) fn boost(written: Option<&StartupBoost>) -> Result<Option<Boost>, FieldError> {
    let Some(cpu) = written.and_then(|boost| boost.cpu.as_ref()) else { return Ok(None) };
    ensure(cpu.factor.is_none_or(|factor| factor >= 1), "startupBoost.cpu.factor", "it is less than 1")?;
    Ok(Some(Boost {
        factor: cpu.factor.unwrap_or(1).into(),
        millicores: parsed("startupBoost.cpu.quantity", cpu.quantity.as_ref())?.map_or(0, |more| amount(CPU, more)),
        lasts: Duration::from_secs(cpu.duration_seconds.unwrap_or(0).max(0) as u64),
    }))
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub is_off: bool,
    pub min: [Option<i64>; 2],
    pub max: [Option<i64>; 2],
    pub ignores: [bool; 2],
    pub keeps_limits: bool,
    pub boost: Option<Boost>,
    /// These replace the flags.
    pub oom_ratio: Option<f64>,
    pub oom_least: Option<i64>,
    pub interval: Option<Duration>,
    pub intervals: Option<u32>,
}

fn stated(field: &str, amounts: Option<&Amounts>) -> Result<[Option<i64>; 2], FieldError> {
    let all = amounts.map(|amounts| resources(field, amounts)).transpose()?.unwrap_or_default();
    Ok(RESOURCES.map(|resource| all.stated(resource)))
}

impl Policy {
    pub(super) fn new(written: &ContainerPolicy, gates: Gates) -> Result<Self, FieldError> {
        // A maximum of zero is none.
        let max = stated("maxAllowed", written.max_allowed.as_ref())?.map(|max| max.filter(|max| *max > 0));
        let min = stated("minAllowed", written.min_allowed.as_ref())?;
        for (at, resource) in RESOURCES.into_iter().enumerate() {
            ensure(max[at].is_none() || min[at] <= max[at], resource, "it is below minAllowed").under("maxAllowed")?;
        }
        let mut policy = Self {
            is_off: written.mode.as_deref() == Some("Off"),
            min,
            max,
            ignores: RESOURCES.map(|resource| {
                written.controlled_resources.as_ref().is_some_and(|all| all.iter().all(|other| other != resource))
            }),
            keeps_limits: written.controlled_values.as_deref() == Some("RequestsOnly"),
            boost: boost(written.startup_boost.as_ref().filter(|_| gates.cpu_startup_boost))?,
            ..Self::default()
        };
        if gates.per_vpa_config {
            policy.oom_ratio =
                parsed("oomBumpUpRatio", written.oom_bump_up_ratio.as_ref())?.map(|ratio| ratio.nanos() as f64 / 1e9);
            ensure(policy.oom_ratio.is_none_or(|ratio| ratio >= 1.0), "oomBumpUpRatio", "it is less than 1")?;
            policy.oom_least = parsed("oomMinBumpUp", written.oom_min_bump_up.as_ref())?.map(Quantity::units);
            policy.interval =
                written.memory_aggregation_interval_seconds.map(|seconds| Duration::from_secs(seconds.max(1) as u64));
            policy.intervals =
                written.memory_aggregation_interval_count.map(|count| count.clamp(1, u32::MAX.into()) as u32);
        }
        Ok(policy)
    }

    pub fn controls(&self, resource: usize) -> bool {
        !self.is_off && !self.ignores[resource]
    }

    pub fn clamp(&self, resource: usize, amount: i64) -> i64 {
        amount.max(self.min[resource].unwrap_or(0)).min(self.max[resource].unwrap_or(i64::MAX))
    }
}

/// The recommendation for one resource of one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advice {
    pub target: i64,
    pub lower: i64,
    pub upper: i64,
    pub uncapped: i64,
}

impl Advice {
    fn new(written: &ContainerRecommendation) -> [Option<Self>; 2] {
        let [target, lower, upper, uncapped] = [
            Some(&written.target),
            written.lower_bound.as_ref(),
            written.upper_bound.as_ref(),
            written.uncapped_target.as_ref(),
        ]
        .map(|amounts| stated("", amounts).unwrap_or_default());
        [0, 1].map(|at| {
            let target = target[at].filter(|target| *target > 0)?;
            let (lower, upper) = (lower[at].unwrap_or(0), upper[at].unwrap_or(i64::MAX));
            Some(Self { target, lower, upper, uncapped: uncapped[at].unwrap_or(target) })
        })
    }
}

/// One of `evictionRequirements`.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub resources: [bool; 2],
    pub wants_higher: bool,
}

#[derive(Clone)]
pub struct Autoscaler {
    pub key: Key,
    /// Without its recommendation, which `advice` has in far less room.
    pub object: VerticalPodAutoscaler,
    pub target: Link,
    /// Why it cannot be followed. It is then `Off`.
    pub fault: Option<FieldError>,
    pub mode: Mode,
    pub min_replicas: Option<usize>,
    pub requirements: Vec<Requirement>,
    pub oom_threshold: Option<Duration>,
    /// As its status has it, by container.
    pub advice: BTreeMap<Name, [Option<Advice>; 2]>,
    /// Its status has [`LOW_CONFIDENCE`].
    pub has_short_history: bool,
    /// Its annotation asks for the adaptive estimator.
    pub wants_adaptive: bool,
    /// Its status has [`ADAPTIVE`].
    is_adaptive: bool,
    /// In millicores, from [`BOOST_ROOM`].
    pub boost_room: Option<i64>,
    /// Tonnage has made it, for a workload that is switched on.
    pub is_generated: bool,
    /// The requests by which its target is scaled horizontally.
    pub horizontal: Vec<Utilization>,
    policies: Vec<(Name, Policy)>,
    fallback: Policy,
}

fn holding<'o>(object: &'o VerticalPodAutoscaler, kind: &str) -> Option<&'o VerticalCondition> {
    let mut all = object.status.iter().flat_map(|status| &status.conditions).flatten();
    all.find(|condition| condition.r#type == kind && condition.status == "True")
}

impl Autoscaler {
    pub fn new(mut object: VerticalPodAutoscaler, gates: Gates) -> Self {
        let estimator = annotation(&object.metadata, marks::ESTIMATOR).map(|name| name.trim().to_lowercase());
        (object.metadata.managed_fields, object.metadata.annotations) = (None, None);
        let holding = |kind: &str| holding(&object, kind);
        let room = holding(BOOST_ROOM).and_then(|it| it.message.as_ref()?.split(' ').next()?.parse().ok());
        let (target, update) =
            (object.spec.target_ref.clone().unwrap_or_default(), object.spec.update_policy.clone().unwrap_or_default());
        let written = object
            .status
            .iter()
            .flat_map(|status| &status.recommendation)
            .flat_map(|recommendation| &recommendation.container_recommendations);
        let requirements = update.eviction_requirements.iter().flatten().map(|requirement| Requirement {
            resources: RESOURCES.map(|resource| requirement.resources.iter().any(|named| named == resource)),
            wants_higher: requirement.change_requirement == "TargetHigherThanRequests",
        });
        let mut read = Self {
            key: Key::namespaced(&object.metadata),
            target: Link::new(target.api_version.as_deref().unwrap_or_default(), &target.kind, &target.name),
            fault: None,
            mode: Mode::Off,
            min_replicas: update.min_replicas.map(|least| least.max(1) as usize),
            requirements: requirements.collect(),
            oom_threshold: update
                .evict_after_oom_seconds
                .filter(|_| gates.per_vpa_config)
                .map(|seconds| Duration::from_secs(seconds.max(0) as u64)),
            advice: written
                .flatten()
                .filter_map(|container| Some((container.container_name.clone()?, Advice::new(container))))
                .collect(),
            has_short_history: holding(LOW_CONFIDENCE).is_some(),
            wants_adaptive: estimator.as_deref() == Some("adaptive"),
            is_adaptive: holding(ADAPTIVE).is_some(),
            boost_room: room.map(|room| amount(CPU, room)),
            is_generated: label(&object.metadata, marks::GENERATED) == Some("true"),
            horizontal: Vec::new(),
            policies: Vec::new(),
            fallback: Policy::default(),
            object,
        };
        if let Some(status) = &mut read.object.status {
            status.recommendation = None;
        }
        let is_known = matches!(estimator.as_deref(), None | Some("adaptive" | "histogram"));
        let known =
            ensure(is_known, "", "write adaptive or histogram").map_err(|error| error.under_key(marks::ESTIMATOR));
        let read_spec = |()| read.read_policies(update.update_mode.as_deref(), gates).under("spec");
        read.fault = known.under("metadata.annotations").and_then(read_spec).err();
        read
    }

    fn read_policies(&mut self, mode: Option<&str>, gates: Gates) -> Result<(), FieldError> {
        let spec = &self.object.spec;
        ensure(spec.target_ref.is_some(), "targetRef", "it is missing")?;
        let (mode, boost) = (Mode::new(mode)?, boost(spec.startup_boost.as_ref().filter(|_| gates.cpu_startup_boost))?);
        self.policies = each("resourcePolicy.containerPolicies", spec.policies(), |written| {
            let policy = Policy::new(written, gates)?;
            let name = written.container_name.as_deref().unwrap_or_default().into();
            Ok((name, Policy { boost: policy.boost.or(boost), ..policy }))
        })?;
        self.fallback = Policy { boost, ..Policy::default() };
        self.mode = if mode == Mode::InPlace && !gates.in_place { Mode::Initial } else { mode };
        Ok(())
    }

    pub fn policy(&self, container: &str) -> &Policy {
        let named = |name: &str| self.policies.iter().find(|(listed, _)| listed == name);
        named(container).or_else(|| named("*")).map_or(&self.fallback, |(_, policy)| policy)
    }

    /// Whether a horizontal autoscaler measures usage against this request, which must then stay as it is.
    pub fn leaves_to_horizontal(&self, container: &str, resource: usize) -> bool {
        let is_of_container =
            |utilization: &Utilization| utilization.container.as_ref().is_none_or(|name| name == container);
        self.horizontal.iter().any(|utilization| utilization.resource == resource && is_of_container(utilization))
    }

    /// Words, if it would change a request but for a horizontal autoscaler.
    pub fn conflict(&self) -> Option<String> {
        let any = || self.advice.keys().map(Name::as_str).chain(self.advice.is_empty().then_some("*"));
        let controls = |utilization: &&Utilization| match &utilization.container {
            Some(name) => self.policy(name).controls(utilization.resource),
            None => any().any(|name| self.policy(name).controls(utilization.resource)),
        };
        let shared = self.horizontal.iter().filter(|_| self.mode != Mode::Off).filter(controls);
        let Utilization { scaler, manager, .. } = shared.clone().next()?;
        let resources = shared
            .filter(|utilization| utilization.scaler == *scaler)
            .map(|utilization| RESOURCES[utilization.resource])
            .unique()
            .join(" and ");
        let why = manager.filter(|_| self.is_generated).map(|manager| {
            format!(". It is managed by {manager}, so Tonnage does not change it. Give it an AverageValue target")
        });
        Some(format!(
            "{scaler} scales on {resources} too, so that is left as it is in the pods{}",
            why.unwrap_or_default()
        ))
    }

    /// The condition of that type, if it is True.
    pub fn holding(&self, kind: &str) -> Option<&VerticalCondition> {
        holding(&self.object, kind)
    }

    pub fn resizes_in_place(&self) -> bool {
        matches!(self.mode, Mode::InPlace | Mode::InPlaceOrRecreate)
    }

    /// Whether its target for that request follows usage from minute to minute.
    pub fn follows(&self, container: &str, resource: usize) -> bool {
        self.is_adaptive && self.advice_for(container, resource).is_some_and(|advice| advice.lower == advice.target)
    }

    /// The size that serves through the day.
    pub fn lasting(&self, container: &str, resource: usize) -> Option<i64> {
        let Advice { target, upper, .. } = self.advice_for(container, resource)?;
        Some(if self.follows(container, resource) && upper < i64::MAX { upper.max(target) } else { target })
    }

    /// For each request that follows usage, the size that serves through the day.
    pub fn lasting_sizes(&self) -> impl Iterator<Item = (&Name, usize, i64)> {
        let following = self.advice.keys().cartesian_product(0..2).filter(|(name, at)| self.follows(name, *at));
        following.filter_map(|(name, at)| Some((name, at, self.lasting(name, at)?)))
    }

    /// Whether it changes pods at all.
    pub fn acts(&self) -> bool {
        self.mode != Mode::Off || self.boosts()
    }

    pub fn boosts(&self) -> bool {
        self.fallback.boost.is_some() || self.policies.iter().any(|(_, policy)| policy.boost.is_some())
    }

    pub fn recommender(&self) -> &str {
        self.object.spec.recommenders.iter().flatten().next().map_or("default", |recommender| &recommender.name)
    }

    /// Whether a later version recommends more of anything.
    pub fn grows_under(&self, later: &Self) -> bool {
        let target = Self::lasting;
        later
            .advice
            .keys()
            .any(|name| (0..2).any(|resource| target(later, name, resource) > target(self, name, resource)))
    }

    pub fn advice_for(&self, container: &str, resource: usize) -> Option<Advice> {
        self.advice.get(container)?[resource].filter(|_| self.policy(container).controls(resource))
    }
}
