//! Cluster API's MachineDeployments, MachineSets and MachinePools as node groups.

mod failure;
mod management;
pub mod objects;
mod scalable;
pub mod template;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use backon::Retryable;
use itertools::Itertools;
use management::{CONFLICT, Management, NOT_FOUND, is};
use objects::{Object, text};
use parking_lot::Mutex;
use scalable::{GroupError, KINDS, Objects, Scalable, id_of};
use serde_json::{Value, json};
use tonnage_model::Name;
use tonnage_provider::groups::{Change, Error, Grant, GroupProvider, Listing, Member, State, discovery_terms};
use tonnage_transport::retry;

/// Beside Cluster API's mark on a Machine, this says that the mark is ours.
const OWN_MARK: &str = "tonnage.dev/delete-machine";
const INFRASTRUCTURE_LASTS: Duration = Duration::from_secs(60);

/// When an object was read, and what came of it.
type Lookup = (Instant, Result<Object, Error>);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Discovery(#[source] tonnage_provider::groups::SettingError),
    #[error("the management cluster does not serve {0}; check --cloud-config, CAPI_GROUP and CAPI_VERSION")]
    NotServed(String),
    #[error("cannot list Cluster API's objects")]
    List(#[source] Error),
}

pub struct Options {
    pub discovery: Vec<String>,
    pub api_group: String,
    pub version: Option<String>,
    pub default_arch: String,
}

pub struct ClusterApi {
    management: Management,
    /// A group must meet every term of one of these.
    discovery: Vec<BTreeMap<String, String>>,
    default_arch: String,
    /// By namespace and reference.
    infrastructure: Mutex<HashMap<String, Lookup>>,
}

/// What a write makes of a group as it is now.
enum Edit<'e> {
    Grow(u32),
    Cancel(u32),
    Remove(&'e [Member], bool),
}

impl ClusterApi {
    pub async fn start(client: kube::Client, options: Options) -> Result<Self, StartError> {
        let discovery = options
            .discovery
            .iter()
            .map(|flag| discovery_terms(flag, "clusterapi"))
            .try_collect()
            .map_err(StartError::Discovery)?;
        let management = Management::new(client, options.api_group, options.version);
        let provider =
            Self { management, discovery, default_arch: options.default_arch, infrastructure: Mutex::default() };
        match provider.objects(provider.namespaces()[0]).await {
            Err(error) if is(&error, NOT_FOUND) => Err(StartError::NotServed(provider.management.group)),
            Err(error @ Error::Refused(_)) => Err(StartError::List(error)),
            Err(error) => {
                tracing::debug!(%error, "the first listing of Cluster API's objects failed");
                Ok(provider)
            }
            Ok(_) => Ok(provider),
        }
    }

    /// `None` stands for all.
    fn namespaces(&self) -> Vec<Option<&str>> {
        let named =
            self.discovery.iter().map(|terms| terms.get("namespace").map(String::as_str)).unique().collect_vec();
        if named.is_empty() || named.contains(&None) { vec![None] } else { named }
    }

    fn cluster_of<'o>(&self, object: &'o Object) -> Option<&'o str> {
        object.spec["clusterName"].as_str().or(object.label(&format!("{}/cluster-name", self.management.group)))
    }

    fn discovers(&self, object: &Object) -> bool {
        let meets = |(key, value): (&String, &String)| match key.as_str() {
            "namespace" => object.namespace() == value,
            "clusterName" => self.cluster_of(object) == Some(value),
            label => object.label(label) == Some(value),
        };
        self.discovery.is_empty() || self.discovery.iter().any(|terms| terms.iter().all(meets))
    }

    async fn objects(&self, namespace: Option<&str>) -> Result<Objects, Error> {
        let mut objects = Objects::default();
        for (kind, listed) in KINDS.into_iter().zip(&mut objects.scalables) {
            *listed = match self.management.list(kind, namespace).await {
                // Not every installation has these two.
                Err(error) if is(&error, NOT_FOUND) && kind != "MachineSet" => Vec::new(),
                Err(error) if is(&error, "Forbidden") && kind == "MachinePool" => Vec::new(),
                listed => listed?,
            };
        }
        objects.machines = self.management.list("Machine", namespace).await?;
        Ok(objects)
    }

    async fn infrastructure(&self, group: &Object) -> Result<Object, Error> {
        let reference = &group.spec["template"]["spec"]["infrastructureRef"];
        if text(&reference["name"]).is_empty() {
            return Ok(Object::default());
        }
        let key = format!("{} {reference}", group.namespace());
        if let Some((_, known)) = self.infrastructure.lock().get(&key) {
            return known.clone();
        }
        let found = self.management.follow(reference, group.namespace()).await;
        self.infrastructure.lock().insert(key, (Instant::now(), found.clone()));
        found
    }

    async fn mark(&self, group: &Scalable<'_>, machines: &[&Object], time: Value) -> Result<(), Error> {
        for machine in machines {
            self.management.annotate(machine, json!({group.delete_mark(): time, OWN_MARK: time})).await?;
        }
        Ok(())
    }

    /// Cluster API removes marked Machines first, so exactly the right ones must be marked when the count falls.
    async fn shrink(
        &self,
        change: Change<'_>,
        group: &Scalable<'_>,
        members: &[Member],
        min: u32,
    ) -> Result<(), Error> {
        let size = group.size().map_err(|cause| Error::refused("InvalidGroup", cause))?;
        let state_of =
            |id: &Name| size.instances.iter().find(|instance| instance.id == *id).map(|instance| &instance.state);
        let is_to_delete = |machine: &&Object| {
            let id = id_of(machine);
            members.iter().any(|member| member.id == id) && state_of(&id) != Some(&State::Deleting)
        };
        let to_delete = group.machines.iter().copied().filter(is_to_delete).collect_vec();
        if let Some(cause) = group.keeps_machines() {
            return Err(Error::refused("MachinesAreKept", cause));
        }
        if to_delete.is_empty() {
            return Ok(());
        }
        change.within_minimum(size.target, to_delete.len(), min)?;
        // With Machines yet to be made or removed, a lower count could take none of these, or others too.
        if size.living() != size.target {
            return Err(Error::Later(Duration::from_secs(2), "its Machines do not match its replicas yet".into()));
        }
        let stale =
            group.marked().into_iter().filter(|machine| !group.are_marks_due() && !is_to_delete(machine)).collect_vec();
        if let Some(foreign) = stale.iter().find(|machine| machine.annotation(OWN_MARK).is_none()) {
            let message = format!("Machine {} has {}, and would go in its place", foreign.name(), group.delete_mark());
            return Err(Error::refused("AnotherMachineIsMarked", message));
        }
        change.confirm()?;
        let lowering = async {
            self.mark(group, &stale, Value::Null).await.map_err(Error::unwritten)?;
            self.mark(group, &to_delete, jiff::Timestamp::now().to_string().into()).await.map_err(Error::unwritten)?;
            change.confirm()?;
            self.management.scale(group.kind, group.object, size.target - to_delete.len() as u32).await
        };
        let outcome = lowering.await;
        // If the count may have fallen, an unmarked Machine would leave the choice to chance.
        if matches!(outcome, Err(Error::Refused(_) | Error::Later(..)))
            && let Err(error) = self.mark(group, &to_delete, Value::Null).await
        {
            tracing::warn!(group = change.group, %error, "cannot unmark the Machines of a removal that failed");
        }
        outcome
    }

    async fn attempt(&self, change: Change<'_>, edit: &Edit<'_>) -> Result<(), Error> {
        let objects = self.objects(change.group.split('/').nth(1)).await.map_err(Error::unwritten)?;
        let group = objects.scalables(&self.management.group).into_iter().find(|group| group.id() == change.group);
        let invalid = |cause: GroupError| Error::refused("InvalidGroup", format!("{}: {cause}", change.group));
        let group = group.ok_or_else(|| invalid(GroupError::Gone))?;
        let (min, max) = group.bounds().and_then(|bounds| bounds.ok_or(GroupError::NotScaled)).map_err(invalid)?;
        let size = group.size().map_err(invalid)?;
        let replicas = match *edit {
            Edit::Remove(members, ignores_minimum) => {
                return self.shrink(change, &group, members, if ignores_minimum { 0 } else { min }).await;
            }
            // Marked Machines that are still there would be kept by a higher count.
            Edit::Grow(_)
                if group.are_marks_due() && !group.marked().is_empty() && group.keeps_machines().is_none() =>
            {
                return Err(Error::Later(Duration::from_secs(1), "a marked Machine is yet to be deleted".into()));
            }
            Edit::Grow(count) => change.within_maximum(size.target, count, max)?,
            Edit::Cancel(count) => {
                if let Some(cause) = group.keeps_machines() {
                    return Err(Error::refused("MachinesAreKept", cause));
                }
                // A pool may have instances that are yet to get their Machines.
                let existing = size.living().max(group.provider_ids().len() as u32);
                size.target.saturating_sub(count).max(existing).max(min).min(size.target)
            }
        };
        change.confirm()?;
        if replicas == size.target { Ok(()) } else { self.management.scale(group.kind, group.object, replicas).await }
    }

    async fn write(&self, change: Change<'_>, edit: Edit<'_>) -> Result<(), Error> {
        // Cluster API's own controllers keep writing to the same objects.
        let attempt = || self.attempt(change, &edit);
        match attempt.retry(retry::conflict()).when(|error| is(error, CONFLICT)).await {
            Err(error) if is(&error, CONFLICT) => {
                Err(Error::Later(Duration::from_secs(1), format!("{} keeps changing", change.group)))
            }
            outcome => outcome,
        }
    }
}

