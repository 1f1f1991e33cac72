//! Reads the groups, and describes each for the autoscaler.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonnage_model::{CapacityType, Name, Price};
use tonnage_provider::groups::{Failure, Group, Listing, Setback};
use tonnage_transport::Moment;

use super::discovery::Discovery;
use super::launch_spec::{LaunchSpec, LaunchSpecs};
use super::size::Changes;
use super::template::{self, Sources};
use crate::api::action::Action;
use crate::api::cache::Cache;
use crate::api::error::ApiError;
use crate::api::wire::Fields;
use crate::types::Region;
use crate::types::hardware::Hardware;
use crate::types::sizing::Overhead;

const LISTED_EVERY: Duration = Duration::from_mins(1);
/// For groups that expect news.
const WATCHED_EVERY: Duration = Duration::from_secs(2);
const ACTIVITIES_EVERY: Duration = Duration::from_secs(10);
const MANAGED_KEPT: Duration = Duration::from_mins(6);
/// An older failure says nothing about the machines that are missing now.
const ACTIVITY_COUNTS_FOR: Duration = Duration::from_mins(3);
const CLOCK_SKEW: Duration = Duration::from_secs(3);
const NAMES_IN_A_CALL: usize = 50;
const SHORTAGES: [&str; 7] = [
    "sufficient",
    "no spot capacity",
    "capacity-not-available",
    "unfulfillablecapacity",
    "vcpu limit",
    "limitexceeded",
    "max spot instance count",
];

#[derive(Default)]
struct Known {
    /// As AWS describes them, by name.
    groups: BTreeMap<String, Arc<Value>>,
    listed_at: Option<Moment>,
    watched_at: Moment,
    /// By group: when its activities were last read, and the failed ones that have been reported.
    activities: HashMap<String, (Moment, HashSet<String>)>,
}

pub struct Groups {
    pub region: Arc<Region>,
    pub discovery: Discovery,
    overhead: Overhead,
    specs: LaunchSpecs,
    managed: Cache<(String, String), Value>,
    known: Mutex<Known>,
    /// By group.
    pub changes: Mutex<HashMap<String, Changes>>,
}

pub fn is_suspended(group: &Value, process: &str) -> bool {
    group.list("SuspendedProcesses").iter().any(|it| it.text("ProcessName") == process)
}

fn is_spot(group: &Value, spec: &LaunchSpec) -> bool {
    let shares = &group["MixedInstancesPolicy"]["InstancesDistribution"];
    spec.is_spot
        || (shares.text("OnDemandPercentageAboveBaseCapacity") == "0"
            && shares.number("OnDemandBaseCapacity") <= group.number("DesiredCapacity"))
}

impl Groups {
    pub fn new(region: Arc<Region>, discovery: Discovery, overhead: Overhead) -> Self {
        let (specs, managed, known, changes) = Default::default();
        Self { region, discovery, overhead, specs, managed, known, changes }
    }

    async fn describe(&self, mut query: Value) -> Result<Vec<(String, Arc<Value>)>, ApiError> {
        query["MaxRecords"] = 100.into();
        let keep = |group: &Value| {
            let name = group.given("AutoScalingGroupName")?;
            self.discovery.selects(name, &group.tags("Tags")).then(|| (name.into(), Arc::new(group.clone())))
        };
        self.region.api.list(Action::DescribeAutoScalingGroups, query, "AutoScalingGroups", keep).await
    }

    /// Reads them afresh. One that is gone, or is no longer selected, is left out.
    pub async fn read(&self, names: &[&str]) -> Result<BTreeMap<String, Arc<Value>>, ApiError> {
        let mut found = BTreeMap::new();
        for names in names.chunks(NAMES_IN_A_CALL) {
            found.extend(self.describe(json!({"AutoScalingGroupNames": names})).await?);
        }
        self.known.lock().groups.extend(found.clone());
        Ok(found)
    }

    async fn refresh(&self, watched: &[Name]) -> Result<(), ApiError> {
        let now = self.region.api.clock.now();
        let Known { listed_at, watched_at, .. } = *self.known.lock();
        if listed_at.is_none_or(|at| now.saturating_sub(at) >= LISTED_EVERY) {
            let mut all =
                self.read(&self.discovery.named.iter().map(|named| named.name.as_str()).collect_vec()).await?;
            if let Some(filters) = self.discovery.filters() {
                all.extend(self.describe(json!({"Filters": filters})).await?);
            }
            let mut known = self.known.lock();
            known.activities.retain(|name, _| all.contains_key(name));
            (known.groups, known.listed_at, known.watched_at) = (all, Some(now), now);
            return Ok(());
        }
        let is_behind = |name: &String, group: &Value| {
            self.changes.lock().get_mut(name).is_some_and(|it| it.is_unconfirmed(group, now))
        };
        let behind = self
            .known
            .lock()
            .groups
            .iter()
            .filter(|(name, group)| is_behind(name, group))
            .map(|(name, _)| name.clone())
            .collect_vec();
        let watched = watched.iter().filter(|_| now.saturating_sub(watched_at) >= WATCHED_EVERY).map(Name::as_str);
        let due = watched.chain(behind.iter().map(String::as_str)).unique().collect_vec();
        if !due.is_empty() {
            self.read(&due).await?;
            self.known.lock().watched_at = now;
        }
        Ok(())
    }

    pub fn bounds(&self, name: &str, group: &Value) -> (u32, u32) {
        let [min, max] = ["MinSize", "MaxSize"].map(|field| group.number(field).try_into().unwrap_or(0));
        // AWS refuses a target outside the group's own.
        self.discovery
            .bounds(name)
            .map_or((min, max), |(least, most)| (least.max(min), most.min(max).max(least.max(min))))
    }

    async fn managed(&self, tags: &BTreeMap<String, String>) -> Result<Arc<Value>, ApiError> {
        let Some((cluster, name)) = tags.get("eks:cluster-name").zip(tags.get("eks:nodegroup-name")) else {
            return Ok(Arc::default());
        };
        let (api, path) = (&self.region.api, json!(["clusters", cluster, "node-groups", name]));
        let fetch = async { Ok(api.call(Action::DescribeNodegroup, path).await?["nodegroup"].take()) };
        self.managed.get(&api.clock, (cluster.clone(), name.clone()), MANAGED_KEPT, fetch).await
    }

    /// That of the dearest type, so that no move counts on a saving which may not come.
    async fn price(&self, types: &[&Hardware], group: &Group, warnings: &mut Vec<String>) -> Option<Price> {
        let (prices, capacity_type) =
            (self.region.prices().await, if group.is_spot { CapacityType::Spot } else { CapacityType::OnDemand });
        let price =
            |kind: &Hardware| group.zones.iter().filter_map(|zone| prices.of(&kind.name, zone, capacity_type)).max();
        let dearest = types.iter().filter_map(|kind| price(kind)).max();
        let dearest = dearest.filter(|_| !prices.placeholders().contains(&capacity_type))?;
        // A type with no spot price is not on sale, so the group cannot get it.
        let unpriced =
            types.iter().filter(|kind| !group.is_spot && price(kind).is_none()).map(|kind| &kind.name).join(", ");
        warnings.extend(
            (!unpriced.is_empty()).then(|| format!("its price leaves out these types, which have none: {unpriced}")),
        );
        Some(dearest)
    }

    /// Returns the warnings about it.
    async fn fill_in(&self, listed: &Value, spec: &LaunchSpec, group: &mut Group) -> Result<Vec<String>, ApiError> {
        let (tags, all_types, mut warnings) = (listed.tags("Tags"), self.region.types().await?, Vec::new());
        let managed = match self.managed(&tags).await {
            // Cluster Autoscaler's policy may lack it, and tags may then say it all.
            Err(error) if error.is_refusal() => {
                warnings.push(format!("its node group's labels and taints are not known: {error}"));
                Arc::default()
            }
            result => result?,
        };
        let types = spec.types(listed, &all_types).unwrap_or_else(|error| {
            warnings.push(error.to_string());
            Vec::new()
        });
        group.is_spot = is_spot(listed, spec) || managed.text("capacityType") == "SPOT";
        group.price = self.price(&types, group, &mut warnings).await;
        let sources = Sources {
            region: self.region.api.region(),
            types: &types,
            disk_gib: spec.disk_gib,
            tags: &tags,
            managed: &managed,
            overhead: self.overhead,
        };
        warnings.extend(template::describe(&sources, group));
        Ok(warnings)
    }