#[async_trait]
impl GroupProvider for ClusterApi {
    fn name(&self) -> &'static str {
        "clusterapi"
    }

    async fn list(&self, _: &[Name]) -> Result<Listing, Error> {
        self.infrastructure.lock().retain(|_, (since, _)| since.elapsed() < INFRASTRUCTURE_LASTS);
        let (mut listing, mut clusters) = (Listing::default(), BTreeSet::new());
        for namespace in self.namespaces() {
            let objects = self.objects(namespace).await?;
            let mut scalables = objects.scalables(&self.management.group);
            scalables.retain(|scalable| self.discovers(scalable.object));
            for scalable in scalables {
                let mut faults = Vec::new();
                let bounds = scalable.bounds();
                if let Err(cause) = &bounds {
                    faults.push(format!("it is skipped: {cause}"));
                }
                if let Ok(Some(bounds)) = bounds {
                    let mut group = scalable.group(bounds, &mut faults);
                    let infrastructure = self.infrastructure(scalable.object).await;
                    let base = infrastructure.clone().unwrap_or_default();
                    group.template = template::template(scalable.object, &base, &self.default_arch, &mut faults);
                    if let (Err(error), None) = (infrastructure, &group.template) {
                        faults.push(format!("cannot read its infrastructure template: {error}"));
                    }
                    listing.groups.push(group);
                    clusters.extend(
                        self.cluster_of(scalable.object).map(|name| format!("{}/{name}", scalable.object.namespace())),
                    );
                }
                listing.warnings.extend(faults.iter().map(|fault| format!("{}: {fault}", scalable.id())));
            }
        }
        if clusters.len() > 1 {
            let message = format!(
                "they belong to {}; choose this cluster's with namespace= and clusterName= in --node-group-auto-discovery",
                clusters.iter().join(" and ")
            );
            return Err(Error::refused("SeveralClusters", message));
        }
        Ok(listing)
    }

    async fn grow(&self, change: Change<'_>, count: u32) -> Result<Grant, Error> {
        self.write(change, Edit::Grow(count)).await.map(|()| Grant { count, shortfall: None })
    }

    async fn remove(&self, change: Change<'_>, members: &[Member], ignores_minimum: bool) -> Result<(), Error> {
        self.write(change, Edit::Remove(members, ignores_minimum)).await
    }

    async fn cancel(&self, change: Change<'_>, count: u32) -> Result<(), Error> {
        self.write(change, Edit::Cancel(count)).await
    }

    fn machine_key(&self, provider_id: &str) -> Name {
        scalable::machine_key(provider_id)
    }
}