    /// The newest failed launch that has not been reported.
    async fn failure(&self, name: &str) -> Result<Option<Failure>, ApiError> {
        let (api, now) = (&self.region.api, self.region.api.clock.now());
        if self.known.lock().activities.get(name).is_some_and(|(at, _)| now.saturating_sub(*at) < ACTIVITIES_EVERY) {
            return Ok(None);
        }
        self.known.lock().activities.entry(name.into()).or_default().0 = now;
        let reply = api
            .call(Action::DescribeScalingActivities, json!({"AutoScalingGroupName": name, "MaxRecords": 20}))
            .await?;
        let resized = self.changes.lock().get(name).and_then(|changes| changes.since_write(api.clock.now()));
        let span = resized.map_or(ACTIVITY_COUNTS_FOR, |ago| ACTIVITY_COUNTS_FOR.min(ago + CLOCK_SKEW));
        let since = Timestamp::now().saturating_sub(span).unwrap_or(Timestamp::MIN);
        let failed = reply
            .list("Activities")
            .iter()
            .filter(|it| {
                ["Failed", "Cancelled"].contains(&it.text("StatusCode")) && it.time("StartTime") >= Some(since)
            })
            .filter(|it| !it.text("Description").starts_with("Terminating"));
        let ids = failed.clone().map(|it| it.text("ActivityId").into()).collect();
        let (_, reported) = self.known.lock().activities.insert(name.into(), (now, ids)).unwrap_or_default();
        let newest =
            failed.filter(|it| !reported.contains(it.text("ActivityId"))).max_by_key(|it| it.time("StartTime"));
        Ok(newest.map(|activity| {
            let (message, words) = (activity.text("StatusMessage"), activity.text("StatusMessage").to_lowercase());
            let is_shortage = SHORTAGES.iter().any(|word| words.contains(word));
            Failure {
                is_shortage,
                ..Failure::new(if is_shortage { "InsufficientCapacity" } else { "ScalingActivityFailed" }, message)
            }
        }))
    }

    async fn add(&self, name: &str, listed: &Value, listing: &mut Listing) {
        let (api, (min, max)) = (&self.region.api, self.bounds(name, listed));
        let spec = self.specs.of(api, listed).await;
        let version = spec.as_ref().ok().map(|spec| spec.version);
        let size = self.changes.lock().entry(name.into()).or_default().size(listed, version, api.clock.now());
        let mut group = Group::new(name, min, max, size);
        group.zones = listed.texts("AvailabilityZones").map(Name::from).sorted().collect();
        group.hold = match listed.given("Status") {
            Some(status) => Some(Failure::new("GroupDeleting", status)),
            None => is_suspended(listed, "Launch")
                .then(|| Failure::new("LaunchSuspended", "its Launch process is suspended")),
        };
        group.keeps_machines = is_suspended(listed, "Terminate").then(|| "its Terminate process is suspended".into());
        let mut warnings = async { self.fill_in(listed, &*spec?, &mut group).await }
            .await
            .unwrap_or_else(|error| vec![format!("its next node cannot be predicted: {error}")]);
        if group.zones.len() > 1 && !is_suspended(listed, "AZRebalance") {
            warnings.push("its AZRebalance process terminates nodes without a drain; suspend it".into());
        }
        if group.size.as_ref().is_ok_and(|size| size.living() < size.target) {
            match self.failure(name).await {
                Ok(failure) => listing.setbacks.extend(failure.map(|failure| (name.into(), Setback::Growth(failure)))),
                Err(error) => warnings.push(format!("a failed launch shows only once it times out: {error}")),
            }
        }
        listing.warnings.extend(warnings.iter().map(|warning| format!("Auto Scaling group {name}: {warning}")));
        listing.groups.push(group);
    }

    pub async fn list(&self, watched: &[Name]) -> Result<Listing, ApiError> {
        self.refresh(watched).await?;
        let (groups, mut listing) = (self.known.lock().groups.clone(), Listing::default());
        let missing = self.discovery.named.iter().filter(|named| !groups.contains_key(&named.name));
        listing.warnings.extend(missing.map(|named| format!("--nodes: there is no Auto Scaling group {}", named.name)));
        for (name, listed) in &groups {
            self.add(name, listed, &mut listing).await;
        }
        Ok(listing)
    }
}
